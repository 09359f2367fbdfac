"""What VariGrow asks of its memory, whether that stores images or learns to draw them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from everlearn._core.block import Block, Images, Indices, Inputs, State
from everlearn._stats.discriminant import Discriminant
from everlearn._varigrow.expert import Expert


class ExpertFeatures(NamedTuple):
    """The experts, as the joint head sees them."""

    experts: Sequence[Expert]
    classes: int
    features: Callable[[Inputs], Tensor]
    """All the experts' features side by side, on the CPU, for any number of rows."""
    finite: Callable[[Tensor], Tensor]
    """Passes its argument on, unless that shows the weights to have blown up."""

    @property
    def width(self) -> int:
        return sum(expert.width for expert in self.experts)


class Memory(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Indices]:
        """Up to `count` inputs to replay, on the device, and their targets."""

    def learn(self, batch: Block, resident: Tensor, context: int, rng: np.random.Generator) -> None:
        """One training step. `resident` is the batch's inputs on the device."""

    def keep(
        self, block: Block, context: int, frozen_expert: Expert | None, rng: np.random.Generator
    ) -> None:
        """`block` has been learned. `guide` is the expert that was left last, so it is frozen."""

    def enter(self, context: int, frozen_expert: Expert) -> None:
        """`guide` has just been left for `context`."""

    def expert_changed(self, expert: Expert) -> None:
        """Whatever was computed with `expert` is out of date."""

    def flush(self) -> None:
        """Nothing is waiting to be learned any more."""

    def fit_head(self, panel: ExpertFeatures, unlearned: Block) -> Discriminant | None:
        """The joint head, or None if the memory knows too little for one."""

    def columns(self, inputs: Tensor, of_experts: Tensor) -> Tensor:
        """What that head reads."""

    def pictures(self, context: int, target: int, count: int) -> Images:
        """Up to `count` that show one class as it looked in one context."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
