import pytest
import torch

from everlearn._cudos.anchor import Outlines


def squares(ground, half):
    """A green square in the middle, and a small one in a corner."""
    pixels = torch.tensor(ground)[None, :, None, None].repeat(1, 1, 24, 24)
    for place in (slice(14 - half, 14 + half), slice(2, 4)):
        pixels[0, :, place, place] = torch.tensor([0.0, 1, 0])[:, None, None]
    return pixels


@pytest.mark.parametrize(
    ("since", "at_the_old_edge"),
    [(squares([0.0, 0, 1], 3), 1), (squares([1.0, 0, 0], 6), 0)],
    ids=["new colour", "new size"],
)
def test_the_anchor_acts_only_where_outlines_persist(since, at_the_old_edge):
    outlines = Outlines(24)
    outlines.note(squares([1.0, 0, 0], 3))
    outlines.turn_over()
    outlines.note(since)
    persistence = outlines.persistence()
    assert persistence[14, 10:12].tolist() == pytest.approx([at_the_old_edge] * 2, abs=1e-3)
    assert persistence[:6, :6].min() > 0.999
