"""The stored format: a public class and its named fields, checked on loading."""

from functools import cache
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastprob._storage.migrations import FORMAT, Fields, format_number, migrate


def fields(*public: str, **private: str) -> dict[str, str]:
    """Map fields to attributes. A public attribute is stored under its own name."""
    return {name: name for name in public} | private


class Stored:
    """Pickles an object as explicit fields with a format number. List it before scikit-learn's bases.

    Each class of a hierarchy declares its own attributes, and a public one sets `__module__`.
    """

    _stored_as_is: ClassVar[dict[str, str]] = {}  # From `fields`. One that is not set is left out.
    _derived: ClassVar[tuple[str, ...]] = ()  # Attributes that `_restore` builds.

    def _parameters(self) -> frozenset[str]:
        """Return the attributes that hold the user's settings."""
        return frozenset()

    def _converted_fields(self) -> Fields:
        """Return the further fields that `_restore` needs, as arrays, numbers and text."""
        return {}

    def _restore(self, stored: Fields) -> None:
        """Check the loaded attributes with `stored_array` and `require`, and build the derived ones."""

    def __getstate__(self) -> dict[str, Any]:
        attributes, (declared, derived) = vars(self).copy(), _declarations(cast(Any, type(self)))
        stored = {field: attributes.pop(name) for field, name in declared.items() if name in attributes}
        parameters = {name: attributes.pop(name) for name in sorted(self._parameters() & attributes.keys())}
        return {
            "_format": FORMAT,
            "parameters": parameters,
            "fields": stored | self._converted_fields(),
            # Whatever the user, a subclass or scikit-learn has put on the object.
            "extras": {name: value for name, value in attributes.items() if name not in derived},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        subject = f"This stored {type(self).__name__}"
        kind = next(base.__name__ for base in type(self).__mro__ if base.__module__ == "fastprob")
        number = format_number(kind, state)
        if not isinstance(number, int) or number < 1:
            raise ValueError(f"{subject} is damaged: it has no format number.")
        if number > FORMAT:
            raise ValueError(
                f"{subject} has format {number}, newer than the {FORMAT} that this fastprob reads. "
                "Upgrade fastprob."
            )
        try:
            state = migrate(kind, state, number)
            stored, declared = state["fields"], _declarations(cast(Any, type(self)))[0]
            vars(self).update({**state["extras"], **state["parameters"]})
            vars(self).update({name: stored[field] for field, name in declared.items() if field in stored})
            self._restore(stored)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            vars(self).clear()  # Nothing unchecked may reach C, even if the caller goes on.
            raise ValueError(f"{subject} is damaged: {error}") from error


@cache
def _declarations(kind: Any) -> tuple[dict[str, str], frozenset[str]]:
    """Return `_stored_as_is` and `_derived` of a class and of its bases in fastprob."""
    own = [vars(base) for base in kind.__mro__ if base.__module__.split(".")[0] == "fastprob"]
    declared = {field: name for part in own for field, name in part.get("_stored_as_is", {}).items()}
    return declared, frozenset(name for part in own for name in part.get("_derived", ()))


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
