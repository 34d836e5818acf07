"""Where the true label stands in each row's list."""

from itertools import chain
from typing import Any

import numpy as np

from fastprob._judging.distribution import Distribution
from fastprob._judging.outcomes import Truth
from fastprob._validation.checks import Doubles, Indices, as_array, as_floats
from fastprob._validation.labels import Labels, as_labels, columns_of, encode, is_one_label, is_text


def share_by_rank(truth: Truth, lists: Any) -> Doubles:
    """Return the share of rows whose label first appears at each place, up to the longest list."""
    entries, lengths = _flatten(lists)
    truth.check_rows(len(lengths), "lists")
    _check_comparable(entries, truth.labels)
    classes, encoded = encode(truth.labels)
    wanted, weights = np.full(len(lengths), len(classes)), np.zeros(len(lengths))
    wanted[truth.kept], weights[truth.kept] = encoded, truth.weights / truth.weights.max()
    owners = np.repeat(np.arange(len(lengths)), lengths)
    hits = np.flatnonzero(columns_of(entries, classes) == wanted[owners])
    rows, first_hits = np.unique(owners[hits], return_index=True)
    places = hits[first_hits] - (np.cumsum(lengths) - lengths)[rows]
    return np.bincount(places, weights[rows], lengths.max()) / weights.sum()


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
