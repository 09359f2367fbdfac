// Alarms, and what a person makes of them.

import { call } from "./api.js";
import { perform } from "./changes.js";
import { button, h, named, section } from "./dom.js";
import { strip } from "./pictures.js";
import { counted, moment } from "./words.js";

const MOST_UNFOLDED = 3;
const CAUSES = {
  new_kind: ["A new kind of image arrived", "The nearest known images", "What arrived"],
  new_look: ["Known classes changed their look", "Before", "After"],
  new_shares: ["The shares of the classes moved", "Before", "After"],
};
const OUTCOMES = { accepted: "Accepted as the new normal", closed: "Closed as mended", open: "The alarm is open again" };

export const notWatching = (obstacle) => `Not watching yet: ${obstacle}.`;

function decide(id, action) {
  document.querySelector("main").focus({ preventScroll: true }); // the card is about to move
  return perform("Telling the monitor", async () => {
    const { status } = await call("POST", `alarms/${id}`, { action });
    return { words: OUTCOMES[status], undo: status !== "open" && (() => decide(id, "reopen")) };
  });
}

function card({ event, time, began, nearest_label, before, after }, isReadOnly) {
  const [title, beforeWords, afterWords] = CAUSES[event.causes[0]] ?? ["The traffic changed", "Before", "After"];
  const side = (words, ids, isMapped) => ids.length > 0 && h("div", h("p.caption", words), strip(ids, isMapped));
  const action = (words, name) => !isReadOnly && button("", words, () => decide(event.id, name));
  return h(`div.alarm.${event.status}`,
    h("h3", event.camera && [named(event.camera), ": "], title, h("small", moment(time))),
    h("p.soft", `Alarm ${event.id}.`, began && ` It began at about ${moment(began)}.`,
      nearest_label != null && [" Nearest class: ", named(nearest_label), "."]),
    h("div.sides", side(beforeWords, before), side(afterWords, after, true)),
    h("div.actions", event.status === "open"
      ? [action("Close as mended", "close"), action("Accept as normal", "accept")]
      : [h("span.soft", `${OUTCOMES[event.status]}.`), action("Reopen", "reopen")]),
  );
}

export function alarmSection(alarms, obstacle, isReadOnly) {
  const cards = alarms.map((alarm) => card(alarm, isReadOnly));
  const others = cards.splice(Math.min(alarms.filter(({ event }) => event.status === "open").length, MOST_UNFOLDED));
  const quiet = !alarms.length && !obstacle && "None. One is raised when the traffic stops being like the images that were taught.";
  return section("Alarms", quiet,
    obstacle && h("p.note", notWatching(obstacle)),
    cards,
    others.length > 0 && h("details", h("summary", counted(others.length, cards.length ? "other alarm" : "settled alarm")), others),
  );
}
