import csv
import json
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._core import lock
from tests.helpers import bars, small, write_classes

NAMES = {0: "cat", 1: "dog", 4: "ant", 6: "emu"}


def classes(path="m"):
    return everlearn.load(path).classes_.tolist()


def table(outcome):
    return list(csv.DictReader(outcome.out.splitlines()))


@pytest.fixture
def pets(run):
    write_classes(Path("pets"), bars(120, (0, 1, 4, 6)), NAMES)
    run("learn pets --model m --set width=0.25")
    return Path("m").read_bytes()


def test_corrections_are_made_together_and_undone_together(run, pets):
    said = run("edit m --rename cat kitten --rename emu dog --forget ant").out
    assert said.startswith("Forgot ant. Renamed cat to kitten. Merged emu into dog. Saved m")
    assert classes() == ["dog", "kitten"]
    assert {row["label"] for row in table(run("predict pets/emu --model m"))} == {"dog"}
    run("report m --out m.html --test pets")
    assert "2 classes:</span> dog and kitten" in Path("m.html").read_text()
    run("edit m --undo")
    assert Path("m").read_bytes() == pets
    assert "nothing to undo" in run("edit m --undo", expect=2).err


def test_a_wrong_lesson_is_listed_and_then_unlearned_or_undone(run, pets):
    write_classes(Path("wrong"), bars(3, (0,), seed=5), {0: "dog"})
    run("learn wrong --model m")
    assert Path("m.undo").read_bytes() == pets
    first = table(run("edit m --suspects"))[:3]
    assert {row["path"] for row in first} == set(map(str, Path("wrong").glob("*/*")))
    assert {(row["label"], row["suggested"]) for row in first} == {("dog", "cat")}
    assert "Unlearned 3 of 3 images" in run("edit m --unlearn wrong").out
    assert b"wrong/dog" not in Path("m").read_bytes()
    assert "Unlearned 0 of 3 images" in run("edit m --unlearn wrong").out


def test_the_undo_copy_holds_forgotten_images_until_it_is_dropped(run, pets):
    def holders(text):
        files = filter(Path.is_file, Path().iterdir())
        return [file.name for file in files if text in file.read_bytes()]

    assert "m.undo still holds" in run("edit m --forget ant").err
    assert holders(b"pets/ant") == ["m.undo"]
    run("edit m --drop-undo")
    assert holders(b"pets/ant") == []
    run("edit m --forget emu --drop-undo")
    assert (holders(b"pets/emu"), holders(b"pets/cat")) == ([], ["m"])


def test_labels_match_a_model_that_learned_numbers(run):
    small("varigrow").partial_fit(*bars(60, (0, 1, 4))).save("m")
    run("edit m --forget 4 --rename 1 7")
    assert classes() == [0, 7]
    assert "classes are numbers" in run("edit m --rename 7 seven", expect=2).err


def test_any_method_can_undo_but_only_varigrow_is_corrected(run):
    small("cudos").partial_fit(bars(10)[0]).save("m")
    np.savez("more.npz", images=bars(10)[0])
    run("learn more.npz --model m")
    assert "only varigrow" in run("edit m --forget 0", expect=2).err
    run("edit m --undo")
    assert everlearn.load("m").n_seen_ == 10


def test_bad_input_changes_neither_the_model_nor_its_undo_copy(run, pets):
    run("edit m --rename cat kitten")
    before = Path("m").read_bytes()
    for line, message in {
        "edit m": "--suspects alone",
        "edit m --undo --forget dog": "--suspects alone",
        "edit m --forget dog --rename hen duck": "hen",
        "edit m --rename dog": "two labels",
        "edit m --unlearn pets/dog": "has no labels",
        "edit m --unlearn nothing": "nothing is no file",
        "edit elsewhere/m --undo": "no such file",
        "predict pets --model m --unknown-rate 5": "rate",
    }.items():
        assert message in run(line, expect=2).err
    with lock.exclusive(Path("m")):
        assert "in use" in run("edit m --forget dog", expect=2).err
        run("edit m --suspects")
    assert (Path("m").read_bytes(), Path("m.undo").read_bytes()) == (before, pets)
    assert not Path("elsewhere").exists()


def test_the_review_column_and_evaluate_with_no_data_are_what_the_library_says(run):
    images, labels = bars(120)
    model = everlearn.VariGrow(backbone="patches", width=0.5).partial_fit(images, labels).flush()
    model.save("m")
    np.savez("new.npz", images=(new := np.concatenate([bars(20, seed=3)[0], 0 * images[:2]])))
    flags = [row["review"] for row in table(run("predict new.npz --model m --precision 0.8"))]
    assert flags == [str(flag).lower() for flag in model.predictor().answer(new).needs_review(0.8)]
    assert {*flags} == {"true", "false"}
    assert "more images" in run("predict new.npz --model m --precision 0.999").err
    assert "--precision must be" in run("predict new.npz --model m --precision 99", expect=2).err
    assert json.loads(run("evaluate --model m --json").out) == json.loads(
        json.dumps(model.quality())
    )
    assert f"accuracy {model.quality()['accuracy']:.4f} (" in run("evaluate --model m").out


def test_the_unknown_column_is_what_the_library_says(run, pets):
    images = np.concatenate([bars(40, seed=3)[0], np.zeros_like(bars(2)[0])])
    np.savez("new.npz", images=images)
    flags = [row["unknown"] for row in table(run("predict new.npz --model m --unknown-rate 0.1"))]
    expected = everlearn.load("m").is_unknown(images, rate=0.1)
    assert flags == [str(flag).lower() for flag in expected]
    assert flags[-2:] == ["true", "true"]
    assert flags.count("false") > 25
