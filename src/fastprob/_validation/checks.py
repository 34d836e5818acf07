"""Checks of arguments at the public edge. Each error names the argument and the cause."""

import math
import numbers
import re
import sys
import warnings
from collections.abc import Collection
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob._native.runtime import all_finite
from fastprob._validation.shuffles import ADVICE_ON_SHUFFLES, shuffles_in

Floats = NDArray[Any]  # float32 or float64
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]

FLOAT_TYPES = _FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_COLUMNS_IN_A_MESSAGE = 30
_NUMERAL = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*")
_ENCODER = "make_pipeline(fastprob.TableEncoder(), model)"
_ENCODE_TEXT = f"Drop the text, or keep it in a data frame and use {_ENCODER}."


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, however deep in fastprob this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastprob."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def as_array(value: Any, name: str) -> NDArray[Any]:
    """Return a plain array of any dtype, without a copy where possible."""
    if type(value) is np.ndarray:
        return value
    if is_sparse(value):
        raise TypeError(
            f"{name} is sparse, but dense data is required here. Call .toarray() on it, or in a Pipeline "
            "use OneHotEncoder(sparse_output=False)."
        )
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them with {name}.filled(value), or drop them.")
    if hasattr(type(value), "detach"):
        # A PyTorch tensor. NumPy can view neither one that records gradients nor bfloat16.
        narrow = value.is_floating_point() and value.element_size() < 4
        value = _unlocked_view(value.detach().float() if narrow else value.detach())
    elif _is_arrow(value):
        value = _without_dictionaries(value)
    elif hasattr(type(value), "__dask_graph__") and shuffles_in(value):
        warn(f"{name} is computed by itself, so its rows may not match others. {ADVICE_ON_SHUFFLES}")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, with rows of one length: {error}") from None
    except TypeError as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from None


def _unlocked_view(tensor: Any) -> Any:
    """View a dense CPU tensor through DLPack, since np.asarray would forbid any later resizing of it.

    Resizing moves the memory, so the view must not outlive the call. Other tensors stay as they are.
    """
    torch = sys.modules.get("torch")
    if not torch or getattr(type(tensor), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
        return tensor
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_quantized:
        return tensor
    return np.from_dlpack(tensor.resolve_conj().resolve_neg())


def _is_arrow(value: Any) -> bool:
    return type(value).__module__.startswith("pyarrow.")


def _without_dictionaries(value: Any) -> Any:
    """Decode an Arrow column or table: on the way to NumPy, a dictionary column's nulls become values."""
    if hasattr(value, "column_names"):
        return value.from_arrays(list(map(_without_dictionaries, value.columns)), names=value.column_names)
    kind: Any = getattr(value, "type", None)
    return value.cast(kind.value_type) if hasattr(kind, "index_type") else value


def is_sparse(value: Any) -> bool:
    return hasattr(type(value), "tocsr")


def as_floats(value: Any, name: str) -> Floats:
    """Return an aligned float32 or float64 array in native byte order, with any strides.

    float32 and float64 keep their type and memory. Narrower floats become float32, and all else float64.
    """
    if type(value) is np.ndarray:
        array = value
    elif value is None:
        raise TypeError(f"{name} is None, but must hold numbers.")
    else:
        is_table = hasattr(value, "dtypes") or _is_arrow(value)
        array = as_array(_numeric_table(value, name) if is_table else value, name)
    dtype = array.dtype
    if dtype in FLOAT_TYPES and array is value and array.flags.aligned:
        return array
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind in "OUST":
        return _objects_as_floats(array, name, value)
    if not np.can_cast(dtype, _FLOAT64, "same_kind"):
        raise TypeError(f"{name} must hold numbers, not {dtype}. Drop it, or use {_ENCODER}.")
    narrow = dtype.kind in "fV" and dtype.itemsize <= 4 and not isinstance(value, list | tuple)
    array = array.astype(_FLOAT32 if narrow else _FLOAT64, copy=False)
    return array if array.flags.aligned else array.copy()


def _numeric_table(table: Any, name: str) -> Any:
    """Check a pandas, Polars or Arrow table column by column: as a whole, Polars turns dates into numbers."""
    labels = column_names(table)
    if not labels or (not _is_arrow(table) and all(map(_is_plain_number, set(map(str, table.dtypes))))):
        return table
    named = list(zip(labels, table_columns(table, name), strict=True))
    if text := [(label, column) for label, column in named if _has_text(column)]:
        raise ValueError(f"{name} must hold numbers, but has text. {_advice_on_text(text)}")
    return np.column_stack([as_floats(column, f"{name}'s column {label!r}") for label, column in named])


def _is_plain_number(dtype: str) -> bool:
    return dtype.lower().startswith(("float", "int", "uint")) and "interval" not in dtype.lower()


def table_columns(table: Any, name: str) -> list[NDArray[Any]]:
    """Return each column of a pandas, Polars or Arrow table, in its own dtype."""
    if _is_arrow(table):
        return [as_array(column, name) for column in table.columns]
    frame = getattr(table, "iloc", table)
    return [as_array(frame[:, position], name) for position in range(len(table.columns))]


def _has_text(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "OUST" and any(map(isinstance, column.flat, repeat(str | bytes)))


def _advice_on_text(columns: list[tuple[Any, NDArray[Any]]]) -> str:
    """Tell true text from numbers that a file reader took for text: encoding those would be a mistake."""
    words: list[str] = []
    numerals: list[str] = []
    for label, column in columns[:_COLUMNS_IN_A_MESSAGE]:
        spelled = [bool(_NUMERAL.fullmatch(item)) for item in column[:1000] if isinstance(item, str)]
        (numerals if 2 * sum(spelled) > len(spelled) else words).append(repr(label))
    advice = [f"Text columns: {', '.join(words)}. {_ENCODE_TEXT}"] if words else []
    if numerals:
        advice.append(
            f"Numbers that were read as text: {', '.join(numerals)}. Strip their spaces and cast them, or "
            "give the reader the mark for gaps, such as 'NA': na_values= in pandas, null_values= in Polars."
        )
    return " ".join(advice)


def _objects_as_floats(array: NDArray[Any], name: str, source: Any) -> Doubles:
    """Convert Python objects. None and pandas' NA become NaN; text is refused even if it spells a number."""
    if isinstance(source, list | tuple):
        array = np.array(source, dtype=object)  # NumPy turns the numbers beside a text into text.
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    wrong = {kind for kind in kinds - gaps if not _is_real_type(kind)}
    if wrong:
        position = next(i for i, item in enumerate(items) if type(item) in wrong)
        item, place = items[position], _place(np.unravel_index(position, array.shape), source)
        if isinstance(item, str | bytes):
            raise ValueError(f"{name} must hold numbers, but has the text {item!r}{place}. {_ENCODE_TEXT}")
        raise TypeError(
            f"{name} has a {type(item).__name__}{place}. "
            "The argument must be free of strings and other objects: make them real numbers, or drop them."
        )
    if gaps:
        items = [math.nan if type(item) in gaps else item for item in items]
    try:
        return np.array(items, dtype=np.float64).reshape(array.shape)
    except OverflowError:
        raise ValueError(f"{name} has a number too large for float64.") from None


def _is_real_type(kind: type) -> bool:
    if issubclass(kind, numbers.Complex):
        return issubclass(kind, numbers.Real)
    return issubclass(kind, numbers.Number | np.bool_)


def column_names(table: Any) -> list[Any]:
    """Return the names in a pandas, Polars or Arrow table, and nothing for an array."""
    return list(getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", ()))


def _place(index: tuple[Any, ...], source: Any) -> str:
    """Say where an entry is, by its column's name if it came from a table."""
    if len(index) == 2:
        row, column = map(int, index)
        names = column_names(source)
        return f" in row {row}, column {names[column] if names else column!r}"
    return f" at position {', '.join(map(str, index))}" if index else ""


def as_matrix(value: Any, name: str, *, allow_nan: bool = False) -> Floats:
    """Return a C-contiguous, finite float matrix with at least one column. It may have no rows."""
    matrix = as_floats(value, name)
    check_matrix_shape(matrix.shape, name)
    matrix = np.ascontiguousarray(matrix)
    if not all_finite(matrix):
        _refuse_non_finite(matrix, name, value, allow_nan)
    return matrix


def check_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, a row for each example, but has shape {shape}. Reshape your data: "
            f"{name}.reshape(1, -1) for one example, or {name}.reshape(-1, 1) for one feature. "
            "From a table, select with a list of names: table[['name']]."
        )
    if not shape[1]:
        raise ValueError(f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _refuse_non_finite(matrix: Floats, name: str, source: Any, allow_nan: bool) -> None:
    wrong = np.isinf(matrix) if allow_nan else ~np.isfinite(matrix)
    if not wrong.any():
        return
    index = np.unravel_index(wrong.argmax(), matrix.shape)
    if np.isinf(matrix[index]):
        raise ValueError(f"{name} has infinity{_place(index, source)}. Clip it, or drop the row.")
    raise ValueError(
        f"{name} has a gap (NaN){_place(index, source)}. Fill the gaps, for example with "
        f"sklearn.impute.SimpleImputer or {_ENCODER}, or drop their rows. "
        "Trees and boosted trees take them as they are."
    )


def as_weights(value: Any, shape: int | tuple[int, ...], name: str = "sample_weight") -> Doubles:
    """Return C-contiguous float64 weights, finite and not negative. One number stands for all rows.

    The result may be the caller's own array: do not write to it, and copy it to keep it.
    """
    shape = shape if isinstance(shape, tuple) else (shape,)
    weights = as_floats(value, name)
    if weights.ndim == 0:
        weights = np.full(shape, weights)
    if weights.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, one weight a row, but has shape {weights.shape}.")
    weights = np.asarray(weights, dtype=np.float64, order="C")
    if not all_finite(weights):
        raise ValueError(f"{name} must be finite, but has NaN or infinity.")
    if weights.size and weights.min() < 0:
        raise ValueError(f"{name} must not be negative, but has {weights.min()}.")
    return weights


def check_integer(value: Any, name: str, *, low: int, high: int | None = None) -> int:
    """Return an int from low to high, both included."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    number = int(value)
    if number < low or (high is not None and number > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {bounds}, not {number}.")
    return number


def check_number(value: Any, name: str, *, low: float, high: float = math.inf, strict: bool = False) -> float:
    """Return a finite float from low to high. `strict` leaves out both ends."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (math.isfinite(number) and (low < number < high if strict else low <= number <= high)):
        lower, upper = ("above", "below") if strict else ("at least", "at most")
        limit = "finite" if high == math.inf else f"{upper} {high}"
        raise ValueError(f"{name} must be {lower} {low} and {limit}, not {value}.")
    return number


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_random_state(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1)
    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = check_integer(seed, "random_state", low=0)
    return np.random.default_rng(seed)


def check_auto_or_integer(value: Any, name: str, *, low: int, high: int | None = None) -> int | None:
    """Return None for "auto", and otherwise what `check_integer` does."""
    return None if _is_auto(value, name) else check_integer(value, name, low=low, high=high)


def check_auto_or_number(
    value: Any, name: str, *, low: float, high: float = math.inf, strict: bool = False
) -> float | None:
    """Return None for "auto", and otherwise what `check_number` does."""
    return None if _is_auto(value, name) else check_number(value, name, low=low, high=high, strict=strict)


def _is_auto(value: Any, name: str) -> bool:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be 'auto' or a number, not {value!r}.")
    return isinstance(value, str)
