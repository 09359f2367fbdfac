import { notWatching } from "./alarms.js";
import { dismiss, isChanging, teachArrivals } from "./changes.js";
import { button, fill, h, heading, live, named, working } from "./dom.js";
import { doubtQueue } from "./doubts.js";
import { mapSwitch } from "./maps.js";
import { namingCard } from "./naming.js";
import { refresh, state } from "./state.js";
import { counted, whole } from "./words.js";

// Strays go by image, since cards and groups come and go. The browser keeps them past a reload.
const STRAYS = `everlearn-strays ${new URL(".", location.href).pathname}`;
const MOST_STRAYS = 5000;
const strays = () => JSON.parse(localStorage.getItem(STRAYS) ?? "[]");

function noteTick({ id }, isChosen) {
  const others = strays().filter((each) => each !== id);
  localStorage.setItem(STRAYS, JSON.stringify(isChosen ? others : [...others, id].slice(-MOST_STRAYS)));
}

function groupCard(group, label) {
  const left = new Set(strays());
  const news = live("span", (count) => count > 0 && [" ", button(".link", `Add ${whole(count)} that came since`, grow), "."]);
  const card = namingCard({
    title: `Group ${group.id}`, note: [counted(group.size, "image"), group.cameras.slice(0, 3).map((name, place) => [place ? ", " : " from ", named(name)]), ".", news],
    images: group.images, isMapped: true, label, likeliest: group.nearest_label, teach: teachArrivals,
    isTicked: ({ id }) => !left.has(id), onTick: noteTick,
    discardWords: "Dismiss", discard: () => dismiss(group.images.map(({ id }) => id), `Dismissed group ${group.id}`),
  });
  let latest = group;
  function grow() {
    card.replaceWith(groupCard(latest, card.field.value));
  }
  /** A card that someone is working on is left as it is, so no unseen image slips into it. */
  function follow(now) {
    const isTouched = card.field.value || card.isLocked() || card.grid.chosen().length < group.size;
    const isInHand = isTouched || card.matches(":focus-within, :hover");
    if (!now) return card.field.value || card.isLocked() || card.matches(":focus-within") || card.remove();
    latest = now;
    const shown = new Set(group.images.map(({ id }) => id));
    if (isInHand) news.show(now.images.filter(({ id }) => !shown.has(id)).length);
    else if (JSON.stringify(now) !== JSON.stringify(group)) grow();
  }
  return Object.assign(card, { groupId: group.id, follow });
}

function showGroups(place, groups) {
  const left = new Map(groups.map((group) => [group.id, group]));
  for (const card of [...place.children]) {
    card.follow(left.get(card.groupId));
    left.delete(card.groupId);
  }
  place.append(...[...left.values()].map((group) => groupCard(group)));
}

function lead(groups, doubts, answered, obstacle) {
  const unwatched = obstacle && `${notWatching(obstacle)} Until then, no group can form.`;
  if (groups) return heading("Inbox", `${counted(groups, "new group")} to name.`, "A name makes a group a class at once, and can be undone.");
  if (doubts) return heading("Inbox", `${counted(doubts, "doubtful image")} to settle.`, unwatched || "No new group has formed.");
  const advice = answered
    ? "New groups and doubtful images will appear here as traffic comes."
    : ["Send images to /predict, as the ", h("a", { href: "#api" }, "API page"), " shows. Those that fit no class will appear here."];
  return heading("Inbox", "Nothing to review.", unwatched || advice);
}

export function inboxView() {
  const top = live("div", lead);
  const groups = h("div.groups");
  const doubts = doubtQueue();
  const colours = live("div", (isWanted) => isWanted && mapSwitch());
  let shown = state.inbox; // which may be old, so it waits for a fresh one
  fill(top, working("Looking for new groups…"));
  function update() {
    const { inbox, overview } = state;
    if (inbox === shown || isChanging()) return;
    shown = inbox;
    top.show(inbox.groups.length, inbox.doubtful.length, overview.n_answered > 0, overview.monitor_obstacle);
    colours.show(overview.has_maps && inbox.groups.length + inbox.doubtful.length > 0);
    showGroups(groups, inbox.groups);
    doubts.show(inbox.doubtful);
  }
  refresh({ inboxToo: true });
  return { element: h("div", top, colours, groups, doubts.element), update };
}
