"""Moving the values of networks and optimisers to and from a saved state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from everlearn._core.block import State


def restore_module(module: nn.Module, saved: State) -> None:
    module.load_state_dict({name: torch.as_tensor(value) for name, value in saved.items()})


def optimiser_state(optimiser: torch.optim.Optimizer, parameters: Mapping[str, Tensor]) -> State:
    """Keyed by parameter name, because positions shift when a network grows."""
    known = optimiser.state
    return {name: dict(known[value]) for name, value in parameters.items() if value in known}


def restore_optimiser(
    optimiser: torch.optim.Optimizer, parameters: Mapping[str, Tensor], saved: State
) -> None:
    """Rows that a parameter has gained since `saved` start from zero."""
    own = {parameter for group in optimiser.param_groups for parameter in group["params"]}
    for name, entries in saved.items():
        if (parameter := parameters[name]) not in own:
            continue
        for key, array in entries.items():
            values = torch.as_tensor(array)
            if key == "step":
                restored = values.to(parameter.device, copy=True)
            else:
                restored = torch.zeros_like(parameter)
                restored[: len(values)] = values
            optimiser.state[parameter][key] = restored
