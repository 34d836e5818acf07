"""The choice of k, bandwidth and smoothing by held-out log-likelihood. One search serves all candidates."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastprob._estimator.tuning import best_smoothing, smoothed_nll
from fastprob._models.knn.held_out import THINNING, HeldOut, Source, hold_out
from fastprob._models.knn.rules import ballots
from fastprob._models.knn.soft_shares import SoftShares
from fastprob._validation.checks import Doubles

# Limits on how many rows are held out. The excess loss from choosing two or three settings on
# m rows is of the order of 1 / m.
_FEWEST_QUERIES, _MOST_QUERIES = 2048, 8192
# And on how many neighbours they have in all, which bounds the memory.
_MOST_ENTRIES = 2**21
# The search starts narrow, since its cost grows with its width, and widens only if the choice needs it.
_FIRST_WIDTH, _WIDEST_VOTE, _WIDEST_SOFT = 32, 2048, 512
# Up to this many records, the search returns them all.
_FEW_RECORDS = 256
# In average loss: a gain too small to pay for a wider search, and the harm allowed from sampling the tail.
_NEGLIGIBLE_GAIN, _TOLERATED_NOISE = 2e-4, 2.5e-3
# A chosen smoothing above this says that the votes are mostly noise, which more voters may average out.
_HEAVY_SMOOTHING = 0.3
# Three bandwidths this close in ratio, or in loss, lie on a parabola for all practical purposes.
_FINEST_STEP, _GENTLE_RISE = 1.02, 5e-3
_NARROWEST = 1e-150  # The least bandwidth whose square float64 holds.


class Trial(NamedTuple):
    """Settings and their held-out loss. The least of several is the best."""

    average_nll: float
    n_neighbors: int
    bandwidth: float
    smoothing: float


@dataclass(frozen=True)
class Tuner:
    """Each public method takes None for a setting to choose, and returns what it tried."""

    sources: Sequence[Source]  # Of the same rows.
    n_features: int
    smoothing: float | None
    advance: Callable[..., None]

    @property
    def records(self) -> Any:
        return self.sources[0].records

    def nearest_vote(self, k: int | None, weighting: str, bandwidth: float | None) -> list[Trial]:
        if k is not None:
            held_out = self._hold_out(min(k, self._most_neighbors), tail=False)
            if bandwidth is None:
                return [trial._replace(n_neighbors=k) for trial in self._bandwidths_within(held_out, k)]
            (truth,) = _vote_shares(held_out, [k], weighting, bandwidth)
            return self._smoothings(truth, held_out.weights, k, bandwidth)
        for held_out in self._ever_wider(_WIDEST_VOTE, tail=False):
            trials = self._counts(held_out, weighting, bandwidth or self._bandwidth_for_counts(held_out))
            reach = trials[-1].n_neighbors
            if reach >= _most_voters(held_out):
                break
            inner = [trial.average_nll for trial in trials if trial.n_neighbors < 0.7 * reach]
            best = min(trials)
            if min(inner, default=0) < best.average_nll + _NEGLIGIBLE_GAIN and not self._is_noisy(best):
                break
        return trials

    def soft_vote(self, bandwidth: float | None) -> list[Trial]:
        for held_out in self._ever_wider(_WIDEST_SOFT, tail=True):
            shares = SoftShares(held_out)
            if bandwidth is None:
                trials = self._bandwidths(shares)
            else:
                trials = self._smoothings(shares.of_truth(bandwidth), held_out.weights, 0, bandwidth)
            # Noise in the tail makes wide bandwidths look worse than they are, so look a step past the best.
            best = min(trials)
            probe = bandwidth or math.sqrt(2) * best.bandwidth
            noise = shares.noise(probe, best.smoothing / self.records.n_classes)
            if noise < _TOLERATED_NOISE and (bandwidth or not self._is_noisy(best)):
                break
        return trials

    def _is_noisy(self, best: Trial) -> bool:
        return self.smoothing is None and best.smoothing > _HEAVY_SMOOTHING

    @property
    def _most_neighbors(self) -> int:
        return max(source.most_neighbors for source in self.sources)

    def _ever_wider(self, widest: int, *, tail: bool) -> Iterator[HeldOut]:
        widest = min(widest, self._most_neighbors)
        # In many dimensions the nearest rows stand out little, and a narrow search would be repeated.
        first = 4 * _FIRST_WIDTH if tail and self.n_features >= 256 else _FIRST_WIDTH
        width = widest if widest <= _FEW_RECORDS else first
        while width < widest:
            yield self._hold_out(width, tail=tail)
            width *= 4
        yield self._hold_out(widest, tail=tail)

    def _hold_out(self, width: int, *, tail: bool) -> HeldOut:
        # Beside the search, a held-out row costs the same whatever its length, so long rows afford more.
        share = min(max(self.n_features / 1024, 1 / 16), 1 / 2)
        fewest = _FEWEST_QUERIES if width <= _FIRST_WIDTH else _FEWEST_QUERIES // 2
        if tail:  # Each row then costs several plain searches.
            fewest = min(fewest, max(len(self.records) // 6, _FEWEST_QUERIES // 2))
        entries = width * (1 + math.log(len(self.records) / width, THINNING) if tail else 1)
        most = min(_MOST_QUERIES, max(int(_MOST_ENTRIES / entries), _FEWEST_QUERIES // 8))
        n_queries = min(max(int(share * len(self.records)), fewest), most)
        held_out = hold_out(self.sources, n_queries, width, tail=tail)
        self.advance(neighbors=width)
        return held_out

    def _counts(self, held_out: HeldOut, weighting: str, bandwidth: float) -> list[Trial]:
        """Try every k up to 8, and then three to each doubling, as far as the search has reached."""
        reached = held_out.near.explicit_counts().sum(axis=1)
        saw_all = held_out.n_exact >= self._most_neighbors
        width = int(reached.max() if saw_all else max(reached.min(), held_out.n_exact))
        width = min(width, _most_voters(held_out))
        spread = np.round(2 ** np.arange(3, math.log2(width), 1 / 3)).astype(int).tolist()
        counts = sorted({*range(1, min(width, 8)), *spread, width})
        truths = _vote_shares(held_out, counts, weighting, bandwidth)
        return [self._trial(p, held_out.weights, k, bandwidth) for k, p in zip(counts, truths, strict=True)]

    def _bandwidth_for_counts(self, held_out: HeldOut) -> float:
        """Choose a bandwidth, then k, then the bandwidth again for that k."""
        first = min(self._bandwidths(SoftShares(held_out))).bandwidth
        k = min(self._counts(held_out, "soft", first)).n_neighbors
        if k == 1:
            return first
        return min(self._bandwidths_within(held_out, k)).bandwidth

    def _bandwidths_within(self, held_out: HeldOut, k: int) -> list[Trial]:
        return self._bandwidths(SoftShares(replace(held_out, near=held_out.near.within(k))))

    def _bandwidths(self, shares: SoftShares) -> list[Trial]:
        """Try a coarse grid over all the scales that matter, and then close in on the best."""

        def attempt(bandwidth: float) -> Trial:
            return self._trial(shares.of_truth(bandwidth), shares.weights, 0, bandwidth)

        trials = [attempt(bandwidth) for bandwidth in shares.grid()]
        # Among natural repeats the nearest rows are many, and it may be best to hear no others at all.
        while self.sources[0].merged and len(trials) > 1 and trials[0] == min(trials):
            if trials[1].average_nll - trials[0].average_nll < _NEGLIGIBLE_GAIN:
                break
            trials.insert(0, attempt(max(trials[0].bandwidth ** 2 / trials[1].bandwidth, _NARROWEST)))
        while 0 < (best := trials.index(min(trials))) < len(trials) - 1:
            below, middle, above = trials[best - 1 : best + 2]
            step = math.sqrt(above.bandwidth / below.bandwidth)
            # The middle one is the first of the best, so the left rise is positive.
            left, right = below.average_nll - middle.average_nll, above.average_nll - middle.average_nll
            if step < _FINEST_STEP or (step < 1.5 and left + right < _GENTLE_RISE):
                vertex = (left - right) / (left + right) / 2
                trials += [attempt(middle.bandwidth * step**vertex)] if vertex else []
                break
            trials[best : best + 1] = [
                attempt(middle.bandwidth / math.sqrt(step)),
                middle,
                attempt(middle.bandwidth * math.sqrt(step)),
            ]
        return sorted(trials, key=lambda trial: trial.bandwidth)

    def _smoothings(self, truth: Doubles, weights: Doubles, k: int, bandwidth: float) -> list[Trial]:
        """Try the best smoothing, and larger ones to show how much it matters."""
        best = best_smoothing(truth, self.records.n_classes, weights)
        tried = np.union1d(np.geomspace(best, max(best, 0.9), 6), best).tolist()
        return [replace(self, smoothing=s)._trial(truth, weights, k, bandwidth) for s in tried]

    def _trial(self, truth: Doubles, weights: Doubles, k: int, bandwidth: float) -> Trial:
        n_classes = self.records.n_classes
        smoothing = best_smoothing(truth, n_classes, weights) if self.smoothing is None else self.smoothing
        # Without any smoothing, one miss would make every candidate's loss infinite.
        scored = smoothing or (0.5 / weights.sum() if k else 1e-30)
        # Within one tie every k gives the same vote but for rounding, and the least k is the quickest.
        return Trial(round(smoothed_nll(truth, n_classes, weights, scored), 12), k, bandwidth, smoothing)


def _most_voters(held_out: HeldOut) -> int:
    return int(_WIDEST_VOTE * held_out.rows_per_observation)


def _vote_shares(held_out: HeldOut, counts: list[int], weighting: str, bandwidth: float) -> Doubles:
    """Return the share of the vote for each row's own class, for each rising k: (counts, rows)."""
    near, matches = held_out.near, held_out.matches()
    votes, ends = ballots(near, weighting, bandwidth), near.ends_of_ties()
    if near.counts is not None or counts[-1] != near.width or not ends.all():
        votes = np.ones(matches.shape) if votes is None else votes
        own, total = _sums_over_places([votes * matches, votes], near.explicit_counts(), ends, counts)
        return own / total
    starts = [0, *counts[:-1]]

    def running_sums(votes: np.ndarray) -> Doubles:
        return np.add.reduceat(votes, starts, axis=1, dtype=np.float64).T.cumsum(axis=0)

    if votes is None:
        return running_sums(matches) / np.array(counts)[:, None]
    return running_sums(votes * matches) / running_sums(votes)


def _sums_over_places(
    values: list[Doubles], n_rows: Doubles, ends: np.ndarray, ks: list[int]
) -> list[Doubles]:
    """Sum each array of values over the first k places, for each k: (ks, queries).

    Tied rows share their places, so a running sum is linear in k between the `ends` of ties.
    """
    knots = np.flatnonzero(np.pad(ends, ((0, 0), (1, 0)), constant_values=True))

    def running_sums(terms: Doubles) -> Doubles:
        sums = np.zeros((len(terms), terms.shape[1] + 1))
        np.cumsum(terms, axis=1, out=sums[:, 1:])
        return sums.take(knots)

    # All queries' places are numbered in one sequence, so that one binary search serves them all.
    totals = n_rows.sum(axis=1)
    firsts = np.cumsum(totals) - totals
    places = running_sums(n_rows) + np.repeat(firsts, ends.sum(axis=1) + 1)
    wanted = firsts[:, None] + np.minimum(ks, totals[:, None])
    after = np.searchsorted(places, wanted)
    part = (wanted - places[after - 1]) / (places[after] - places[after - 1])
    return [((1 - part) * sums[after - 1] + part * sums[after]).T for sums in map(running_sums, values)]
