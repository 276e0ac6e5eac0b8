"""Writing files while the capture is read: it takes as much processor time as the reading."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tlsreplay import limits, workers

Job = Callable[[], None]
T = TypeVar("T")
R = TypeVar("R")

_BATCH_BYTES, _LEAST_JOB_BYTES = limits.MIB, 8 * 1024
_PROCESSES, _BATCHES_AHEAD = 3, 16


class Writers:
    """Jobs go to other processes in batches, so a small import starts none."""

    def __init__(self) -> None:
        self._pool = workers.pool(_PROCESSES)
        self._running: deque[Future[None]] = deque()
        self._batch: list[Job] = []
        self._size = 0

    def add(self, job: Job, size: int = 0) -> None:
        """`size` is that of the data which the job holds."""
        self._batch.append(job)
        self._size += max(size, _LEAST_JOB_BYTES)
        if self._size >= _BATCH_BYTES:
            if len(self._running) >= _BATCHES_AHEAD:
                self._running.popleft().result()
            self._running.append(self._pool.submit(_run, self._take()))

    def map(self, work: Callable[[T], R], batches: Sequence[T]) -> Iterator[R]:
        return self._pool.map(work, batches) if len(batches) > 1 else map(work, batches)

    def wait(self) -> None:
        _run(self._take())
        while self._running:
            self._running.popleft().result()

    def close(self) -> None:
        with self._pool:
            self.wait()

    def _take(self) -> list[Job]:
        batch, self._batch, self._size = self._batch, [], 0
        return batch


def _run(batch: list[Job]) -> None:
    for job in batch:
        job()
