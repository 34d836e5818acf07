"""Samples of held-out records with their neighbours: all that tuning needs to see of the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastprob._checks import Doubles, Indices
from fastprob._knn.evidence import Codes, Neighbors, join
from fastprob._knn.records import Drawn

Splits = Sequence[tuple[Indices, Indices]]

# Each level of the tail keeps one record in this many of the level before.
THINNING = 8
_QUERY_STREAM, _TAIL_STREAM = 1, 2


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows, and their neighbours among the training rows."""

    labels: Codes
    weights: Doubles  # Of each row in the average loss. Their mean is 1.
    near: Neighbors
    n_exact: int  # The entries after these are a sample of the farther records.

    def matches(self) -> np.ndarray:
        return self.near.labels == self.labels[:, None]


def hold_out(records: Any, splits: Splits | None, n_queries: int, width: int, *, tail: bool) -> HeldOut:
    """Search for the `width` nearest neighbours of about `n_queries` held-out rows.

    Without splits, each row is left out alone. With `tail`, more entries follow the nearest, and their
    weights are raised so that they stand for all the farther records.
    """
    queries, found = [], []
    for training, rows in _folds(records, splits, n_queries):
        own_ids = rows.ids if splits is None else None
        levels = [_search(training, rows, own_ids, width)]
        if tail:
            levels += _tail(training, rows, own_ids, levels[0])
        queries.append(rows)
        found.append(join(levels, axis=1) if len(levels) > 1 else levels[0])
    widest = max(near.width for near in found)
    near = join([near.first(widest) for near in found], axis=0) if len(found) > 1 else found[0]
    weights = np.concatenate([rows.weights for rows in queries])
    return HeldOut(np.concatenate([rows.labels for rows in queries]), weights / weights.mean(), near, width)


def _folds(records: Any, splits: Splits | None, n_queries: int) -> Iterator[tuple[Any, Drawn]]:
    """Yield training records, and a sample of the rows held out from them.

    A row is drawn in proportion to its weight, so that a rare but heavy class is not missed. Those lighter
    than `cutoff` are drawn with probability weight / cutoff, and then count as `cutoff`.
    """
    folds: Sequence[tuple[Indices | None, Indices | None]] = splits or [(None, None)]
    cutoff = 0.0
    if sum(len(records if test is None else test) for _, test in folds) > n_queries:
        cutoff = sum(records.total_weight(partial(_among, test)) for _, test in folds) / n_queries
    for train, test in folds:
        rows = records.rows(partial(_drawn, test, cutoff))
        if len(rows.ids):
            training = records if train is None else records.where(partial(_among, train))
            yield training, rows._replace(weights=np.maximum(rows.weights, cutoff))


def _among(among: Indices | None, ids: Indices, weights: Doubles) -> np.ndarray:
    return np.ones(len(ids), bool) if among is None else np.isin(ids, among)


def _drawn(among: Indices | None, cutoff: float, ids: Indices, weights: Doubles) -> np.ndarray:
    return _among(among, ids, weights) & (_uniform(ids, _QUERY_STREAM) * cutoff < weights)


def _search(training: Any, rows: Drawn, own_ids: Indices | None, width: int) -> Neighbors:
    if own_ids is None:
        return training.nearest(rows.X, width).first(width)
    # By id, not by position: a duplicate may come first, and it stays, as it would for a new query.
    return training.nearest(rows.X, width + 1).first(width + 1).without(own_ids)


def _tail(training: Any, rows: Drawn, own_ids: Indices | None, near: Neighbors) -> Iterator[Neighbors]:
    """Yield the nearest records of ever thinner random samples, as in a skip list.

    An entry beyond the last of the level before stands for 1 / rate records, and the others for none. That
    estimates a sum over all records without bias, and is finest where the terms are largest.
    """
    rate = 1.0
    while len(training) > near.width + (own_ids is not None):
        rate /= THINNING
        training = training.where(partial(_survives, rate))
        last_key, last_id = near.keys[:, -1:], near.ids[:, -1:]
        near = _search(training, rows, own_ids, near.width)
        is_new = (near.keys > last_key) | ((near.keys == last_key) & (near.ids > last_id))
        yield replace(near, weights=near.explicit_weights() * is_new / rate).first(
            min(near.width, len(training))
        )


def _survives(rate: float, ids: Indices, weights: Doubles) -> np.ndarray:
    return _uniform(ids, _TAIL_STREAM) < rate


def _uniform(ids: Indices, stream: int) -> Doubles:
    """Return a random number in [0, 1) from each id alone, so that shards draw what one machine does.

    This is the SplitMix64 generator, read at position `id`.
    """
    bits = (ids.astype(np.uint64) + (stream << 48)) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits >> 11).astype(np.float64) / 2**53
