"""The steps of a fit: the progress bar behind `verbose`, and the hook for a fit inside another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_supervisor: ContextVar[Callable[[], bool]] = ContextVar("supervisor", default=lambda: False)


@contextmanager
def supervised(after_step: Callable[[], bool]) -> Iterator[None]:
    """Call `after_step` after each step of the fits in this block that show no bar of their own.

    It may raise. If it returns true, a fit that has a usable model at every step ends with that.
    """
    token = _supervisor.set(after_step)
    try:
        yield
    finally:
        _supervisor.reset(token)


@contextmanager
def progress(
    verbose: bool | int, description: str, total: int | None = None, unit: str = "it"
) -> Iterator[Callable[..., Any]]:
    """Yield `advance(steps=1, **figures)`, which moves a bar and shows the figures beside it.

    Its result is true if the fit is asked to end: see `supervised`.
    """
    if not verbose:
        # Even a disabled tqdm bar starts a thread and makes a lock.
        after_step = _supervisor.get()
        yield lambda steps=1, **figures: after_step()
        return
    with tqdm(desc=description, total=total, unit=unit) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(steps)

        yield advance
