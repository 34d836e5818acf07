"""Boosting's `Rows`, as shards on the workers: the folds, bins and totals that one machine would find."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from fastprob._estimator.batches import EncodedBatch, LabelEncoding, splits_of
from fastprob._estimator.repeats import (
    Hashes,
    RepeatRule,
    RepeatSample,
    repeat_rule,
    row_hashes,
    sample_repeats,
)
from fastprob._estimator.training import TrainingSet, pseudo_count_of
from fastprob._estimator.tuning import Split
from fastprob._models.boosting.forest import SAMPLE_ROWS, Binning
from fastprob._models.boosting.local_rows import member_totals
from fastprob._models.boosting.plan import Plan, Summary
from fastprob._models.boosting.stopping import Folds
from fastprob._models.boosting.training import Round
from fastprob._native import boosting as native
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Indices
from fastprob.dask._boosting_rounds import Shard, sharded_rounds
from fastprob.dask._tasks import aligned, combined, fetch, fetch_each, fetch_sum, keep, task
from fastprob.dask._training import TrainingChunks


class BoostingRows:
    """See `fastprob._models.boosting.training.Rows` for the methods."""

    def __init__(self, chunks: TrainingChunks, encoding: LabelEncoding, is_weighted: bool) -> None:
        self._chunks, self._classes = chunks, encoding.classes
        self._data, sizes = chunks.build(
            encoding, partial(_training_set, encoding, is_weighted), allow_nan=True
        )
        self._starts = np.cumsum([0, *sizes])
        self._splits = [task(_no_splits)(data) for data in self._data]
        counts, totals, greatest = zip(*fetch_each(_survey, self._data), strict=True)
        self._rows_before = np.cumsum(counts, axis=0) - counts
        n_rows, class_totals = sum(sizes), np.sum(totals, axis=0)
        pseudo_count = pseudo_count_of(class_totals.sum(keepdims=True) / n_rows)
        self.summary = Summary(n_rows, class_totals, pseudo_count, max(greatest) if is_weighted else None)

    def hold_out(self, cv: Any, rng: np.random.Generator) -> tuple[int, float]:
        hashes = keep([task(_hashes)(data) for data in self._data])
        rule = repeat_rule(fetch(list(map(task(_repeats), self._data, hashes))))
        if cv is None:
            folds = Folds.draw(self.summary.n_rows, len(self._classes), rule, rng)
            parts = zip(self._rows_before, self._data, hashes, strict=True)
            splits = keep([task(_fold_splits, folds, before)(*rows) for before, *rows in parts])
        else:
            splits = self._own_splits(cv)
        usable = fetch_sum([task(_split_sizes)(own) for own in splits]).all(axis=1)
        self._splits = keep([task(_chosen, usable)(own) for own in splits])
        return int(usable.sum()), self._effective_size(rule, hashes)

    def _own_splits(self, cv: Any) -> list[Delayed]:
        splits = splits_of(cv, self._classes, self._chunks.encoded(), self._chunks.removed_rows())
        by_split = [zip(*map(self._by_shard, split), strict=True) for split in splits]
        by_shard = zip(*by_split, strict=True)
        return keep([task(_row_splits, own)(data) for own, data in zip(by_shard, self._data, strict=True)])

    def _by_shard(self, rows: Indices) -> list[Indices]:
        """Deal out rows that are numbered through all the shards."""
        rows = np.sort(rows)
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        return [part - start for part, start in zip(parts, self._starts, strict=False)]

    def _effective_size(self, rule: RepeatRule, hashes: list[Delayed]) -> float:
        """Return `Repeats.effective_size` of all the rows."""
        if not rule.has_repeats:
            return self.summary.n_rows
        copies = combined(list(map(task(_copies, rule), self._data, hashes)), _merge_copies)
        return fetch([task(_kish_size)(copies)])[0]

    def binning(self, columns: Sequence[Column]) -> Binning:
        n_rows = self.summary.n_rows
        rows = self._by_shard(native.sampled_rows(n_rows, min(n_rows, SAMPLE_ROWS)))
        samples = fetch(
            [task(_sample, self.summary, own)(data) for own, data in zip(rows, self._data, strict=True)]
        )
        X, weights, lowest, highest = map(np.concatenate, zip(*samples, strict=True))
        # The extremes of all the rows join the sample, without weight.
        X, weights = (
            np.vstack([X, np.fmin.reduce(lowest), np.fmax.reduce(highest)]),
            np.append(weights, [0, 0]),
        )
        return Binning.learn(X, weights, columns, len(X))

    def member_totals(self, min_leaf: int) -> Doubles:
        return fetch_sum(list(map(task(member_totals, self.summary, min_leaf), self._data, self._splits)))

    def rounds(self, plan: Plan) -> Iterator[tuple[float, Round]]:
        parts = zip(self._starts.tolist(), self._data, self._splits, strict=False)
        shards = keep([task(Shard, plan, start)(*rows) for start, *rows in parts])
        del self._data, self._splits  # Dask would count their memory beside the shards'.
        return sharded_rounds(plan, shards)


def _training_set(
    encoding: LabelEncoding, is_weighted: bool, start: int, X: np.ndarray, rows: EncodedBatch
) -> TrainingSet:
    given = 1 if rows.sample_weights is None else rows.sample_weights
    weights = encoding.class_factors[rows.encoded] * given if is_weighted else None
    return TrainingSet(X, encoding.classes, rows.encoded, weights, sample_weights=rows.sample_weights)


def _survey(data: TrainingSet) -> tuple[Indices, Doubles, float]:
    greatest_weight = 1.0 if data.weights is None else float(data.weights.max())
    return np.bincount(data.encoded, minlength=data.n_classes), data.class_totals, greatest_weight


def _sample(summary: Summary, rows: Indices, data: TrainingSet) -> tuple[np.ndarray, ...]:
    """Return some rows and their weights, and a row each of the shard's least and greatest values."""
    weights = None if data.weights is None else summary.scaled(data.weights[rows])
    extremes = (extreme.reduce(data.X, keepdims=True) for extreme in (np.fmin, np.fmax))
    return data.X[rows], np.ones(len(rows)) if weights is None else weights, *extremes


def _hashes(data: TrainingSet) -> Hashes:
    return row_hashes(aligned(data.X))


def _repeats(data: TrainingSet, hashes: Hashes) -> RepeatSample:
    return sample_repeats(data.X, hashes, data.encoded, data.sample_weights)


def _no_splits(data: TrainingSet) -> list[Split]:
    return []


def _fold_splits(folds: Folds, rows_before: Indices, data: TrainingSet, hashes: Hashes) -> list[Split]:
    return folds.splits(data, hashes, rows_before)


def _row_splits(splits: Sequence[tuple[Indices, Indices]], data: TrainingSet) -> list[Split]:
    return [Split.of_rows(data, *split) for split in splits]


def _split_sizes(splits: list[Split]) -> Indices:
    return np.array([(len(split.training), len(split.held_out)) for split in splits])


def _chosen(mask: np.ndarray, splits: list[Split]) -> list[Split]:
    return [split for split, is_chosen in zip(splits, mask, strict=True) if is_chosen]


@sizeof.register(TrainingSet)
def _bytes_of_rows(data: TrainingSet) -> int:
    return sizeof(vars(data))


class _Copies(NamedTuple):
    n_natural: float  # Observations that have no copies.
    hashes: Hashes  # Of the others, each once.
    counts: Doubles


def _copies(rule: RepeatRule, data: TrainingSet, hashes: Hashes) -> _Copies:
    natural = rule.is_natural(hashes)
    distinct, counts = np.unique(hashes[~natural], return_counts=True)
    n_natural = rule.observations(hashes, data.sample_weights)[natural].sum()
    return _Copies(n_natural, distinct, counts.astype(np.float64))


def _merge_copies(parts: list[_Copies]) -> _Copies:
    n_natural, hashes, counts = zip(*parts, strict=True)
    distinct, numbers = np.unique(np.concatenate(hashes), return_inverse=True)
    return _Copies(sum(n_natural), distinct, np.bincount(numbers, np.concatenate(counts)).astype(np.float64))


def _kish_size(copies: _Copies) -> float:
    return float(
        (copies.n_natural + copies.counts.sum()) ** 2 / (copies.n_natural + (copies.counts**2).sum())
    )
