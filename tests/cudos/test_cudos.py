import numpy as np
import pytest

import everlearn
from everlearn._core.seeds import shuffled_rows
from everlearn._data.images import squared_errors
from everlearn._research.metrics.factors import information
from everlearn._research.streams.splits import floor_split
from tests.helpers import SIDE, bars, checksum, content, inverted, small

A, B = bars(640)[0], inverted(bars(640, (4, 6)))[0]


def error(model, images):
    return squared_errors(images, model.inverse_transform(model.transform(images))).mean()


@pytest.mark.release
def test_floor_colour_goes_into_an_unused_dimension():
    red, coloured = floor_split(16)
    model = everlearn.CUDOS(device="cpu", width=0.5)
    model.partial_fit(red.images[shuffled_rows(len(red), 48_000, seed=0)])
    used, error_before = model.active_dims_[0], error(model, red.images[::7])
    model.partial_fit(coloured.images[shuffled_rows(len(coloured), 48_000, seed=0)])

    assert model.n_contexts_ == 2
    codes = model.transform(coloured.images[::11])
    floor = information(codes, coloured.factors[::11])[:, 0]
    assert floor.argmax() in set(model.active_dims_[1]) - set(used)
    assert floor.max() > 2 * floor[used].max()
    assert len(set(used) & set(model.active_dims_[1])) >= len(used) - 1
    assert error(model, red.images[::7]) < 1.5 * error_before
    unused = sorted(set(range(32)).difference(*model.active_dims_))
    assert unused
    assert not codes[:, unused].any()


def test_replay_keeps_the_first_context():
    old = A[..., None]
    errors = []
    keepers = ("replay_weight", "node_weight", "disentangle_weight", "anchor_weight")
    for weights in ({}, dict.fromkeys(keepers, 0)):
        model = small("cudos", learning_rate=3e-3, **weights)
        errors.append(error(model.partial_fit(A, epochs=15).partial_fit(B, epochs=15), old))
    assert errors[0] < 0.5 * errors[1]


def test_turned_axes_change_no_picture_and_stay_once_their_context_is_left():
    turned, plain = (
        small("cudos", turn_axes=turns).partial_fit(A, epochs=3).partial_fit(B[:320])
        for turns in (True, False)
    )
    assert not np.allclose(turned.transform(A), plain.transform(A), atol=0.1)
    gaps = turned.inverse_transform(turned.transform(A)) - plain.reconstruct(A).astype(int)
    assert abs(gaps).max() <= 1
    used, axes = turned.active_dims_[0], turned._turning.axes
    settled = axes.matrix[:, used].clone()
    assert turned.n_contexts_ == 2
    turned.partial_fit(B, epochs=6)
    assert axes.matrix[:, used].equal(settled)


@pytest.mark.parametrize(
    "images",
    [
        np.zeros((320, SIDE, SIDE), np.uint8),
        np.full((320, SIDE, SIDE, 3), (255, 40, 0), np.uint8),
        A[:1].repeat(320, 0),
        A[:1],
        np.concatenate([np.zeros_like(A[:320]), A[:320]]),
    ],
    ids=["blank", "constant", "repeated", "tiny", "blank at first"],
)
def test_a_stream_with_nothing_to_learn_gives_finite_codes(images):
    model = small("cudos").partial_fit(images).end_task().partial_fit(images[-64:]).flush()
    for probe in (images[:4], B[:4]):
        assert np.isfinite([model.transform(probe), *model.posterior(probe)]).all()


def test_shapes_and_types():
    model = small("cudos").partial_fit(A)
    codes = model.transform(A[:5])
    assert (codes.shape, codes.dtype) == ((5, 6), np.float32)
    for pictures in (model.inverse_transform(codes), model.sample(5)):
        assert (pictures.shape, pictures.dtype) == ((5, SIDE, SIDE, 1), np.uint8)
    assert model.sample(0).shape == (0, SIDE, SIDE, 1)
    assert not np.array_equal(model.sample(5), model.sample(5, seed=1))


@pytest.mark.parametrize("backbone", ["dense", "conv", "table5"])
def test_every_backbone_takes_an_odd_size(backbone):
    model = small("cudos", backbone=backbone, image_size=21, channels=3).partial_fit(A[:64])
    assert model.sample(2).shape == (2, 21, 21, 3)


def test_the_paper_preset_has_the_layers_of_table_5():
    model = everlearn.CUDOS(preset="paper", channels=3).partial_fit(A[:1])
    shapes = [(*p.shape,) for p in model._model.networks.parameters() if p.ndim > 1]
    assert shapes == [
        *[(32, 3, 4, 4), (64, 32, 4, 4), (128, 64, 4, 4), (256, 128, 4, 4)],
        *[(1024, 4096), (1024, 1024), (30, 1024), (1024, 15), (4096, 1024)],
        *[(256, 128, 4, 4), (128, 64, 4, 4), (64, 32, 4, 4), (32, 3, 4, 4)],
    ]


def test_end_task_gives_the_boundary(tmp_path):
    model = small("cudos", detect_contexts=False).end_task().partial_fit(A).partial_fit(B)
    assert model.end_task().end_task().n_contexts_ == 1
    model.save(tmp_path / "model")
    model = everlearn.load(tmp_path / "model").partial_fit(B[:10]).flush()
    (event,) = model.events_
    assert (event.kind, event.start, event.causes[-1]) == ("new_context", 1280, "end_task")
    assert len(model.active_dims_) == 2


@pytest.mark.parametrize(
    ("following", "settings", "sealed"),
    [
        (A, {}, True),
        (B, {}, False),
        (A, {"always_reopen": True}, False),
        (A, {"spike_warmup": 100}, False),
    ],
    ids=["same error", "drawn worse", "switched off", "too young"],
)
def test_a_context_with_no_new_factor_keeps_to_the_old_dimensions(following, settings, sealed):
    model = small("cudos", **{"spike_warmup": 5, "learn_shift": False, **settings})
    model.partial_fit(A, epochs=3)
    model._model.power[0, 0, -1] = 0  # so that the last dimension is free
    model.end_task().partial_fit(following).flush()
    assert model.n_contexts_ == 2
    assert bool(model._model.spike(1)[-1] < 1e-3) == sealed


def test_a_given_boundary_can_lead_back():
    model = small("cudos").partial_fit(A).end_task().partial_fit(B).end_task().partial_fit(A)
    assert [event.kind for event in model.events_] == ["new_context", "return"]


def test_resuming_across_a_timed_snapshot_equals_one_run(tmp_path):
    whole = small("cudos", snapshot_every=3).partial_fit(A)
    model = small("cudos", snapshot_every=3)
    for batch in np.split(A, 10):
        model.partial_fit(batch).save(tmp_path / "model")
        model = everlearn.load(tmp_path / "model")
    assert whole._snapshot_step == 9
    assert content(model, tmp_path) == content(whole, tmp_path)


@pytest.mark.parametrize(
    "switch",
    [
        {"spike_and_slab": False},
        {"self_organising": False},
        {"shared_mask": False},
        {"muon": False},
        {"head_start": False},
        {"detect_contexts": False},
        {"reuse_weight": 1},
        *({name: 0} for name in ("replay_weight", "node_weight", "disentangle_weight", "beta")),
        *({name: 0} for name in ("sparsity", "spike_warmup", "independence", "anchor_weight")),
    ],
    ids=lambda switch: next(iter(switch)),
)
def test_every_ingredient_switches_off_and_none_is_dead(switch, tmp_path):
    later = inverted(bars(640))[0] if "anchor_weight" in switch else B  # it needs the old outlines
    plain, switched = (small("cudos", **s).partial_fit(A).partial_fit(later) for s in ({}, switch))
    assert not np.array_equal(plain.transform(A), switched.transform(A))
    switched.save(tmp_path / "model")
    assert checksum(everlearn.load(tmp_path / "model"), tmp_path) == checksum(switched, tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.inverse_transform(np.zeros((2, 5))), r"\(N, 6\)"),
        (lambda model: model.inverse_transform(np.full((2, 6), np.inf)), "infinite"),
        (lambda model: model.inverse_transform("codes"), "numbers"),
        (lambda model: model.sample(-1), "at least 0"),
        (lambda model: model.sample(1, context=1), r"0\.\.0"),
    ],
)
def test_bad_questions_are_refused(call, message):
    with pytest.raises(everlearn.InputError, match=message):
        call(small("cudos").partial_fit(A[:64]))
