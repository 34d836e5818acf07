"""Boosting one member on each split of the rows, in step, and averaging the members' scores."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import Split
from fastprob._models.boosting.forest import Binning, Forest, starts_of
from fastprob._models.boosting.settings import Settings
from fastprob._models.boosting.stopping import should_stop
from fastprob._native import boosting as native
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Indices

# Relative to the greatest weight. They keep the search's squares of sums finite and its divisors positive.
_LEAST_WEIGHT, _LEAST_LAM, _MOST_LAM = 2.0**-200, 1e-9, 1e100


class Round(NamedTuple):
    """The trees of one round, by member and then by score."""

    n_splits: Indices
    splits: np.ndarray
    gains: Doubles  # Over the weight that the tree learned from.
    values: Doubles
    covers: Doubles


class Boosted(NamedTuple):
    forest: Forest
    gains: Doubles  # As in `Round`, for each split of the forest.
    n_rounds: int
    losses: list[float]  # On the held-out rows, after each round that was tried.


def boost(
    data: TrainingSet,
    columns: Sequence[Column],
    splits: Sequence[Split],
    settings: Settings,
    monotonic: np.ndarray,
    seed: int,
    advance: Callable[..., None],
) -> Boosted:
    """Without `splits`, one member learns from all the rows for all the rounds."""
    unit = 1.0 if data.weights is None else math.ldexp(1, math.frexp(data.weights.max())[1] - 1)
    binning = Binning.learn(data.X, _scaled(data.weights, unit), columns)
    intercepts = _intercepts(data)
    n_padded = -(-data.n_rows // native.TILE_ROWS) * native.TILE_ROWS
    members = _members(data, splits, unit, intercepts, n_padded)
    # Weights under 1 are not counts of rows, so the penalties shrink with them.
    lam, category_lam, category_cost = (
        min(max(value * (2 * data.pseudo_count / unit), _LEAST_LAM), _MOST_LAM)
        for value in (settings.lam, settings.category_lam, settings.category_cost)
    )
    booster = native.Booster(
        data.X,
        binning,
        members,
        is_categorical=np.array([column.n_categories > 0 for column in columns]),
        monotonic=monotonic,
        labels=_spread(data.encoded, slice(data.n_rows), n_padded, np.int32),
        soft_labels=_soft_labels(data, n_padded),
        n_scores=len(intercepts),
        rows_per_weight=unit,
        max_leaves=settings.max_leaves,
        min_leaf=settings.min_leaf,
        learning_rate=settings.learning_rate,
        lam=lam,
        category_lam=category_lam,
        category_cost=category_cost,
        row_share=settings.row_share,
        column_share=settings.column_share,
        max_cuts=settings.max_cuts,
        seed=seed,
    )
    rounds: list[Round] = []
    losses: list[float] = []
    while len(rounds) < settings.n_rounds and not should_stop(losses, settings.learning_rate):
        loss, *trees = booster.add_round()
        rounds.append(_without_padding(*trees))
        losses += [loss] if splits else []
        advance(**{"average_nll": loss} if splits else {})
    del booster, members[:]
    n_rounds = int(np.argmin(losses)) + 1 if losses else len(rounds)
    kept = Round(*map(np.concatenate, zip(*rounds[:n_rounds], strict=True)))
    values = kept.values / max(1, len(splits))
    forest = Forest(binning, starts_of(kept.n_splits), kept.splits, values, kept.covers, intercepts)
    return Boosted(forest.without_unused_columns(), kept.gains, n_rounds, losses)


def _without_padding(
    n_splits: Indices, splits: np.ndarray, gains: Doubles, values: Doubles, covers: Doubles
) -> Round:
    spare = n_splits[:, None] - np.arange(splits.shape[1])
    is_split, is_leaf = spare > 0, spare >= 0
    shares = gains[is_split] / covers.sum(axis=1, where=is_leaf).repeat(n_splits)
    return Round(n_splits, splits[is_split], shares, values[is_leaf], covers[is_leaf])


def _intercepts(data: TrainingSet) -> Doubles:
    log_totals = np.log(np.where(data.class_totals > 0, data.class_totals, data.pseudo_count))
    return np.diff(log_totals) if data.n_classes == 2 else log_totals - log_totals.mean()


def _soft_labels(data: TrainingSet, n_padded: int) -> np.ndarray | None:
    """Return the targets by class, if labels will not do. A class without rows gets its share in each."""
    absent = data.class_totals == 0
    if data.soft_labels is None and not absent.any() and data.n_classes > 1:
        return None
    targets = np.zeros((max(2, data.n_classes), n_padded), np.float32)
    if data.n_classes == 1:
        targets[:] = 0.5  # Its one score stays 0.
    elif data.soft_labels is None:
        targets[data.encoded, np.arange(data.n_rows)] = 1
    else:
        targets[:, : data.n_rows] = data.soft_labels.T
    share = data.pseudo_count / (data.class_totals.sum() + data.pseudo_count * absent.sum())
    targets *= 1 - share * absent.sum()
    targets[np.flatnonzero(absent)] = share
    return targets


def _scaled(weights: Doubles | None, unit: float) -> Doubles | None:
    return None if weights is None else np.maximum(weights / unit, _LEAST_WEIGHT)


def _spread(values: np.ndarray | float, rows: Indices | slice, n_padded: int, dtype: type) -> np.ndarray:
    result: np.ndarray = np.zeros(n_padded, dtype)
    result[rows] = values
    return result


def _members(
    data: TrainingSet, splits: Sequence[Split], unit: float, intercepts: Doubles, n_padded: int
) -> list[tuple[np.ndarray | None, ...]]:
    """Return the arrays of each fp_member. The held-out weights of all add up to 1."""

    def member(
        rows: Indices | slice, weights: Doubles | None, held_out: np.ndarray | None
    ) -> tuple[np.ndarray | None, ...]:
        training = np.packbits(_spread(True, rows, n_padded, bool), bitorder="little").view("<u8")
        return (
            training,
            _scaled(weights, unit),
            held_out,
            intercepts.astype(np.float32)[:, None].repeat(n_padded, 1),
        )

    held_out = [
        np.ones(len(split.held_out))
        if split.held_out_weights is None
        else np.maximum(split.held_out_weights[split.held_out] / unit, _LEAST_WEIGHT)
        for split in splits
    ]
    total = sum(weights.sum() for weights in held_out)
    return [
        member(
            split.training,
            split.training_weights,
            _spread(weights / total, split.held_out, n_padded, np.float32),
        )
        for split, weights in zip(splits, held_out, strict=True)
    ] or [member(slice(data.n_rows), data.weights, None)]
