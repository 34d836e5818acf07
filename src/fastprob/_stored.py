"""The format of pickles: plain arrays and a format number, checked on loading."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

FORMAT = 1


class Stored:
    """Pickles an object's attributes with a format number. List it before scikit-learn's bases.

    A subclass names its caches and per-CPU layouts in `_transient`, and overrides `_restore`.
    """

    _transient: ClassVar[tuple[str, ...]] = ()

    def _stored_state(self) -> dict[str, Any]:
        """Return the attributes to store."""
        return {name: value for name, value in vars(self).items() if name not in self._transient}

    def _restore(self) -> None:
        """Check the loaded attributes with `stored_array` and `require`, then rebuild the transient ones."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self._stored_state(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        subject = f"This stored {type(self).__name__}"
        number = state.get("_format") if isinstance(state, dict) else None
        if not isinstance(number, int) or number < 1:
            raise ValueError(f"{subject} is damaged: it has no format number.")
        if number > FORMAT:
            raise ValueError(
                f"{subject} has format {number}, newer than the {FORMAT} that this fastprob reads. "
                "Upgrade fastprob."
            )
        vars(self).update({name: value for name, value in state.items() if name != "_format"})
        try:
            self._restore()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            vars(self).clear()  # Nothing unchecked may reach C, even if the caller goes on.
            raise ValueError(f"{subject} is damaged: {error}") from error


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def stored_array(
    value: Any,
    name: str,
    dtype: DTypeLike | tuple[DTypeLike, ...],
    shape: tuple[int | None, ...],
    *,
    low: float | None = None,
    high: float | None = None,
    finite: bool = False,
) -> NDArray[Any]:
    """Check a loaded array, and return it aligned, C-contiguous and in native byte order.

    `dtype` may be a tuple of choices, and None in `shape` is any length. The bounds are inclusive, and
    refuse NaN. A memory-mapped array is not copied, so the result may be read-only.
    """
    require(isinstance(value, np.ndarray), f"{name} is not an array.")
    native = value.dtype.newbyteorder("=")
    require(native in (dtype if isinstance(dtype, tuple) else (dtype,)), f"{name} has type {value.dtype}.")
    fits = value.ndim == len(shape) and all(
        want in (None, got) for want, got in zip(shape, value.shape, strict=True)
    )
    require(fits, f"{name} has shape {value.shape}, not {shape}.")
    array = np.require(value, native, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    if array.size and (finite or low is not None or high is not None):
        least, most = array.min(), array.max()
        require(not finite or np.isfinite([least, most]).all(), f"{name} is not finite.")
        require((low is None or least >= low) and (high is None or most <= high), f"{name} is out of range.")
    return array
