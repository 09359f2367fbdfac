// The recent traffic, by clock time and by camera.

import { commands, curl } from "./api.js";
import { button, h, named, section } from "./dom.js";
import { counted, moment, percent, sum, whole } from "./words.js";

const cameraName = (name) => (name ? named(name) : "no camera");

function chart(bins, seconds, alarms, expected) {
  const [first, end] = [bins[0].time, bins.at(-1).time + seconds];
  const along = (time) => `${(100 * (Math.min(Math.max(time, first), end) - first)) / (end - first)}%`;
  const clock = (time) => moment(time, { withSeconds: seconds < 60 });
  const bars = bins.map((bin) => h("div.bin", {
    "--from": along(bin.time), "--to": along(bin.time + seconds), "--share": percent(bin.unknown / bin.images),
    title: `${clock(bin.time)}: ${whole(bin.unknown)} of ${counted(bin.images, "image")} unknown`,
  }));
  const marks = alarms.filter(({ time }) => time > first).map(({ time, began }) =>
    h("div.mark", { "--from": along(began ?? first), "--to": along(time) }));
  const summary = `${whole(sum(bins, "unknown"))} of the last ${counted(sum(bins, "images"), "image")} were unknown`;
  return h("figure.traffic",
    h("div.plot", { role: "img", "aria-label": summary, "--expected": percent(expected) },
      h("span.top", "100%"), h("span.middle", "50%"), h("span.bottom", "0"), bars, marks),
    h("div.ends", h("span", clock(first)), h("span", clock(end))),
    h("ul.legend", h("li.share", "share of unknowns"), h("li.came", "images came"), h("li.usual", `${percent(expected)} is usual`),
      marks.length > 0 && h("li.span", "from a change to its alarm")),
  );
}

export function trafficSection(bins, seconds, alarms, expected, camera) {
  if (bins.length) return section(camera === null ? "Recent traffic" : ["Recent traffic of ", cameraName(camera)], null, chart(bins, seconds, alarms, expected));
  if (camera !== null) return section("Recent traffic", "None of this camera's images is among the latest.");
  const command = commands(curl("-F files=@photo.jpg ", "predict"));
  return section("Recent traffic", "None yet. Each image sent to /predict is answered, and watched for change.", h("pre", command));
}

/** Its rows stay in place as their figures change, and so does the focus. `choose` gets a name, or null for all. */
export function cameraTable(choose) {
  const rows = new Map();
  const body = h("tbody");
  const head = h("tr", h("th", "camera"), ["unknown", "alarms"].map((name) => h("th.number", name)));
  const element = section("Cameras", "Choose one to see its traffic and alarms alone.", h("div.cameras", h("table", h("thead", head), body)));

  function rowFor(name) {
    const chooser = button(".link", cameraName(name), () => choose(chooser.ariaPressed === "true" ? null : name));
    return h("tr", h("td", chooser, h("p.soft")), h("td.number"), h("td.number"));
  }

  function show(cameras, chosen) {
    element.hidden = !cameras.some(({ name }) => name);
    cameras.forEach(({ name, last_time, recent, unknown, open_alarms }, place) => {
      if (!rows.has(name)) rows.set(name, body.insertBefore(rowFor(name), body.children[place]));
      const [chooser, last, share, alarms] = rows.get(name).querySelectorAll("button, p, .number");
      chooser.ariaPressed = name === chosen;
      last.textContent = `Last seen ${moment(last_time)}`;
      share.textContent = recent ? percent(unknown / recent) : "–";
      alarms.textContent = open_alarms ? `${whole(open_alarms)} open` : "–";
      alarms.classList.toggle("alarming", open_alarms > 0);
    });
  }
  return { element, show };
}
