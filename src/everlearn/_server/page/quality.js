// How good the answers are: on traffic, by a person's audit, and on lessons that were held out.

import { get } from "./api.js";
import { auditQueue } from "./audit.js";
import { failure, fill, h, heading, live, named, section, working } from "./dom.js";
import { classLink } from "./overview.js";
import { state } from "./state.js";
import { counted, exactPercent, range, sentence, whole } from "./words.js";

const MOST_CONFUSIONS = 3;

function lead(quality, precision, obstacle) {
  const rule = precision ? `Answers go to the inbox so that ${exactPercent(precision)} of the rest are right.` : "Answers under 99% confidence go to the inbox.";
  const review = obstacle ? sentence(obstacle) : rule;
  const held = `Likely ${range(quality.interval)}, from ${counted(quality.n_images, "lesson")}, each answered without it and its near copies. `;
  return heading("Quality", `${exactPercent(quality.accuracy)} right on images like its lessons.`, held, review);
}

function classTable(classes) {
  const share = (value) => h("td.number", value === null ? "–" : exactPercent(value));
  const mistakes = (confusions) => Object.entries(confusions).sort(([, a], [, b]) => b - a).slice(0, MOST_CONFUSIONS)
    .map(([label, count], place) => [place > 0 && ", ", named(label), ` (${whole(count)})`]);
  const row = ([label, own]) => h("tr",
    h("td", h("a", { href: classLink(label) }, named(label)), own.recall !== null && own.recall < 1 && h("p.soft", "Taken for ", mistakes(own.confusions))),
    h("td.number", whole(own.n_images)), share(own.precision), share(own.recall));
  const worstFirst = Object.entries(classes).sort(([, a], [, b]) => (a.recall ?? 2) - (b.recall ?? 2));
  const head = h("tr", h("th", "class"), ["held out", "precision", "recall"].map((name) => h("th.number", name)));
  return section("By class", "Precision is the share of a class's answers that are right, and recall the share of its images that are found.",
    h("table.classes.scores", h("thead", head), h("tbody", worstFirst.map(row))));
}

export function qualityView() {
  const [top, table, trouble, audit] = [live("div", lead), live("div", classTable), h("div", working("Holding out lessons…")), auditQueue()];
  let loadedFor;

  async function load() {
    try {
      const quality = await get("quality");
      top.show(quality, state.overview.precision, state.overview.review_obstacle);
      table.show(quality.classes);
      fill(trouble);
    } catch (error) {
      fill(trouble, error.status === 409 ? heading("Quality", "Nothing to measure yet.", error.message) : failure(error, load));
    }
    top.hidden = table.hidden = trouble.hasChildNodes();
  }

  function update() {
    const { revision, experts } = state.overview;
    const now = JSON.stringify([revision, experts]);
    if (now !== loadedFor) load();
    loadedFor = now;
    audit.update();
  }
  return { element: h("div", trouble, top, audit.element, table), update };
}
