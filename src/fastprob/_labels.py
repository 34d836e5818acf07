"""Labels of any type, and their column numbers."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob._checks import Indices, as_array

Labels = NDArray[Any]

# Integer labels are counted in a table, not sorted, if it needs at most this many slots beyond the rows.
_SPARE_SLOTS = 1024
_LABELS_IN_A_MESSAGE = 5


def as_labels(value: Any, name: str) -> Labels:
    """Return a 1-D array of labels: all text or all numbers, and none missing."""
    labels = as_array(value, name)
    if labels.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, one label a row, but has shape {labels.shape}.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold labels.")
    if labels.dtype.kind in "fmM":
        _refuse_gaps(np.isnan(labels), name)
    elif labels.dtype.kind in "OT":
        return _plain_labels(labels.astype(object, copy=False), name)
    elif labels.dtype.kind == "U" and isinstance(value, list | tuple):
        _plain_labels(np.array(value, dtype=object), name)  # NumPy spells out a NaN or a number beside text.
    return labels


def _plain_labels(labels: Labels, name: str) -> Labels:
    """Check an array of objects. If they are numbers, return a numeric array."""
    items = labels.tolist()
    kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        return labels
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in kinds):
        raise ValueError(f"Unknown label type: {name} must have one label a row, not a collection.")
    _refuse_gaps(np.array([type(x).__name__ in ("NoneType", "NAType") or x != x for x in items]), name)
    if any(issubclass(kind, str) for kind in kinds):
        raise ValueError(f"Unknown label type: {name} mixes text with other values. Convert all to one type.")
    return np.array(items)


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
        distinct, codes = encode(classes)
        raise ValueError(f"{name} must not repeat a label: {quote(distinct[np.bincount(codes) > 1])}.")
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
        distinct = sorted(set(items))
        return np.array(distinct, dtype=labels.dtype), _look_up(items, distinct)
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)


def columns_of(labels: Labels, classes: Labels) -> Indices:
    """Return each label's position in classes, which may be in any order, or -1 if it is not there."""
    if labels.dtype.kind in "OU":
        return _look_up(labels.tolist(), classes.tolist())
    distinct, codes = encode(labels)
    if labels.dtype.kind == classes.dtype.kind == "M":
        distinct, classes = (x.astype(np.result_type(labels, classes)) for x in (distinct, classes))
    return _look_up(distinct.tolist(), classes.tolist())[codes]


def _look_up(items: list[Any], classes: list[Any]) -> Indices:
    columns = {label: column for column, label in enumerate(classes)}
    return np.fromiter(map(columns.get, items, repeat(-1)), np.int64, len(items))


def quote(labels: Labels) -> str:
    """List the first few distinct labels, for a message."""
    distinct = list(dict.fromkeys(labels.tolist()))
    shown = ", ".join(map(repr, distinct[:_LABELS_IN_A_MESSAGE]))
    hidden = len(distinct) - _LABELS_IN_A_MESSAGE
    return f"{shown} and {hidden} more" if hidden > 0 else shown
