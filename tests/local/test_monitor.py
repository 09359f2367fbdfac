"""The monitor's test of local change, and its groups by spots."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._monitor.alarms import SPOTS, Alarms
from everlearn._report.monitor import monitor_chapter
from tests.local.parts import good, parts, peaks
from tests.server.serving import encoded, serving

(RUST, PLACES), MOULD = parts(15, "rust", seed=1), parts(15, "mould", seed=1)[0]
ORDER = np.random.default_rng(0).permutation(200)
STREAM = np.concatenate([RUST, MOULD, good(170, seed=1)[0]])[ORDER]
KINDS = np.repeat(["rust", "mould", "good"], [15, 15, 170])[ORDER]


@pytest.fixture(params=["of a model", "of its own"])
def monitor(request, new, backbone):
    if request.param == "of a model":
        return new().partial_fit(*good(160)).monitor()
    return everlearn.Monitor(backbone, image_size=32).fit(good(160)[0])


def test_defects_raise_one_alarm_and_are_grouped_by_kind(monitor):
    assert monitor.update(good(300, seed=2)[0]) == monitor.groups() == []
    monitor.update(STREAM[:70])
    monitor.save("monitor")
    resumed = everlearn.load("monitor")
    for each in (monitor, resumed):
        each.update(STREAM[70:])
    assert (len(monitor.events_), resumed.events_) == (1, monitor.events_)
    everything = np.array(["good"] * 300 + [*KINDS])
    kinds = [everything[group.positions].tolist() for group in resumed.groups()]
    commonest = [Counter(own).most_common(1)[0] for own in kinds]
    assert sorted(kind for kind, _ in commonest) == ["mould", "rust"]
    assert all(
        count >= max(12, 0.8 * len(own)) for (_, count), own in zip(commonest, kinds, strict=True)
    )
    np.testing.assert_array_equal(peaks(resumed.novelty_map(RUST)), PLACES)
    assert np.median(resumed.describe()["alarms"][0]["after_maps"].max((1, 2))) > 1.5
    assert "image/jpeg" in monitor_chapter("m", resumed.describe()).sections[1].body


@pytest.mark.parametrize("by_alarm", [False, True])
def test_spots_alone_raise_the_alarm_until_they_are_accepted(monitor, monkeypatch, by_alarm):
    monkeypatch.setattr(Alarms, "_find", lambda *_: None)  # which is the rows' test
    (event,) = monitor.update(STREAM)
    (alarm,) = monitor.describe()["alarms"]
    assert (event.sample < 150, SPOTS in alarm["summary"]) == (True, True)
    assert "good" not in KINDS[alarm["positions"][:4]]
    monitor.accept(event if by_alarm else None).update(good(400, seed=3)[0])
    more = np.concatenate([parts(20, "rust", seed=4)[0], good(180, seed=4)[0]])[ORDER]
    assert monitor.update(more) == []


def test_among_many_classes_a_new_look_makes_no_group_by_its_spots(new):
    monitor = new().partial_fit(*good(160)).monitor()
    monitor.update(STREAM)
    spots, held = replace(monitor._watch.spots, has_usual=False), monitor._watch.arrivals
    regrouped = partial(spots.regrouped, [], held.block.findings, held.observed)
    assert len(regrouped(after_new_look=np.zeros(len(held), bool))) == 2
    assert regrouped(after_new_look=np.ones(len(held), bool)) == []


def test_a_group_that_is_named_in_the_server_is_told_by_its_spot(new):
    new().partial_fit(*good(160)).flush().save("m")
    files = [(f"{kind}-{k}.png", encoded(STREAM[k])) for k, kind in enumerate(KINDS)]
    with serving(Path("m")) as client:
        client.predict(files)
        groups = client.groups_by_colour()
        assert (sorted(groups), len(client.read("/status")["events"])) == (["mould", "rust"], 1)
        client.do(f"/groups/{groups['rust']['id']}", label="rust")
        assert [*client.groups_by_colour()] == ["mould"]
        later = [(f"{k}.png", encoded(each)) for k, each in enumerate(parts(20, "rust", 5)[0])]
        assert sum(each["label"] == "rust" for each in client.predict(later)) >= 18


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_spot_far_beyond_all_known_ones_gives_no_warning(new):
    spots = new().partial_fit(*good(60)).monitor()._watch.spots
    assert np.isfinite(spots.bets(np.array([1e4], np.float32))).all()


def test_a_monitor_with_no_patches_says_that_it_has_no_map():
    with pytest.raises(everlearn.InputError, match="no map"):
        everlearn.Monitor("patches").fit(good(60)[0]).novelty_map(RUST)
