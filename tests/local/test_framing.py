"""Long images keep their aspect, and large ones are tiled under `speed="best"`."""

import numpy as np
import pytest
import torch
from PIL import Image

import everlearn
from everlearn._storage.stored import learner_of
from tests.backbones import save_backbone
from tests.local.parts import peaks


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return str(save_backbone("dinov2", tmp_path_factory.mktemp("dinov2"), processor={"size": 32}))


def plates(count, height, width, seed=0):
    return np.random.default_rng(seed).integers(80, 100, (count, height, width, 3), np.uint8)


@pytest.mark.parametrize(
    ("size", "speed", "working", "grid"),
    [
        ((40, 160), "balanced", (16, 64), (4, 16)),
        ((160, 40), "balanced", (64, 16), (16, 4)),
        ((45, 80), "balanced", (32, 32), (8, 8)),
        ((64, 64), "best", (64, 64), (16, 16)),
        ((48, 192), "best", (48, 192), (12, 48)),
    ],
)
def test_the_map_covers_the_whole_image(dinov2, size, speed, working, grid, tmp_path, monkeypatch):
    model = everlearn.VariGrow(backbone=dinov2, speed=speed)
    model.partial_fit([*map(Image.fromarray, plates(8, *size))], [0] * 8).save(tmp_path / "m")
    flawed, cell = plates(1, *size, seed=1), np.array(size) / grid
    top, left = (cell * [2, grid[1] - 2]).round().astype(int)
    flawed[0, top : top + round(cell[0]), left : left + round(cell[1])] = 255, 0, 0
    maps = everlearn.load(tmp_path / "m").novelty_map(flawed)
    assert (model.image_shape_[:2], maps.shape[1:]) == (working, grid)
    assert peaks(maps).tolist() == [[2, grid[1] - 2]]

    front_end, pixels = learner_of(model)._front_end, plates(2, *working)
    encoder = front_end._backbone.encoder
    monkeypatch.setattr("everlearn._nn.onnx_export.stand_in", lambda batch, _: encoder(batch))
    with torch.no_grad():
        traced, read = front_end.trace(torch.from_numpy(pixels)), front_end.read(pixels)
    np.testing.assert_allclose(traced.tokens, read.tokens, atol=1)
    assert np.mean(traced.tokens.numpy() != read.tokens) < 1e-3
    np.testing.assert_allclose(traced.rows, read.features, atol=1e-4)


def test_images_that_are_long_both_ways_stay_square(dinov2):
    images = [*plates(4, 40, 160), *plates(4, 160, 40)]
    assert everlearn.VariGrow(backbone=dinov2).partial_fit(images, [0] * 8).image_shape_[0] == 32
