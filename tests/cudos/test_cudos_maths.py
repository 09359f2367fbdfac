import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal

from everlearn._cudos import objective
from everlearn._cudos.network import CudosNetwork
from everlearn._cudos.settings import CudosSettings
from everlearn._data.decode import ImageSpec
from everlearn._training.nn.som import SelfOrganisingMap, neighbourhood_width
from everlearn._training.nn.spike_slab import Draw, SpikeSlab


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def some(rows):
    return SpikeSlab(
        torch.randn(rows, 3), 0.5 * torch.randn(rows, 3), 0.1 + 0.8 * torch.rand(rows, 3)
    )


def log_density(draw, p):
    """Eq. 1, written out one dimension at a time."""
    slab = Normal(p.mean, (0.5 * p.log_variance).exp()).log_prob(draw.slab)
    return torch.where(draw.gate > 0, p.spike.log() + slab, (1 - p.spike).log()).sum(-1)


def exact_draws(p, count):
    return Draw((torch.rand(count, 3) < p.spike).float(), p.slab(torch.randn(count, 3)))


def test_the_matrix_product_gives_the_log_density():
    nodes, draw = some(4), exact_draws(some(1), 10)
    expected = torch.stack([log_density(draw, nodes.rows(slice(k, k + 1))) for k in range(4)], 1)
    torch.testing.assert_close(draw.statistics() @ nodes.natural_parameters().T, expected)


def test_the_closed_form_kl_matches_sampling():
    q, p = some(1), some(1)
    draw = exact_draws(q, 400_000)
    sampled = (log_density(draw, q) - log_density(draw, p)).mean().item()
    assert q.kl_to_each(p.natural_parameters()).item() == pytest.approx(sampled, rel=0.02)
    assert q.kl_to_each(q.natural_parameters()).item() == pytest.approx(0, abs=1e-5)


def test_soft_gates_open_as_often_as_the_spike_says():
    q = some(1)
    gates = q.draw(torch.randn(100_000, 3), torch.rand(100_000, 3)).gate
    torch.testing.assert_close(gates.mean(0, keepdim=True), q.spike, atol=0.01, rtol=0)


def test_the_third_elbo_term_runs_from_zero_to_log_k():
    settings = CudosSettings(latents=1, map_size=2, beta=1, width=0.1)
    model, one = CudosNetwork(settings, ImageSpec(8, 1)), torch.ones(1, 1)
    posterior, draw = SpikeSlab(0 * one, 0 * one, 0.9 * one[0]), Draw(one, 0 * one)
    model.map.moments = torch.tensor([[1.0, 0.0, 1.0]] * 4)
    assert objective.prior_terms(model, posterior, draw, settings)["node_kl"].abs() < 1e-6
    model.map.moments = torch.tensor([[1.0, 0.0, 1.0]] + [[1.0, 30.0, 900.0]] * 3)
    node_kl = objective.prior_terms(model, posterior, draw, settings)["node_kl"]
    assert node_kl.item() == pytest.approx(math.log(4), abs=1e-3)


def test_the_mask_is_equation_7():
    new, old = torch.tensor([1.0, 1.0, 0.2]), torch.tensor([[1.0, 0.5, 1.0]])
    expected = torch.tensor([[5.0, 0.0, -3.0]]).sigmoid()
    torch.testing.assert_close(objective.shared_mask(new, old, CudosSettings()), expected)


def test_the_combined_code_is_equation_9():
    node = SpikeSlab(
        torch.tensor([[1.0, 2, 3]]), torch.zeros(1, 3), torch.tensor([[0.9, 0.9, 0.1]])
    )
    draw = Draw(torch.ones(1, 3), torch.tensor([[7.0, 8, 9]]))
    combined = objective.combine(node, draw, torch.tensor([[1.0, 0, 0]]), torch.zeros(1, 3))
    assert combined.tolist() == [[7, 2, 0]]


def test_equation_10_trains_the_encoder():
    settings = CudosSettings(width=0.05, latents=3)
    old, new = (
        CudosNetwork(settings.model_copy(update={"seed": k}), ImageSpec(8, 1)) for k in (0, 1)
    )
    old.map.moments = torch.ones_like(old.map.moments)  # every spike is on, and so is shared
    phase, rng = objective.TrainingPhase(0, False, False, 1), np.random.default_rng(0)
    losses = objective.evaluate(new, old, torch.rand(8, 1, 8, 8), phase, settings, rng)
    (gradient,) = torch.autograd.grad(losses.losses["disentangle"], next(new.networks.parameters()))
    assert gradient.abs().max() > 1e-4


def test_the_released_equation_8_is_the_kl_to_the_old_node():
    settings = CudosSettings(width=0.05, latents=3, map_size=1, node_weight=2, shared_mask=False)
    old, new = (CudosNetwork(settings, ImageSpec(8, 1)) for _ in range(2))
    old.map.moments = torch.tensor([[1.0, 1, 1, 2, 0, -1, 5, 1, 2]])
    phase, pixels = objective.TrainingPhase(0, False, False, 1), torch.rand(8, 1, 8, 8)
    outcome = objective.evaluate(new, old, pixels, phase, settings, np.random.default_rng(0))
    ours, node = (
        torch.distributions.Normal(part.mean, (part.log_variance / 2).exp())
        for part in (outcome.posterior, old.map.nodes())
    )
    expected = 2 * torch.distributions.kl_divergence(ours, node).sum(1).mean()
    torch.testing.assert_close(outcome.losses["node"], expected)


def test_equation_1_draws_each_nodes_own_spikes():
    model = CudosNetwork(CudosSettings(width=0.05, latents=3, map_size=2), ImageSpec(8, 1))
    moments = model.map.moments.clone()
    moments[:, :3] = torch.tensor([[1, 0, 0], [0.9, 0.5, 0.1], [1, 0, 0], [1, 0, 0]])
    model.map.moments, model.usage[0, 1] = moments, 1
    draw = model.draw_from_prior(torch.zeros(4000).long(), np.random.default_rng(0), True)
    torch.testing.assert_close(draw.gate.mean(0), model.map.nodes().spike[1], atol=0.03, rtol=0)


def test_the_neighbourhood_anneals():
    widths = [neighbourhood_width(20, step, 2000) for step in (0, 750, 1375, 2000, 9000)]
    assert widths == pytest.approx([5, 5, 2.525, 0.05, 0.05])


def test_the_map_finds_clusters_and_orders_its_nodes():
    som = SelfOrganisingMap(8, 3, np.random.default_rng(0))
    centres = torch.tensor([[-2.0, -2, 0], [-2, 2, 0], [2, -2, 0], [2, 2, 0]])

    def codes(count):
        slab = centres[torch.randint(4, (count,))] + 0.3 * torch.randn(count, 3)
        return Draw(torch.tensor([1.0, 1, 0]).expand(count, 3), slab)

    for step in range(600):
        som.update(*som.assign(codes(64), neighbourhood_width(8, step, 500))[1:])
    likelihood = (som.log_densities(codes(2000)).logsumexp(1) - math.log(64)).mean()
    assert likelihood > -3.5  # one Gaussian scores -4.2, and the true mixture -1.8
    nodes = som.nodes()
    assert nodes.spike[:, :2].min() > 0.9 > 0.1 > nodes.spike[:, 2].max()
    grid = nodes.mean.view(8, 8, 3)
    neighbours, opposites = ((grid - grid.roll(n, 0)).norm(dim=2).mean() for n in (1, 4))
    assert neighbours < 0.7 * opposites  # 1 for a map with no order
