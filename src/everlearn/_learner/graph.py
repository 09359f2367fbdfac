"""A model's answers in tensor operations alone, which is what an export needs."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn

from everlearn._core.block import Images


class Traceable(nn.Module):
    """A function of one batch at the working size, with the networks that it runs."""

    def __init__(
        self, function: Callable[[Tensor], tuple[Tensor, ...]], networks: Iterable[nn.Module]
    ) -> None:
        super().__init__()
        self._function = function
        self.networks = nn.ModuleList(networks)

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self._function(batch)


class Graph(NamedTuple):
    module: Traceable
    outputs: tuple[str, ...]
    metadata: dict[str, Any]
    typical: Images
    """A few pictures like those that the model knows, of any size, to check an export on."""
