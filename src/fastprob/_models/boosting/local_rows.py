"""Training rows in memory, as the arrays of a native booster. They may be all the rows, or a shard."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Split
from fastprob._models.boosting.forest import SAMPLE_ROWS, Binning
from fastprob._models.boosting.plan import Plan, Summary
from fastprob._models.boosting.stopping import split_rows
from fastprob._models.boosting.training import Round
from fastprob._native import boosting as native
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Indices


class LocalRows:
    """See `fastprob._models.boosting.training.Rows` for the methods."""

    def __init__(self, data: TrainingSet) -> None:
        greatest_weight = None if data.weights is None else float(data.weights.max())
        self.summary = Summary(data.n_rows, data.class_totals, data.pseudo_count, greatest_weight)
        self._data = data
        self._splits: list[Split] = []

    def hold_out(self, cv: Any, rng: np.random.Generator) -> tuple[int, float]:
        self._splits, n_observations = split_rows(self._data, cv, rng)
        return len(self._splits), n_observations

    def binning(self, columns: Sequence[Column]) -> Binning:
        data = self._data
        return Binning.learn(
            data.X, self.summary.scaled(data.weights), columns, min(data.n_rows, SAMPLE_ROWS)
        )

    def member_totals(self, min_leaf: int) -> Doubles:
        return member_totals(self.summary, min_leaf, self._data, self._splits)

    def rounds(self, plan: Plan) -> Iterator[tuple[float, Round]]:
        booster = new_booster(plan, self._data, self._splits, 0)
        while True:
            loss, *trees = booster.add_round()
            yield loss, Round.without_padding(*trees)


def member_totals(summary: Summary, min_leaf: int, data: TrainingSet, splits: Sequence[Split]) -> Doubles:
    """Return these rows' part of `Plan.totals`."""

    def totals(weights: Doubles | None, held_out: float) -> tuple[float, float, float]:
        if (scaled := summary.scaled(weights)) is None:
            return data.n_rows, data.n_rows, held_out
        return scaled.sum(), np.floor(scaled * summary.unit).clip(1, min_leaf).sum(), held_out

    each = [totals(split.training_weights, _held_out_weights(summary, split).sum()) for split in splits]
    return np.array(each or [totals(data.weights, 0)], np.float64)


def first_scores(plan: Plan, n_rows: int) -> np.ndarray:
    """Return `Booster.scores` before the first round."""
    shape = len(plan.totals), plan.summary.n_scores, _padded(n_rows)
    return np.full(shape, plan.summary.intercepts()[:, None], np.float32)


def new_booster(plan: Plan, data: TrainingSet, splits: Sequence[Split], first_row: int) -> native.Booster:
    summary, n_padded, everything = plan.summary, _padded(data.n_rows), slice(data.n_rows)

    def member(
        rows: Indices | slice, weights: Doubles | None, held_out: np.ndarray | None
    ) -> tuple[Any, ...]:
        training = np.packbits(_spread(True, rows, n_padded, bool), bitorder="little").view("<u8")
        return training, summary.scaled(weights), held_out

    def held_out(split: Split) -> np.ndarray:
        """Those of all members add up to 1."""
        shares = _held_out_weights(summary, split) / plan.totals[:, 2].sum()
        return _spread(shares, split.held_out, n_padded, np.float32)

    members = [member(split.training, split.training_weights, held_out(split)) for split in splits]
    return native.Booster(
        plan,
        data.X,
        first_row,
        members or [member(everything, data.weights, None)],
        first_scores(plan, data.n_rows),
        labels=_spread(data.encoded, everything, n_padded, np.int32),
        soft_labels=_soft_labels(summary, data, n_padded),
    )


def _padded(n_rows: int) -> int:
    return -(-n_rows // native.TILE_ROWS) * native.TILE_ROWS


def _held_out_weights(summary: Summary, split: Split) -> Doubles:
    weights = split.held_out_weights
    scaled = summary.scaled(None if weights is None else weights[split.held_out])
    return np.ones(len(split.held_out)) if scaled is None else scaled


def _soft_labels(summary: Summary, data: TrainingSet, n_padded: int) -> np.ndarray | None:
    """Return the targets by class, if labels will not do. A class without rows gets its share in each."""
    absent = summary.class_totals == 0
    if data.soft_labels is None and not absent.any() and data.n_classes > 1:
        return None
    targets = np.zeros((max(2, data.n_classes), n_padded), np.float32)
    if data.n_classes == 1:
        targets[:] = 0.5  # Its one score stays 0.
    elif data.soft_labels is None:
        targets[data.encoded, np.arange(data.n_rows)] = 1
    else:
        targets[:, : data.n_rows] = data.soft_labels.T
    share = summary.pseudo_count / (summary.class_totals.sum() + summary.pseudo_count * absent.sum())
    targets *= 1 - share * absent.sum()
    targets[np.flatnonzero(absent)] = share
    return targets


def _spread(values: np.ndarray | float, rows: Indices | slice, n_padded: int, dtype: type) -> np.ndarray:
    result: np.ndarray = np.zeros(n_padded, dtype)
    result[rows] = values
    return result
