"""A model stays whole under interrupts, errors and threads."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import everlearn
from everlearn._learner import journal
from tests.helpers import GENERATIVE, answers, content, small, there_and_back

IMAGES, LABELS = there_and_back(320)


def cut_short(work, calls, error):
    """Raise `error` as the project's own code is entered for the `calls`-th time."""
    count = 0

    def trace(frame, _event, _argument):
        nonlocal count
        count += "everlearn" in frame.f_code.co_filename and frame.f_code.co_name[0] != "<"
        if count == calls:
            raise error

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("method", ["varigrow", GENERATIVE, "cudos", "icarl"])
@pytest.mark.parametrize(
    "work_per_copy", [0, pytest.param(1e9, marks=pytest.mark.slow)], ids=["restored", "replayed"]
)
def test_a_call_that_is_cut_short_anywhere_can_be_finished(
    method, work_per_copy, monkeypatch, tmp_path
):
    monkeypatch.setattr(journal, "_WORK_PER_COPY", work_per_copy)
    whole, model = small(method), small(method)
    calls = cut_short(lambda: whole.partial_fit(IMAGES, LABELS), -1, None)
    rng, cuts = np.random.default_rng(0), 0
    while (done := model.n_seen_) < len(IMAGES):
        error = (KeyboardInterrupt, MemoryError)[cuts % 2]
        try:
            rest = IMAGES[done:], LABELS[done:]
            cut_short(
                lambda rest=rest: model.partial_fit(*rest), rng.integers(1, calls // 2), error
            )
        except error:
            cuts += 1
            model.save(tmp_path / "model")
            assert everlearn.load(tmp_path / "model").n_seen_ == model.n_seen_
            if hasattr(model, "classes_"):
                assert set(model.classes_) == set(LABELS[: model.n_seen_])
    assert cuts > 1
    assert content(model, tmp_path) == content(whole, tmp_path)


def test_an_error_while_an_expert_grows_leaves_the_step_before(monkeypatch, tmp_path):
    model = small("varigrow")
    with monkeypatch.context() as patch:
        patch.setattr("everlearn._varigrow.late_pruning.LatePruning._recover", None)
        with pytest.raises(TypeError):
            model.partial_fit(IMAGES, LABELS)
    done = model.n_seen_
    assert 320 < done < 640
    assert model.n_contexts_ == 1
    before = small("varigrow").partial_fit(IMAGES[:done], LABELS[:done])
    assert content(model, tmp_path) == content(before, tmp_path)


@pytest.mark.parametrize("method", ["varigrow", "cudos", "er"])
def test_other_threads_may_ask_and_save_while_one_learns(method, tmp_path):
    model = small(method).partial_fit(IMAGES[:70], LABELS[:70])

    def ask():
        while not learning.done():
            given = model.predict_proba if method != "cudos" else model.transform
            assert np.isfinite(given(IMAGES[:3])).all()
            assert model.describe()["n_seen"] >= 70
            yield

    def save():
        while not learning.done():
            model.save(tmp_path / "model")
            answers(everlearn.load(tmp_path / "model"), IMAGES[:3])
            yield

    with ThreadPoolExecutor(3) as pool:
        learning = pool.submit(model.partial_fit, IMAGES[70:], LABELS[70:])
        rounds = [len(done) for done in pool.map(list, [ask(), save()])]
    assert min(rounds) > 0
    alone = small(method).partial_fit(IMAGES, LABELS)
    assert content(learning.result(), tmp_path) == content(alone, tmp_path)


def test_calls_from_several_threads_each_stay_together():
    model, calls = small("varigrow", memory_size=600), np.split(np.arange(400), 4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: model.partial_fit(IMAGES[rows], rows // 100), calls))
    assert sorted(model.flush().describe()["first_seen"]) == [0, 100, 200, 300]


def test_a_pickled_model_goes_on_alike(tmp_path):
    model = small("varigrow").partial_fit(IMAGES[:100], LABELS[:100])
    model.predict(IMAGES[:1])
    twin = pickle.loads(pickle.dumps(model)).partial_fit(IMAGES[100:200], LABELS[100:200])
    model.partial_fit(IMAGES[100:200], LABELS[100:200])
    assert content(twin, tmp_path) == content(model, tmp_path)
