"""The chapter on a monitor: its evidence, its alarms in pictures, and its groups."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath

import numpy as np

from everlearn._core.arrays import Floats
from everlearn._core.block import Images, State
from everlearn._core.wording import counted
from everlearn._data.images import to_pillow
from everlearn._local.overlay import overlaid
from everlearn._report.charts import Band, Chart, Line, count_axis, ratio_axis
from everlearn._report.history import Picture
from everlearn._report.page import Chapter, Section, section
from everlearn._report.pictures import data_uri, thumbnail
from everlearn._report.words import listed, shown

_TOLD = 5
_MOST_GROUPS = 24
_PICTURES = 18  # of each group
_STATUSES = {"open": "Open", "accepted": "Accepted as normal", "closed": "Closed as mended"}


def monitor_chapter(title: str, facts: State) -> Chapter:
    """`facts` are from `Monitor.describe`."""
    changes, groups = len(facts["events"]), facts["groups"]
    found = counted(changes, "change") if changes else "No change"
    summary = {
        "images watched": f"{facts['n_seen']:,}",
        "reference": counted(facts["reference_size"], "image"),
        "false alarms": f"at most 1 in {facts['settings']['false_alarm_every']:,} images",
        "backbone": shown(facts["settings"]["backbone"]),
    }
    sections = [_evidence(facts)] if facts["evidence"]["peaks"] else []
    if changes:
        sections.append(_alarms(facts))
    if _has_names(facts):
        sections.append(_cameras(facts))
    if groups:
        sections.append(_groups(facts))
    sections.append(section("Settings", "settings", settings=facts["settings"]))
    headline = f"{found} found in {counted(facts['n_seen'], 'image')}."
    if facts["warming_up"]:
        headline = "Still learning what is normal."
    return Chapter(shown(title), headline, _sentences(facts), summary, sections)


def _sentences(facts: State) -> list[str]:
    if facts["warming_up"]:
        return [f"Watching begins after {counted(facts['warming_up'], 'more image')}."]
    told = [*map(_sentence, facts["alarms"][-_TOLD:])]
    if told:
        told.append(_standing(facts))
    if groups := facts["groups"]:
        images = counted(sum(len(group["positions"]) for group in groups), "image")
        told.append(f"{images} form {counted(len(groups), 'group')} that the reference lacks.")
    return told


def _sentence(alarm: State) -> str:
    camera = "" if alarm["camera"] is None else f", camera {shown(alarm['camera'])}"
    status = "" if alarm["status"] == "open" else f" {_STATUSES[alarm['status']]}."
    return f"Near image {alarm['start']:,}{camera}: {shown(alarm['summary'], 120)}{status}"


def _standing(facts: State) -> str:
    if not facts["changed"]:
        return "No change lasts."
    if not _has_names(facts):
        return "The change still lasts."
    names = [each["name"] or "the unnamed one" for each in facts["cameras"] if each["changed"]]
    total = counted(len(facts["cameras"]), "camera")
    return f"A change still lasts on {len(names):,} of {total}: {listed(names)}."


def _has_names(facts: State) -> bool:
    return any(camera["name"] is not None for camera in facts["cameras"])


def _clock(time: float | None) -> str:
    """In the time zone of the machine that writes the page."""
    if time is None:
        return ""
    return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _cameras(facts: State) -> Section:
    cameras = [{**camera, "last": _clock(camera["last_time"])} for camera in facts["cameras"]]
    cameras.sort(key=lambda camera: not camera["changed"])
    alarms = Counter(event["camera"] for event in facts["events"])
    return section("Cameras", "cameras", cameras=cameras, alarms=alarms)


def _evidence(facts: State) -> Section:
    step, rate = facts["evidence"]["step"], facts["settings"]["false_alarm_every"]
    peaks = np.minimum(facts["evidence"]["peaks"], 10 * rate)
    ends = np.minimum(step * np.arange(1, len(peaks) + 1), facts["n_seen"])
    x = count_axis("images watched", facts["n_seen"])
    y = ratio_axis("evidence of change, as a multiple of the threshold", 2)
    first = len(facts["events"]) - len(facts["alarms"]) + 1
    lefts = [float(x.place(alarm["start"])) for alarm in facts["alarms"]]
    rights = [float(x.place(alarm["sample"])) for alarm in facts["alarms"]]
    bands = [
        Band(left, round(max(right - left, 0.3), 2), number)
        for number, (left, right) in enumerate(zip(lefts, rights, strict=True), first)
    ]
    chart = Chart(x, y, [Line("evidence", "ink", ends, peaks / rate)], bands, threshold=1)
    return section("Timeline", "evidence", chart=chart, several=len(facts["cameras"]) > 1)


def _alarms(facts: State) -> Section:
    total, cards = len(facts["events"]), []
    for number, alarm in enumerate(facts["alarms"], total - len(facts["alarms"]) + 1):
        labels = ["" if label is None else shown(label) for label in alarm["before_labels"]]
        before = _pictures(facts, alarm["before"], labels)
        after = _pictures(facts, alarm["after"], _names(alarm), alarm.get("after_maps"))
        words = {"clock": _clock(alarm["time"]), "status": _STATUSES[alarm["status"]]}
        cards.append({**alarm, **words, "number": number, "before": before, "after": after})
    return section("Alarms", "alarms", alarms=cards, total=total)


def _groups(facts: State) -> Section:
    cards = []
    for group in facts["groups"][:_MOST_GROUPS]:
        size = len(group["positions"])
        rows = np.unique(np.linspace(0, size - 1, _PICTURES).astype(int))
        names = _names(group)
        maps = None if group["maps"] is None else group["maps"][rows]
        pictures = _pictures(facts, group["previews"][rows], [names[row] for row in rows], maps)
        cameras = [name for name in dict.fromkeys(group["cameras"]) if name is not None]
        cards.append({**group, "size": size, "cameras": cameras, "pictures": pictures})
    return section("New kinds of image", "groups", groups=cards, total=len(facts["groups"]))


def _names(images: State) -> list[str]:
    return [
        shown(PurePath(source).name) or f"image {position:,}"
        for source, position in zip(images["sources"], images["positions"], strict=True)
    ]


def _pictures(
    facts: State, images: Images, captions: Sequence[str], maps: Floats | None = None
) -> list[Picture]:
    if not facts["has_pictures"]:
        return []
    uris = map(thumbnail, images) if maps is None else map(_under_its_map, images, maps)
    return [*map(Picture, uris, captions)]


def _under_its_map(image: Images, novelty: Floats) -> str:
    picture = to_pillow(image).convert("RGB")
    picture = picture.resize((3 * picture.width, 3 * picture.height))
    return data_uri(overlaid(picture, np.nan_to_num(novelty)), exact=False)
