// Asking before a change, and saying what came of it.

import { h } from "./dom.js";
import { capitalized } from "./format.js";
import { refresh } from "./live.js";
import { button } from "./parts.js";
import { token } from "./token.js";

const TOAST_TIME = 8000;
const SLOW = 400;

export const toasts = h("div.toasts", { role: "status" });

// The second click of a double click would land on whatever the first one has put in its place.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not(.plain)")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** Make a change at once. `change` returns what to tell the reader. */
export async function perform(change) {
  const message = await waitFor(change());
  if (message) toast(message);
  await refresh();
}

/** The value of `request`, or nothing if it fails. The reader is told of a wait or a failure. */
export async function waitFor(request) {
  const waiting = h("div.toast.running", "Working…");
  const timer = setTimeout(() => toasts.replaceChildren(waiting), SLOW);
  try {
    return await request;
  } catch (error) {
    toast(capitalized(error.message), "failed");
  } finally {
    clearTimeout(timer);
    waiting.remove();
  }
}

/** The same for what a dialog will show, which is nothing if the reader has moved on meanwhile. */
export async function waitHereFor(request) {
  const place = location.hash;
  const value = await waitFor(request);
  return location.hash === place && token() ? value : undefined;
}

/** Make a change once it is confirmed. If it fails, the dialog stays open and says why. */
export function confirmThen({ title, content, verb, danger = false }, change) {
  if (document.querySelector("dialog[open]")) return;
  const problem = h("p.problem", { role: "alert" });
  const back = button("Go back", () => dialog.close());
  const submit = h(danger ? "button.danger" : "button.primary", verb);
  const dialog = h(
    "dialog",
    {
      "aria-label": title,
      // A request that is on its way cannot be taken back.
      oncancel: (event) => void (submit.disabled && event.preventDefault()),
      onclose: () => dialog.remove(),
    },
    h("form", { onsubmit }, h("h2", title), content, problem, h("div.buttons", back, submit)),
  );

  function setWorking(working) {
    back.disabled = submit.disabled = working;
    submit.textContent = working ? "Working…" : verb;
  }

  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    setWorking(true);
    try {
      toast(await change());
      dialog.close();
    } catch (error) {
      if (!dialog.open) toast(capitalized(error.message), "failed");
      problem.textContent = error.message;
      setWorking(false);
      (dialog.querySelector("textarea") ?? back).focus();
    }
    await refresh();
  }

  document.body.append(dialog);
  dialog.showModal();
}

export function toast(content, tone = "done") {
  const element = h(`div.toast.${tone}`, content);
  toasts.replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_TIME);
}
