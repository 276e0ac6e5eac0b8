"""Playing the double's side in other processes, since one Python process uses only one core."""

import io
import multiprocessing
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, wait
from dataclasses import replace
from functools import cache
from typing import Any

from tlsreplay import workers
from tlsreplay.addresses import Address
from tlsreplay.conformance.peer import Attempt, Plan
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import parse_fault
from tlsreplay.double.result import Result
from tlsreplay.errors import Error
from tlsreplay.sides import CLIENT

_POLL_SECONDS = 0.1


class SharedClients:
    """Each process is a fork that calls `play`. Make it before any thread is at work."""

    def __init__(self, play: Callable[[Address, Plan], Attempt], count: int) -> None:
        before = set(multiprocessing.active_children())
        self._pool = workers.pool(count, lambda task: _dumps(play(*_loads(task))))
        self._pool.submit(int).result()  # which starts them all
        self._processes = set(multiprocessing.active_children()) - before

    def play(self, address: Address, plan: Plan, stop: threading.Event) -> Attempt:
        try:
            future = self._pool.submit(workers.call, _dumps((address, plan)))
            while not wait([future], _POLL_SECONDS).done:
                if stop.is_set():
                    return Attempt(error="the run was interrupted")
            attempt: Attempt = _loads(future.result())
        except BrokenExecutor:
            raise Error("a worker process has died; --jobs 1 may show why") from None
        return attempt

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        self._pool.shutdown(cancel_futures=True)


class _Pickler(pickle.Pickler):
    """A fault may hold functions, so it travels as it is written."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Fault):
            return _fault, (value.spec, value.is_setup, value.is_hidden)
        if isinstance(value, Result):  # what it has worked out so far is worked out again
            kept = {k: v for k, v in vars(value).items() if not hasattr(Result, k)}
            return object.__new__, (Result,), kept
        return NotImplemented


@cache
def _fault(spec: str, is_setup: bool, is_hidden: bool) -> Fault:
    return replace(parse_fault(spec, CLIENT), is_setup=is_setup, is_hidden=is_hidden)


def _dumps(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


_loads = pickle.loads  # only of what our own processes have written
