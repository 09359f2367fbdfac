import { alarmSection } from "./alarms.js";
import { h, heading, live, named, section } from "./dom.js";
import { strip } from "./pictures.js";
import { refresh, state } from "./state.js";
import { teaching } from "./teaching.js";
import { cameraTable, trafficSection } from "./traffic.js";
import { counted, percent, sentence, sum, whole } from "./words.js";

const MOST_NAMED = 3;

export const classLink = (label) => `#classes/${encodeURIComponent(String(label).toWellFormed())}`;

function headline({ classes, n_answered, n_alarms, cameras, monitor_obstacle }, waiting) {
  if (!classes.length) {
    return ["Teach it a first class.", "Give it five or more photographs of each thing that it should know. It answers as soon as it has one class."];
  }
  if (waiting) {
    const title = `${counted(waiting, "new group")} ${waiting === 1 ? "is" : "are"} waiting for a name.`;
    return [title, "Images that are like each other, and unlike every class. ", h("a", { href: "#inbox" }, "Open the inbox"), " to make them classes."];
  }
  const alarmed = cameras.filter(({ open_alarms }) => open_alarms);
  if (alarmed.length) {
    const names = alarmed.filter(({ name }) => name).slice(0, MOST_NAMED).map(({ name }, place) => [place ? ", " : "From ", named(name)]);
    const whence = names.length > 0 && [names, alarmed.length > MOST_NAMED && " and others", ". "];
    return [`${counted(sum(alarmed, "open_alarms"), "open alarm")}.`, whence, "Close one once its cause is mended, or accept the change as normal."];
  }
  if (monitor_obstacle) {
    return ["Not watching yet.", `It answers, but would not notice a change. ${sentence(monitor_obstacle)}`];
  }
  if (!n_answered) return [`Ready to tell ${counted(classes.length, "class")} apart.`, "Send it images, and this page shows what changes."];
  if (n_alarms) return [`${counted(n_answered, "image")} answered.`, "No alarm is open, and no new group is waiting."];
  return [`${counted(n_answered, "image")} answered, and no alarm.`];
}

function expertsNote({ experts, training }) {
  const latest = experts.at(-1);
  const standing = latest && `${counted(experts.length, "expert")} ${experts.length === 1 ? "looks" : "look"} at the detail. On ${counted(latest.held_out, "lesson")} that it had not seen, the latest took the right answers from ${percent(latest.accuracy_without)} to ${percent(latest.accuracy_with)}. `;
  const coming = training && "An expert is training behind the answers, and takes over if it is better.";
  return (standing || coming) && h("p.soft", { role: "status" }, standing, coming);
}

function lead(overview, waiting) {
  const { classes, cameras } = overview;
  const recent = sum(cameras, "recent");
  const facts = {
    classes: whole(classes.length),
    "images taught": whole(sum(classes, "learned")),
    "images answered": whole(overview.n_answered),
    "unknown lately": recent ? percent(sum(cameras, "unknown") / recent) : "–",
    alarms: overview.monitor_obstacle && !overview.n_alarms ? "–" : whole(overview.n_alarms),
  };
  return [
    heading("Overview", ...headline(overview, waiting)),
    classes.length > 0 && h("dl.facts", Object.entries(facts).map(([name, value]) => h("div", h("dt", name), h("dd", value)))),
    expertsNote(overview),
    overview.troubles.map((words) => h("p.problem", sentence(words))),
  ];
}

function classTable(classes) {
  const most = Math.max(1, ...classes.map((each) => each.answered));
  const row = ({ label, learned, answered, pictures }) => h("tr",
    h("td.sample", strip(pictures.slice(0, 1))),
    h("td", h("a", { href: classLink(label) }, named(label))),
    h("td.number", whole(learned)),
    h("td.number", whole(answered)),
    h("td.roomy.wide", h("div.bar.c0", h("div", { "--share": percent(answered / most) }))),
  );
  const head = h("tr", h("th", { colspan: 2 }, "class"), h("th.number", "taught"), h("th.number", "lately"), h("td.roomy"));
  return section("Classes", null, h("table.classes", h("thead", head), h("tbody", classes.map(row))));
}

export function overviewView() {
  const top = live("div", lead);
  const [zone, lessons] = teaching();
  const traffic = live("div", trafficSection);
  const alarms = live("div", alarmSection);
  const classes = live("div", classTable);
  const cameras = cameraTable((name) => {
    state.camera = name;
    refresh();
  });
  const rest = h("div", cameras.element, traffic, alarms, classes);
  function update() {
    const { overview, inbox } = state;
    // Whoever began with no class goes on to teach the next ones here.
    if (!overview.classes.length) zone.hidden = false;
    rest.hidden = !overview.classes.length;
    top.show(overview, inbox?.groups.length);
    cameras.show(overview.cameras, state.camera);
    traffic.show(overview.traffic, overview.bin_seconds, overview.alarms, overview.unknown_rate, state.camera);
    alarms.show(overview.alarms, overview.monitor_obstacle, overview.read_only);
    classes.show(overview.classes);
  }
  zone.hidden = true;
  return { element: h("div", top, zone, lessons, rest), update };
}
