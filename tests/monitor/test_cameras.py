import copy
from itertools import pairwise

import numpy as np
import pytest

import everlearn
from everlearn._monitor.cameras import MOST_CAMERAS, check_camera
from everlearn._monitor.internals import cameras_of, renew, statuses_of
from everlearn._report.monitor import monitor_chapter
from tests.monitor.streams import HAZE, causes, clips, fitted, labelled, steady, with_new
from tests.report.pages import body, text_of

HAZY = steady(700, 2) + HAZE


def in_turns(**streams):
    """The images of these cameras, one of each at a time, and the camera of each image."""
    count = min(map(len, streams.values()))
    rows = np.stack([own[:count] for own in streams.values()], axis=1)
    return rows.reshape(-1, rows.shape[-1]), [*streams] * count


def changed(monitor):
    return [camera["name"] for camera in cameras_of(monitor) if camera["changed"]]


@pytest.fixture(scope="module")
def hazy():
    monitor = fitted()
    monitor.update(*in_turns(left=HAZY[:40], right=steady(40, 1)))
    return monitor


@pytest.fixture
def alarmed(hazy):
    monitor = copy.deepcopy(hazy)
    (event,) = monitor.events_
    return monitor, event


def test_one_hazy_camera_of_eight_is_named_within_twice_its_own_delay():
    (alone,) = fitted().update(HAZY[:60])
    rows, names = in_turns(**{f"{k}": steady(60, 10 + k) for k in range(7)}, hazy=HAZY)
    monitor = fitted()
    (event,) = monitor.update(rows, names, time=1000 + np.arange(len(rows)))
    assert (event.camera, event.time) == ("hazy", 999 + event.sample)
    assert event.sample <= 8 * 2 * alone.sample
    facts = monitor.describe()
    (alarm,) = facts["alarms"]
    assert (alarm["camera"], alarm["time"], alarm["status"]) == ("hazy", event.time, "open")
    assert {names[position] for position in alarm["positions"]} == {"hazy"}
    assert facts["cameras"][-1] == {
        "name": "hazy",
        "n_seen": 60,
        "changed": True,
        "last_time": 1479,
    }
    assert changed(monitor) == ["hazy"]


def test_cameras_that_see_few_classes_or_repeat_frames_raise_no_alarm():
    monitor, video = fitted(), clips(steady(40, 3), 3)
    stream = in_turns(one=steady(450, 1, [0]), two=steady(450, 2, [1, 2]), video=video)
    assert monitor.update(*stream) == monitor.groups() == []


def test_a_change_common_to_all_cameras_has_an_alarm_for_each():
    events = fitted().update(*in_turns(a=HAZY[:50], b=HAZY[50:], c=HAZY[100:]))
    assert sorted(event.camera for event in events) == ["a", "b", "c"]


def test_a_group_names_its_cameras_and_one_cameras_look_is_none():
    monitor, new = fitted(), with_new(150, 1)[0]
    monitor.update(*in_turns(new=new, hazy=HAZY + 2 * HAZE, plain=steady(150, 3)))
    (group,) = monitor.groups()
    assert group.cameras == ["new"] * len(group)


def test_neither_cuts_nor_saving_change_anything(alarmed, tmp_path):
    whole = alarmed[0].accept(alarmed[1])
    cut, left = copy.deepcopy(whole), [HAZY[40:130], steady(50, 3), steady(40, 4, [9])]
    rows, names = in_turns(left=np.concatenate(left), right=steady(180, 5))
    assert [event.camera for event in whole.update(rows, names, 5)] == ["left"]
    for start, end in pairwise([0, 1, 90, 191, 200, 290, len(rows)]):
        cut.update(rows[start:end], names[start:end], 5)
        cut.save(tmp_path / "cut")
        cut = everlearn.load(tmp_path / "cut")
    whole.save(tmp_path / "whole")
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()


def test_one_camera_too_many_is_refused_with_all_of_its_call():
    monitor, names = fitted(100), [f"{k}" for k in range(MOST_CAMERAS + 1)]
    with pytest.raises(everlearn.InputError, match="at most 256 cameras, and '256'"):
        monitor.update(steady(len(names), 1), names)
    assert (monitor.n_seen_, cameras_of(monitor)) == (0, [])
    monitor.update(steady(MOST_CAMERAS, 1), names[:-1])
    with pytest.raises(everlearn.InputError, match="the unnamed one"):
        monitor.update(steady(1, 2))
    monitor.update(steady(1, 2), "255")
    assert cameras_of(monitor)[-1]["n_seen"] == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"camera": 3}, "must be a string"),
        ({"camera": " "}, "printable"),
        ({"camera": ["a", "b\n"]}, "printable"),
        ({"camera": "a" * 101}, "1 to 100"),
        ({"camera": ["a"]}, "2 images but 1 camera"),
        ({"time": [1, 2, 3]}, "2 images but 3 times"),
        ({"time": float("nan")}, "seconds since 1970"),
        ({"time": 1.7e12}, "seconds since 1970"),
        ({"time": "now"}, "seconds since 1970"),
    ],
)
def test_refusals(hazy, given, message):
    with pytest.raises(everlearn.InputError, match=message):
        hazy.update(iter(steady(2, 1)), **given)
    assert hazy.n_seen_ == 80


def test_look_alike_names_are_one_camera():
    assert check_camera("cafe\u0301\u00a01") == "caf\u00e9 1"


def test_an_accepted_look_is_normal_for_its_camera_alone(alarmed):
    monitor, event = alarmed
    assert not monitor.accept(event.sample).changed_
    for stream in (HAZY[40:300], steady(250, 3), HAZY[300:500]):
        assert monitor.update(stream, "left") == []
        assert not monitor.changed_
    assert causes(monitor.update(HAZY[500:550], "right")) == ["new_look"]
    assert len(monitor.update(with_new(100, 4)[0] + HAZE, "left")) == 1
    assert [*statuses_of(monitor).values()] == ["accepted", "open", "open"]


def test_an_accepted_kind_forms_no_group_but_the_next_does():
    monitor, rows = fitted(), with_new(400, 2)[0]
    (event,) = monitor.update(rows[:150])
    (group,) = monitor.groups()
    assert monitor.accept(event).groups() == []
    assert monitor.reopen(event).groups() == [group]
    monitor.accept(event)
    for stream in (rows[150:300], steady(300, 3), rows[300:]):
        assert monitor.update(stream) == []
    assert monitor.groups() == []
    later, labels = with_new(100, 4, new=(8, 9))
    assert len(monitor.update(later)) == 1
    (group,) = monitor.groups()
    assert set(labels[np.array(group.positions) - 700]) == {9}


def test_a_closed_alarm_comes_again_only_if_the_fault_goes_on(alarmed):
    monitor, event = alarmed
    assert not monitor.close(event).changed_
    assert copy.deepcopy(monitor).update(steady(100, 3), "left") == []
    (again,) = monitor.update(HAZY[40:90], "left")
    assert again.start >= 80
    assert [alarm["status"] for alarm in monitor.describe()["alarms"]] == ["closed", "open"]


@pytest.mark.parametrize("action", ["accept", "close"])
def test_a_reopened_alarm_stands_again(alarmed, action):
    monitor, event = alarmed
    with pytest.raises(everlearn.InputError, match="already open"):
        monitor.reopen(event)
    getattr(monitor, action)(event)
    with pytest.raises(everlearn.InputError, match="reopen it first"):
        monitor.close(event)
    assert changed(monitor.reopen(event)) == ["left"]
    assert monitor.update(HAZY[40:140], "left") == []
    assert statuses_of(monitor) == {event.sample: "open"}


def test_a_look_that_has_ended_can_be_accepted_and_taken_back(alarmed):
    monitor, event = alarmed
    monitor.update(np.concatenate([HAZY[40:150], steady(100, 3)]), "left")
    assert not monitor.changed_
    assert monitor.accept(event).update(HAZY[150:300], "left") == []
    assert len(monitor.reopen(event).update(HAZY[300:350], "left")) == 1


@pytest.mark.parametrize(("alarm", "message"), [(1, "no such alarm"), ("1", "an Event or")])
def test_an_unknown_alarm_is_refused(hazy, alarm, message):
    with pytest.raises(everlearn.InputError, match=message):
        hazy.accept(alarm)


@pytest.mark.parametrize("erased", [False, True])
def test_what_was_accepted_outlasts_a_lesson(erased, tmp_path):
    rows, labels = labelled(400, 1, range(9))
    names = np.where(labels == 8, "secret", labels.astype(str))
    model = everlearn.VariGrow(backbone="vectors").partial_fit(rows, names)
    monitor, secret = model.monitor(), rows[labels == 8]
    (event,) = monitor.update(np.concatenate([HAZY[:50], secret[:2], HAZY[50:150]]), "left")
    monitor.accept(event)
    renew(monitor, model.forget("secret").monitor(), erased=erased)
    monitor.save(tmp_path / "state")
    content = (tmp_path / "state").read_bytes()
    assert (secret[0].tobytes() in content) == (not erased)
    assert not erased or b"secret" not in content
    monitor = everlearn.load(tmp_path / "state")
    for stream in (HAZY[150:200], steady(150, 3), HAZY[200:300]):
        assert monitor.update(stream, "left") == []
    assert (statuses_of(monitor), monitor.changed_) == ({event.sample: "accepted"}, False)


def test_a_camera_may_keep_to_classes_that_are_rare_in_the_reference():
    rows = np.concatenate([steady(500, 1), steady(24, 2, [8, 9, 10])])
    monitor = everlearn.Monitor("vectors").fit(np.random.default_rng(0).permutation(rows))
    narrow = steady(150, 3, [8, 9, 10])
    assert monitor.update(narrow, "narrow") == []
    assert len(monitor.update(narrow)) == 1  # for the whole stream, that is a change


def test_the_report_names_each_alarms_camera_time_and_status():
    monitor, name = fitted(200), "<b>left</b>"
    (event,) = monitor.update(*in_turns(**{name: HAZY[:30] + HAZE, "right": steady(30, 1)}), 1e9)
    sentences = monitor_chapter("m", monitor.describe()).sentences
    assert sentences[1] == f"A change still lasts on 1 of 2 cameras: {name}."
    card = body(monitor_chapter("m", monitor.close(event).describe()), "Alarms")
    assert f"Camera {name} · Closed as mended 2001-09-0" in text_of(card)
