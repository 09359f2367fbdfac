// Answers that were drawn by lot, one at a time. There is no skipping, which would bias the figure.

import { call, get } from "./api.js";
import { perform, teachArrivals } from "./changes.js";
import { button, failure, fill, form, h, labelField, live, named } from "./dom.js";
import { settledName } from "./names.js";
import { picture } from "./pictures.js";
import { state } from "./state.js";
import { counted, exactPercent, moment, range } from "./words.js";

function figures(live, passed, since) {
  if (!live) return h("p.note", "Traffic differs from lessons, and only a check shows by how much. Twenty answers give a first figure.");
  const fact = (name, score) => score && h("div", h("dt", name), h("dd", exactPercent(score.accuracy)),
    h("dd.soft.small", `likely ${range(score.interval)}, from ${counted(score.n_images, "check")}`));
  return h("dl.facts", { role: "status" }, fact(`right on traffic since ${moment(since)}`, live), fact("of those that needed no review", passed));
}

export function auditQueue() {
  let [audit, loadedFor] = [null, null];

  function take(latest) {
    audit = latest;
    summary.show(audit.live, audit.passed, audit.since);
    current.show(audit.offered[0], state.overview.read_only);
  }

  function judge(drawn, right) {
    element.focus({ preventScroll: true }); // and so on no choice for the next image
    return perform("Noting", async () => {
      take(await call("POST", `audit/${drawn.id}`, { right }));
      if (right === null) return { words: "Took the check back" };
      return { words: `Noted as ${right ? "right" : "wrong"}`, undo: () => judge(drawn, null) };
    });
  }

  function card(drawn, isReadOnly) {
    if (isReadOnly || !drawn) return h("p.soft", isReadOnly ? "A read-only server takes no checks." : "No answer is waiting for a check.");
    const field = labelField("Wrong: it is…");
    async function correct() {
      const label = await settledName(field.value);
      if (label !== null && !(await judge(drawn, label === String(drawn.label)))) await teachArrivals([drawn.image], label);
    }
    return h("div.doubt",
      h("div.views", picture(drawn.image)),
      h("div.choices",
        h("p", "Answered as ", h("b", named(drawn.label)), " ", h("span.soft", moment(drawn.time), drawn.camera && [", ", named(drawn.camera)])),
        button(".guess", "Right", () => judge(drawn, true)),
        button(".guess", "Wrong", () => judge(drawn, false)),
        form(".actions", correct, field, h("button", "Teach")),
      ));
  }

  const load = () => get("audit").then((latest) => fill(trouble) && take(latest), (error) => fill(trouble, failure(error, load)));
  const [summary, current, trouble] = [live("div", figures), live("div", card), h("div")];
  const element = h("section", { tabindex: -1, "aria-label": "Audit" }, h("h2", "Audit of live traffic"), summary, trouble, current);

  /** The image in front of the user stays until it is judged. */
  function update() {
    const { n_answered } = state.overview;
    if (n_answered !== loadedFor && !audit?.offered.length) load();
    loadedFor = n_answered;
  }
  return { element, update };
}
