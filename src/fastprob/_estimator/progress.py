"""The progress bar behind `verbose`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress(
    verbose: bool | int, description: str, total: int | None = None, unit: str = "it"
) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1, **figures)`, which moves a bar and shows the figures beside it."""
    if not verbose:
        # Even a disabled tqdm bar starts a thread and makes a lock.
        yield lambda steps=1, **figures: None
        return
    with tqdm(desc=description, total=total, unit=unit) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(steps)

        yield advance
