"""A recipe's stream as data: what each phase holds, and the order in which a run sees it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everlearn._bench.recipe import Stream
from everlearn._core.seeds import derive_seed
from everlearn._data.dataset import Dataset
from everlearn._streams.phases import PhaseData, load_phase
from everlearn._streams.splits import shuffled_rows

_IMAGES_PER_CALL = 1024
_WHOLE_SET = 10**9
_last_loaded: dict[tuple[str, Path | None], "LoadedStream"] = {}


@dataclass(frozen=True)
class LoadedStream:
    phases: list[PhaseData]
    lengths: list[int]
    fingerprint: str

    def calls(self, phase: int, seed: int) -> Iterator[Dataset]:
        """Images and labels alone: the factors stay with the examiner."""
        train = self.phases[phase].train
        visible = Dataset(images=train.images, labels=train.labels)
        rows = shuffled_rows(len(train), self.lengths[phase], derive_seed(seed, "phase", phase))
        for start in range(0, len(rows), _IMAGES_PER_CALL):
            yield visible.select(rows[start : start + _IMAGES_PER_CALL])


def load_stream(stream: Stream, data_dir: Path | None) -> LoadedStream:
    """A process keeps the last stream, since its next run most likely has the same."""
    key = stream.model_dump_json(), data_dir
    if key not in _last_loaded:
        _last_loaded.clear()
        _last_loaded[key] = _load(stream, data_dir)
    return _last_loaded[key]


def forget_streams() -> None:
    _last_loaded.clear()


def _load(stream: Stream, data_dir: Path | None) -> LoadedStream:
    def scaled(images: int) -> int:
        return max(1, round(stream.fraction * images))

    phases, lengths, digest = [], [], hashlib.sha256()
    for spec in stream.phases:
        most = scaled(spec.images) if spec.images else _WHOLE_SET
        phase = load_phase(spec.data, spec.where, stream.image_size, data_dir, most)
        phases.append(phase)
        lengths.append(scaled(spec.images or len(phase.train)))
        for part in (phase.train, phase.exam):
            digest.update(np.ascontiguousarray(part.images).data)
            for column in (part.labels, part.factors):
                digest.update(ascii(None if column is None else column.tolist()).encode())
    return LoadedStream(phases, lengths, digest.hexdigest()[:16])
