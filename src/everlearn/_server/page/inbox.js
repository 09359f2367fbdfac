import { change, dismiss, isChanging } from "./changes.js";
import { button, fill, form, h, heading, labelField, live, named, section, working } from "./dom.js";
import { namingCard } from "./naming.js";
import { picture } from "./pictures.js";
import { refresh, state } from "./state.js";
import { counted, percent, whole } from "./words.js";

const UP_NEXT = 8;

const idsOf = (images) => images.map((image) => image.id);
const teach = (images, label) =>
  change(`Teaching ${counted(images.length, "image")}`, "inbox/teach", { images: idsOf(images), label });

function groupCard(group) {
  const card = namingCard({
    title: `Group ${group.id}`, note: `${counted(group.size, "image")}.`,
    images: group.images, likeliest: group.nearest_label, teach,
    discardWords: "Dismiss", discard: () => dismiss(idsOf(group.images), `Dismissed group ${group.id}`),
  });
  return Object.assign(card, { group });
}

/** A card that someone is working on is left as it is, so no unseen image slips into it. */
function showGroups(place, groups) {
  const left = new Map(groups.map((group) => [group.id, group]));
  for (const card of [...place.children]) {
    const now = left.get(card.group.id);
    left.delete(card.group.id);
    if (card.isTouched || (now && card.matches(":focus-within, :hover"))) continue;
    if (!now) card.remove();
    else if (JSON.stringify(now) !== JSON.stringify(card.group)) card.replaceWith(groupCard(now));
  }
  place.append(...[...left.values()].map(groupCard));
}

/** One image at a time. A key settles it at once, and the lesson follows in the background. */
function doubtQueue() {
  const element = h("div");
  const settled = new Set();
  let doubts = [];
  let keys = {};

  async function settle(outcome) {
    const { id } = doubts.shift();
    settled.add(id);
    draw();
    await outcome;
    settled.delete(id);
  }

  function draw() {
    const hadFocus = element.contains(document.activeElement);
    const [doubt] = doubts;
    keys = {};
    if (!doubt) return fill(element);
    const choice = (key, look, words, action) => button(look, words, (keys[key.toLowerCase()] = action), key);
    const field = labelField("Another name");
    keys.n = () => field.focus();
    // Probabilities only compare the classes, and say nothing of an image that is of none.
    const odds = (probability) => !doubt.unknown && h("span.soft", percent(probability));
    const guesses = doubt.guesses.map(({ label, probability }, place) =>
      choice(String(place + 1), ".guess", [named(label), odds(probability)], () => settle(teach([doubt], label))));
    const card = h("div.doubt", { tabindex: -1 },
      picture(doubt),
      h("div.choices",
        h("p", h("b", doubt.unknown ? "Unlike any class" : "Between classes"), " ", h("span.soft", named(doubt.name))),
        guesses,
        form(".actions", () => settle(teach([doubt], field.value)), h("kbd", "N"), field, h("button", "Teach")),
        choice("X", ".guess", "Dismiss", () => settle(dismiss([doubt.id], "Dismissed 1 image"))),
      ),
    );
    const next = doubts.slice(1, 1 + UP_NEXT);
    fill(element, section(`Doubtful images (${whole(doubts.length)})`, "One key or tap settles each.",
      card, next.length > 0 && [h("p.caption", "Next"), h("div.strip.next", next.map(picture))]));
    if (hadFocus) card.focus({ preventScroll: true });
  }

  function show(latest) {
    const [current] = doubts;
    const open = latest.filter((doubt) => !settled.has(doubt.id));
    // The image in front of the user stays there, so that a key never lands on another.
    doubts = current ? [current, ...open.filter((doubt) => doubt.id !== current.id)] : open;
    if (!element.querySelector("input:focus")) draw();
  }

  /** While the image is off the screen, its keys only bring it into view. */
  function press(key) {
    const card = element.querySelector(".doubt");
    if (!keys[key]) return undefined;
    const { top, bottom } = card.firstChild.getBoundingClientRect();
    const middle = (top + bottom) / 2;
    return middle > 0 && middle < innerHeight ? keys[key] : () => card.scrollIntoView({ block: "center" });
  }

  return { element, show, press };
}

function lead(groups, doubts, answered) {
  if (groups) return heading("Inbox", `${counted(groups, "new group")} to name.`, "A name makes a group a class at once, and can be undone.");
  if (doubts) return heading("Inbox", `${counted(doubts, "doubtful image")} to settle.`, "No new group has formed.");
  const advice = answered
    ? "New groups and doubtful images will appear here as traffic comes."
    : ["Send images to /predict, as the ", h("a", { href: "#api" }, "API page"), " shows. Those that fit no class will appear here."];
  return heading("Inbox", "Nothing to review.", advice);
}

export function inboxView() {
  const top = live("div", lead);
  const groups = h("div.groups");
  const doubts = doubtQueue();
  let shown = state.inbox; // which may be old, so it waits for a fresh one
  fill(top, working("Looking for new groups…"));
  function update() {
    const { inbox, overview } = state;
    if (inbox === shown || isChanging()) return;
    shown = inbox;
    top.show(inbox.groups.length, inbox.doubtful.length, overview.n_answered > 0);
    showGroups(groups, inbox.groups);
    doubts.show(inbox.doubtful);
  }
  refresh({ inboxToo: true });
  return { element: h("div", top, groups, doubts.element), update, press: doubts.press };
}
