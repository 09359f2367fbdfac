"""The joint head's share that reads the experts' features, fitted on what the memory can show."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from everlearn._core.block import Block, Inputs
from everlearn._core.seeds import generator
from everlearn._stats.discriminant import Discriminant, fit_discriminant
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.memory import Memory
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.stored_memory import StoredMemory

DRAWN_AT_ONCE = 256
_EXPERTS_TOGETHER = 10  # one covariance for all would cost the cube of their number
_FEWEST_ROWS = 2  # of a class


class ExpertFeatures(NamedTuple):
    """The experts, as a head that is being fitted sees them."""

    experts: Sequence[Expert]
    classes: int
    features: Callable[[Inputs], Tensor]
    """All the experts' features side by side, on the CPU, for any number of rows."""
    finite: Callable[[Tensor], Tensor]
    """Passes its argument on, unless that shows the weights to have blown up."""


class Examples(NamedTuple):
    features: Tensor
    targets: Tensor
    drawn: Inputs | None
    """The first few inputs, if they are not real."""


def examples(
    memory: Memory, panel: ExpertFeatures, unlearned: Block, settings: VariGrowSettings
) -> Examples:
    """The experts' features of the stored images, or of drawn ones, and of `unlearned`."""
    if isinstance(memory, StoredMemory):
        features = torch.cat([memory.features(panel.experts), panel.features(unlearned.inputs)])
        targets = np.concatenate([memory.reservoir.targets, unlearned.targets])
        return Examples(panel.finite(features), torch.from_numpy(targets), None)
    rng, wanted = generator(settings.seed, "head"), settings.memory_size
    sizes = [min(wanted - start, DRAWN_AT_ONCE) for start in range(0, wanted, DRAWN_AT_ONCE)]
    drawn = [memory.draw(size, rng) for size in sizes]
    inputs = np.concatenate([*(rows.numpy(force=True) for rows, _ in drawn), unlearned.inputs])
    targets = np.concatenate([*(own for _, own in drawn), unlearned.targets])
    features = panel.finite(panel.features(inputs))
    return Examples(features, torch.from_numpy(targets), inputs[:DRAWN_AT_ONCE])


def fit_on_experts(shown: Examples, widths: Sequence[int], known: Tensor) -> Discriminant | None:
    """For the `known` classes that have rows enough; the others get a bias of -inf."""
    covered = known & (shown.targets.bincount(minlength=len(known)) >= _FEWEST_ROWS)
    if covered.sum() < 2:
        return None
    rows, places = covered[shown.targets], covered.cumsum(0) - 1
    starts = range(0, len(widths), _EXPERTS_TOGETHER)
    parts = shown.features[rows].split([sum(widths[k : k + _EXPERTS_TOGETHER]) for k in starts], 1)
    heads = [fit_discriminant(p, places[shown.targets[rows]], int(covered.sum())) for p in parts]
    weight, bias = torch.cat([head.weight for head in heads]), sum(head.bias for head in heads)
    assert isinstance(bias, Tensor)
    full = Discriminant(weight[:, places] * covered, bias[places].where(covered, -torch.inf))
    return full.scaled(1 / len(heads))


def at_scale(head: Discriminant, features: Tensor, usual_logits: Tensor) -> Discriminant:
    """Drawn rows are so easy that they make a head overconfident, so it takes another's scale."""
    covered = head.bias.isfinite()
    usual, own = (
        float(logits[:, covered].std(1, correction=0).mean()) + 1e-12
        for logits in (usual_logits, head.logits(features[: len(usual_logits)]))
    )
    return head.scaled(usual / own)
