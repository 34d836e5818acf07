"""The user's number of threads, kept apart from the pool's limit, which running Dask tasks lower."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastprob._native import runtime


class _Budget:
    def __init__(self) -> None:
        self._setting = 1
        self._forget_tasks()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_tasks)

    def _forget_tasks(self) -> None:
        self._lock = threading.RLock()
        self._tasks: list[int] = []  # The thread of each running task.
        self._apply()

    def _apply(self) -> None:
        runtime.set_num_threads(max(self._setting - max(len(self._tasks) - 1, 0), 1))

    def set(self, n_threads: int) -> None:
        with self._lock:
            self._setting = n_threads
            self._apply()

    def get(self) -> int:
        """Return the setting, or inside a task what the other tasks leave of it."""
        return runtime.get_num_threads() if threading.get_ident() in self._tasks else self._setting

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Run a task. Each brings a thread of its own, so the pool gives one up for each but the first."""
        with self._lock:
            tasks = self._tasks
            tasks.append(threading.get_ident())
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                tasks.remove(threading.get_ident())
                self._apply()


budget = _Budget()
