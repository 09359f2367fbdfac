"""What `everlearn learn` suggests when a model is likely to disappoint."""

import warnings
from contextlib import suppress
from typing import Any

from everlearn._cli import terminal
from everlearn._cli.job import Job
from everlearn._core.errors import ImageFileError
from everlearn._data.decode import natural_shape
from everlearn._learner.base import Learner
from everlearn._varigrow.learner import VariGrow

_LITTLE_TRAINING = 2000  # images, each counted once in every epoch
_FEW_IMAGES = 5000
_LARGE_SIDE = 64
_SAMPLED = 9


def advise(model: Learner[Any], job: Job) -> None:
    """Once `job` is learned."""
    pretrained = getattr(model._settings, "pretrained", False)
    if model.n_seen_ < _LITTLE_TRAINING and not pretrained:
        terminal.note("That is little training for a network; more --epochs will help.")
    from_scratch = isinstance(model, VariGrow) and not pretrained
    without_repeats = model.n_seen_ - len(job) + len(job.rows)
    if from_scratch and without_repeats < _FEW_IMAGES and _mostly_large(job):
        terminal.note(
            "For a few large images, a new model with --backbone facebook/dinov2-small "
            "is likely to do much better."
        )


def _mostly_large(job: Job) -> bool:
    images = job.dataset.images
    if not isinstance(images, list):
        return bool(max(images.shape[1:3]) >= _LARGE_SIDE)
    rows = job.rows[:: -(-len(job.rows) // _SAMPLED)]
    with suppress(ImageFileError), warnings.catch_warnings(action="ignore"):  # a file may be gone
        return sum(natural_shape(images[row]).side >= _LARGE_SIDE for row in rows) > len(rows) / 2
    return False
