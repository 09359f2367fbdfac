import numpy as np
import pytest
import torch

from everlearn._stats.axes import Axes

COUNT = 1500


def fitted(codes, group=None):
    axes, rng = Axes(codes.shape[1]), np.random.default_rng(0)
    group = np.arange(codes.shape[1]) if group is None else np.array(group)
    free = torch.from_numpy(np.isin(range(codes.shape[1]), group))
    for _ in range(6):
        axes.fit(codes, torch.full_like(codes, 0.05), group, free, rng)
    return axes


@pytest.fixture(scope="module")
def tangled():
    """A hue on a ring and two plain factors, mixed by a random matrix."""
    rng = np.random.default_rng(1)
    hue, plain = rng.uniform(-2.6, 2.6, COUNT), rng.uniform(-1, 1, (COUNT, 2))
    codes = np.column_stack([np.cos(hue), np.sin(hue), plain]) @ rng.normal(size=(4, 4))
    return torch.tensor(codes + 3).float(), np.column_stack([hue, plain])


def test_each_factor_gets_one_dimension_and_a_ring_becomes_an_angle(tangled):
    codes, factors = tangled

    def likeness(values):
        return abs(np.corrcoef(factors.T, values.T)[:3, 3:])

    axes = fitted(codes)
    assert likeness(codes).max(1).min() < 0.8
    assert likeness(axes(codes)).max(1).min() > 0.97
    assert axes.angles == [likeness(axes(codes))[0].argmax()]
    torch.testing.assert_close(axes.undo(axes(codes)), codes, atol=1e-3, rtol=0)


def test_what_only_follows_a_factor_is_measured_from_its_curve():
    hue = np.random.default_rng(2).uniform(-np.pi, np.pi, COUNT)
    codes = torch.tensor(np.column_stack([np.cos(hue), np.sin(hue), np.cos(6 * hue) / 2])).float()
    axes = fitted(codes)
    assert axes(codes).std(0).median() < codes.std(0).min() / 4
    far = 5 * torch.randn(100, 3)
    torch.testing.assert_close(axes.undo(axes(far)), far, atol=1e-3, rtol=0)


def test_deviations_agree_with_sampling(tangled):
    codes = tangled[0]
    axes, width = fitted(codes), torch.tensor([[1, 2, 3, 1]]) / 1000
    noise = torch.randn(4000, 4, generator=torch.Generator().manual_seed(0))
    sampled = axes(codes[:1] + width * noise).std(0, keepdim=True)
    torch.testing.assert_close(axes.deviations(codes[:1], width), sampled, rtol=0.08, atol=0)


def test_other_dimensions_are_left_alone(tangled):
    codes = tangled[0]
    turned = fitted(codes, [0, 2])(codes)
    assert torch.equal(turned[:, [1, 3]], codes[:, [1, 3]])
    assert not torch.equal(turned[:, [0, 2]], codes[:, [0, 2]])


@pytest.mark.parametrize("spread", [0, 1])
def test_a_point_or_a_blob_has_no_ring(spread):
    codes = spread * torch.randn(COUNT, 3, generator=torch.Generator().manual_seed(0))
    axes = fitted(codes)
    assert axes.angles == []
    assert axes(codes).isfinite().all()
