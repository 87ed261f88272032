// Where the reader is. It is all in the fragment, so every view has a link that can be shared.

// These filters may be given several times, and are always lists.
export const REPEATED = ["where", "metadata"];

// The empty text is the name of a group too.
const isGiven = ([name, value]) => value || (name === "group" && value === "");

export function query(parameters) {
  const given = Object.entries(parameters)
    .flatMap(([name, value]) =>
      (REPEATED.includes(name) ? (value ?? []) : [value]).map((each) => [name, each]),
    )
    .filter(isGiven);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const jobsLink = (filter = {}) => `#/jobs${query(filter)}`;

export const jobLink = (id, parameters = {}) =>
  `#/jobs/${encodeURIComponent(id)}${query(parameters)}`;

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const [section, id] = path.split("/");
  const parameters = {};
  for (const [name, value] of [...new URLSearchParams(search)].filter(isGiven))
    parameters[name] = REPEATED.includes(name) ? [...(parameters[name] ?? []), value] : value;
  return { section, id, parameters };
}
