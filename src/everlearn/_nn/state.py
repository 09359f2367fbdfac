"""Moving a network's values to and from a saved state."""

import torch
from torch import nn

from everlearn._core.block import State


def module_state(module: nn.Module) -> State:
    return dict(module.state_dict())


def restore_module(module: nn.Module, saved: State) -> None:
    """Strictly: every name and shape must match."""
    module.load_state_dict({name: torch.as_tensor(value) for name, value in saved.items()})
