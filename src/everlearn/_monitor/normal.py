"""The images that a monitor takes as normal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from everlearn._core.block import Block, Indices, State, join
from everlearn._core.errors import InputError
from everlearn._core.seeds import generator
from everlearn._core.wording import counted
from everlearn._data.feed import parts
from everlearn._data.images import ImagesLike
from everlearn._data.labels import Label, LabelsLike, as_labels, respell
from everlearn._frontend.base import FrontEnd
from everlearn._frontend.choice import FrontEndSettings, checked, new_front_end
from everlearn._monitor.reference import MAX_ROWS, MIN_ROWS, Reference
from everlearn._monitor.space import Points, Space

SettingsT = TypeVar("SettingsT", bound=FrontEndSettings)

_FEWEST_DIFFERENT = 8


@dataclass(frozen=True)
class Normal:
    """Beside each point of a reference, its picture, its source and its label, if it has one."""

    space: Space
    block: Block
    labels: list[Label | None]

    def extended(
        self, reference: Reference, block: Block, points: Points, seed: int, *, new_era: bool
    ) -> tuple[Self, Reference]:
        """With more images, which displace older ones if there is no room for both."""
        added = np.arange(len(block))[-MAX_ROWS // 2 :]
        kept = reference.sample(MAX_ROWS - len(added), seed)
        labels = [self.labels[row] for row in kept] + [None] * len(added)
        normal = replace(self, block=join([self.block[kept], block[added]]), labels=labels)
        return normal, reference.extended(kept, [points[added]], new_eras=new_era)

    def commonest_label(self, rows: Indices) -> Label | None:
        named = [label for row in rows.flat if (label := self.labels[row]) is not None]
        return max(named, key=named.count, default=None)

    def state(self) -> State:
        return {"space": self.space.state(), "block": self.block.state(), "labels": self.labels}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Space(**state["space"]), Block.from_state(state["block"]), state["labels"])


def read_sample(
    settings: SettingsT, device: str, images: ImagesLike, labels: LabelsLike
) -> tuple[SettingsT, FrontEnd, Block, list[Label | None]]:
    """Up to `MAX_ROWS` random images in their order, with settings and a front end that suit them.

    Each image draws a lot, and is read only if its lot is among the lowest so far.
    """
    rng, lots = generator(settings.seed, "reference"), np.zeros(0)
    front_end, names = None, np.zeros(0, object)
    blocks: list[Block] = []
    for part in parts(images, labels):
        batch = checked(settings, part.images)
        count = len(batch)
        if front_end is None and not count:
            check_size(0, "the reference has", "give more")
        given = [None] * count if part.labels is None else as_labels(part.labels, count)
        lots = np.concatenate([lots, rng.random(count)])
        kept = np.sort(lots.argsort()[:MAX_ROWS])
        old, new = kept[kept < len(names)], kept[kept >= len(names)] - len(names)
        batch = batch[new] if isinstance(batch, np.ndarray) else [batch[row] for row in new]
        settings = settings.for_images(batch)
        front_end = front_end or new_front_end(settings, batch, device).giving_tokens()
        blocks = [join([*(block[old] for block in blocks), front_end.read(batch)])]
        lots, names = lots[kept], np.concatenate([names, np.array(given, object)])[kept]
    assert front_end
    return settings, front_end, blocks[0], respell(names)


def check_size(count: int, holder: str, advice: str) -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"{holder} {counted(count, 'image')}, but a monitor needs at least {MIN_ROWS} to "
            f"keep its rate of false alarms, and is quickest with 1,000; {advice}"
        )


def is_varied(block: Block) -> bool:
    """Copies of a few images say nothing of how much normal images differ."""
    return len(np.unique(block.ids)) >= _FEWEST_DIFFERENT


def check_varied(block: Block) -> None:
    if not is_varied(block):
        raise InputError(
            f"the reference holds only {counted(len(np.unique(block.ids)), 'different image')}; "
            "give images that differ as normal ones do"
        )


def cells_by_label(labels: Sequence[Label | None]) -> Indices:
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.array([numbers[label] for label in labels], np.int64)
