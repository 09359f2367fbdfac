"""From uploaded files to answers, in batches that many requests share."""

import asyncio
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from everlearn._core.block import Images
from everlearn._core.threads import cores
from everlearn._data.decode import decode
from everlearn._data.pictures import InMemory
from everlearn._server.snapshot import Snapshot
from everlearn._server.traffic import Answer, Answered

_PART = 16  # a large request goes a part at a time, so that small ones can pass it
_BATCH = 32
_MOST_DECODERS = 8
_LULL_SECONDS = 1.0


@dataclass(frozen=True)
class _Question:
    snapshot: Snapshot
    pixels: Images
    names: list[str]
    answer: Future[Answered] = field(default_factory=Future)


class Answerer:
    """It never waits for a batch to fill, so a lone image is not delayed."""

    def __init__(self) -> None:
        self._decoders = ThreadPoolExecutor(min(cores(), _MOST_DECODERS), "decode")
        self._backbone, self._waiting = ThreadPoolExecutor(1, "answer"), deque[_Question]()
        self._last_answer = -_LULL_SECONDS
        self.batches = 0

    @property
    def is_busy(self) -> bool:
        return time.monotonic() - self._last_answer < _LULL_SECONDS

    async def answer(self, files: list[InMemory], snapshot: Snapshot) -> list[Answered]:
        """In parts, in the order of `files`. One file that cannot be read fails them all."""
        pending: list[asyncio.Future[Answered]] = []
        for start in range(0, len(files), _PART):
            decoding = self._decoders.submit(_decoded, files[start : start + _PART], snapshot)
            question = await asyncio.wrap_future(decoding)
            if pending:
                await pending[-1]  # decoding runs just one part ahead
            question.answer.set_running_or_notify_cancel()  # so that it cannot be cancelled midway
            pending.append(asyncio.wrap_future(question.answer))
            self._waiting.append(question)
            self._backbone.submit(self._run_batch)
        return [await part for part in pending]

    def close(self) -> None:
        self._decoders.shutdown()
        self._backbone.shutdown()

    def _run_batch(self) -> None:
        batch: list[_Question] = []
        while self._waiting and (not batch or _fits(batch, self._waiting[0])):
            batch.append(self._waiting.popleft())
        try:
            answers = self._answer_together(batch) if batch else []
        except Exception as error:
            for question in batch:
                question.answer.set_exception(error)
        else:
            for question, answer in zip(batch, answers, strict=True):
                question.answer.set_result(answer)

    def _answer_together(self, questions: list[_Question]) -> list[Answered]:
        snapshot = questions[0].snapshot
        pixels = np.concatenate([question.pixels for question in questions])
        names = [name for question in questions for name in question.names]
        block = replace(snapshot.front_end.read(pixels), sources=np.array(names, object))
        answers, *flags = snapshot.answer(block)
        columns = answers.labels, answers.confidence, answers.novelty, *flags
        parts, start, each = [], 0, [*map(Answer, *(np.asarray(c).tolist() for c in columns))]
        maps = answers.maps
        for question in questions:
            rows = slice(start, start := start + len(question.names))
            parts.append(Answered(block[rows], each[rows], maps if maps is None else maps[rows]))
        self.batches += 1
        self._last_answer = time.monotonic()
        return parts


def _decoded(files: list[InMemory], snapshot: Snapshot) -> _Question:
    spec = snapshot.front_end.spec
    assert spec is not None
    pixels = np.stack([decode(file, spec) for file in files])
    return _Question(snapshot, pixels, [file.name or "" for file in files])


def _fits(batch: list[_Question], question: _Question) -> bool:
    images = sum(len(each.names) for each in (*batch, question))
    return question.snapshot is batch[0].snapshot and images <= _BATCH
