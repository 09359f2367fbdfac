// What the server last said. Views listen for "update" and read it from here.

import { get } from "./api.js";

const MILLISECONDS_BETWEEN_INBOXES = 10_000; // finding groups is work for the server

/** `comingLabels` are those of the lessons that the overview does not show yet. `camera` is the one it shows, or null for all. */
export const state = { overview: null, inbox: null, error: null, comingLabels: [], camera: null };
export const updates = new EventTarget();

let asked = 0;
let inboxWanted = true; // until one has come, since a later refresh may overtake this one
let inboxAsked = { of: null, at: 0 };

export const classLabels = () => state.overview.classes.map((each) => String(each.label));

/** Drop the answers that are on their way: they are from before a change. */
export function outdate() {
  asked += 1;
}

export async function refresh({ inboxToo = false } = {}) {
  const turn = ++asked;
  inboxWanted ||= inboxToo;
  const take = (fields) => {
    if (turn !== asked) return;
    Object.assign(state, fields);
    updates.dispatchEvent(new Event("update"));
  };
  try {
    const overview = await get(state.camera === null ? "overview" : `overview?camera=${encodeURIComponent(state.camera)}`);
    take({ overview, error: null, comingLabels: document.querySelector("dialog") ? state.comingLabels : [] });
    const of = `${overview.revision} ${overview.n_answered}`;
    const isDue = of !== inboxAsked.of && Date.now() - inboxAsked.at > MILLISECONDS_BETWEEN_INBOXES;
    if (inboxWanted || isDue) {
      const inbox = await get("inbox");
      if (turn === asked) [inboxWanted, inboxAsked] = [false, { of, at: Date.now() }];
      take({ inbox });
    }
  } catch (error) {
    take({ error });
  }
}
