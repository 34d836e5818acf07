"""Samples of held-out records with their neighbours: all that tuning needs to see of the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.repeats import row_hashes
from fastprob._models.knn.cells import Merged, cell_ids
from fastprob._models.knn.evidence import EncodedLabels, Neighbors, Ties, join
from fastprob._models.knn.records import Drawn, rule_of
from fastprob._utils.sampling import random_fractions
from fastprob._validation.checks import Doubles, Indices

Splits = Sequence[tuple[Indices, Indices]]

# Each level of the tail keeps one record in this many of the level before.
THINNING = 8
# Ties come as a weight for each query and class. This bounds their memory.
_MOST_CLASS_WEIGHTS = 2**21
_QUERY_STREAM, _TAIL_STREAM = 1, 2


class Source(NamedTuple):
    """Records, and which of them are held out from which."""

    records: Any
    training: Indices | None = None  # Ids. None: all, and each held-out record is left out in turn.
    held_out: Indices | None = None  # None: all.
    merged: Merged | None = None  # If the records are cells.

    @classmethod
    def leave_one_out(
        cls, records: Any, all_natural: bool | None = None, among: Indices | None = None
    ) -> "Source":
        """Repeated rows are merged, and held out by the rule for those. `among` needs local records."""
        merged = None
        if (rule := rule_of(records, all_natural)).has_repeats:
            cells, merged = records.merged(rule)
            if merged is not None and among is not None:
                found = records.cells()
                among = cell_ids(found, records.n_classes)[np.isin(found.first_ids, among)]
            records = cells
        return cls(records, None, among, merged)

    @property
    def most_neighbors(self) -> int:
        if self.training is not None:
            return len(self.training)
        return len(self.records) - (self.merged is None)  # Part of a cell may stay.


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows, and their neighbours among the training rows."""

    labels: EncodedLabels
    weights: Doubles  # Of each row in the average loss. They add up to the number of observations.
    near: Neighbors
    n_exact: int  # With a tail, the entries after these are a sample of the farther records.
    rows_per_observation: float  # Above 1 where rows are copies.

    def matches(self) -> np.ndarray:
        return self.near.labels == self.labels[:, None]


def hold_out(sources: Sequence[Source], n_queries: int, width: int, *, tail: bool) -> HeldOut:
    """Search for at least the `width` nearest neighbours of about `n_queries` held-out rows.

    With `tail`, more entries follow the nearest, and their weights are raised so that they stand for all the
    farther records. Without it, the entries include every row that ties with the last.
    """
    queries, found, loss_weights = [], [], []
    for training, fold, weights in _folds(sources, n_queries):
        queries.append(fold)
        loss_weights.append(weights)
        if tail:
            near = fold.nearest(training, width)
            found.append(join([near, *_tail(training, fold, near)], axis=1))
        else:
            found += [part.voters(training, width) for part in fold.batches(training.n_classes)]
    widest = max(near.width for near in found)
    near = join([near.first(widest) for near in found], axis=0) if len(found) > 1 else found[0]
    labels = np.concatenate([fold.rows.labels for fold in queries])
    weights = np.concatenate(loss_weights)
    n_observations = sum(fold.observations.sum() for fold in queries)
    n_rows = sum(fold.rows.counts.sum() for fold in queries)
    weights = weights / weights.mean() * (n_observations / len(weights))
    return HeldOut(labels, weights, near, width, max(n_rows / n_observations, 1))


@dataclass(frozen=True)
class _Queries:
    """Held-out records, and what each must not find among the training records."""

    rows: Drawn
    in_training: bool
    merged: Merged | None
    natural: np.ndarray  # One of its observations leaves. Otherwise all records with its features do.
    observations: Doubles

    @classmethod
    def of(cls, rows: Drawn, in_training: bool, merged: Merged | None) -> "_Queries":
        natural, observations = np.ones(len(rows.ids), bool), np.ones(len(rows.ids))
        if merged is not None:
            hashes = row_hashes(rows.X)
            natural = merged.rule.is_natural(hashes)
            counted = merged.rule.observations(hashes, rows.sample_weights)
            observations = np.where(natural, np.maximum(counted, rows.counts), 1)
        return cls(rows, in_training, merged, natural, observations)

    @property
    def n_spare(self) -> int:
        """How many of a search's entries may have to be dropped."""
        return int(self.in_training) if self.merged is None else self.merged.most_held_out

    def batches(self, n_classes: int) -> Iterator["_Queries"]:
        size = max(_MOST_CLASS_WEIGHTS // n_classes, 1)
        for start in range(0, len(self.natural), size):
            some = slice(start, start + size)
            rows = Drawn._make(values[some] for values in self.rows)
            yield replace(self, rows=rows, natural=self.natural[some], observations=self.observations[some])

    def nearest(self, training: Any, width: int) -> Neighbors:
        """Return exactly `width` entries for each row."""
        return self._leave_out(training.nearest(self.rows.X, width + self.n_spare)).first(width)

    def voters(self, training: Any, width: int) -> Neighbors:
        """Return at least `width` entries for each row, and leave none out at the last distance."""
        near, ties = training.voters(self.rows.X, width + self.n_spare)
        if ties is not None:
            near = join([near, self._unlisted(near, ties)], axis=1)
        near = self._leave_out(near)
        return near.first(max(width, near.width))

    def _unlisted(self, near: Neighbors, ties: Ties) -> Neighbors:
        """Return two entries for the tied rows that `near` lacks: those of the query's class, and the others.

        The first has the rows' count, since places are shared out among all the rows at a distance.
        """
        rest = Neighbors.fillers(near.metric, len(near.reduced), 2)
        rest.reduced[:] = near.reduced[:, -1:]
        rest.labels[:, 0], rest.labels[:, 1] = self.rows.labels, -1
        queries, listed = ties.queries, near.of_queries(ties.queries)
        at_last = listed.reduced == listed.reduced[:, -1:]
        n_classes, own = ties.class_weights.shape[1], (np.arange(len(queries)), self.rows.labels[queries])
        class_weights = ties.class_weights - listed.class_sums(listed.explicit_weights() * at_last, n_classes)
        weights, counts = np.zeros(rest.reduced.shape), np.zeros(rest.reduced.shape)
        counts[queries, 0] = ties.counts - listed.explicit_counts().sum(axis=1, where=at_last)
        weights[queries, 0] = class_weights[own]
        class_weights[own] = 0
        weights[queries, 1] = class_weights.sum(axis=1)
        if self.in_training:
            # No record is nearer than the query's own, so if that is not listed, it is here.
            hidden = queries[(listed.ids != self.rows.ids[queries, None]).all(axis=1)]
            weights[hidden, 0] -= (self.rows.weights / self.observations)[hidden]
            counts[hidden, 0] -= (self.rows.counts - self._rows_left)[hidden]
        return replace(rest, weights=np.maximum(weights, 0), counts=counts)

    @property
    def _rows_left(self) -> Doubles:
        return np.minimum(self.rows.counts, self.observations - 1)

    def _leave_out(self, near: Neighbors) -> Neighbors:
        if not self.in_training:
            return near
        own_ids = self.rows.ids[:, None]
        is_own = near.ids == own_ids
        if self.merged is None:
            return near.without(is_own)
        observations = self.observations[:, None]
        weights = near.explicit_weights() * np.where(is_own, 1 - 1 / observations, 1)
        counts = np.where(is_own, self._rows_left[:, None], near.explicit_counts())
        copies = self.merged.same_features(near.ids, own_ids)
        dropped = np.where(self.natural[:, None], is_own & (observations == 1), copies)
        return replace(near, weights=weights, counts=counts).without(dropped)


def _folds(sources: Sequence[Source], n_queries: int) -> Iterator[tuple[Any, _Queries, Doubles]]:
    """Yield training records, a sample of the rows held out from them, and those rows' weights in the loss.

    A row is drawn in proportion to its weight, so that a rare but heavy class is not missed. Those lighter
    than `cutoff` are drawn with probability weight / cutoff, and then count as `cutoff`.
    """
    cutoff = 0.0
    if sum(len(records if test is None else test) for records, _, test, _ in sources) > n_queries:
        cutoff = (
            sum(records.total_weight(partial(_among, test)) for records, _, test, _ in sources) / n_queries
        )
    for records, train, test, merged in sources:
        rows = records.rows(partial(_drawn, test, cutoff))
        if len(rows.ids):
            training = records if train is None else records.where(partial(_among, train))
            yield training, _Queries.of(rows, train is None, merged), np.maximum(rows.weights, cutoff)


def _among(among: Indices | None, ids: Indices, weights: Doubles) -> np.ndarray:
    return np.ones(len(ids), bool) if among is None else np.isin(ids, among)


def _drawn(among: Indices | None, cutoff: float, ids: Indices, weights: Doubles) -> np.ndarray:
    return _among(among, ids, weights) & (random_fractions(ids, _QUERY_STREAM) * cutoff < weights)


def _tail(training: Any, fold: _Queries, near: Neighbors) -> Iterator[Neighbors]:
    """Yield the nearest records of ever thinner random samples, as in a skip list.

    An entry beyond the last of the level before stands for 1 / rate records, and the others for none. That
    estimates a sum over all records without bias, and is finest where the terms are largest. A record above
    the mean weight is kept at a higher rate in proportion, since it may be thousands of equal rows.
    """
    rate, mean_weight = 1.0, training.total_weight(partial(_among, None)) / len(training)
    while len(training) > near.width + fold.n_spare:
        rate /= THINNING
        training = training.where(partial(_survives, rate, mean_weight))
        last, last_id = near.reduced[:, -1:], near.ids[:, -1:]
        near = fold.nearest(training, near.width)
        is_new = (near.reduced > last) | ((near.reduced == last) & (near.ids > last_id))
        weights = near.explicit_weights()
        rates = rate if near.weights is None else _rates(rate, mean_weight, weights)
        yield replace(near, weights=weights * is_new / rates).first(min(near.width, len(training)))


def _rates(rate: float, mean_weight: float, weights: Doubles) -> Doubles:
    return np.clip(weights / mean_weight * rate, rate, 1)


def _survives(rate: float, mean_weight: float, ids: Indices, weights: Doubles) -> np.ndarray:
    return random_fractions(ids, _TAIL_STREAM) < _rates(rate, mean_weight, weights)
