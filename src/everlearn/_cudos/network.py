"""CUDOS's generative model: the networks, the map, and one spike vector for each context."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from everlearn._core.seeds import derive_seed, generator
from everlearn._cudos.settings import CudosSettings
from everlearn._data.decode import ImageSpec
from everlearn._nn.devices import upload
from everlearn._nn.process_group import ProcessGroup
from everlearn._training.encoder import build_networks
from everlearn._training.nn.feature_autoencoder import FeatureAutoencoder
from everlearn._training.nn.som import SelfOrganisingMap
from everlearn._training.nn.spike_slab import PRIOR_SPIKE, Draw, SpikeSlab, is_active
from everlearn._training.nn.state import GrowingNetwork
from everlearn._training.nn.subnormals import flush_tiny

_SPIKE_LOGIT_LIMIT = 6.0
_SEALED_LOGIT = -8.0  # beyond the limit, where learning cannot take a spike
_OPEN_LOGIT = 4.0
_FEATURE_LIMIT = 2.0  # about twice their size on images of mild contrast
_USAGE_DECAY = 0.98
_POWER_RATE = 0.1
_LEAST_SIGNAL_TO_NOISE = 0.7


class CudosNetwork(GrowingNetwork):
    usage: Tensor
    """(contexts, nodes): how often each node has lately won a code of each context."""
    power: Tensor
    """(contexts, 2, latents): the recent mean square of the posterior means, and of their noise."""

    def __init__(self, settings: CudosSettings, shape: ImageSpec, columns: int = 0) -> None:
        """Given `columns`, it reads rows of that many features, not pictures of `shape`."""
        super().__init__()
        seed, latents = settings.seed, settings.latents
        self.networks = (
            FeatureAutoencoder(columns, latents, settings.width, derive_seed(seed, "networks"))
            if columns
            else build_networks(settings, shape)
        )
        self.networks.feature_limit = _FEATURE_LIMIT
        if settings.self_organising:
            self.map = SelfOrganisingMap(settings.map_size, latents, generator(seed, "map"))
        else:
            self.map = SelfOrganisingMap(1, latents, None)
        self._has_spikes = settings.spike_and_slab
        self._starts_open = settings.spike_warmup > 0 or not settings.spike_and_slab
        first = torch.full((latents,), PRIOR_SPIKE, dtype=torch.float32).logit()
        if self._starts_open:
            first.fill_(_OPEN_LOGIT)
        self.spike_logits = nn.ParameterList([nn.Parameter(first, self._has_spikes)])
        self.register_buffer("usage", first.new_zeros(1, self.map.side**2))
        self.register_buffer("power", first.new_zeros(1, 2, latents))

    @property
    def contexts(self) -> int:
        return len(self.spike_logits)

    def add_context(self, parent: int) -> None:
        """Spikes are inherited, or the model would abandon its old dimensions; free ones reopen."""
        inherited = self.spike_logits[parent].detach().clone()
        if self._starts_open:
            inherited.clamp_(min=_OPEN_LOGIT)
        self.spike_logits.append(nn.Parameter(inherited, self._has_spikes))
        self.usage = nn.functional.pad(self.usage, (0, 0, 0, 1))
        self.power = torch.cat([self.power, self.power[parent, None]])

    def free(self) -> Tensor:
        """The dimensions that no context before the newest uses."""
        return self.active()[:-1].sum(0) == 0

    def seal(self, dimensions: Tensor, contexts: slice = slice(None)) -> None:
        """Close these dimensions for good."""
        for logits in [*self.spike_logits][contexts] if self._has_spikes else ():
            logits.detach().masked_fill_(dimensions, _SEALED_LOGIT)

    @contextmanager
    def bounded_spikes(self, context: int) -> Iterator[None]:
        """Whatever moves the context's spikes, they end within bounds, and sealed ones stay."""
        logits = self.spike_logits[context].detach()
        sealed = logits < -_SPIKE_LOGIT_LIMIT
        yield
        logits.clamp_(-_SPIKE_LOGIT_LIMIT, _SPIKE_LOGIT_LIMIT).masked_fill_(sealed, _SEALED_LOGIT)

    def spike(self, context: int) -> Tensor:
        return torch.sigmoid(self.spike_logits[context])

    def active(self) -> Tensor:
        """(contexts, latents): 1 where the spike is on and the dimension carries a signal.

        Spikes take hundreds of steps to close. Without the second condition, a short context
        would claim every dimension and leave none for the next.
        """
        spikes = torch.stack(list(self.spike_logits)).detach().sigmoid()
        signal = is_active(spikes) * self.power[:, 0] / (self.power[:, 1] + 1e-12)
        least = (signal.amax(1, keepdim=True) / 2).clamp(max=_LEAST_SIGNAL_TO_NOISE)
        return (signal >= least).float()

    def posterior(self, pixels: Tensor, context: int) -> SpikeSlab:
        return SpikeSlab(*self.networks.encode(pixels), self.spike(context))

    def noise(self, count: int, rng: np.random.Generator) -> Tensor:
        return upload(rng.standard_normal((count, len(self.spike_logits[0]))), self.usage.device)

    def draw(self, posterior: SpikeSlab, rng: np.random.Generator) -> Draw:
        normal = self.noise(len(posterior.mean), rng)
        if not self._has_spikes:
            return Draw(torch.ones_like(normal), posterior.slab(normal))
        return posterior.draw(normal, upload(rng.random(normal.shape), normal.device))

    def draw_from_prior(
        self, contexts: Tensor, rng: np.random.Generator, own_spikes: bool = False
    ) -> Draw:
        """Eq. 1 for each given context, from the nodes that won its data.

        A node's `own_spikes` now and then drop a factor. Without them, the context's decide.
        """
        cumulative = (self.usage + 1e-9).cumsum(1)[contexts]
        picks = upload(rng.random((len(contexts), 1)), contexts.device) * cumulative[:, -1:]
        nodes = self.map.nodes().rows((cumulative < picks).sum(1))
        gate = self.active()[contexts]
        if own_spikes and self._has_spikes:
            gate = (upload(rng.random(gate.shape), gate.device) < nodes.spike).float()
        return Draw(gate, nodes.slab(self.noise(len(contexts), rng)))

    def prototypes(self) -> Tensor:
        """Each node's mean, in the dimensions of the context that it serves most."""
        shares = self.usage / self.usage.sum(1, keepdim=True).clamp(min=1e-9)
        return self.map.nodes().mean * self.active()[shares.argmax(0)]

    def update_power(self, squares: Tensor, context: int) -> None:
        self.power[context].lerp_(squares, _POWER_RATE)
        flush_tiny([self.power])

    @torch.no_grad()
    def update_map(self, draw: Draw, contexts: Tensor, width: float, ranks: ProcessGroup) -> None:
        winners, totals, mass = self.map.assign(draw, width)
        wins = torch.zeros_like(self.usage)
        wins.index_put_((contexts, winners), wins.new_ones(()), accumulate=True)
        ranks.all_reduce([totals, mass, wins])
        self.map.update(totals, mass)
        self.usage = torch.where(
            wins.any(1, keepdim=True), self.usage * _USAGE_DECAY + wins, self.usage
        )
        flush_tiny([self.usage])


@torch.no_grad()
def mean_squares(posterior: SpikeSlab) -> Tensor:
    """(2, latents): a batch's share of `CudosNetwork.power`."""
    return torch.stack([posterior.mean.square(), posterior.log_variance.exp()]).mean(1)
