// Where the reader is. It is all in the fragment, so every view has a link that can be shared.

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const jobsLink = (filter = {}) => `#/jobs${query(filter)}`;

export const jobLink = (id, parameters = {}) =>
  `#/jobs/${encodeURIComponent(id)}${query(parameters)}`;

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const [section, id] = path.split("/");
  const given = [...new URLSearchParams(search)].filter(([, value]) => value);
  return { section, id, parameters: Object.fromEntries(given) };
}
