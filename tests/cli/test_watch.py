import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._cli import looks
from tests.helpers import GENERATIVE, bars, chain, small, write_classes
from tests.videos import write_video

IMAGES, LABELS = chain(bars(60, seed=1), bars(120, (0, 1, 6)))


def write_frames(folder, images, first=0):
    Path(folder).mkdir(exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(f"{folder}/{number}.png")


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


def test_class_folders_are_not_mistaken_for_a_change(run, normal):
    write_classes(Path("sorted"), bars(500, seed=3))
    assert "found no change" in run(f"watch sorted {normal} --fail-on-drift").out


def test_a_followed_folder_skips_bad_files_and_resumes(run, normal, monkeypatch):
    def follow(step, options="", expect=0):
        script = iter([step, list, list, lambda: os.kill(os.getpid(), signal.SIGINT)])
        monkeypatch.setattr(looks, "_rest", lambda _, signals: (next(script)(), not signals)[1])
        return run(f"watch inbox {normal} --follow --state s --json {options}", expect)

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
        ("watch inbox --state s --report m", "must end in .html"),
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
