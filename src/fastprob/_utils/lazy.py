"""An attribute that is computed on first use, without a lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like `functools.cached_property`, which on Python 3.11 holds one lock for all instances of a class.

    A child forked while that lock is held would wait for it for ever. Here threads that race each compute
    the value, and all get the one that was stored first. A computation that raises stores nothing.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
