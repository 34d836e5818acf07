"""Labels of any type, and their column numbers."""

from collections.abc import Sequence
from enum import Enum
from itertools import chain, repeat
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob._validation.checks import Indices, as_array

Labels = NDArray[Any]

# Integer labels are counted in a table, not sorted, if it needs at most this many slots beyond the rows.
_SPARE_SLOTS = 1024
_LABELS_IN_A_MESSAGE = 5
_FIRST_ROUNDED = 2**53  # float64 holds every integer below it.


def as_labels(value: Any, name: str) -> Labels:
    """Return a 1-D array of labels: all text or all numbers, and none missing."""
    if type(getattr(value, "dtype", None)).__name__ in ("Int128", "UInt128"):
        value = value.to_list()  # A Polars series, of a type that NumPy lacks.
    labels = as_array(value, name)
    if labels.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, one label a row, but has shape {labels.shape}.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold labels.")
    if labels.dtype.kind in "fmM":
        _refuse_gaps(np.isnan(labels), name)
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        return labels.astype(object, copy=False) if _check_items(items, name) else _exact(items)
    if labels.dtype.kind in "fSU" and isinstance(value, Sequence):
        items = np.array(value, dtype=object).tolist()
        if labels.dtype.kind != "f":
            _check_items(items, name)  # NumPy spells out a NaN or a number beside text.
        return _exact(items, labels)
    return labels


def only_column(value: Any, name: str) -> Any:
    """Return the column of a table that has just one, and None for any other shape."""
    if len(getattr(value, "shape", ())) == 1 or (array := as_array(value, name)).shape[1:] != (1,):
        return None
    return [row[0] for row in value] if isinstance(value, Sequence) else array[:, 0]


def _exact(items: list[Any], converted: Labels | None = None) -> Labels:
    """Return NumPy's conversion of the items if that changes none of them, and else an array of objects.

    NumPy rounds integers that no one integer type holds, spells an enum member by its name, cut to the length
    of its value, and drops trailing NULs. Each of these can merge distinct labels.
    """
    labels = np.array(items) if converted is None else converted
    if labels.dtype.kind == "f" and abs(labels).max(initial=0).item() >= _FIRST_ROUNDED:
        items = [int(item) if isinstance(item, Integral) else item for item in items]
        changed = labels.tolist() != items or all(type(item) is int for item in items)
    else:
        changed = labels.dtype.kind in "SU" and labels.tolist() != items
    return np.array(items, dtype=object) if changed else labels


def _check_items(items: list[Any], name: str) -> bool:
    """Check labels that are Python objects, and return whether they are text."""
    kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        return True
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in kinds):
        raise ValueError(f"Unknown label type: {name} must have one label a row, not a collection.")
    _refuse_gaps(np.array([type(x).__name__ in ("NoneType", "NAType") or x != x for x in items]), name)
    if any(issubclass(kind, str) for kind in kinds):
        raise ValueError(f"Unknown label type: {name} mixes text with other values. Convert all to one type.")
    return False


def _refuse_gaps(gaps: NDArray[np.bool_], name: str) -> None:
    if gaps.any():
        raise ValueError(
            f"{name} has a missing label (NaN or None) in {gaps.sum()} of {len(gaps)} rows, first in row "
            f"{gaps.argmax()}. Drop those rows first: table.dropna(subset=column) in pandas, "
            "table.drop_nulls(column) in Polars."
        )


def as_classes(value: Any, name: str = "classes") -> Labels:
    """Return a copy of a list of distinct labels, in its own order."""
    classes = as_labels(value, name).copy()
    if not len(classes):
        raise ValueError(f"{name} must hold at least one label.")
    if len(set(classes.tolist())) < len(classes):
        distinct, encoded = encode(classes)
        raise ValueError(f"{name} must not repeat a label: {quote(distinct[np.bincount(encoded) > 1])}.")
    return classes


def encode(labels: Labels) -> tuple[Labels, Indices]:
    """Return the sorted distinct labels, and a new array of each row's position among them."""
    if labels.dtype.kind in "biu" and len(labels):
        least, most = int(labels.min()), int(labels.max())
        if most - least < len(labels) + _SPARE_SLOTS and most < 2**63:
            slots = np.subtract(labels, least, dtype=np.int64, casting="unsafe")
            used = np.bincount(slots) > 0
            classes = (np.flatnonzero(used) + least).astype(labels.dtype)
            return classes, slots if used.all() else (np.cumsum(used) - 1)[slots]
    if labels.dtype.kind in "OU":
        items = labels.tolist()  # Hashing text is much cheaper than sorting it.
        distinct = _sorted(set(items))
        return np.array(distinct, dtype=labels.dtype), _look_up(items, distinct)
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)


def _sorted(labels: set[Any]) -> list[Any]:
    """Sort labels. Members of an enum that cannot be compared follow the order of their definition."""
    try:
        return sorted(labels)
    except TypeError:
        members = getattr(type(next(iter(labels))), "__members__", {}).values()
        if labels <= set(members):
            return [member for member in dict.fromkeys(members) if member in labels]
        raise


def sort_order(classes: Labels) -> Indices:
    """Return the positions that sort distinct labels."""
    return np.argsort(encode(classes)[1])


def is_text(labels: Labels) -> bool:
    """Whether checked labels, at least one, are text."""
    return isinstance(labels[0], str)


def is_one_label(value: Any) -> bool:
    return isinstance(value, str | bytes | Enum) or getattr(value, "ndim", int(np.iterable(value))) == 0


def join_labels(parts: Sequence[Labels]) -> Labels:
    """Concatenate checked labels, at least one in each part, without rounding any."""
    if len(set(map(is_text, parts))) > 1:
        examples = np.array([part[:1].tolist()[0] for part in parts], dtype=object)
        raise ValueError(f"y mixes text with other labels: {quote(examples)}. Convert all to one type.")
    joined = np.concatenate(parts)
    if joined.dtype.kind == "f" and any(part.dtype.kind in "iu" for part in parts):
        return _exact(list(chain.from_iterable(part.tolist() for part in parts)))
    return joined


def are_right(guesses: Labels, labels: Labels) -> NDArray[np.bool_]:
    """Return where each guess is its row's true label."""
    if is_text(guesses) != is_text(labels):
        raise ValueError(
            f"y has labels such as {quote(labels[:1])}, but the model's are such as {quote(guesses[:1])}. "
            "Convert y to that type."
        )
    distinct, encoded = encode(guesses)
    return columns_of(labels, distinct) == encoded


def columns_of(labels: Labels, classes: Labels) -> Indices:
    """Return each label's position in classes, which may be in any order, or -1 if it is not there."""
    if labels.dtype.kind in "OU":
        return _look_up(labels.tolist(), classes.tolist())
    distinct, encoded = encode(labels)
    if labels.dtype.kind == classes.dtype.kind == "M":
        distinct, classes = (x.astype(np.result_type(labels, classes)) for x in (distinct, classes))
    return _look_up(distinct.tolist(), classes.tolist())[encoded]


def _look_up(items: list[Any], classes: list[Any]) -> Indices:
    columns = {label: column for column, label in enumerate(classes)}
    return np.fromiter(map(columns.get, items, repeat(-1)), np.int64, len(items))


def quote(labels: Labels) -> str:
    """List the first few distinct labels, for a message."""
    distinct = list(dict.fromkeys(labels.tolist()))
    shown = ", ".join(map(repr, distinct[:_LABELS_IN_A_MESSAGE]))
    hidden = len(distinct) - _LABELS_IN_A_MESSAGE
    return f"{shown} and {hidden} more" if hidden > 0 else shown
