"""The one pool of processes. They leave Ctrl-C to their parent, and never outlive it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from tlsreplay.errors import Error

T = TypeVar("T")
R = TypeVar("R")

_PARTS_EACH = 16
_work: Any = None  # in a worker, the function that its pool was given


def pool(count: int, work: object = None) -> Executor:
    """Forks need not import anything again. Windows has none, and makes do with threads."""
    if not hasattr(os, "fork"):
        return ThreadPoolExecutor(count, initializer=_keep, initargs=(work,))
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,))


def shared_map(work: Callable[[T], R], items: Sequence[T], count: int) -> list[R]:
    """The workers inherit `work`, so it may hold keys, which cannot be pickled."""
    part = len(items) // (count * _PARTS_EACH) + 1
    with pool(count, work) as workers:
        try:
            return list(workers.map(call, items, chunksize=part))
        except BrokenExecutor:
            raise Error("a worker process has died; --jobs 1 may show why") from None
        except KeyboardInterrupt:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise


def _keep(work: object) -> None:
    global _work
    _work = work


def call(item: object) -> Any:
    """To be submitted to a pool: it passes the item to the `work` that the pool was given."""
    return _work(item)


def _start(work: object) -> None:
    _keep(work)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
