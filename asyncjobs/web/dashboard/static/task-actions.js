// What an operator can do to a task.

import { get, post } from "./api.js";
import { confirmThen, perform, waitHereFor } from "./dialog.js";
import { h } from "./dom.js";
import { UNFINISHED, count } from "./figures.js";
import { amount } from "./format.js";
import { button, jsonField } from "./parts.js";
import { jobLink } from "./routes.js";

const pathOf = (handle) => `tasks/${encodeURIComponent(handle)}`;

export const setEnabled = (handle, enabled) =>
  perform(async () => {
    const { changed } = await post(`api/${pathOf(handle)}/${enabled ? "enable" : "disable"}`);
    if (!changed) return `${handle} was already ${enabled ? "enabled" : "disabled"}.`;
    return enabled ? `Enabled ${handle}.` : `Disabled ${handle}. Its jobs are kept, and wait.`;
  });

/** Nothing for a task with unfinished jobs, which cannot be forgotten. */
export const forgetButton = (task) =>
  !count([task], UNFINISHED) && button("Forget…", () => forgetTask(task));

function forgetTask({ handle, counts }) {
  const ended = counts.done + counts.failed + counts.cancelled;
  const lost = `its schedules, its statistics and ${amount(ended, "ended job")}`;
  const content = h("p", `This deletes the task with ${lost}.`);
  confirmThen({ title: `Forget ${handle}?`, content, verb: "Forget", danger: true }, async () => {
    const { deleted } = await post(`api/${pathOf(handle)}/forget`, {}, ended);
    return `Forgot ${handle}, and deleted ${amount(deleted, "job")}.`;
  });
}

export async function runTask({ handle, status }) {
  const { parameters } = (await waitHereFor(get(`api/${pathOf(handle)}/parameters`))) ?? {};
  if (!parameters) return;
  const needed = parameters.filter((each) => !each.optional);
  const example = (needed.length ? needed : parameters).map(({ name }) => `"${name}": …`);
  const field = jsonField(`{${example.join(", ")}}`);
  const content = [
    status === "DISABLED" && h("p", "The task is disabled, so the job will wait."),
    parameters.length
      ? [h("ul.preview", parameters.map(parameter)), h("label", "Arguments as JSON", field)]
      : h("p", "It takes no arguments."),
  ];
  confirmThen({ title: `Run ${handle} now?`, content, verb: "Enqueue" }, async () => {
    const { id } = await post(`${pathOf(handle)}/run`, { arguments: field.value.trim() || null });
    return ["Enqueued ", h("a", { href: jobLink(id) }, `job ${id}`), "."];
  });
}

const parameter = ({ name, type, optional }) =>
  h("li.mono", h("strong", name), type && `: ${type}`, optional && h("span.muted", " (optional)"));
