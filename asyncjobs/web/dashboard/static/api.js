// Calls to the JSON API. A failure is an Error that says what to do, with the HTTP `status`.

import { query } from "./routes.js";
import { token } from "./token.js";

const PATIENCE = 12_000;
// An app that was hung refuses a change that is older than this, so none happens by surprise.
const DEADLINE = 10_000;
const NO_ANSWER = "The app does not answer.";
const IN_DOUBT = `${NO_ANSWER} It may have made the change first, so look before you try again.`;

// How far the app's clock is ahead of the browser's.
let clockOffset = null;

export const get = (path, parameters = {}) => call(path + query(parameters), {}, NO_ANSWER);

/** `parameters` are an object or a form. `extraTime`, in milliseconds, is for a large change. */
export function post(path, parameters = {}, extraTime = 0) {
  const headers =
    clockOffset === null ? {} : { "Asyncjobs-Deadline": Date.now() + clockOffset + DEADLINE };
  const body = parameters instanceof URLSearchParams ? parameters : JSON.stringify(parameters);
  const request = { method: "POST", headers, body };
  return call(path, request, parameters.dry_run ? NO_ANSWER : IN_DOUBT, extraTime);
}

async function call(url, request, noAnswer, extraTime = 0) {
  // A header cannot carry other characters, and no token has them.
  const bearer = (token() ?? "").replace(/[^ -~]/g, "?");
  const headers = { ...request.headers, Authorization: `Bearer ${bearer}` };
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), PATIENCE + extraTime);
  const { response, text } = await fetch(url, { ...request, headers, signal: controller.signal })
    .then(async (response) => ({ response, text: await response.text() }))
    .catch(() => Promise.reject(new Error(noAnswer)))
    .finally(() => clearTimeout(timer));
  const appTime = response.headers.get("Asyncjobs-Time");
  if (appTime) clockOffset = appTime - Date.now();
  const type = response.headers.get("Content-Type") ?? "";
  if (response.ok && type.includes("json")) return JSON.parse(text);
  const message =
    (type.includes("text/plain") && text.trim()) ||
    `Something in front of the queue answered in its place, with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}
