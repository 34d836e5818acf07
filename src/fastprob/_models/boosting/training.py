"""Boosting one member on each split of the rows, in step, and averaging the members' scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastprob._models.boosting.forest import Binning, Forest, starts_of
from fastprob._models.boosting.plan import Plan, Summary
from fastprob._models.boosting.stopping import should_stop
from fastprob._tables import Column
from fastprob._validation.checks import Doubles, Indices


class Round(NamedTuple):
    """The trees of one round, by member and then by score."""

    n_splits: Indices
    splits: np.ndarray
    gains: Doubles  # Over the weight that the tree learned from.
    values: Doubles
    covers: Doubles

    @classmethod
    def without_padding(
        cls, n_splits: Indices, splits: np.ndarray, gains: Doubles, values: Doubles, covers: Doubles
    ) -> "Round":
        """From the arrays of fp_round_job, which have a row of equal length for each tree."""
        spare = n_splits[:, None] - np.arange(splits.shape[1])
        is_split, is_leaf = spare > 0, spare >= 0
        shares = gains[is_split] / covers.sum(axis=1, where=is_leaf).repeat(n_splits)
        return cls(n_splits, splits[is_split], shares, values[is_leaf], covers[is_leaf])


class Boosted(NamedTuple):
    forest: Forest
    gains: Doubles  # As in `Round`, for each split of the forest.
    n_rounds: int
    losses: list[float]  # On the held-out rows, after each round that was tried.


class Rows(Protocol):
    """The training rows, on this machine or in shards. Call the methods in this order."""

    summary: Summary

    def hold_out(self, cv: Any, rng: np.random.Generator) -> tuple[int, float]:
        """Give each split a member. Return their number, and how many observations the rows are worth.

        Without splits, or without this call, one member learns from all the rows.
        """

    def binning(self, columns: Sequence[Column]) -> Binning: ...

    def member_totals(self, min_leaf: int) -> Doubles:
        """Return `Plan.totals`."""

    def rounds(self, plan: Plan) -> Iterator[tuple[float, Round]]:
        """Yield each round's held-out loss and its trees, without end."""


def boost(rows: Rows, plan: Plan, stops_early: bool, advance: Callable[..., Any]) -> Boosted:
    rounds: list[Round] = []
    losses: list[float] = []
    for loss, trees in rows.rounds(plan):
        rounds.append(trees)
        losses += [loss] if stops_early else []
        if advance(**{"average_nll": loss} if stops_early else {}):
            break
        if len(rounds) == plan.settings.n_rounds or should_stop(losses, plan.settings.learning_rate):
            break
    n_rounds = int(np.argmin(losses)) + 1 if losses else len(rounds)
    kept = Round(*map(np.concatenate, zip(*rounds[:n_rounds], strict=True)))
    values, intercepts = kept.values / len(plan.totals), plan.summary.intercepts()
    forest = Forest(plan.binning, starts_of(kept.n_splits), kept.splits, values, kept.covers, intercepts)
    return Boosted(forest.without_unused_columns(), kept.gains, n_rounds, losses)
