import copy
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._cli.report import _factors
from everlearn._data.dataset import Dataset
from everlearn._report.arrivals import wave_starts
from everlearn._report.model import model_chapter
from everlearn._report.page import write_page
from everlearn._report.pictures import thumbnail
from everlearn._storage.stored import learner_of
from tests.helpers import bars, chain, content, inverted, small, there_and_back, write_classes
from tests.report.pages import awkward_exam, body, text_of


def dataset(phase):
    return Dataset(images=phase[0][..., None], labels=phase[1])


def test_the_story_names_each_change_and_what_it_brought():
    images, labels = chain(bars(440), bars(456, (4, 6)), bars(448, seed=1))  # 8 images stray
    chapter = model_chapter("m", small("varigrow").partial_fit(images, labels))
    assert chapter.headline == "2 changes found in 1,344 images."
    assert chapter.sentences == [
        "The first began near image 448, opened context 1 and brought 2 new classes (4 and 6).",
        "The second began near image 896 and went back to context 0.",
    ]
    assert "896 images, in 2 visits 2 classes: 0 and 1 " in text_of(body(chapter, "Contexts"))


@pytest.mark.parametrize(("old", "new"), [(8, 1), (4, 1), (20, 20)])
def test_new_classes_are_a_change_however_few_their_images(old, new):
    rng, model = np.random.default_rng(0), small("varigrow", max_contexts=1, patience=50)
    for labels in (np.repeat(range(5), old), np.repeat(range(5, 10), new)):
        model.partial_fit(bars(len(labels), seed=labels[0])[0], rng.permutation(labels))
    chapter = model_chapter("m", model)
    assert not model.events_
    assert chapter.headline.startswith("1 change found")
    assert chapter.sentences == [
        f"It began near image {5 * old}, stayed in context 0 "
        "and brought 5 new classes (5, 6, 7, 8 and 1 more)."
    ]


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("rarity", [1, 30])
def test_shuffled_classes_seldom_pass_for_late_ones(classes, rarity):
    shares = np.where(np.arange(classes) % 5 == 1, 1, rarity)
    streams = np.random.default_rng(0).choice(classes, (300, 20 * classes), p=shares / shares.sum())
    seen = (np.unique(labels, return_index=True, return_counts=True) for labels in streams)
    late = [wave_starts(firsts, counts, 20 * classes).any() for _, firsts, counts in seen]
    assert np.mean(late) < 0.05


def test_a_context_shows_stored_images_of_its_own_classes():
    images, labels = there_and_back(448)
    chapter = model_chapter("m", small("varigrow").partial_fit(images, labels))
    known = {thumbnail(image[..., None]): n for image, n in zip(images, labels, strict=True)}
    cards = body(chapter, "Contexts").split("<h3>")[1:]
    shown = [[known[uri] for uri in re.findall(r'src="(.*?)"', card)] for card in cards]
    assert shown == [[0] * 6 + [1] * 6, [4] * 6 + [6] * 6]


def test_scores_agree_with_predict_and_unknown_classes_count_as_wrong():
    model, test = small("varigrow").partial_fit(*bars(256)), bars(90, (0, 1, 5), seed=2)
    chapter = model_chapter("m", model, dataset(test))
    right = model.predict(test[0]) == test[1]
    assert f"labels {right.mean():.1%} of 90 test images" in chapter.sentences[-1]
    assert "never learned 5" in chapter.sentences[-1]
    known = test[1] != 5
    assert f"0 {right[known].mean():.1%} {known.sum()}" in text_of(body(chapter, "Accuracy"))
    mistaken = np.bincount(model.predict(test[0][~known]))
    assert f"5 {mistaken.argmax()} {mistaken.max()} " in text_of(body(chapter, "Confusions"))


def test_contexts_with_the_same_classes_split_the_test_images_by_look():
    model = small("varigrow").partial_fit(*chain(bars(448), inverted(bars(448, seed=1))))
    test = chain(bars(30, seed=2), inverted(bars(50, seed=3)))
    scores = text_of(body(model_chapter("m", model, dataset(test)), "Accuracy"))
    assert re.search(r"images 0 \S+% 30 1 \S+% 50$", scores)


def test_a_contexts_curve_starts_when_its_classes_arrive(varigrow):
    curves = re.findall(r'points="(.*?)"', body(model_chapter("m", varigrow), "Accuracy"))
    starts = [[point.split(",")[0] for point in curve.split()] for curve in curves]
    assert starts == [["33.33", "66.67", "100.0"], ["66.67", "100.0"], ["33.33", "66.67", "100.0"]]


def test_the_learning_experts_size_is_what_pruning_then_leaves():
    model = small("varigrow", sparsity=20.0, pruning="throughout")
    full = model.partial_fit(*bars(1536)).describe()["parameters"]
    sizes = text_of(body(model_chapter("m", model), "Experts"))
    learner_of(model)._experts[0].prune()
    assert model.describe()["parameters"] < full
    assert sizes.endswith(f"{full:,} {model.describe()['parameters']:,}")


def test_dimensions_are_new_once_and_reused_afterwards(cudos, monkeypatch):
    monkeypatch.setattr(everlearn.CUDOS, "active_dims_", [[0, 3], [3, 5]])
    chapter = model_chapter("m", cudos)
    assert chapter.sentences[0].endswith("brought 1 new dimension (z5), reusing 1 earlier one.")
    chips = re.findall(r'title="(\w+)">z(\d)', body(chapter, "Dimensions"))
    assert [" ".join(chip) for chip in chips] == [
        *("new 0", "new 3", "unused 5"),
        *("unused 0", "reused 3", "new 5"),
    ]


def test_true_factors_name_the_sliders(cudos):
    images, labels = bars(300, (0, 1, 4, 6))
    test = Dataset(images=images[..., None], factors=labels[:, None], factor_names=("bar_place",))
    chapter = model_chapter("m", cudos, test, _factors(cudos, test))
    assert "bar place" in body(chapter, "Dimensions")
    assert "bar place" not in body(model_chapter("m", cudos), "Dimensions")


@pytest.mark.parametrize("method", everlearn.methods())
@pytest.mark.parametrize("count", [0, 1, 200])
def test_any_method_at_any_age_gets_a_page_and_stays_as_it_was(method, count, tmp_path):
    model = small(method).partial_fit(*bars(count))
    before = content(model, tmp_path)
    write_page(tmp_path / "page.html", [model_chapter("m", model, dataset(bars(9)))])
    words = text_of((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert (f"{count} image" if count else "has seen no image") in words
    assert not re.search(r"\bnan\b", words)
    assert content(model, tmp_path) == before


def test_a_page_is_bounded_for_many_classes_and_changes(varigrow, tmp_path):
    model, rng = copy.deepcopy(varigrow), np.random.default_rng(0)
    images, labels = bars(600)[0], np.array([f"class {n}" for n in range(600)])
    model.partial_fit(images, labels).flush()
    learner_of(model)._n_seen = 10**7
    back = replace(varigrow.events_[1], kind="return")
    learner_of(model)._events += [
        replace(back, start=start, context=int(rng.integers(2)))
        for start in range(2000, 10**7, 1000)
    ]
    chapter = model_chapter("m", model, dataset((images, labels)))
    write_page(tmp_path / "page.html", [chapter])
    assert (tmp_path / "page.html").stat().st_size < 600_000
    assert len(chapter.sentences) == 5
    assert "20 most confused of 60" in text_of(body(chapter, "Confusions"))


def test_a_page_is_bounded_for_many_contexts_dimensions_and_nodes(tmp_path):
    model = small("cudos", latents=200, map_size=45, max_contexts=30, tolerance=1e-6)
    for seed in range(30):
        model.partial_fit(bars(64, (seed % 8,), seed)[0]).end_task()
    model._model.power.fill_(1)  # every dimension carries a signal
    chapter = model_chapter("m", model)
    assert "the first 24 of 30 contexts" in text_of(body(chapter, "Contexts"))
    assert body(chapter, "Dimensions").count("<input") == 40
    assert body(chapter, "Map of prototypes").count("<img") == 15 * 15


def test_large_images_shrink_to_thumbnails():
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    assert len(thumbnail(noise)) < 5000


def test_the_command_matches_folder_names_to_numbered_classes(run):
    small("varigrow").partial_fit(*bars(256)).save("m")
    write_classes(Path("exam"), bars(20, seed=1), {0: "0", 1: "1"})
    write_classes(Path("exam"), bars(5, (4,)), {4: "caf\udce9\u202e"})
    assert "Wrote out/m.html" in run("report m --out out/m.html --test exam").out
    words = text_of(Path("out/m.html").read_text(encoding="utf-8"))
    assert r"80.0% of 25 test images correctly. It never learned caf\udce9\u202e," in words


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report m --out m", "must end in .html"),
        ("report m.html --out m.html", "would overwrite"),
        ("report absent --out page.html", "cannot read model absent"),
        ("report flat.npz --out page.html", "not an Everlearn model"),
        ("report . --out page.html", "results.json"),
        ("report . --out page.html --test flat.npz", "--test is for a model file"),
        ("report m --out page.html --test flat.npz", "has no labels"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(run, varigrow, line, message):
    for name in ("m", "m.html"):
        varigrow.save(name)
    np.savez("flat.npz", images=awkward_exam().images)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, expect=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
