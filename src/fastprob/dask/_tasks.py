"""Tasks, and values that stay on the workers. Dask recomputes those that a lost worker held."""

import operator
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.utils import funcname

from fastprob._runtime.threads import budget

# How many results one task combines. The order is fixed, so the result does not depend on the cluster.
_FAN_IN = 16


class _Call:
    """A function with its leading arguments, which Dask then neither hashes nor searches for collections."""

    def __init__(self, function: Callable[..., Any], constants: tuple[Any, ...]) -> None:
        self._function, self._constants = function, constants

    def __call__(self, *inputs: Any) -> Any:
        with budget.shared():
            return self._function(*self._constants, *inputs)


def task(function: Callable[..., Any], *constants: Any) -> Callable[..., Delayed]:
    """Return the lazy form of `function(*constants, *inputs)`, to be called with lazy inputs."""
    lazy, name = dask.delayed(_Call(function, constants), pure=False), funcname(function).strip("_")
    # A key of this form puts the task in a group of its own. The scheduler deals out a large group with few
    # inputs to any free worker, and that would move the shards.
    return lambda *inputs: lazy(*inputs, dask_key_name=(f"{name}-{uuid.uuid4().hex}", 0))


def combined(parts: Sequence[Delayed], combine: Callable[[list[Any]], Any]) -> Delayed:
    """Reduce the parts as a tree on the workers, so that the client gets just one result."""
    while len(parts) > 1:
        parts = [task(combine)(list(parts[i : i + _FAN_IN])) for i in range(0, len(parts), _FAN_IN)]
    return parts[0]


def keep(values: Sequence[Delayed]) -> list[Delayed]:
    return list(dask.persist(*values, optimize_graph=False))


def fetch(values: Sequence[Delayed]) -> list[Any]:
    return list(dask.compute(*values, optimize_graph=False))


def fetch_each(function: Callable[[Any], Any], values: Sequence[Delayed]) -> list[Any]:
    return fetch([task(function)(value) for value in values])


def fetch_sum(parts: Sequence[Delayed]) -> Any:
    """Add up numbers, arrays or tuples of them on the workers."""
    return aligned(fetch([combined(parts, _add)])[0])


def _add(reports: list[Any]) -> Any:
    if isinstance(reports[0], tuple):
        return tuple(_add(list(entries)) for entries in zip(*reports, strict=True))
    with np.errstate(over="ignore", invalid="ignore"):  # The logistic solver checks the sums, and recovers.
        return reduce(operator.add, reports)


def aligned(value: Any) -> Any:
    """An array from the network may start at any byte, which C does not allow. Tuples may hold arrays."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(aligned, value))
    return np.require(value, requirements="A") if isinstance(value, np.ndarray) else value
