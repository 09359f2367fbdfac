import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._cli import looks
from everlearn._cli.group_folders import _file_name
from everlearn._cli.watch_order import watching_order
from tests.helpers import GENERATIVE, bars, chain, small, write_classes
from tests.videos import numbered_frames, write_video

IMAGES, LABELS = chain(bars(60, seed=1), bars(120, (0, 1, 6)))
NOON = 1_700_049_600  # 2023-11-15, in UTC


def write_frames(folder, images, first=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(file := f"{folder}/{number}.png")
        os.utime(file, (NOON + number, NOON + number))


def contents(folder):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def alarms(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


@pytest.fixture
def normal(run):
    images, labels = bars(200)
    np.savez("normal.npz", images=images, labels=labels)
    return "--reference normal.npz"


def test_a_renamed_group_becomes_a_class_and_is_then_normal(run):
    small("varigrow", memory_size=300).partial_fit(*bars(200)).save("m")
    write_frames("inbox", IMAGES)
    before = contents("inbox"), Path("m").read_bytes()
    watch = "watch inbox --model m --state s --groups groups --json --fail-on-drift"
    (alarm,) = alarms(run(watch, 3))
    assert (alarm["kind"], alarm["causes"]) == ("drift", ["new_kind"])
    assert {LABELS[int(Path(source).stem)] for source in alarm["sources"]} == {6}
    assert (contents("inbox"), Path("m").read_bytes()) == before
    copies = {int(file.stem) for file in Path("groups/new-1").iterdir()}
    assert copies == set(np.flatnonzero(LABELS == 6))

    Path("groups/new-1").rename("groups/6")
    run("learn groups --model m")
    assert everlearn.load("m").predict(bars(5, (6,))[0]).tolist() == [6] * 5
    write_frames("inbox", bars(150, (0, 1, 6), seed=2)[0], len(IMAGES))
    outcome = run(watch)
    assert "Passing over 180 images" in outcome.err
    assert os.listdir("groups") == ["6"]  # noqa: PTH208
    assert everlearn.load("s").n_seen_ == 330


def test_two_runs_with_a_state_equal_one(run, normal):
    write_frames("all", IMAGES)
    whole = alarms(run(f"watch all {normal} --json"))
    shutil.rmtree("all")
    write_frames("all", IMAGES[:65])
    first = alarms(run(f"watch all {normal} --json --state s"))
    write_frames("all", IMAGES[65:], 65)
    assert first + alarms(run("watch all --json --state s")) == whole != []
    assert "new kind" in run("inspect s").out
    assert run("report s --out page.html").out.startswith("1 change found in 180 images.")


def test_groups_grow_but_the_users_sorting_is_left_alone(run, normal):
    watch = f"watch inbox {normal} --state s --groups groups"
    write_frames("inbox", IMAGES[:140])
    run(watch)
    removed = next(Path("groups/new-1").iterdir())
    removed.unlink()
    write_frames("inbox", IMAGES[140:160], 140)
    run(watch)
    assert len(contents("groups")) == (LABELS[:160] == 6).sum() - 1
    Path("groups/new-1").rename("groups/named")
    named = contents("groups/named")
    write_frames("inbox", IMAGES[160:], 160)
    run(watch)
    assert contents("groups/named") == named
    assert len(contents("groups/new-2")) == (LABELS[160:] == 6).sum()


def test_arrays_are_copied_as_pictures(run, normal):
    np.savez("new.npz", images=IMAGES)
    run(f"watch new.npz {normal} --groups groups")
    copies = {np.asarray(Image.open(file)).tobytes() for file in contents("groups")}
    assert copies == {image.tobytes() for image in IMAGES[LABELS == 6]}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("inbox/Cat 1.JPG", "Cat 1.JPG"),
        ("photos.zip/a:b?.png", "a-b-.png"),
        ("photos.zip/_aux.png", "-aux.png"),
        ("photos.zip/aux.png", "-aux.png"),
        ("x" * 80 + ".jpg", "x" * 60 + ".jpg"),
        ("x" * 80 + ".mp4#t=1.500", "x" * 48 + ".mp4#t=1.500.png"),
        ("new.npz#7", "new.npz#7.png"),
    ],
)
def test_a_copy_has_a_name_that_every_system_takes(source, name):
    assert _file_name(source) == name


def test_watch_and_report_start_without_torch():
    code = "import sys, everlearn._cli.watch, everlearn._cli.report; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_class_folders_are_not_mistaken_for_a_change(run, normal):
    write_classes(Path("sorted"), bars(500, seed=3))
    assert "found no change" in run(f"watch sorted {normal} --fail-on-drift").out


def test_a_change_from_one_day_to_the_next_is_placed(run, normal):
    write_frames("days/day9", IMAGES[:60])
    write_frames("days/day10", IMAGES[60:])
    (alarm,) = alarms(run(f"watch days {normal} --json"))
    assert 50 <= alarm["start"] <= 75


@pytest.mark.parametrize(
    ("folders", "classes", "mixed"),
    [
        ("cat dog", "cat dog", "aa"),
        ("Good dent scratch", "good", "aaa"),
        ("cat/day1 cat/day2 dog/day1", "cat dog", "aaa"),
        ("day1/cat day1/dog day2/cat day2/dog", "cat dog", "aabb"),
        ("day1/cat day2/cat", "cat dog", ".."),
        ("0 1 6", "0 1 2", "aaa"),
        ("1 2 3 4", "0 1 2", "...."),
        ("morning night", "cat dog", ".."),
        ("2024-05-01 2024-05-02", "2024-05-01", ".."),
        ("Monday Tuesday", "Monday Tuesday", ".."),
    ],
)
def test_only_class_folders_are_mixed(folders, classes, mixed):
    """In `mixed`, folders with one letter are mixed with each other, and a dot stays as it is."""
    files = [Path("in", folder, f"{n}.png") for folder in folders.split() for n in range(20)]
    data = everlearn.datasets.Dataset(images=files, ordered=False)

    def order(shuffle):
        return watching_order(data, shuffle, set(classes.split()), np.random.default_rng(0))

    rows, same = order(None), np.arange(len(files))
    assert sorted(rows) == [*same] == [*order(False)] != [*order(True)]
    for place, letter in enumerate(mixed):
        own = rows[20 * place : 20 * place + 20]
        if letter == ".":
            assert [*own] == [*range(20 * place, 20 * place + 20)]
        else:
            assert set(own // 20) == {n for n, each in enumerate(mixed) if each == letter}


def test_a_state_knows_the_classes_of_a_model_that_stores_no_images(run):
    small(GENERATIVE).partial_fit(*bars(64)).save("m")
    write_classes(Path("sorted"), bars(12))
    run("watch sorted --model m --state s")
    assert "Mixing the folders" in run("watch sorted --state s").err


@pytest.fixture
def follow(run, normal, monkeypatch):
    def follow(step, options="", expect=0):
        script = iter([step, list, list, lambda: os.kill(os.getpid(), signal.SIGINT)])
        monkeypatch.setattr(looks, "_rest", lambda _, signals: (next(script)(), not signals)[1])
        return run(f"watch inbox {normal} --follow --state s --json {options}", expect)

    return follow


def test_a_followed_folder_skips_bad_files_and_resumes(follow):
    write_frames("inbox", IMAGES[:60])
    first = follow(lambda: Path("inbox/bad.png").write_text("no image"))
    assert (first.out, first.err.count("skipped")) == ("", 1)
    second = follow(lambda: write_frames("inbox", IMAGES[60:], 60), "--fail-on-drift", 3)
    assert len(alarms(second)) == 1
    assert follow(list).out == ""
    assert everlearn.load("s").n_seen_ == len(IMAGES)


def test_video(run):
    write_video(Path("normal.mp4"), np.repeat(bars(80, side=16)[0], 5, axis=0))
    write_video(Path("new.mp4"), np.repeat(bars(80, (0, 1, 6), side=16)[0], 5, axis=0))
    options = "--reference normal.mp4 --every 0.2 --json"
    assert run(f"watch normal.mp4 {options}").out == ""
    (alarm,) = alarms(run(f"watch new.mp4 {options} --groups groups"))
    assert alarm["sources"][0].startswith("new.mp4#t=")
    assert len(everlearn.datasets.load("groups/new-1")) == (bars(80, (0, 1, 6))[1] == 6).sum()


def test_videos_in_a_folder_are_watched_once_as_they_come_and_grow(run, normal, follow):
    whole = write_video(Path("whole.mkv"), numbered_frames(100), "mpeg4").read_bytes()
    write_frames("inbox", IMAGES[:3])
    Path("inbox/a.mkv").write_bytes(whole[: len(whole) // 2])
    assert "cut short" in run(f"watch inbox {normal} --state s", 2).err
    run(f"watch inbox {normal} --state s --skip-bad")
    assert 3 < everlearn.load("s").n_seen_ < 103
    follow(lambda: Path("inbox/a.mkv").write_bytes(whole))
    assert everlearn.load("s").n_seen_ == 103
    follow(lambda: write_video(Path("inbox/b.mp4"), numbered_frames(60)), "--every 1")
    assert everlearn.load("s").n_seen_ == 106
    assert "Passing over 10 images" in run("watch inbox --state s --every 1").err


def test_frames_of_a_followed_video_are_copied_to_their_group(follow):
    Path("inbox").mkdir()
    follow(lambda: write_video(Path("inbox/a.mkv"), IMAGES, "ffv1", pix_fmt="gray"), "--groups new")
    copies = {np.asarray(Image.open(file).convert("L")).tobytes() for file in contents("new")}
    assert copies == {image.tobytes() for image in IMAGES[LABELS == 6]}


def test_the_page_shows_pictures_and_keeps_names_as_text(run):
    images, labels = bars(200)
    np.savez("normal.npz", images=images, labels=[f"<b>{label}</b>" for label in labels])
    write_frames("inbox", IMAGES)
    run("watch inbox --reference normal.npz --report page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "A new kind of image arrived, most like &lt;b&gt;" in page
    assert "<b>" not in page
    assert page.count("<img") >= 4 + 4 + 18


def test_a_model_with_no_stored_images_says_that_nothing_was_checked(run):
    small(GENERATIVE).partial_fit(*bars(64)).save("m")
    write_frames("inbox", IMAGES[:20])
    assert "Nothing was checked" in run("watch inbox --model m").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("watch inbox", "--model FILE or --reference DATA"),
        ("watch inbox --model m --reference inbox", "not both"),
        ("watch inbox --reference inbox", "has 5 images"),
        ("watch inbox --state m", "is a model"),
        ("watch inbox --state s --false-alarm-every 500", "another --false-alarm-every"),
        ("watch inbox --state s --reference inbox", "another --reference"),
        ("watch inbox --state s --groups inbox/groups", "must be outside"),
        ("watch inbox --state s --every 1", "for a video file"),
        ("watch inbox --state s --every 0", "above 0 seconds"),
        ("watch inbox --state s --report m", "must end in .html"),
        ("watch inbox --state s --camera=", "a camera's name"),
        ("watch inbox --state s --webhook 127.0.0.1", "starts with http"),
        ("watch tcp://127.0.0.1:x --state s", "no valid host or port"),
        ("watch file://inbox --state s", "must start with one of rtsp://"),
        ("alarms m", "is a model"),
        ("alarms s --accept 1", "no such alarm"),
        ("alarms s --accept 1 --close 1", "only one of"),
        ("predict inbox --model s", "is a monitor"),
        ("learn inbox --model s", "is a monitor"),
    ],
)
def test_refusals_change_no_file(run, line, message):
    write_frames("inbox", IMAGES[:5])
    small("varigrow").save("m")
    everlearn.Monitor().fit(IMAGES[:60]).save("s")
    before = [Path(name).read_bytes() for name in "ms"]
    assert message in run(line, 2).err
    assert [Path(name).read_bytes() for name in "ms"] == before
