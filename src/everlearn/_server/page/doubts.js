// Doubtful images, one at a time. A choice settles one at once, and the lesson follows in the background.

import { dismiss, teachArrivals } from "./changes.js";
import { button, fill, form, h, labelField, live, named } from "./dom.js";
import { settledName } from "./names.js";
import { picture } from "./pictures.js";
import { classLabels } from "./state.js";
import { percent, whole } from "./words.js";

const UP_NEXT = 8;

export function doubtQueue() {
  const settled = new Set();
  let doubts = [];

  async function settle(outcome) {
    const { id } = doubts.shift();
    settled.add(id);
    element.focus({ preventScroll: true }); // and so on no choice for the next image
    draw();
    await outcome;
    settled.delete(id);
  }

  function card(doubt) {
    const field = labelField("Another name");
    async function name() {
      const label = await settledName(field.value);
      if (label !== null) settle(teachArrivals([doubt], label));
    }
    // Probabilities only compare the classes, and say nothing of an image that is of none.
    const odds = (probability) => !doubt.unknown && h("span.soft", percent(probability));
    const closeIn = h("div");
    return h("div.doubt.takes-name", { tabindex: -1 },
      h("div.views", picture({ ...doubt, isMapped: true, closeIn }), closeIn),
      h("div.choices",
        h("p", h("b", doubt.unknown ? "Unlike any class" : "Between classes"), " ", h("span.soft", named(doubt.name))),
        doubt.guesses.map(({ label, probability }) =>
          button(".guess", [named(label), odds(probability)], () => settle(teachArrivals([doubt], label)))),
        form(".actions", name, field, h("button", "Teach")),
        button(".guess", "Dismiss", () => settle(dismiss([doubt.id], "Dismissed 1 image"))),
      ),
    );
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || event.target.value) return; // in a typed name, the arrows move among its completions
    event.preventDefault();
    const choices = [...element.querySelectorAll(".guess, input")];
    const at = choices.indexOf(event.target);
    choices.at((at < 0 ? Math.min(step, 0) : at + step) % choices.length).focus();
  }

  const title = h("h2");
  const current = live("div", (doubt) => doubt && card(doubt));
  const next = live("div", (images) => images.length > 0 && [h("p.caption", "Next"), h("div.strip.next", images.map(picture))]);
  const element = h("section", { tabindex: 0, hidden: true, "aria-label": "Doubtful images", onkeydown },
    title, h("p.note", "The most useful to label come first. One tap settles each; or the up and down arrows, and Enter."), current, next);

  function draw() {
    element.hidden = !doubts.length;
    fill(title, `Doubtful images (${whole(doubts.length)})`);
    current.show(doubts[0]);
    next.show(doubts.slice(1, 1 + UP_NEXT).map(({ id, name }) => ({ id, name })));
  }

  function show(latest) {
    const open = latest.filter((doubt) => !settled.has(doubt.id));
    // The image in front of the user stays, and so do its choices, unless a class of theirs is gone.
    const stays = doubts[0]?.guesses.every(({ label }) => classLabels().includes(String(label)));
    const first = stays ? doubts[0] : open.find(({ id }) => id === doubts[0]?.id);
    doubts = first ? [first, ...open.filter(({ id }) => id !== first.id)] : open;
    draw();
  }

  return { element, show };
}
