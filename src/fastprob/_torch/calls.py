"""A record of which library served each call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Call(NamedTuple):
    function: str
    backend: str  # "fastprob" or "pytorch"
    reason: str | None  # why PyTorch served it


_open_records: dict[int, list[Call]] = {}


@contextmanager
def record_calls() -> Iterator[list[Call]]:
    """Find out whether fastprob's kernels or PyTorch's ran, on any thread, within a ``with`` block.

    Yields
    ------
    list of named tuples (function, backend, reason)
        `backend` is "fastprob" or "pytorch", and `reason` says why it was PyTorch. A compiled or exported
        graph adds an entry whenever it runs a kernel of fastprob's. What it leaves to PyTorch is decided, and
        at most recorded, when it is traced.
    """
    calls: list[Call] = []
    _open_records[id(calls)] = calls
    try:
        yield calls
    finally:
        del _open_records[id(calls)]


def record(function: str, reason: str | None = None) -> None:
    if _open_records:
        for calls in list(_open_records.values()):
            calls.append(Call(function, "pytorch" if reason else "fastprob", reason))
