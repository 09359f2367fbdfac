"""Eq. 3 to 11: from a batch of images to named losses, all to be minimised."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from everlearn._cudos import anchor
from everlearn._cudos.network import CudosNetwork
from everlearn._cudos.settings import CudosSettings
from everlearn._nn.devices import upload
from everlearn._training.nn.distributions import Gaussian, total_correlation
from everlearn._training.nn.spike_slab import (
    PRIOR_SPIKE,
    Draw,
    SpikeSlab,
    bernoulli_kl,
    is_active,
)

_MASK_SHARPNESS = 10.0
_POPULATION = 4800  # images that a batch stands for; the total correlation depends on it but weakly
_SPARE_REACH = 12.0
_OVERREACH_WEIGHT = 0.3


class Losses(NamedTuple):
    losses: dict[str, Tensor]
    """Weighted, in nats for each image. Their sum is Eq. 11, with Everlearn's own terms."""
    pixel_loss: Tensor
    """The reconstruction's cross-entropy for each pixel value, unweighted, to report."""
    posterior: SpikeSlab
    codes: Draw
    """New and replayed, for the map to learn from."""
    contexts: Tensor
    """The context of each code."""


class TrainingPhase(NamedTuple):
    """Where in the stream a step is taken."""

    context: int
    warming_up: bool
    """Whether the context is so young that its spikes are still held open."""
    just_begun: bool
    """Whether it is younger still, so that one free dimension has a head start."""
    maturity: float
    """Rises from 0 to 1 over the model's first warm-up."""
    persistence: Tensor | None = None
    """On pixels, where the outlines are still those of the context that was left."""


class _Replay(NamedTuple):
    contexts: Tensor
    draw: Draw
    pixels: Tensor


def evaluate(
    model: CudosNetwork,
    snapshot: CudosNetwork | None,
    pixels: Tensor,
    phase: TrainingPhase,
    settings: CudosSettings,
    rng: np.random.Generator,
) -> Losses:
    """New, replayed and combined samples share one pass through each network."""
    context, warming_up, just_begun, maturity, persistence = phase
    count, extra = len(pixels), math.ceil(settings.replay_ratio * len(pixels))
    replays = snapshot if settings.replay_weight else None
    replay = _replay(replays, extra, rng) if replays else None
    shown = torch.cat([pixels, replay.pixels]) if replay else pixels
    encoded = model.posterior(shown, context)
    posterior = encoded.rows(slice(count))
    draw = model.draw(posterior, rng)

    losses, code = prior_terms(model, posterior, draw, settings), draw.code
    losses["overreach"] = overreach(posterior.mean)
    # It would keep a second dimension from waking for a new factor that needs two.
    if settings.independence and not (context and warming_up):
        weight = settings.independence * maturity
        losses["dependence"] = weight * dependence(posterior, draw)
    if snapshot:
        used = snapshot.active().amax(0)
        if settings.head_start and just_begun:
            code = code * with_one_more(used)
        if persistence is not None:
            past = draw.slab * used * is_active(posterior.spike)
            misfit = anchor.misfit(snapshot.networks, past, pixels, persistence)
            losses["anchor"] = settings.anchor_weight * misfit

    drawings = {"reconstruction": (code, pixels, 1.0)}  # code, what to draw from it, weight
    codes, contexts = draw, upload(np.full(count, context), pixels.device)
    if replay:
        recovered = encoded.rows(slice(count, None)).slab(model.noise(extra, rng))
        gap = (recovered - replay.draw.code) * model.active().amax(0)
        losses["replay_codes"] = settings.replay_weight * gap.square().sum(1).mean()
        drawings["replay_images"] = (replay.draw.code, replay.pixels, settings.replay_weight)
        codes = Draw(*map(torch.cat, zip(draw, replay.draw, strict=True)))
        contexts = torch.cat([contexts, replay.contexts])
    if snapshot:
        node = best_old_node(snapshot, draw)
        shared = shared_mask(posterior.spike, node.spike, settings)
        if settings.reuse_weight:  # Eq. 8 as printed
            old = snapshot.posterior(pixels, 0).slab(model.noise(count, rng))
            gaps = (draw.slab - old) * shared
            losses["reuse"] = settings.reuse_weight * gaps.square().sum(1).mean()
        if settings.node_weight:  # Eq. 8 as in its authors' code
            gaps = _slabs(posterior).kl(_slabs(node)) * shared
            losses["node"] = settings.node_weight * gaps.sum(1).mean()
        if settings.disentangle_weight:
            combined = combine(node, draw, shared, model.noise(count, rng))[:extra]
            expected = snapshot.networks.expected(snapshot.networks.decode(combined.detach()))
            drawings["disentangle"] = (combined, expected, settings.disentangle_weight)
    scale = 3 / pixels.shape[1] if settings.draws else 1  # grey costs the same in any channels
    losses |= _image_terms(model, drawings, scale)
    pixel_loss = losses["reconstruction"].detach() / pixels[0].numel() / scale
    return Losses(losses, pixel_loss, posterior, codes, contexts)


def drift(model: CudosNetwork, snapshot: CudosNetwork, kept: Tensor) -> Tensor:
    """Eq. 8 on real rows of earlier contexts. Replayed rows lack the detail that moves a code."""
    now, before = (each.networks.encode(kept)[0] for each in (model, snapshot))
    return ((now - before) * snapshot.active().amax(0)).square().sum(1).mean()


def prior_terms(
    model: CudosNetwork, posterior: SpikeSlab, draw: Draw, settings: CudosSettings
) -> dict[str, Tensor]:
    """The second and third terms of Eq. 3, and the pull that keeps spikes sparse."""
    nodes = model.map.natural_parameters()
    log_shares = (draw.statistics() @ nodes.T).log_softmax(1)  # Eq. 2, with a uniform p(w)
    shares = log_shares.clamp(min=-40).exp()  # denormal numbers are slow
    terms = {
        "code_kl": (shares * posterior.kl_to_each(nodes)).sum(1).mean(),  # Eq. 4
        "node_kl": (shares * log_shares).sum(1).mean() + math.log(len(nodes)),
        "sparsity": settings.sparsity * bernoulli_kl(posterior.spike, PRIOR_SPIKE).sum(),
    }
    return {name: settings.beta * term for name, term in terms.items()}


def dependence(posterior: SpikeSlab, draw: Draw) -> Tensor:
    """The total correlation of the slabs whose spikes are on."""
    return total_correlation(_slabs(posterior), draw.slab, _POPULATION, is_active(posterior.spike))


def with_one_more(used: Tensor) -> Tensor:
    """The `used` dimensions and the first free one, which gets a head start on a new factor."""
    free = 1 - used
    return used + free * (free.cumsum(0) == 1)


def reach(latents: int) -> float:
    """How long a code may be at no cost: well beyond one whose every dimension has unit size."""
    return _SPARE_REACH + math.sqrt(latents)


def overreach(means: Tensor) -> Tensor:
    """The map is learned, so it follows codes of any size, and Eq. 3 does not hold them in."""
    lengths: Tensor = means.norm(dim=1)
    return _OVERREACH_WEIGHT * (lengths - reach(means.shape[1])).relu().square().mean()


@torch.no_grad()
def best_old_node(snapshot: CudosNetwork, draw: Draw) -> SpikeSlab:
    """Each code's best-matching unit, among the old nodes that won past data."""
    unused = (snapshot.usage < 0.05 * snapshot.usage.mean(1, keepdim=True)).all(0)
    fit = snapshot.map.log_densities(draw).masked_fill(unused, -math.inf)
    node = snapshot.map.nodes().rows(fit.argmax(1))
    return node._replace(spike=node.spike * snapshot.active().amax(0))


def shared_mask(spike: Tensor, old_spike: Tensor, settings: CudosSettings) -> Tensor:
    """Eq. 7. It carries no gradient, or the spikes would close just to escape the penalties."""
    if not settings.shared_mask:
        return torch.ones_like(old_spike)
    return torch.sigmoid(_MASK_SHARPNESS * (spike.detach() * old_spike - 0.5))


def combine(node: SpikeSlab, draw: Draw, shared: Tensor, normal: Tensor) -> Tensor:
    """Eq. 9: the new image's code on the shared dimensions, and the old node's elsewhere."""
    return torch.lerp(node.slab(normal) * is_active(node.spike), draw.code, shared)


def _slabs(both: SpikeSlab) -> Gaussian:
    return Gaussian(both.mean, both.log_variance)


def _replay(snapshot: CudosNetwork, count: int, rng: np.random.Generator) -> _Replay:
    """Eq. 6's samples, with every past context equally likely."""
    contexts = upload(rng.integers(snapshot.contexts, size=count), snapshot.usage.device)
    draw = snapshot.draw_from_prior(contexts, rng, own_spikes=True)
    return _Replay(contexts, draw, snapshot.networks.expected(snapshot.networks.decode(draw.code)))


def _image_terms(
    model: CudosNetwork, drawings: dict[str, tuple[Tensor, Tensor, float]], scale: float
) -> dict[str, Tensor]:
    """Eq. 3's first term and Eq. 6 and 10, as cross-entropy summed over the pixels."""
    codes = [code for code, _, _ in drawings.values()]
    drawn = model.networks.decode(torch.cat(codes)).split([len(code) for code in codes])
    return {
        name: model.networks.misfit(logits, target) * (scale * weight / len(target))
        for (name, (_, target, weight)), logits in zip(drawings.items(), drawn, strict=True)
    }
