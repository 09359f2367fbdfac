"""VariGrow's answers for rare, many and unknown classes, and from snapshots."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.linalg import blas
from sklearn.metrics import roc_auc_score
from threadpoolctl import ThreadpoolController

import everlearn
from everlearn._stats.head import Fit
from everlearn._storage.stored import learner_of
from everlearn._varigrow.head_fitter import HeadFitter
from tests.backbones import on_backbone, save_backbone
from tests.helpers import GENERATIVE, SIDE, bars, chain, small


def patterns(classes, each, seed, look=0):
    """Easy classes: a fixed random picture for each, with noise."""
    pictures = np.random.default_rng(look).integers(30, 225, (max(classes) + 1, 8, 8))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(classes, each))
    return (pictures[labels] + rng.integers(-20, 21, (len(labels), 8, 8))).astype(np.uint8), labels


def accuracy(model, data):
    return np.mean(model.predict(data[0]) == data[1])


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["small", "patches"])
@pytest.mark.release
def test_rare_digits_are_not_voted_down(real, backbone):
    train, test = real("mnist"), real("mnist", "test")
    rows = [np.flatnonzero(train.labels == d)[: 1000 if d < 5 else 10] for d in range(10)]
    rows = np.random.default_rng(0).permutation(np.concatenate(rows))
    model = everlearn.VariGrow(backbone=backbone).partial_fit(
        train.images[rows], train.labels[rows]
    )
    model.flush()
    right, labels = model.predict(test.images[::4]) == test.labels[::4], test.labels[::4]
    assert right[labels >= 5].mean() > 0.78
    assert right[labels < 5].mean() > 0.97


@pytest.mark.parametrize("flushed", [False, True])
def test_a_class_of_five_images_is_known_at_once(flushed):
    model = small("varigrow").partial_fit(*bars(640, (0, 1, 2)))
    model.predict(bars(1)[0])
    model.partial_fit(*bars(5, (5,)))
    assert accuracy(model.flush() if flushed else model, bars(50, (0, 1, 5), seed=1)) > 0.95


@pytest.mark.parametrize("classes", [59, 60, 61, 400])
def test_more_classes_than_stored_images_is_no_cliff(classes):
    model = small("varigrow", memory_size=60).partial_fit(*patterns(range(classes), 3, 0)).flush()
    assert accuracy(model, patterns(range(classes), 1, 1)) > 0.95


def test_new_classes_find_room_in_a_memory_full_of_looks():
    model = small("varigrow", memory_size=40)
    for phase in (patterns(range(20), 16, 0), patterns(range(20), 16, 1, look=1)):
        model.partial_fit(phase[0] // (1 + model.n_contexts_), phase[1])
    model.partial_fit(*patterns(range(20, 25), 40, 2)).flush()
    assert set(learner_of(model)._memory.stored().targets) == set(range(25))
    assert accuracy(model, patterns(range(25), 4, 3)) > 0.9


def test_an_old_file_learns_more_classes_than_it_stores_images():
    model = everlearn.load(Path(__file__).parent.parent / "fixtures/format-3/varigrow.safetensors")
    images, labels = patterns(range(10, 32), 8, 0)
    model.partial_fit(images, labels).flush()
    assert len(model.classes_) > model.settings["memory_size"]
    assert accuracy(model, patterns(range(10, 32), 2, 1)) > 0.95
    assert accuracy(model, bars(60, (0, 1, 4), seed=5, side=8)) > 0.9
    np.testing.assert_allclose(model.predict_proba(images).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize(("layout", "least"), [("line", 0.97), ("rays", 0.9), ("curved", 0.9)])
def test_held_out_rows_choose_a_head_that_suits_the_classes(layout, least):
    """They need the nearest mean, the least angle, and the random units."""
    rng, labels = np.random.default_rng(0), np.arange(1500) % 5
    if layout == "line":
        means = np.outer(6 * labels, np.eye(20)[0])
    elif layout == "rays":
        means = np.eye(20)[labels] * (9 * (1 + labels) * rng.uniform(0.1, 2, 1500))[:, None]
    else:
        means = 1.5 * rng.normal(size=(5, 20))[labels] * rng.choice([-1, 1], (1500, 1))
    rows = means + rng.normal(size=means.shape)
    model = small("varigrow", backbone="vectors", memory_size=400, max_contexts=1)
    model.partial_fit(rows[:1000], labels[:1000]).flush()
    assert accuracy(model, (rows[1000:], labels[1000:])) > least


def test_asking_after_every_image_fits_one_head_for_each_block(monkeypatch):
    model, fits, fit = small("varigrow").partial_fit(*bars(256)), [], HeadFitter.fit
    monkeypatch.setattr(HeadFitter, "fit", lambda *given: fits.append(1) or fit(*given))
    for image, label in zip(*chain(bars(120, seed=1), bars(8, (5,))), strict=True):
        model.predict([image])
        model.partial_fit([image], [label])
    assert len(fits) == 2


def test_a_model_on_a_backbone_opens_with_its_head(tmp_path, monkeypatch):
    model = on_backbone(save_backbone("vit", tmp_path / "vit")).partial_fit(*bars(100)).flush()
    model.save(tmp_path / "model")
    probe = bars(20, (0, 1, 4), seed=1)[0]
    expected = model.predictor().answer(probe)
    monkeypatch.delattr(Fit, "__init__")
    answers = everlearn.load(tmp_path / "model").predictor().answer(probe)
    np.testing.assert_array_equal(answers.probabilities, expected.probabilities)
    np.testing.assert_array_equal(answers.is_unknown(0.1), expected.is_unknown(0.1))


@pytest.mark.parametrize("method", ["varigrow", GENERATIVE, "er"])
def test_a_predictor_stays_as_it_was(method):
    model, probe = small(method).partial_fit(*chain(bars(320), bars(330, (4, 6)))), bars(9)[0]
    predictor, expected = model.predictor(), model.predict_proba(probe)
    model.partial_fit(*chain(bars(400, seed=1), bars(70, (3,)))).flush()
    if method != "er":
        model.forget(0)
    answers = predictor.answer(probe)
    np.testing.assert_array_equal(answers.probabilities, expected)
    assert predictor.classes_.tolist() == [0, 1, 4, 6]
    np.testing.assert_array_equal(answers.confidence, expected.max(1))


@pytest.mark.parametrize("replay", ["stored", "generative"])
def test_unknown_flags_the_stated_share_of_known_digits(replay):
    train, test = (everlearn.datasets.load("digits", split) for split in ("train", "test"))
    known, hidden = train.labels < 7, test.labels >= 7
    model = everlearn.VariGrow(replay=replay, width=0.5)
    answers = (
        model.partial_fit(train.images[known], train.labels[known]).predictor().answer(test.images)
    )
    assert 0.02 < answers.is_unknown(0.05)[~hidden].mean() < 0.09
    assert 0.13 < answers.is_unknown(0.2)[~hidden].mean() < 0.27
    assert roc_auc_score(hidden, answers.novelty) > 0.9
    noise = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 1), np.uint8)
    assert model.is_unknown(np.concatenate([noise, noise[:2] * 0, noise[:2] * 0 + 128])).all()


@pytest.mark.parametrize("classes", [(0,), (0, 1)])
def test_unknown_needs_only_a_class_or_two(classes):
    model = small("varigrow").partial_fit(*bars(110, classes)).flush()
    assert model.is_unknown(bars(200, classes, seed=1)[0]).mean() < 0.12
    assert model.is_unknown(bars(50, (5, 7))[0]).mean() > 0.9
    assert model.is_unknown(np.zeros((1, SIDE, SIDE), np.uint8)).all()


def test_a_far_object_in_line_with_a_class_is_unknown_and_not_answered_with_confidence():
    rng, labels = np.random.default_rng(0), np.arange(600) % 5
    centres = rng.normal(size=(5, 64))
    rows = centres[labels] + rng.normal(size=(600, 64))
    model = everlearn.VariGrow(backbone="vectors").partial_fit(rows[:300], labels[:300]).flush()
    known = model.predictor().answer(rows[300:])
    far = model.predictor().answer(rows[300:] + 1.5 * (centres - centres.mean(0))[labels[300:]])
    assert known.is_unknown().mean() < 0.1 < 0.95 < far.is_unknown().mean()
    assert np.median(far.confidence) < 0.9 < 0.99 < np.median(known.confidence)
    assert (far.labels == labels[300:]).all()
    np.testing.assert_allclose(far.probabilities.sum(1), 1, rtol=1e-5)


def test_the_rate_holds_when_each_part_was_shot_several_times():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(2100, 48))
    parts[0] *= 2  # an odd one, with the most shots
    shots = np.repeat(parts[:100], [30, *[4] * 99], axis=0)
    shots += 0.1 * rng.normal(size=shots.shape)
    model = everlearn.VariGrow(backbone="vectors").partial_fit(shots, ["good"] * len(shots))
    assert 0.02 < model.flush().is_unknown(parts[100:]).mean() < 0.1


def test_unknown_says_what_it_cannot_do():
    images, labels = bars(70)
    for rate in (0, 1, "0.05", float("nan")):
        with pytest.raises(everlearn.InputError, match="between 0 and 1"):
            small("varigrow").partial_fit(images[:4], labels[:4]).is_unknown(images, rate)
    with pytest.raises(everlearn.InputError, match="only varigrow"):
        small("slda").partial_fit(images, labels).predictor().is_unknown(images)


def test_confidence_means_what_it_says():
    rng = np.random.default_rng(0)
    labels = rng.integers(20, size=4000)
    rows = torch.tensor(rng.normal(size=(20, 64))[labels] + rng.normal(0, 3, (4000, 64)))
    model = everlearn.VariGrow(backbone="vectors").partial_fit(rows[:1000], labels[:1000]).flush()
    answers = model.predictor().answer(rows[1000:])
    right = np.mean(answers.labels == labels[1000:])
    assert 0.5 < right < 0.9
    assert abs(answers.confidence.mean() - right) < 0.04


def test_statistics_start_no_threads_between_training_steps(monkeypatch):
    model, threads, dsyrk = small("varigrow").partial_fit(*bars(128)), set(), blas.dsyrk
    libraries = ThreadpoolController().select(user_api="blas")

    def watched(*given, **named):
        threads.update(library["num_threads"] for library in libraries.info())
        return dsyrk(*given, **named)

    monkeypatch.setattr(blas, "dsyrk", watched)
    with libraries.limit(limits=2):
        model.partial_fit(*bars(64, seed=1))
    assert threads == {1}
