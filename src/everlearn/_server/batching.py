"""One thread that does together whatever has queued up meanwhile."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class BatchingWorker(Generic[ItemT, ResultT]):
    """It never waits for a batch to fill, so a lone item is not delayed. Order is kept.

    Args:
        work: Gives one result for each item. If it fails, the whole batch fails.
        fits: Whether one more item may join a batch.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[list[ItemT]], Sequence[ResultT]],
        fits: Callable[[list[ItemT], ItemT], bool],
    ) -> None:
        self._work, self._fits = work, fits
        self._queue: deque[tuple[ItemT, Future[ResultT]]] = deque()
        self._thread = ThreadPoolExecutor(1, name)
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def submit(self, item: ItemT) -> Future[ResultT]:
        future: Future[ResultT] = Future()
        future.set_running_or_notify_cancel()  # so that it cannot be cancelled midway
        with self._lock:
            self._queue.append((item, future))
            self._thread.submit(self._run_batch)
        return future

    def drain(self) -> None:
        """Wait for all that has been submitted so far."""
        with self._lock:
            last = self._thread.submit(lambda: None)
        last.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _run_batch(self) -> None:
        items: list[ItemT] = []
        futures = []
        while self._queue and (not items or self._fits(items, self._queue[0][0])):
            item, future = self._queue.popleft()
            items.append(item)
            futures.append(future)
        try:
            results = self._work(items) if items else ()
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)
