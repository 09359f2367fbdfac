import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn._cli.demo import rooms
from everlearn._research.metrics.factors import mig
from tests.helpers import bars, small, there_and_back, write_classes

NAMES = {0: "cat", 1: "dog", 4: "ant", 6: "emu"}


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def pets(run):
    write_classes(Path("pets"), bars(200), NAMES)
    run("learn pets --model m --set width=0.25")
    return Path("m").read_bytes()


def test_classes_match_by_name_across_commands(run, pets):
    write_classes(Path("more"), bars(200, (4, 1)), NAMES)
    write_classes(Path("exam"), bars(90, (0, 4, 6), seed=1), NAMES)
    assert "new context 1" in run("learn more --model m").out

    facts = json.loads(run("inspect m --json").out)
    assert (facts["method"], facts["classes"]) == ("varigrow", ["ant", "cat", "dog"])
    assert (facts["n_seen"], facts["n_contexts"], facts["settings"]["width"]) == (400, 2, 0.25)
    assert facts["events"][0]["kind"] == "new_context"
    assert "ant, cat, dog" in run("inspect m").out

    scores = json.loads(run("evaluate exam --model m --json").out)
    assert scores["unseen_classes"] == ["emu"]
    assert [row["accuracy"] for row in scores["per_class"].values()] == [1, 1, 0]
    assert "never learned" in run("evaluate exam --model m").out

    run("predict more --model m --out p.csv")
    predictions = rows("p.csv")
    assert list(predictions[0]) == ["path", "label", "confidence", "novelty"]
    assert [row["label"] for row in predictions] == [
        Path(r["path"]).parent.name for r in predictions
    ]
    assert run("predict more --model m").out.splitlines() == Path("p.csv").read_text().splitlines()


def test_folders_named_by_number_match_a_model_that_learned_numbers(run):
    small("varigrow").partial_fit(*bars(200)).save("m")
    write_classes(Path("digits"), bars(60, (1, 4)))
    run("learn digits --model m")
    assert everlearn.load("m").classes_.tolist() == [0, 1, 4]
    write_classes(Path("exam"), bars(60, (1, 4), seed=1))
    assert json.loads(run("evaluate exam --model m --json").out)["accuracy"] == 1


def test_an_npz_is_a_stream_in_its_own_order(run):
    images, labels = there_and_back()
    np.savez("stream.npz", images=images, labels=labels)
    run("learn stream.npz --model m --seed 5 --set width=0.25")
    everlearn.VariGrow(seed=5, width=0.25).partial_fit(images, labels).flush().save("same")
    assert Path("m").read_bytes() == Path("same").read_bytes()
    run("learn stream.npz --model mixed --shuffle --set width=0.25")
    assert (everlearn.load("m").n_contexts_, everlearn.load("mixed").n_contexts_) == (2, 1)


def test_images_without_labels_get_cudos(run):
    images, labels = bars(200)
    np.savez("plain.npz", images=images)
    np.savez("known.npz", images=images, factors=labels[:, None], factor_names=["place"])
    run("learn plain.npz --model m --epochs 5 --set width=0.125")
    run("encode plain.npz --model m --out codes.npy")
    run("encode plain.npz --model m --out codes.csv")
    codes = everlearn.load("m").transform(images)
    np.testing.assert_array_equal(np.load("codes.npy"), codes)
    np.testing.assert_allclose(
        [float(row["z3"]) for row in rows("codes.csv")], codes[:, 3], atol=1e-5
    )
    assert "need true factors" in run("evaluate plain.npz --model m").out
    scores = json.loads(run("evaluate known.npz --model m --json").out)
    assert scores["mig"] == mig(codes, labels[:, None])
    assert list(scores["factors"]) == ["place"]
    assert 0 < scores["reconstruction_mse"] < 0.1
    assert "use encode" in run("predict plain.npz --model m", expect=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learn missing --model m", "missing is no file or folder"),
        ("learn pets/cat --model m", "has no labels"),
        ("learn pets --model m --method cudos", "is a varigrow model"),
        ("learn pets --model m --seed 1", "seed is 0, not 1"),
        ("learn pets --model m --set memory_size=5", "memory_size is 2000, not 5"),
        ("learn pets --model m --set memory=5", "did you mean 'memory_size'"),
        ("learn pets --model m --set width", "NAME=VALUE"),
        ("learn pets --model m --device abacus", "abacus"),
        ("learn pets --model new --method magic", "unknown method"),
        ("learn pets --model new --set learning_rate=1e6", "diverged"),
        ("learn pets --model pets", "cannot read model pets"),
        ("predict pets --model m --out m", "would overwrite"),
        ("predict pets --model m --out m/out.csv", "cannot write"),
        ("learn pets --model new --backbone vectors", "use it from Python"),
        ("encode pets --model m --out codes.txt", ".npy or .csv"),
        ("evaluate pets/cat --model m", "no labels"),
        ("inspect nothing", "No such file"),
    ],
)
def test_bad_input_gets_a_short_error_and_changes_nothing(run, pets, line, message):
    outcome = run(line, expect=2)
    assert message in outcome.err
    assert (outcome.out, Path("m").read_bytes(), Path("new").exists()) == ("", pets, False)


def test_learn_says_what_it_found_and_what_has_no_effect(run):
    write_classes(Path("pets"), bars(20), NAMES)
    lines = run("learn pets --model m --set replay=generative --set herding=true").err.splitlines()
    assert lines[0].startswith("Found 20 images in 2 classes: cat (")
    assert [line for line in lines if "herding" in line] == [
        "warning: setting herding has no effect: no images are stored"
    ]


def test_encode_needs_codes_or_fixed_features(run, pets):
    run("encode pets --model m --out features.npy")
    assert len(np.unique(np.load("features.npy"), axis=0)) == 200
    small("er").partial_fit(*bars(10)).save("er")
    assert "use predict" in run("encode pets --model er --out features.npy", expect=2).err


def test_a_model_of_vectors_is_shown_but_reads_no_images(run):
    everlearn.VariGrow(backbone="vectors").partial_fit(np.eye(4), [0, 0, 1, 1]).flush().save("m")
    assert "0, 1" in run("inspect m").out
    assert "4 images" in run("report m --out m.html").out
    for command in ("learn", "predict", "evaluate"):
        assert "use it from Python" in run(f"{command} digits --model m", expect=2).err


def test_repeating_a_models_own_settings_is_no_conflict(run, pets):
    run("learn pets --model m --method varigrow --seed 0 --set width=0.25 --set image_size=12")
    assert everlearn.load("m").n_seen_ == 400


def test_bad_images_stop_the_command_unless_skipped(run, pets):
    Path("pets/cat/empty.png").touch()
    Path("pets/dog/text.jpg").write_text("not an image")
    assert "empty.png" in run("learn pets --model m", expect=2).err
    assert Path("m").read_bytes() == pets
    notes = run("learn pets --model m --skip-bad").err
    assert "empty.png" in notes
    assert "text.jpg" in notes
    assert everlearn.load("m").n_seen_ == 400


def test_users_text_stays_text(run):
    names = {0: "=1+1", 1: "[red]<b>x\x1b[2J", 4: "-3"}
    write_classes(Path("@odd"), bars(90, (0, 1, 4)), names)
    run("learn @odd --model m --set width=0.25")
    run("predict @odd --model m --out p.csv")
    assert {row["label"] for row in rows("p.csv")} == {"'=1+1", names[1], "-3"}
    assert all(row["path"].startswith("'@odd") for row in rows("p.csv"))
    write_classes(Path("@exam"), bars(20, (0, 1, 4), seed=1), names)
    for line in ("inspect m", "evaluate @exam --model m"):
        assert r"[red]<b>x\x1b[2J" in run(line).out


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "m"]])
def test_quick_commands_do_not_import_torch(pets, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "everlearn", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert "torch" not in modules


@pytest.mark.slow
def test_the_demo_finds_and_learns_the_new_digit(run, monkeypatch):
    monkeypatch.setattr(rooms, "_ROOMS_PER_PHASE", (2048, 1024))
    report = run("demo --out shown").out
    assert "named/6" in report
    assert re.search(r"the nine that it knew +(9\d|100).\d% +(9\d|100).\d%", report)
    assert re.search(r"the new digit +0.0% +(9\d|100).\d%", report)
    assert "new context 1" in report.partition("CUDOS")[2]
    with Image.open("shown/traversals-after.png") as picture:
        assert picture.width > 640


@pytest.mark.slow
@pytest.mark.release
def test_mnist_folders_learned_in_two_processes(real, run):
    train, test = real("mnist"), real("mnist", "test").select(slice(2000))
    write_classes(Path("exam"), (test.images[..., 0], test.labels))
    for digit in range(10):
        part = train.select(np.flatnonzero(train.labels == digit)[:200])
        write_classes(Path(f"half{digit // 5}"), (part.images[..., 0], part.labels))
    for folder in ("half0", "half1"):
        subprocess.run(
            [sys.executable, "-m", "everlearn", "learn", folder, "--model", "m"], check=True
        )
    assert json.loads(run("evaluate exam --model m --json").out)["accuracy"] >= 0.92
