// Re-enable lists: nothing is applied before the reader has seen what it would change.

import { post } from "./api.js";
import { confirmThen, waitHereFor } from "./dialog.js";
import { h } from "./dom.js";
import { amount } from "./format.js";
import { redraw } from "./live.js";
import { card, note, withCode } from "./parts.js";
import { jobLink } from "./routes.js";

const TYPING_PAUSE = 200;
const JOBS_SHOWN = 5;
const HELP =
  "Read left to right. `all`, an id or a handle puts stuck jobs back in the queue. With `+` it " +
  "also enables a disabled task and takes jobs from live runners. With `-` it is left alone.";

const dryRun = (actions) => post("reenable", { actions, dry_run: true });

export async function confirmReenable(actions, afterwards = () => {}) {
  const report = await waitHereFor(dryRun(actions));
  if (!report) return;
  const shown = {
    as_of: report.as_of,
    only_jobs: report.changed.flatMap(({ jobs }) => jobs.map((job) => job.id)),
    only_tasks: report.changed.filter((task) => task.was_disabled).map((task) => task.id),
  };
  const question = { title: `Re-enable ${actions}?`, content: preview(report), verb: "Re-enable" };
  confirmThen(question, async () => {
    const { changed } = await post("reenable", { actions, ...shown });
    afterwards();
    const jobs = changed.flatMap((task) => task.jobs).length;
    const tasks = changed.filter((task) => task.was_disabled).length;
    const outcome = [
      tasks && `Enabled ${amount(tasks, "task")}.`,
      jobs && `Took ${amount(jobs, "job")} back.`,
    ];
    return outcome.filter(Boolean).join(" ") || "Nothing was changed.";
  });
}

/** Returns a function that draws the box. */
export function reenableBox() {
  let report = null;
  let timer;

  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const typed = target.value;
      const answer = typed.trim() ? await dryRun(typed).catch((error) => error) : null;
      if (typed !== target.value) return;
      report = answer;
      redraw();
    }, TYPING_PAUSE);
  }

  function onsubmit(event) {
    event.preventDefault();
    const form = event.target;
    confirmReenable(form.elements.actions.value.trim(), () => {
      form.reset();
      report = null;
    });
  }

  const field = {
    name: "actions",
    required: true,
    placeholder: "all,-3,+nightly_backup",
    "aria-label": "Re-enable list",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput,
  };
  return () =>
    card(
      "Re-enable",
      h(
        "div.padded",
        h("p.muted", withCode(HELP)),
        h("form.inline", { onsubmit }, h("input.mono", field), h("button.primary", "Apply…")),
        h(
          "div",
          { "aria-live": "polite" },
          report instanceof Error ? h("p.problem", report.message) : report && preview(report),
        ),
      ),
    );
}

function preview({ changed, skipped }) {
  return h(
    "ul.preview",
    changed.map(taskChange),
    !changed.length && h("li.muted", "This would change nothing."),
    skipped.map((message) => h("li.problem", `Skipped: ${message}`)),
  );
}

function taskChange({ handle, was_disabled, jobs }) {
  const effects = [
    was_disabled && "would be enabled",
    jobs.length && `would have ${amount(jobs.length, "job")} taken back`,
  ];
  const job = ({ id, cause, error, rescues }) =>
    note(
      h("a", { href: jobLink(id) }, `Job ${id}`),
      `: ${cause}.`,
      rescues > 0 && ` Rescued ${amount(rescues, "time")} before.`,
      error && ` Last error: ${error}`,
    );
  return h(
    "li",
    h("strong", handle),
    ` ${effects.filter(Boolean).join(" and ")}.`,
    jobs.slice(0, JOBS_SHOWN).map(job),
    jobs.length > JOBS_SHOWN && note(`And ${jobs.length - JOBS_SHOWN} more.`),
  );
}
