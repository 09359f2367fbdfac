// Chooses the view, and keeps it fresh.

import { hasToken, setToken } from "./api.js";
import { isChanging } from "./changes.js";
import { classesView } from "./classes.js";
import { fill, form, h, heading, live } from "./dom.js";
import { historyView } from "./history.js";
import { inboxView } from "./inbox.js";
import { classView } from "./one-class.js";
import { overviewView } from "./overview.js";
import { qualityView } from "./quality.js";
import { referenceView } from "./reference.js";
import "./slips.js";
import { classLabels, refresh, state, updates } from "./state.js";

const MILLISECONDS_BETWEEN_LOOKS = 2000;
const VIEWS = { overview: overviewView, inbox: inboxView, classes: classesView, quality: qualityView, history: historyView, api: referenceView };

const main = document.querySelector("main");
const [model, waiting, offline, labels] = ["model", "waiting", "offline", "labels"].map((id) => document.getElementById(id));
const options = live("span", (names) => names.map((value) => h("option", { value })));
let view = null;

function place() {
  const [name, label] = location.hash.slice(1).split("/");
  const usual = location.pathname.endsWith("/docs") ? "api" : "overview";
  return Object.hasOwn(VIEWS, name) ? [name, label && new URLSearchParams(`l=${label}`).get("l")] : [usual];
}

function open() {
  const [name, label] = place();
  view = name === "classes" && label ? classView(label) : VIEWS[name]();
  fill(main, view.element);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
}

function askForToken() {
  view = null;
  const field = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", "aria-label": "Token", placeholder: "Token" });
  const submit = () => {
    setToken(field.value.trim());
    fill(main);
    refresh();
  };
  fill(main,
    heading("Locked", "This server needs its token.", "Open the link that the server printed as it started, or give its EVERLEARN_TOKEN. Only this tab keeps it."),
    h("section", hasToken() && h("p.problem", { role: "alert" }, "That token was refused."), form(".actions", submit, field, h("button.primary", "Open"))),
  );
  field.focus();
}

function update() {
  const { overview, inbox, error } = state;
  const isLocked = error?.status === 401;
  offline.hidden = !error || isLocked;
  if (isLocked) return askForToken();
  if (error) return fill(offline, error.message, " This page keeps trying.");
  const count = inbox ? inbox.groups.length || inbox.doubtful.length : 0;
  fill(waiting, count).hidden = !count;
  waiting.classList.toggle("urgent", inbox?.groups.length > 0);
  model.textContent = overview.name;
  model.title = overview.backbone;
  document.getElementById("read-only").hidden = !overview.read_only;
  document.title = `${inbox?.groups.length ? `(${count}) ` : ""}${overview.name} · Everlearn`;
  options.show(classLabels());
  if (!view) open();
  view.update();
}

async function keepFresh() {
  if (!document.hidden && !isChanging() && state.error?.status !== 401) await refresh();
  setTimeout(keepFresh, MILLISECONDS_BETWEEN_LOOKS);
}

labels.append(options);
updates.addEventListener("update", update);
addEventListener("hashchange", () => {
  if (!view) return;
  open();
  view.update();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("beforeunload", (event) => isChanging() && event.preventDefault());
keepFresh();
