"""How a fitted model gets from records to an answer.

A rule holds no rows. It first asks records for evidence, and then turns that into an answer, so the two
steps can run on different machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprob._estimator.training import pseudo_count_of
from fastprob._estimator.tuning import credit_absent_classes, log_smoothed
from fastprob._index import LogSums
from fastprob._judging.distribution import most_probable, ranked_columns
from fastprob._kernels import log_softmax, logsumexp, softmax, top_k
from fastprob._models.knn.evidence import Neighbors, Ties, Voters, exponents
from fastprob._models.knn.records import Records
from fastprob._native.votes import vote
from fastprob._validation.checks import Doubles, Indices, warn

# Two sums of the same terms may each be off by 1e-4 * max(1, |log p|) in both of two classes.
_NEAR_TIE = 5e-4
_MANY_CLASSES = 4096


def ballots(near: Neighbors, weighting: str, bandwidth: float) -> Doubles | None:
    """Return the weight of each neighbour's vote, or None if all are 1. The nearest's is never 0."""
    if weighting == "uniform":
        return near.weights
    factors = _distance_factors(near, weighting, bandwidth)
    return factors if near.weights is None else factors * near.weights


def _distance_factors(near: Neighbors, weighting: str, bandwidth: float) -> Doubles:
    if weighting == "uniform":
        return np.ones(near.reduced.shape)
    if weighting == "soft":
        return np.exp(exponents(near.excesses, bandwidth))
    # Relative to the nearest, so that records at distance 0 share the whole vote.
    distances = near.distances
    nearest = distances[:, :1]
    return np.divide(nearest, distances, out=np.ones_like(distances), where=distances != nearest)


@dataclass(frozen=True)
class Rule:
    smoothing: float
    class_totals: Doubles
    n_records: int

    @property
    def n_classes(self) -> int:
        return len(self.class_totals)

    def _credit(self, log_probs: Doubles) -> Doubles:
        """Keep a declared class without rows possible. Smoothing does that already, and ranks it last."""
        if self.smoothing or self.class_totals.all():
            return log_probs
        mean_weight = self.class_totals.sum(keepdims=True) / self.n_records
        return credit_absent_classes(log_probs, self.class_totals, pseudo_count_of(mean_weight))


@dataclass(frozen=True)
class NearestVote(Rule):
    """The k nearest records vote. Those that tie at the k-th distance share the remaining places."""

    k: int
    weighting: str
    bandwidth: float
    recall: float

    @property
    def values_per_query(self) -> int:
        return self.k + self.n_classes

    def evidence(self, records: Any, Q: Any) -> Any:
        return records.voters(Q, self.k, self.recall)

    @property
    def values_for_best(self) -> int:
        # A query with a tie has a weight for every class.
        return max(4 * self.k, self.n_classes // 4) if self._voters_decide else self.values_per_query

    @property
    def _voters_decide(self) -> bool:
        """Whether the best class is quicker to find among the voters' own, and surely one of those."""
        plain = self.smoothing < 0.999 if self.smoothing else bool(self.class_totals.all())
        return plain and self.n_classes > 4 * self.k

    def log_proba(self, voters: Voters) -> Doubles:
        _warn_of_overflow(voters.near)
        return self._credit(self._log_shares(voters, self.smoothing))

    def best_columns(self, voters: Voters) -> Indices:
        if not self._voters_decide:
            return most_probable(self.log_proba(voters))
        near, ties = voters
        _warn_of_overflow(near)
        probs = np.exp(self._vote(near, self.smoothing, by_neighbor=True))
        best = np.where(probs == probs.max(axis=1, keepdims=True), near.labels, self.n_classes).min(axis=1)
        if ties is not None:
            best[ties.queries] = most_probable(self._tied_vote(near, ties, self.smoothing))
        return best

    def list_evidence(self, records: Any, Q: Any, length: int) -> Any:
        # The last class needs no search to find its place.
        count = min(length, int(np.count_nonzero(self.class_totals)) - 1)
        return self.evidence(records, Q), records.class_nearest(Q, count)

    def ranking(self, evidence: tuple[Voters, Doubles], length: int) -> Indices:
        voters, class_nearest = evidence
        scores = (
            self._credit(self._log_shares(voters, 0)),
            -np.minimum(voters.class_nearest(self.n_classes), class_nearest),
            np.broadcast_to(self.class_totals, class_nearest.shape),
        )
        return _best_first(self.log_proba(voters), scores, length)

    def share_evidence(self, records: Any, Q: Any, count: int) -> Any:
        return None if count == self.k else records.nearest(Q, count), self.evidence(records, Q)

    def shares(self, shown: Neighbors | None, voters: Voters) -> tuple[Neighbors, Doubles]:
        """Return the rows to show, which by default are the k nearest, and their parts of the vote."""
        near, ties = voters
        shown = near if shown is None else shown
        last = near.reduced[:, -1:]
        totals = self._ballots(near).sum(axis=1)
        places = (shown.reduced <= last).astype(np.float64)
        if ties is not None:
            queries = ties.queries
            totals[queries] = self._tied_class_votes(near, ties).sum(axis=1) / ties.counts
            part = (near.reduced[queries] == last[queries]).sum(axis=1) / ties.counts
            places[queries] *= np.where(shown.reduced[queries] == last[queries], part[:, None], 1)
        return shown, self._ballots(shown) * places / totals[:, None]

    def _ballots(self, near: Neighbors) -> Doubles:
        return _distance_factors(near, self.weighting, self.bandwidth) * near.explicit_weights()

    def _log_shares(self, voters: Voters, smoothing: float) -> Doubles:
        near, ties = voters
        out = self._vote(near, smoothing)
        if ties is not None:
            out[ties.queries] = self._tied_vote(near, ties, smoothing)
        return out

    def _vote(self, near: Neighbors, smoothing: float, *, by_neighbor: bool = False) -> Doubles:
        out = np.empty(near.reduced.shape if by_neighbor else (len(near.reduced), self.n_classes))
        weights = ballots(near, self.weighting, self.bandwidth)
        vote(near.labels, weights, smoothing, self.n_classes, by_neighbor, out)
        return out

    def _tied_vote(self, near: Neighbors, ties: Ties, smoothing: float) -> Doubles:
        votes = self._tied_class_votes(near, ties)
        shares = votes / votes.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            return np.log((1 - smoothing) * shares + smoothing / self.n_classes)

    def _tied_class_votes(self, near: Neighbors, ties: Ties) -> Doubles:
        """Return each class's vote times the number of tied rows, so that whole votes stay exact."""
        near = near.of_queries(ties.queries)
        is_tied = near.reduced == near.reduced[:, -1:]
        factors = _distance_factors(near, self.weighting, self.bandwidth)
        nearer = near.class_sums(factors * near.explicit_weights() * ~is_tied, self.n_classes)
        n_places = is_tied.sum(axis=1, keepdims=True)
        return nearer * ties.counts[:, None] + n_places * factors[:, -1:] * ties.class_weights


@dataclass(frozen=True)
class SoftVote(Rule):
    """All records vote, the nearer the heavier."""

    bandwidth: float

    @property
    def values_per_query(self) -> int:
        # Among very many classes a batch may take twice the room, so that more queries share a pass.
        return min(self.n_classes, max(self.n_classes // 2, _MANY_CLASSES))

    values_for_best = values_per_query

    def evidence(self, records: Any, Q: Any) -> Any:
        # (1 - s) p + s / K = (1 - s) (p + floor). At s = 1 any floor will do.
        floor = self.smoothing / (self.n_classes * (1 - self.smoothing)) if self.smoothing < 1 else 1.0
        return records.class_sums(Q, self.bandwidth, floor)

    def log_proba(self, sums: LogSums) -> Doubles:
        log_sums, _ = sums
        if not self.smoothing or self.n_classes == 1:
            return self._credit(log_softmax(log_sums))
        return log_smoothed(softmax(log_sums), self.smoothing)

    def best_columns(self, sums: LogSums) -> Indices:
        return most_probable(self.log_proba(sums))

    def list_evidence(self, records: Any, Q: Any, length: int) -> Any:
        """The best class must be that of `predict`. The order of the rest needs the sums below the floor."""
        if not self.smoothing or length == 1:
            return (self.evidence(records, Q),) * 2
        full = records.class_sums(Q, self.bandwidth, 0.0)
        if isinstance(records, Records):  # On a cluster, the sums are not known yet.
            first, second = top_k(self.log_proba(full), 2)[0].T
            if (first - second > _NEAR_TIE * np.maximum(1, -second)).all():
                return full, full
        return self.evidence(records, Q), full

    def ranking(self, evidence: tuple[LogSums, LogSums], length: int) -> Indices:
        sums, (full_log_sums, _) = evidence
        return _best_first(self.log_proba(sums), [self._credit(log_softmax(full_log_sums))], length)

    def share_evidence(self, records: Any, Q: Any, count: int) -> Any:
        return records.nearest(Q, count), self.evidence(records, Q)

    def shares(self, near: Neighbors, sums: LogSums) -> tuple[Neighbors, Doubles]:
        log_sums, shift = sums
        log_shares = exponents(near.squared - shift[:, None], self.bandwidth)
        log_shares += np.log(near.explicit_weights()) - logsumexp(log_sums, keepdims=True)
        return near, np.exp(np.minimum(log_shares, 0))


def _warn_of_overflow(near: Neighbors) -> None:
    if near.reduced[:, -1].max(initial=0) == np.inf:
        warn("Some distances overflow float64, so the wrong rows may vote. Scale X down.", RuntimeWarning)


def _best_first(log_probs: Doubles, scores: Sequence[np.ndarray], length: int) -> Indices:
    """Return each row's most probable class, and then the others by each score in turn."""
    return ranked_columns(most_probable(log_probs), scores, length)
