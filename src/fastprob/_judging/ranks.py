"""Where the true label stands in each row's list."""

from itertools import chain
from typing import Any

import numpy as np

from fastprob._judging.distribution import Distribution, known_columns
from fastprob._judging.outcomes import Truth, implied_classes
from fastprob._judging.reliability import Mask
from fastprob._validation.checks import Doubles, Indices, as_array, as_floats, column_names
from fastprob._validation.labels import (
    Labels,
    as_classes,
    as_labels,
    columns_of,
    encode,
    is_one_label,
    is_text,
)


def share_by_rank(truth: Truth, lists: Any) -> Doubles:
    """Return the share of rows whose label first appears at each place, up to the longest list."""
    places, longest = places_in(truth, lists)
    weights = truth.weights / truth.weights.max()
    return np.bincount(places, weights, longest + 1)[:longest] / weights.sum()


def places_in(truth: Truth, lists: Any) -> tuple[Indices, int]:
    """Return each label's first place in its list, and the longest list's length, which means nowhere."""
    entries, lengths = _flatten(lists)
    truth.check_rows(len(lengths), "lists")
    _check_comparable(entries, truth.labels)
    classes, encoded = encode(truth.labels)
    wanted, longest = np.full(len(lengths), len(classes)), int(lengths.max())
    wanted[truth.kept] = encoded
    owners = np.repeat(np.arange(len(lengths)), lengths)
    hits = np.flatnonzero(columns_of(entries, classes) == wanted[owners])
    hits = hits[np.diff(owners[hits], prepend=-1) > 0]
    places, rows = np.full(len(lengths), longest), owners[hits]
    places[rows] = hits - (np.cumsum(lengths) - lengths)[rows]
    return places[truth.kept], longest


def covered_rows(truth: Truth, sets: Any, classes: Any) -> tuple[Mask, Labels]:
    """Return whether each row's set holds its label, and the classes. `sets` is a mask, or collections."""
    if isinstance(sets, Distribution):
        raise TypeError("sets must be a mask or collections of labels. Pass p.smallest_set(mass).")
    mask = _as_mask(sets, truth.labels)
    if mask is None:
        if not hasattr(sets, "shape") or len(sets.shape) == 1:
            sets = [list(row) if isinstance(row, set | frozenset) else row for row in sets]
        places, longest = places_in(truth, sets)
        return places < longest, encode(truth.labels)[0] if classes is None else as_classes(classes)
    truth.check_rows(len(mask), "sets")
    if classes is None:
        classes = implied_classes(encode(truth.labels)[0], truth.given, mask.shape[1], column_names(sets))
    if len(classes := as_classes(classes)) != mask.shape[1]:
        raise ValueError(f"sets has {mask.shape[1]} columns, but classes has {len(classes)} labels.")
    columns = known_columns(truth.labels, classes, "the model")
    return mask[np.arange(len(mask))[truth.kept], columns] & (columns >= 0), classes


def _as_mask(sets: Any, labels: Labels) -> Mask | None:
    """Return a Boolean table, and None for collections of labels. Lists of Boolean labels are the latter."""
    if not np.iterable(sets):
        raise TypeError(f"sets must hold a set for each row, not {sets!r}.")
    if len(getattr(sets, "shape", ())) != 2:
        first = next(iter(sets), None)
        is_row = isinstance(first, list | tuple | np.ndarray) and np.asarray(first).dtype == bool
        if not is_row or labels.dtype == bool:
            return None
    table = as_array(sets, "sets")
    # Rows of 0 and 1 as labels would hold every label, or one twice: they are a mask that a file stored.
    is_mask = table.dtype.kind in "iuf" and table.shape[1] > 1 and np.isin(table, (0, 1)).all()
    return table.astype(bool, copy=False) if is_mask or table.dtype == bool else None


def accuracy_by_rank(shares: Doubles) -> Doubles:
    return np.minimum(np.cumsum(shares), 1)


def mean_points(shares: Doubles, points: Any) -> float:
    points = as_floats(points, "points")
    if points.ndim != 1 or not np.isfinite(points).all():
        raise ValueError("points must be a list of finite numbers, one for each place.")
    places = min(len(shares), len(points))
    return float((shares[:places] * points[:places]).sum())


def _flatten(lists: Any) -> tuple[Labels, Indices]:
    """Return all the entries end to end, and each list's length. A bare label is a list of one."""
    if isinstance(lists, Distribution):
        lists = lists.top(len(lists.classes))
    if len(getattr(lists, "shape", ())) == 2:
        table = as_array(lists, "lists")
        return as_labels(table.reshape(-1), "lists"), np.full(len(table), table.shape[1])
    if not np.iterable(lists):
        raise TypeError(f"lists must hold a list of labels for each row, not {lists!r}.")
    rows: list[Any] = [[row] if is_one_label(row) else row for row in lists]
    if any(isinstance(row, set | frozenset) for row in rows):
        raise TypeError("Each row of lists must be in order, best first, and a set has no order.")
    return as_labels(list(chain.from_iterable(rows)), "lists"), np.array([len(row) for row in rows], np.int64)


def _check_comparable(entries: Labels, labels: Labels) -> None:
    """Refuse the slips that would otherwise score 0 in silence."""
    if not len(entries):
        return
    kind, label_kind = entries.dtype.kind, labels.dtype.kind
    if (
        is_text(entries) != is_text(labels)
        or (kind == "b" and label_kind != "b")
        or (kind == "f" and label_kind != "f" and (entries != np.floor(entries)).any())
    ):
        raise ValueError(
            f"lists must hold labels like those of y, such as {labels[:1].tolist()[0]!r}, but holds "
            f"{entries[:1].tolist()[0]!r}. Get the lists from fastprob.predict_list(model, X, k)."
        )
