"""Experts on patch tokens, with a tiny backbone and classes that differ in one small mark."""

import copy
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import everlearn
from everlearn._classifier import classifier, tutor
from everlearn._experts import rounds
from everlearn._stats.copies import near_copies
from everlearn._storage.stored import learner_of
from tests.helpers import bars
from tests.lessons.taught import answers
from tests.marks import marked, short_rounds

pytestmark = pytest.mark.xdist_group("experts")
FIRST, SECOND, PROBE = marked(160), marked(160, (2, 3)), marked(20, range(4), seed=9)[0]


def accuracy(model):
    images, labels = marked(200, model.classes_.tolist(), seed=1)
    return np.mean(model.predict(images) == labels)


def experts(model):
    return model.describe()["experts"]


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    with short_rounds(tmp_path_factory.mktemp("vit")) as settings:
        yield partial(everlearn.VariGrow, **settings)


@pytest.fixture(scope="module")
def grown(new):
    return new(learning_rate=0.03).partial_fit(*FIRST).flush().partial_fit(*SECOND).flush()


@pytest.fixture
def model(grown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy.deepcopy(grown)


def test_experts_see_what_the_mean_drowns_and_are_grown_and_pruned(new, model):
    alone = new(vote_weight=0).partial_fit(*FIRST).partial_fit(*SECOND).flush()
    assert (accuracy(alone) < 0.7, experts(alone)) == (True, [])
    assert accuracy(model) > 0.95
    assert [each["n_seen"] for each in experts(model)] == [160, 320]
    for expert in experts(model):
        assert expert["accuracy_with"] > expert["accuracy_without"] + 0.1
        assert expert["pruned_parameters"] < 0.9 * expert["full_parameters"]


def test_familiar_lessons_grow_no_expert(model):
    model.partial_fit(*marked(120, range(4), seed=4)).flush()
    assert len(experts(model)) == 2
    assert accuracy(model) > 0.95


@pytest.mark.parametrize("data", [bars(200, side=24), (FIRST[0], SECOND[1]), marked(8)])
def test_experts_that_do_no_better_on_unseen_lessons_count_for_nothing(new, data):
    """Classes that are easy already; random labels, which an expert learns by heart; too few."""
    model, alone = (new(vote_weight=k).partial_fit(*data).flush() for k in (1, 0))
    assert (experts(model), answers(model, PROBE)) == ([], answers(alone, PROBE))


def test_near_copies_cannot_vouch_for_each_other(new):
    """Each is a copy of one of 60 images with random labels, so there is nothing to learn."""
    rng = np.random.default_rng(0)
    images = np.repeat(FIRST[0][:60], 4, axis=0) ^ rng.integers(0, 4, (240, 24, 24, 3), np.uint8)
    model = new().partial_fit(images, np.repeat(SECOND[1][:60], 4)).flush()
    given = model.predictor().answer(marked(400, seed=99)[0])
    assert (experts(model), given.confidence.mean() < 0.7) == ([], True)
    assert given.is_unknown(0.05).mean() < 0.15


def test_near_copies_are_grouped_and_other_rows_are_not():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(30, 50)), [3] * 10 + [1] * 20, axis=0)
    groups = near_copies((rows + rng.normal(0, 0.1, rows.shape)).astype("f4"), np.zeros(50, int))
    assert np.bincount(groups).tolist() == [3] * 10 + [1] * 20


def test_a_new_class_is_answered_before_any_expert_trains(model):
    before = experts(model)
    model.partial_fit(*marked(20, (4,))).flush()
    assert experts(model) == before
    assert np.mean(model.predict(marked(50, (4,), seed=1)[0]) == 4) > 0.6


def test_the_cut_a_resume_and_torchs_mode_change_nothing(new, monkeypatch, tmp_path):
    monkeypatch.setattr(classifier, "_IMAGES_PER_STEP", 128)
    images, labels = (np.concatenate(parts) for parts in zip(FIRST, SECOND, strict=True))
    new(learning_rate=0.03).partial_fit(images, labels).flush().save(tmp_path / "whole")
    model, state = new(learning_rate=0.03), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        for start, stop in pairwise([0, 1, 127, 130, 300, 320]):
            model.partial_fit(images[start:stop], labels[start:stop]).predict(PROBE)
            model.save(tmp_path / "cut")
            model = everlearn.load(tmp_path / "cut")
        model.flush().save(tmp_path / "cut")
    assert len(experts(model)) == 2
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()
    assert torch.equal(torch.get_rng_state(), state)


def weights_in(path, model):
    content, panel = Path(path).read_bytes(), learner_of(model)._record.knowledge.panel
    return [expert.state()["values"].tobytes() in content for expert in panel.experts]


@pytest.mark.parametrize(
    ("correct", "stay"),
    [
        (lambda model: model.forget(3), [True, False]),
        (lambda model: model.unlearn(FIRST[0][:1], FIRST[1][:1]), [False, False]),
    ],
)
def test_no_expert_that_saw_a_removed_image_stays_and_undo_restores_it(grown, model, correct, stay):
    model.save("m")
    assert weights_in("m", grown) == [True, True]
    correct(everlearn.load("m")).save("m")
    assert all(was or not still for was, still in zip(stay, weights_in("m", grown), strict=True))
    model = everlearn.load("m")
    assert accuracy(model) > 0.9
    assert answers(model.undo(), PROBE) == answers(grown, PROBE)


def test_dropping_the_undo_erases_experts_and_tokens_too(grown, model):
    tokens = learner_of(model)._front_end.read(SECOND[0][SECOND[1] == 3]).tokens
    model.forget(3).save("m")
    assert all(each.tobytes() in Path("m.tokens").read_bytes() for each in tokens)
    everlearn.load("m").drop_undo().save("m")
    content = b"".join(file.read_bytes() for file in Path().iterdir())
    assert not any(each.tobytes() in content for each in tokens)
    assert not weights_in("m.lessons", grown)[1]
    assert Path("m.tokens").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"rubbish" * 999)])
def test_tokens_that_are_lost_are_made_again_from_the_pictures(grown, model, spoil):
    model.partial_fit(*marked(10, (4,))).save("m")
    spoil(Path("m.tokens"))
    loaded = everlearn.load("m")
    for each in (model, loaded):
        each.partial_fit(*marked(10, (4,), seed=2))
    loaded.save("m")
    assert answers(loaded, PROBE) == answers(model, PROBE)


def test_a_model_without_its_lessons_keeps_its_experts_and_learns_on(grown, model):
    model.save("m")
    Path("m.lessons").unlink(), Path("m.tokens").unlink()
    model = everlearn.load("m")
    assert answers(model, PROBE) == answers(grown, PROBE)
    model.partial_fit(*marked(120, (4,))).flush().save("m")
    assert (weights_in("m", grown), accuracy(model) > 0.85) == ([True, True], True)
    model.forget(0).save("m")
    assert weights_in("m", grown) == [False, False]


def test_a_round_that_a_correction_overtakes_is_not_taken_up(new):
    learner = learner_of(model := new(learning_rate=0.03))
    learner.defers_rounds = True
    due = learner_of(model.partial_fit(*FIRST).flush()).due_round()
    panel = due.run()
    model.unlearn(FIRST[0][:1], FIRST[1][:1])
    assert not learner.adopt(due, panel)
    model.undo().partial_fit(*marked(9, (2,)))
    assert learner.adopt(due, panel)
    assert len(experts(model)) == 1


def test_many_small_lessons_take_few_rounds_and_bounded_room(new, monkeypatch):
    monkeypatch.setattr(tutor, "_MOST_IMAGES", 100)
    monkeypatch.setattr(tutor, "_SPARE", 20)
    sizes = []
    monkeypatch.setattr(
        rounds.Round,
        "run",
        lambda own: sizes.append(len(own.ids)) or rounds.Panel(n_lessons=own.n_lessons),
    )
    model = new()
    for seed in range(100):
        model.partial_fit(*marked(10, (seed % 8,), seed)).flush()
    record = learner_of(model)._record
    assert (len(sizes) < 18, max(sizes)) == (True, 100)
    assert len(record.tutor.cache(record.knowledge.edition)) <= 130


def test_the_report_and_the_export_have_the_experts(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    from everlearn._export.export import export
    from everlearn._report.model import model_chapter

    (section,) = (each for each in model_chapter("m", model).sections if each.title == "Experts")
    assert all(words in section.body for words in ("Expert 1", "unseen lessons", "data:image"))
    export(model, "m.onnx")
    given = onnxruntime.InferenceSession("m.onnx").run(None, {"images": PROBE})[0]
    np.testing.assert_allclose(given, model.predict_proba(PROBE), atol=2e-3)
