"""How the comparison classifiers behave, above all across boundaries."""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import everlearn
from tests.backbones import save_backbone
from tests.helpers import SIDE, STEPWISE, answers, bars, chain, content, small

TASKS = [bars(70), bars(70, (4, 6)), bars(70, (2, 3)), bars(70, (0, 4), seed=1)]
PROBE = bars(8, (0, 2, 4, 6), seed=9)[0]


def taught(model, tasks):
    for task in tasks:
        model.partial_fit(*task)
        if hasattr(model, "end_task"):
            model.end_task()
    return model.flush()


@cache
def digits():
    """Two tasks of three digits, and held-out images of each."""
    data = load_digits()
    images, held = (data.images * 15).astype(np.uint8), np.arange(len(data.target)) % 4 == 0
    groups = [data.target // 3 == task for task in (0, 1)]
    return [[(images[g & rows], data.target[g & rows]) for g in groups] for rows in (~held, held)]


def accuracies(method, **settings):
    tasks, exams = digits()
    model = taught(small(method, **settings), tasks)
    return [(model.predict(images) == labels).mean() for images, labels in exams]


_SHORT = {"batch_size": 16, "shift": 0, "learning_rate": 0.01, "width": 0.25}
_KEEPERS = {
    **{name: {**_SHORT, "max_waiting": 1000, "epochs": 2} for name in STEPWISE},
    "joint": {**_SHORT, "max_waiting": 1000, "epochs": 2, "memory_size": 1000},
    "er": _SHORT,
    "der++": _SHORT,
    "cn-dpm": {**_SHORT, "sleep_epochs": 3},
    "slda": {},
}


@pytest.mark.parametrize("method", _KEEPERS)
def test_old_digits_are_kept_and_new_ones_learned(method):
    assert min(accuracies(method, **_KEEPERS[method])) > 0.7


def test_fine_tuning_forgets_them():
    old, new = accuracies("finetune", **_SHORT)
    assert old < 0.2 < 0.8 < new


def test_only_the_step_wise_methods_take_boundaries():
    classifiers = [name for name in everlearn.methods() if hasattr(small(name), "predict")]
    assert [name for name in classifiers if hasattr(small(name), "end_task")] == list(STEPWISE)


@pytest.mark.parametrize("method", STEPWISE)
def test_resuming_within_and_between_tasks_equals_one_run(method, tmp_path):
    """The last task brings no new class, and each is taught in two parts."""

    def reloaded(model):
        model.save(tmp_path / "model")
        loaded = everlearn.load(tmp_path / "model")
        np.testing.assert_array_equal(answers(loaded, PROBE), answers(model, PROBE))
        return loaded

    def run(pause):
        model = small(method, memory_size=24, width=0.06)
        for images, labels in TASKS:
            model = pause(model.partial_fit(images[:30], labels[:30]).flush())
            model = pause(model.partial_fit(images[30:], labels[30:]).end_task())
        assert [event.start for event in model.events_] == [70, 140, 210]
        return content(model, tmp_path)

    assert run(reloaded) == run(lambda model: model)


@pytest.mark.parametrize(
    ("settings", "each"), [({"memory_size": 25}, 4), ({"memory_per_class": 7}, 7)]
)
def test_the_memory_is_shared_equally_and_shrinks_from_the_tail(settings, each):
    model = taught(small("icarl", **settings), TASKS[:1])
    first = model._memory.images[model._memory.targets == 0]
    memory = taught(model, TASKS[1:3])._memory
    assert np.bincount(memory.targets).tolist() == [each] * 6
    np.testing.assert_array_equal(memory.images[memory.targets == 0], first[:each])


@pytest.mark.parametrize(
    ("method", "frozen"),
    [("der", "trunk.frozen.0."), ("rpsnet", "trunk.layers.1.0."), ("aanets", ".original")],
)
def test_frozen_parts_stay_as_they_are(method, frozen):
    def part():
        return {k: v.clone() for k, v in model._network.state_dict().items() if frozen in k}

    model = taught(small(method), TASKS[:2])
    before = part()
    taught(model, TASKS[2:3])
    assert before
    torch.testing.assert_close(part(), before, rtol=0, atol=0)


def test_ucir_keeps_the_directions_of_old_classes():
    model = taught(small("ucir"), TASKS[:1])
    before = model._head.weight.detach().clone()
    after = taught(model, TASKS[1:2])._head.weight[:2]
    torch.testing.assert_close(torch.cosine_similarity(before, after), torch.ones(2))


def test_der_prunes_and_freezing_changes_no_answer():
    model = taught(small("der", sparsity=5, batch_size=2, width=0.25), TASKS[:1])
    before, size = answers(model, PROBE), model._header()["parameters"]
    assert (
        size < taught(small("der", sparsity=0, width=0.25), TASKS[:1])._header()["parameters"] / 2
    )
    model._grow()
    model._network.head.resize(2, model._trunk.width)
    np.testing.assert_allclose(answers(model, PROBE), before, atol=1e-4)


def test_der_plus_plus_never_refreshes_stored_logits():
    model = small("der++", memory_size=200).partial_fit(*bars(128))
    before = model._stored_logits[:128].clone()
    model.partial_fit(*bars(64, (4, 6)))
    assert before[64:].any()
    assert torch.equal(model._stored_logits[:128, :2], before)
    assert model._stored_logits[:128, 2:].isnan().all()


def test_cn_dpm_grows_for_new_classes_and_not_for_returning_ones():
    stream = chain(bars(320), bars(320, (4, 6)), bars(320, seed=1))
    model = small("cn-dpm", **_KEEPERS["cn-dpm"]).partial_fit(*stream)
    assert [320 < event.sample <= 640 for event in model.events_] == [True]
    for limit in ({"log_alpha": -1e9}, {"max_contexts": 1}):
        assert small("cn-dpm", **limit).partial_fit(*stream).flush().n_contexts_ == 1


def test_another_optimiser_brings_its_own_rate():
    rates = [
        everlearn.create(method, **given).settings["learning_rate"]
        for method, given in [
            ("er-ace", {}),
            ("er-ace", {"optimiser": "muon"}),
            ("icarl", {"optimiser": "sgd"}),
            ("icarl", {"optimiser": "sgd", "learning_rate": 2.0}),
            ("icarl", {"preset": "paper", "optimiser": "muon"}),
        ]
    ]
    assert rates == [0.1, 3e-3, 0.1, 2.0, 3e-3]


def test_slda_refuses_a_backbone_that_it_would_have_to_train():
    with pytest.raises(everlearn.InputError, match="trains no network"):
        everlearn.create("slda", backbone="small")


@pytest.mark.parametrize("method", ["slda", "cn-dpm"])
def test_on_a_pretrained_backbone(method, tmp_path):
    folder = save_backbone("resnet", tmp_path / "backbone")
    own, varigrows = (small(name, backbone=folder) for name in (method, "varigrow"))
    assert own.partial_fit(*bars(1)).image_shape_ == varigrows.partial_fit(*bars(1)).image_shape_
    model = small(method, backbone=folder, image_size=SIDE, **_KEEPERS[method])
    images, labels = chain(bars(130), bars(150, (4, 6)))
    model.partial_fit(images[:200], labels[:200]).save(tmp_path / "model")
    loaded = everlearn.load(tmp_path / "model")
    for each in (model, loaded):
        each.partial_fit(images[200:], labels[200:]).flush()
    assert content(loaded, tmp_path) == content(model, tmp_path)
    assert (model.predict(images) == labels).mean() > 0.7
    save_backbone("resnet", folder, seed=1)
    with pytest.raises(everlearn.FileError, match="fingerprint"):
        everlearn.load(tmp_path / "model")
