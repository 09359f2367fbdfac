"""What moves gets two dimensions for its position, and what does not is left alone."""

import numpy as np
import pytest
import torch

import everlearn
from everlearn._cudos.shift import Shift, moved
from everlearn._nn.pixels import to_unit
from everlearn._research.datasets.rooms import ROOM_FACTORS, render_rooms
from everlearn._research.datasets.scenes import FAMILIES
from tests.helpers import small

SPRITES, SIDE = FAMILIES["sprites"], 16


def drawn(factors, render, count, fixed):
    rng = np.random.default_rng(0)
    levels = {name: rng.choice(fixed.get(name, size), count) for name, size in factors.items()}
    return render(np.column_stack([*levels.values()]), SIDE), levels


def sprites(count=128, **fixed):
    return drawn(SPRITES.factors, SPRITES.render, count, fixed)


def rooms(**fixed):
    return drawn(ROOM_FACTORS, render_rooms, 128, {"orientation": [2, 9], "shape": [0]} | fixed)[0]


def unit(images):
    return to_unit(torch.tensor(images)).expand(-1, 3, -1, -1)


def fitted(*contexts):
    shift = Shift()
    for context, images in enumerate(contexts):
        shift.fit(unit(images[:64]), context, [3, 4])
    return shift


@pytest.mark.parametrize("look", [lambda x: x, lambda x: 200 - x // 2], ids=["on black", "on grey"])
def test_offsets_are_the_true_positions(look):
    images, levels = sprites(scale=[3])
    offsets = fitted(look(images)).locate(unit(look(images))).numpy()
    errors = offsets - 0.56 / 31 * np.column_stack([levels["y"], levels["x"]])
    assert errors.std(0).max() < 0.25 / SIDE


@pytest.mark.parametrize(
    "images",
    [
        rooms(),
        drawn(FAMILIES["badges"].factors, FAMILIES["badges"].render, 64, {})[0],
        sprites(x=[9], y=[20])[0],
        sprites(16)[0],
        np.random.default_rng(0).integers(256, size=(64, SIDE, SIDE, 1), dtype=np.uint8),
    ],
    ids=["rooms", "badges", "still sprites", "too few", "noise"],
)
def test_where_nothing_moves_the_pictures_are_untouched(images):
    shift, pixels = fitted(images), unit(images)
    assert shift.named_dimensions() == {}
    assert shift.split(pixels, 5)[0] is pixels


def test_a_still_context_stays_still_beside_one_that_moves():
    still, moving = rooms(), sprites()[0]
    for shift in (fitted(still, moving), fitted(moving, still)):
        assert not shift.locate(unit(still)).any()
        assert shift.locate(unit(moving)).std(0).min() > 0.1


def test_a_place_keeps_its_code_when_an_axis_starts_to_move_or_stops():
    first, second, third = (sprites(**f)[0] for f in ({"x": [0]}, {}, {"x": [25], "y": [3]}))
    assert fitted(first).named_dimensions() == {"y": 4}
    early, late = fitted(first, second), fitted(first, second, third)
    assert late.named_dimensions() == {"y": 4, "x": 3}
    for images, shift in ((first, fitted(first)), (second, early), (third, early)):
        pixels = unit(images)
        torch.testing.assert_close(late.locate(pixels), shift.locate(pixels), atol=0.03, rtol=0)


def test_a_whole_shift_rolls_the_picture():
    pixels = torch.rand(1, 2, 8, 8)
    torch.testing.assert_close(
        moved(pixels, torch.tensor([[1, -3]]) / 8), pixels.roll((1, -3), (2, 3))
    )


def test_a_model_gives_positions_draws_there_and_resumes(tmp_path):
    images, levels = sprites(1280, scale=[4])
    model = small("cudos", learning_rate=5e-3).partial_fit(images[:128])
    model.save(tmp_path / "model")
    codes = model.partial_fit(images[128:]).transform(images)
    resumed = everlearn.load(tmp_path / "model").partial_fit(images[128:])
    np.testing.assert_array_equal(resumed.transform(images), codes)

    position = model.describe()["position"]
    assert {*position.values()} <= {*model.active_dims_[0]}
    for axis, dimension in position.items():
        assert np.corrcoef(codes[:, dimension], levels[axis])[0, 1] > 0.99
    assert len(position) == 2
    errors = (model.reconstruct(images) - images.astype(float)) ** 2
    assert errors.mean() < 0.3 * images.var(0).mean()
    assert model.sample(64).var(0).mean() > 0.3 * images.var(0).mean()
    assert small("cudos", learn_shift=False).partial_fit(images[:128]).describe()["position"] == {}
