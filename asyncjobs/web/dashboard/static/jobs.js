// Jobs, filtered and a page at a time, to retry or cancel in bulk.

import { get } from "./api.js";
import { h } from "./dom.js";
import { STATES, count } from "./figures.js";
import { capitalized, compact, number } from "./format.js";
import { CANCEL, RETRY, changeAll, changeJobs } from "./job-actions.js";
import { filterForm, inReadersZone, inWords } from "./job-filters.js";
import { jobTable } from "./job-table.js";
import { redraw } from "./live.js";
import { button, empty, pager, select, taskSelect, whenLoaded } from "./parts.js";
import { jobLink, jobsLink } from "./routes.js";

const SEARCH_PAUSE = 10_000;
const ORDERS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
];

export function jobsView({ task, state, order, after, before, ...others }) {
  const filter = { task, state, ...others };
  const link = (changes) => jobsLink({ ...filter, order, ...changes });
  // The overview counts jobs only by task and state.
  const isCounted = !Object.keys(others).length;
  // The state in which each ticked job was shown.
  const chosen = new Map();
  let page = null;

  async function load() {
    if (chosen.size) {
      // No row comes or goes while the reader is choosing, but each shows its present state.
      const ids = page.jobs.map((job) => job.id);
      const { jobs, as_of } = await get("api/jobs", { ids, order, limit: ids.length });
      return { ...page, jobs, as_of };
    }
    return get("api/jobs", { ...inReadersZone(filter), order, after, before });
  }

  function checkbox(label, jobs) {
    const checked = jobs.every((job) => chosen.has(job.id));
    function onchange({ target }) {
      for (const job of jobs)
        target.checked ? chosen.set(job.id, job.state) : chosen.delete(job.id);
      redraw();
    }
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  function untickChanged() {
    for (const [id, shown] of chosen) {
      if (page.jobs.find((job) => job.id === id)?.state !== shown) chosen.delete(id);
    }
  }

  function onChosen(action) {
    const jobs = page.jobs.filter((job) => chosen.has(job.id) && action.appliesTo(job));
    const change = () => changeJobs(action, jobs, page.as_of, () => chosen.clear());
    return jobs.length > 0 && button(`${action.verb} ${jobs.length} selected`, change);
  }

  function onAll(action, tasks) {
    const [only, ...more] = page?.states ?? [];
    if (more.length || !action.states.includes(only) || !page.jobs.some(action.appliesTo)) return;
    const change = () => changeAll(action, inReadersZone(filter), only, scope());
    const label = `${action.verb} all ${isCounted ? number(count(tasks, [only])) : "that match"}`;
    return button(label, change, { "data-key": action.verb });
  }

  const scope = () =>
    (page.task ? ` of ${page.task}` : "") + (isCounted ? "" : ` with ${inWords(others)}`);

  function tab(name, tasks) {
    const current = (name ?? "") === (page?.states?.join() ?? state ?? "");
    return h(
      "a",
      { href: link({ state: name }), "aria-current": current && "true" },
      capitalized(name ?? "all"),
      isCounted && h("span.tally", compact(count(tasks, name ? [name] : STATES))),
    );
  }

  function list(now) {
    const { jobs, states } = page;
    const choice = {
      name: "",
      kind: "choice",
      head: checkbox("Select all on this page", jobs),
      cell: (job) => checkbox(`Select job ${job.id}`, [job]),
    };
    if (jobs.length) return jobTable(jobs, now, choice);
    const isFirst = !after && !before;
    return empty(
      ["No", !isFirst && "more", states?.join(" or "), `jobs${scope()}`].filter(Boolean).join(" "),
      isFirst
        ? "They will appear here as soon as there are any."
        : h("a", { href: link({}) }, "Go to the first page"),
    );
  }

  function draw(overview, loaded) {
    page = loaded.data;
    untickChanged();
    const handle = page?.task ?? task;
    const tasks = overview.tasks.filter((each) => !handle || each.handle === handle);
    const { parent } = filter;
    const title = parent
      ? ["Children of ", h("a", { href: jobLink(parent) }, `job ${parent}`)]
      : "Jobs";
    const tabs = [null, ...STATES].map((name) => tab(name, tasks));
    const buttons = [RETRY, CANCEL].map((each) => (chosen.size ? onChosen : onAll)(each, tasks));
    return [
      h(
        "div.heading",
        h("h1", title),
        taskSelect(overview.tasks, handle, (task) => link({ task })),
        select("Order", ORDERS, order, (order) => link({ order })),
        goToJob(),
      ),
      filterForm(filter, link),
      h(
        "section.card",
        h("div.toolbar", h("nav.tabs", { "aria-label": "State" }, tabs), h("div.buttons", buttons)),
        whenLoaded(loaded, () => list(overview.now), h("a", { href: jobsLink() }, "See all jobs")),
      ),
      pager(
        page?.previous && link({ before: page.previous }),
        page?.next && link({ after: page.next }),
      ),
    ];
  }

  // A search may read every job.
  const isSearch = Object.keys(others).some((name) => name !== "parent");
  return { title: "Jobs", load, pause: isSearch ? SEARCH_PAUSE : undefined, draw };
}

function goToJob() {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = jobLink(event.target.elements.job.value.replace(/[#,\s]/g, ""));
  }
  const field = { name: "job", placeholder: "Job id", "aria-label": "Go to job id" };
  return h(
    "form",
    { onsubmit },
    h("input.short", { ...field, required: true, autocomplete: "off" }),
  );
}
