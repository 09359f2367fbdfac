"""What one `learn` command has to learn: checked from end to end, then served in parts."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everlearn._cli.inputs import Source, is_ready, resized
from everlearn._core.block import Indices
from everlearn._core.seeds import generator
from everlearn._data.dataset import Dataset
from everlearn._data.decode import ImageSpec
from everlearn._data.images import as_pictures
from everlearn._data.spool import Spool, open_spool
from everlearn._nn.process_group import ProcessGroup

IMAGES_PER_CALL = 256


@dataclass(frozen=True, kw_only=True)
class Job:
    """A stream that is a function of the seed, so that one number says how far it has got.

    Attributes:
        rows: Those of `dataset` that can be read.
        spool: Their pixels, or None if they are taken from `dataset` each time.
        fingerprint: Equal for two jobs that give the same stream.
    """

    dataset: Dataset
    rows: Indices
    shape: ImageSpec
    spool: Spool | None
    epochs: int
    shuffle: bool
    fingerprint: str
    ranks: ProcessGroup

    def __len__(self) -> int:
        return self.epochs * len(self.rows)

    def parts(self, seed: int, done: int) -> Iterator[Dataset]:
        """The stream after its first `done` images."""
        count = len(self.rows)
        for epoch in range(done // count, self.epochs):
            order = self.rows.copy()
            if self.shuffle:
                generator(seed, "order", epoch).shuffle(order)
            for start in range(max(done - epoch * count, 0), count, IMAGES_PER_CALL):
                yield self._part(order[start : start + IMAGES_PER_CALL])

    def _part(self, rows: Indices) -> Dataset:
        part = self.dataset.select(rows)
        if self.spool is not None:
            return Dataset(images=self.spool.read(rows), labels=part.labels)
        pictures = as_pictures(part.images)
        return Dataset(images=resized(pictures, self.shape, self.ranks), labels=part.labels)


@contextmanager
def checked_job(
    source: Source, dataset: Dataset, shape: ImageSpec, epochs: int, shuffle: bool, scratch: Path
) -> Iterator[Job]:
    """Read every image, so that a bad file is named before the model changes."""
    ranks, digest, readable = source.ranks, hashlib.sha256(), []
    complaint = f"find different images in {source.data}"
    ranks.agree((len(dataset), shape), complaint)
    with ExitStack() as stack:
        with ranks.sync_errors():  # each rank keeps a copy, so there must be room for all
            room = stack.enter_context(open_spool(scratch, ranks.size * len(dataset), shape))
        useful = room is not None and not is_ready(dataset.images, shape)
        spool = room if all(ranks.gather(useful)) else None
        for rows, batch in source.batches(dataset, shape, "Reading"):
            readable.append(rows)
            digest.update(batch.tobytes())
            if spool is not None:
                with ranks.sync_errors():
                    spool.write(rows, batch)
        rows = np.concatenate(readable)
        labels = None if dataset.labels is None else dataset.labels[rows].tolist()
        digest.update(ascii((epochs, shuffle, labels)).encode())
        del labels
        ranks.agree(digest.hexdigest(), complaint)
        yield Job(
            dataset=dataset,
            rows=rows,
            shape=shape,
            spool=spool,
            epochs=epochs,
            shuffle=shuffle,
            fingerprint=digest.hexdigest(),
            ranks=ranks,
        )
