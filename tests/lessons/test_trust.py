"""`quality` and `needs_review`, held against a true test from the same source."""

import re

import numpy as np
import pytest

import everlearn
from everlearn._experts.trials import Trials
from everlearn._stats.exam import Exam, Retake, interval, lessons_to_show
from tests.lessons.taught import blobs, new, reopened


def overlapping(count, seed, shares=(0.6, 0.3, 0.1)):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=shares)
    return (2 * np.eye(3, 12)[labels] + rng.normal(size=(count, 12))).astype(np.float32), labels


TEST, TRUTH = overlapping(6000, seed=99)


@pytest.fixture(scope="module")
def model():
    return new().partial_fit(*overlapping(3000, seed=0)).flush()


def test_quality_is_that_of_a_true_test(model):
    quality, guesses = model.quality(), model.predict(TEST)
    low, high = quality["interval"]
    assert low < np.mean(guesses == TRUTH) < high < low + 0.05 < 0.95
    for label, own in quality["classes"].items():
        assert own["recall"] == pytest.approx(np.mean(guesses[label == TRUTH] == label), abs=0.05)
        assert own["precision"] == pytest.approx(
            np.mean(TRUTH[guesses == label] == label), abs=0.05
        )
        assert sum(own["confusions"].values()) == round(own["n_images"] * (1 - own["recall"]))


def test_near_copies_cannot_flatter_it():
    rng = np.random.default_rng(0)
    things, labels = rng.normal(size=(60, 100)), np.arange(60) % 2
    shots = things.repeat(5, 0) + 0.02 * rng.normal(size=(300, 100))
    model = new().partial_fit(shots, labels.repeat(5)).flush()
    quality = model.quality()
    assert model.predict(things).tolist() == labels.tolist()
    assert quality["n_different"] == 60
    assert quality["interval"][0] < 0.5


@pytest.mark.parametrize("precision", [0.9, 0.95, 0.98])
def test_the_answers_that_pass_are_right_at_the_rate(model, precision):
    answers = model.predictor().answer(TEST)
    is_right, passed = answers.labels == TRUTH, ~answers.needs_review(precision)
    running = is_right[np.argsort(-answers.confidence)].cumsum() / np.arange(1, len(TRUTH) + 1)
    assert is_right[passed].mean() > precision - 0.01
    assert passed.sum() > 0.8 * np.flatnonzero(running >= precision).max()


def test_unknown_images_are_marked_however_sure_the_answer(model):
    answers = model.predictor().answer(TEST[:50] + 6 * np.eye(12, dtype=np.float32)[7])
    is_sure_stranger = answers.is_unknown() & (answers.confidence > 0.6)
    assert is_sure_stranger.sum() > 10
    assert answers.needs_review(0.5)[is_sure_stranger].all()


def test_too_few_lessons_mark_all_and_say_how_many_more():
    model, probe = new().partial_fit(*blobs(100)).flush(), blobs(50, seed=5)[0]
    with pytest.warns(UserWarning, match="more images") as caught:
        assert model.predictor().answer(probe).needs_review(0.99).all()
    more = int(re.search(r"about (\d+)", str(caught[0].message))[1])
    model.partial_fit(*blobs(more + more // 5, seed=1)).flush()
    assert 199 <= more < 300
    assert model.predictor().answer(probe).needs_review(0.99).mean() < 0.3


def test_they_follow_corrections_and_need_no_lessons_file(model, tmp_path):
    twin = reopened(model, tmp_path / "m")
    twin.merge([1, 2], into=1)
    assert [*twin.quality()["classes"]] == [0, 1]
    assert twin.undo().quality() == model.quality()
    (tmp_path / "m.lessons").unlink()
    assert everlearn.load(tmp_path / "m").quality() == model.quality()


@pytest.mark.parametrize("precision", [0, 1, 99, float("nan"), True, "0.9", None])
def test_a_precision_is_a_share(model, precision):
    with pytest.raises(everlearn.InputError, match="precision must be a number between 0 and 1"):
        model.predictor().answer(TEST[:1]).needs_review(precision)


def test_one_class_has_no_quality_and_marks_only_unknown_images():
    model = new().partial_fit(*blobs(100, [0])).flush()
    answers = model.predictor().answer(blobs(60)[0])
    with pytest.raises(everlearn.InputError, match="two classes"):
        model.quality()
    with pytest.warns(UserWarning, match="one class"):
        assert answers.needs_review().tolist() == answers.is_unknown().tolist()


def test_a_later_class_takes_its_share_of_an_experts_answer():
    two = np.array([2, 2])
    trials = Trials(two, two, np.array([1, 1]), np.array([0.9, 0.9]), two)
    revised = trials.revised(np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]), np.arange(3))
    assert revised == pytest.approx(np.array([[0, 0.81, 0.1], [0, 0.27, 0.7]]))


def test_an_unlucky_retake_counts_by_the_shares_of_all_lessons():
    rows, zeros = np.arange(100), np.zeros(100, int)
    plain = Exam.of(zeros, (rows < 10).astype(int), np.ones(100), rows)
    # Six of the ten that were plainly wrong are among its ten, and it mends half of those.
    guesses, was_right = (rows[:10] < 3).astype(int), rows[:10] >= 6
    exam = plain.refined(Retake(zeros[:10], guesses, np.ones(10), rows[:10], was_right))
    assert np.average(exam.is_right, weights=exam.weights(np.array([100]))) == pytest.approx(0.95)


def test_the_textbook_figures():
    assert [*map(lessons_to_show, (0.95, 0.99))] == [59, 299]
    assert interval(0.8, 100) == pytest.approx((0.7112, 0.8666), abs=1e-4)
