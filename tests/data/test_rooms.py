import numpy as np
import pytest

from everlearn import InputError
from everlearn.datasets import ROOM_FACTORS, render_rooms

SCENE = np.array([1, 4, 7, 4, 0, 5])


def varied(factor):
    levels = np.tile(SCENE, (ROOM_FACTORS[factor], 1))
    levels[:, list(ROOM_FACTORS).index(factor)] = np.arange(len(levels))
    return render_rooms(levels, 32).astype(int)


def test_the_level_counts_are_those_of_3d_shapes():
    assert list(ROOM_FACTORS.values()) == [10, 10, 10, 8, 4, 15]


@pytest.mark.parametrize("factor", ROOM_FACTORS)
def test_every_level_looks_different(factor):
    images = varied(factor)
    gaps = np.abs(images[:, None] - images[None]).max(axis=(2, 3, 4))
    assert gaps[np.triu_indices(len(images), 1)].min() > 20


@pytest.mark.parametrize(
    ("factor", "pixel"), [("floor_hue", (30, 2)), ("wall_hue", (12, 3)), ("object_hue", (18, 16))]
)
def test_a_hue_colours_its_own_surface_only(factor, pixel):
    moves = np.ptp(varied(factor), axis=0).any(axis=2)
    assert [place for place in [(30, 2), (12, 3), (18, 16), (0, 0)] if moves[place]] == [pixel]


def test_the_solid_casts_a_shadow():
    floor = np.ptp(varied("floor_hue"), axis=0).max(axis=2)
    only_floor = ~(np.ptp(varied("object_hue"), axis=0) + np.ptp(varied("wall_hue"), axis=0)).any(2)
    lit = floor[16:][only_floor[16:]]
    assert (lit < 0.6 * lit.max()).sum() > 10


def test_any_resolution_shows_the_same_scene():
    small, large = (render_rooms([SCENE], size)[0] for size in (25, 300))
    assert np.abs(large.reshape(25, 12, 25, 12, 3).mean(axis=(1, 3)) - small).mean() < 2


@pytest.mark.parametrize(
    ("levels", "size", "message"),
    [([[0, 0, 0, 8, 0, 0]], 8, "scale"), (SCENE, 8, r"\(N, 6\)"), ([SCENE], 0, "size")],
)
def test_bad_requests_are_refused(levels, size, message):
    with pytest.raises(InputError, match=message):
        render_rooms(levels, size)
