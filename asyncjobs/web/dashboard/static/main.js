// Chooses the view for the address, and draws it whenever there is news.
//
// A view has a `title` and `draw(overview, loaded)`. With a `load` of its own, `loaded` has the
// latest `data` and `error` of that, and `pause` may say how long to wait between two loads.

import { get } from "./api.js";
import { toasts } from "./dialog.js";
import { h, patch } from "./dom.js";
import { record } from "./figures.js";
import { frame } from "./frame.js";
import { groupsView } from "./groups.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { onRedraw, watch } from "./live.js";
import { loginForm } from "./login.js";
import { overviewView } from "./overview.js";
import { empty, isRefusal } from "./parts.js";
import { currentRoute } from "./routes.js";
import { schedulesView } from "./schedules.js";
import { tasksView } from "./tasks.js";
import { dropToken, joinOtherTabs, logOutOtherTabs, takeTokenFromAddress, token } from "./token.js";

const root = h("div");
let overview, view, loaded, section;

export function start() {
  document.body.append(root, toasts);
  onRedraw(draw);
  addEventListener("hashchange", navigate);
  addEventListener("resize", draw);
  navigate();
  joinOtherTabs({ onToken: navigate, onLogOut: logOut });
}

function navigate() {
  takeTokenFromAddress();
  if (!token()) return logOut();
  document.querySelector("dialog")?.close();
  const route = currentRoute();
  const previous = view;
  view = viewOf(route);
  section = route.section;
  document.title = `${view.title} · asyncjobs`;
  overview ??= watch(loadOverview, 1000);
  loaded?.stop();
  loaded = view.load && watch(view.load, view.pause ?? 2000);
  if (view.title !== previous?.title) scrollTo(0, 0);
  draw();
}

function viewOf({ section, id, parameters }) {
  if (section === "") return overviewView(parameters);
  if (section === "tasks") return tasksView(parameters);
  if (section === "jobs") return id ? jobView(id, parameters) : jobsView(parameters);
  if (section === "groups") return groupsView(parameters);
  if (section === "schedules") return schedulesView(parameters);
  const home = h("a", { href: "#/" }, "See the overview");
  return {
    title: "Not found",
    draw: () => h("section.card", empty("There is no such view.", home)),
  };
}

async function loadOverview() {
  const data = await get("api/overview");
  record(data);
  return data;
}

function draw() {
  if (!overview) return;
  const errors = [overview.error, !isRefusal(loaded?.error) && loaded?.error].filter(Boolean);
  if (errors.some((error) => error.status === 401)) return logOut(true);
  const [trouble] = errors;
  const around = {
    section,
    trouble,
    findings: overview.data?.findings.filter((each) => !each.is_advice).length,
    logOut() {
      logOutOtherTabs();
      logOut();
    },
  };
  const content = overview.data
    ? view.draw({ ...overview.data, isStale: Boolean(trouble) }, loaded)
    : !trouble && h("p.empty.muted", "Loading…");
  const focused = document.activeElement.id;
  patch(root, frame(around, h("div.stack", { "data-key": view.title }, content)));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function logOut(refused = false) {
  dropToken();
  overview?.stop();
  loaded?.stop();
  overview = loaded = null;
  document.title = "Log in · asyncjobs";
  document.querySelector("dialog")?.close();
  root.replaceChildren(loginForm(refused, navigate));
  document.getElementById("token").focus();
}
