"""How a fitted model gets from records to an answer.

A rule holds no rows. It first asks records for evidence, and then turns that into an answer, so the two
steps can run on different machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprob._checks import Doubles, Indices, warn
from fastprob._distribution import most_probable, ranked_columns
from fastprob._kernels import log_softmax, logsumexp
from fastprob._knn.evidence import Neighbors, exponents
from fastprob._native.votes import vote
from fastprob._neighbors.soft import LogSums
from fastprob._tuning import credit_absent_classes, smooth


def ballots(near: Neighbors, weighting: str, bandwidth: float) -> Doubles | None:
    """Return the weight of each neighbour's vote, or None if all are 1. The nearest's is never 0."""
    if weighting == "uniform":
        return near.weights
    if weighting == "soft":
        factors = np.exp(exponents(near.gaps, bandwidth))
    else:
        # Relative to the nearest, so that records at distance 0 share the whole vote.
        distances = near.distances
        nearest = distances[:, :1]
        factors = np.divide(nearest, distances, out=np.ones_like(distances), where=distances != nearest)
    return factors if near.weights is None else factors * near.weights


@dataclass(frozen=True)
class Rule:
    smoothing: float
    class_totals: Doubles
    pseudo_count: float

    @property
    def n_classes(self) -> int:
        return len(self.class_totals)

    def _credit(self, log_probs: Doubles) -> Doubles:
        """Keep a declared class without rows possible. Smoothing does that already, and ranks it last."""
        if self.smoothing:
            return log_probs
        return credit_absent_classes(log_probs, self.class_totals, self.pseudo_count)


@dataclass(frozen=True)
class NearestVote(Rule):
    """The k nearest records vote."""

    k: int
    weighting: str
    bandwidth: float

    @property
    def values_per_query(self) -> int:
        return self.k + self.n_classes

    def evidence(self, records: Any, Q: Any) -> Any:
        return records.nearest(Q, self.k)

    @property
    def values_for_best(self) -> int:
        return 4 * self.k if self._voters_decide else self.values_per_query

    @property
    def _voters_decide(self) -> bool:
        """Whether the best class is quicker to find among the voters' own, and surely one of those."""
        plain = self.smoothing < 0.999 if self.smoothing else bool(self.class_totals.all())
        return plain and self.n_classes > 4 * self.k

    def log_proba(self, near: Neighbors) -> Doubles:
        _warn_of_overflow(near)
        return self._credit(self._log_shares(near, self.smoothing))

    def best_columns(self, near: Neighbors) -> Indices:
        if not self._voters_decide:
            return most_probable(self.log_proba(near))
        _warn_of_overflow(near)
        probs = np.exp(self._log_shares(near, self.smoothing, by_neighbor=True))
        return np.where(probs == probs.max(axis=1, keepdims=True), near.labels, self.n_classes).min(axis=1)

    def list_evidence(self, records: Any, Q: Any, length: int) -> Any:
        # The last class needs no search to find its place.
        count = min(length, int(np.count_nonzero(self.class_totals)) - 1)
        return self.evidence(records, Q), records.nearest_classes(Q, count)

    def ranking(self, evidence: tuple[Neighbors, Neighbors], length: int) -> Indices:
        near, leaders = evidence
        scores = (
            self._credit(self._log_shares(near, 0)),
            -near.first_positions(self.n_classes),
            -leaders.first_positions(self.n_classes),
            np.broadcast_to(self.class_totals, (len(near.keys), self.n_classes)),
        )
        return _best_first(self.log_proba(near), scores, length)

    def share_evidence(self, records: Any, Q: Any, count: int) -> Any:
        return (records.nearest(Q, count),)

    def shares(self, near: Neighbors) -> Doubles:
        votes = ballots(near, self.weighting, self.bandwidth)
        votes = near.explicit_weights() if votes is None else votes
        return votes / votes.sum(axis=1, keepdims=True)

    def _log_shares(self, near: Neighbors, smoothing: float, *, by_neighbor: bool = False) -> Doubles:
        out = np.empty(near.keys.shape if by_neighbor else (len(near.keys), self.n_classes))
        vote(
            near.labels,
            ballots(near, self.weighting, self.bandwidth),
            smoothing,
            self.n_classes,
            by_neighbor,
            out,
        )
        return out


@dataclass(frozen=True)
class SoftVote(Rule):
    """All records vote, the nearer the heavier."""

    bandwidth: float

    @property
    def values_per_query(self) -> int:
        return self.n_classes

    values_for_best = values_per_query

    def evidence(self, records: Any, Q: Any) -> Any:
        # (1 - s) p + s / K = (1 - s) (p + floor). At s = 1 any floor will do.
        floor = self.smoothing / (self.n_classes * (1 - self.smoothing)) if self.smoothing < 1 else 1.0
        return records.class_sums(Q, self.bandwidth, floor)

    def log_proba(self, sums: LogSums) -> Doubles:
        log_sums, _ = sums
        return self._credit(smooth(log_softmax(log_sums), self.smoothing))

    def best_columns(self, sums: LogSums) -> Indices:
        return most_probable(self.log_proba(sums))

    def list_evidence(self, records: Any, Q: Any, length: int) -> Any:
        # The best class must be that of `predict`. The order of the rest needs the sums below the floor.
        sums = self.evidence(records, Q)
        return sums, records.class_sums(Q, self.bandwidth, 0.0) if self.smoothing and length > 1 else sums

    def ranking(self, evidence: tuple[LogSums, LogSums], length: int) -> Indices:
        sums, (full_log_sums, _) = evidence
        return _best_first(self.log_proba(sums), [self._credit(log_softmax(full_log_sums))], length)

    def share_evidence(self, records: Any, Q: Any, count: int) -> Any:
        return records.nearest(Q, count), self.evidence(records, Q)

    def shares(self, near: Neighbors, sums: LogSums) -> Doubles:
        log_sums, shift = sums
        log_shares = exponents(near.squared - shift[:, None], self.bandwidth)
        log_shares += np.log(near.explicit_weights()) - logsumexp(log_sums, keepdims=True)
        return np.exp(np.minimum(log_shares, 0))


def _warn_of_overflow(near: Neighbors) -> None:
    if near.keys[:, -1].max(initial=0) == np.inf:
        warn("Some distances overflow float64, so the wrong rows may vote. Scale X down.", RuntimeWarning)


def _best_first(log_probs: Doubles, scores: Sequence[np.ndarray], length: int) -> Indices:
    """Return each row's most probable class, and then the others by each score in turn."""
    return ranked_columns(most_probable(log_probs), scores, length)
