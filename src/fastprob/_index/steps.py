"""Building in steps, so that many small searches share a large structure's cost and none of them stalls."""

import math
import os
import threading
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

Built = TypeVar("Built")
Steps = Generator[None, None, Built]  # Yields after each step, and returns what it has built.

_CHUNK_BYTES = 24 << 20  # Of temporary arrays. That many keep all threads busy, for some milliseconds.


def chunks(n: int, bytes_each: int) -> list[slice]:
    size = max(1, _CHUNK_BYTES // bytes_each)
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def finished(steps: Steps[Built]) -> Built:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


class GradualBuild(Generic[Built]):
    """A build that is under way between searches, if any is. A forked child starts its own."""

    def __init__(self) -> None:
        self._paused: dict[int, Steps[Built]] = {}  # By process.
        self._locks: dict[int, threading.Lock] = {}

    def cancel(self) -> None:
        self._paused.clear()

    def advance(self, steps: Steps[Built], n_steps: float, keep: Callable[[Built], None]) -> None:
        """Go on with the paused build, or else begin `steps`. Once it is whole, pass the result to `keep`.

        No thread waits for another that is taking steps. A step that raises ends its build.
        """
        if n_steps == math.inf:
            self.cancel()
            keep(finished(steps))
            return
        process = os.getpid()
        lock = self._locks.setdefault(process, threading.Lock())
        if not lock.acquire(blocking=False):
            return
        try:
            steps = self._paused.pop(process, steps)
            for _ in range(int(n_steps)):
                next(steps)
            self._paused[process] = steps
        except StopIteration as end:
            keep(end.value)
        finally:
            lock.release()
