"""What the tests of all cameras share: a reference, and all that is worked out from it alone."""

from typing import Self

import numpy as np

from everlearn._core.block import Indices, State
from everlearn._monitor.reference import Reference
from everlearn._monitor.residuals import Process
from everlearn._monitor.shares import find_cells


class Baseline:
    """It never changes.

    Args:
        cells: A class or cluster for each reference point, numbered from 0.
        shares_known: Whether the cells are as frequent in the reference as in the whole traffic.
    """

    def __init__(self, reference: Reference, cells: Indices, *, shares_known: bool) -> None:
        self.reference, self.cells, self.shares_known = reference, cells, shares_known
        self.process = Process(reference)

    @classmethod
    def clustered(cls, reference: Reference, seed: int, *, shares_known: bool = False) -> Self:
        return cls(reference, find_cells(reference, seed), shares_known=shares_known)

    def state(self) -> State:
        return {
            "reference": self.reference.points.astype(np.int16),
            "eras": self.reference.eras,
            "is_in_order": self.reference.is_in_order,
            "things": self.reference.things,
            "cells": self.cells,
            "shares_known": self.shares_known,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        points, is_in_order = state["reference"].astype(np.float32), state.get("is_in_order", True)
        reference = Reference(points, state["eras"], state.get("things"), is_in_order=is_in_order)
        return cls(reference, state["cells"], shares_known=state["shares_known"])
