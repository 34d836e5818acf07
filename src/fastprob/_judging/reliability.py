"""How often an event happens, against the probability that it was given."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastprob._validation.checks import Doubles, Indices, check_integer
from fastprob._validation.labels import encode

Mask = NDArray[np.bool_]

DEFAULT_BINS = 15
# Of equal width in arcsin(sqrt(p)), so that the first ends at p = 1.5e-5.
NARROW_BINS = 400
# Neighbouring points of a curve lie this many standard errors apart, so that chance seldom turns it down.
_LEAST_GAP = 2.5
_FEWEST_ROWS = 10


def equal_bins(probs: Doubles, bins: int) -> Indices:
    bins = check_integer(bins, "bins", low=1, high=2**53)
    return np.minimum(probs * bins, bins - 1).astype(np.int64)


def narrow_bins(probs: Doubles) -> Indices:
    return equal_bins(_angle(probs) / (np.pi / 2), NARROW_BINS)


def bin_sums(members: Indices, n_bins: int, probs: Doubles, happened: Mask, weights: Doubles) -> Doubles:
    """Return each bin's sums of w * probability, w * outcome, w and w**2: (4, n_bins)."""
    terms = weights * probs, weights * happened, weights, weights**2
    return np.array([np.bincount(members, term, n_bins) for term in terms])


class Reliability(NamedTuple):
    """For each bin that has rows: their mean probability, how often the event happened, and their weight."""

    confidence: Doubles
    accuracy: Doubles
    share: Doubles
    squared_shares: Doubles | None = None  # The sum over its rows. Reports of format 1 lack it.

    @classmethod
    def of_sums(cls, sums: Doubles) -> Self:
        given, happened, weight, squares = sums[:, sums[2] > 0]
        return cls(given / weight, happened / weight, weight / weight.sum(), squares / weight.sum() ** 2)

    @classmethod
    def of_rows(cls, members: Indices, probs: Doubles, happened: Mask, weights: Doubles) -> Self:
        return cls.of_sums(bin_sums(encode(members)[1], 0, probs, happened, weights))

    def error(self) -> float:
        return float((self.share * abs(self.accuracy - self.confidence)).sum())

    def means(self) -> tuple[float, float]:
        """Return the mean probability and the frequency over all the rows."""
        return float((self.share * self.confidence).sum()), float((self.share * self.accuracy).sum())

    def merged(self, most_bins: int) -> "Reliability":
        """Join the closest neighbours, until at most `most_bins` are left and each is told from the next.

        The frequency f of n rows has the standard error 1 / (2 sqrt(n)) in arcsin(sqrt(f)), whatever f is.
        The outcomes play no part, so the joining hides no fault.
        """
        most_bins = check_integer(most_bins, "bins", low=1)
        sums = np.array([self.confidence * self.share, self.accuracy * self.share, *self[2:]])
        while sums.shape[1] > 1:
            counts = _effective_counts(sums[2], sums[3])
            gaps = 2 * np.diff(_angle(sums[0] / sums[2])) / np.sqrt(1 / counts[:-1] + 1 / counts[1:])
            is_thin = np.minimum(counts[:-1], counts[1:]) < _FEWEST_ROWS - 1e-6
            is_wanting = is_thin | (gaps < _LEAST_GAP) | (len(counts) > most_bins)
            if not is_wanting.any():
                break
            left = np.where(is_wanting, gaps, np.inf).argmin()
            sums[:, left] += sums[:, left + 1]
            sums = np.delete(sums, left + 1, axis=1)
        return self.of_sums(sums)

    def intervals(self) -> tuple[Doubles, Doubles]:
        assert self.squared_shares is not None
        return wilson_interval(self.accuracy, _effective_counts(self.share, self.squared_shares))


def wilson_interval(frequency: Doubles, count: Doubles) -> tuple[Doubles, Doubles]:
    """Return the ends of Wilson's 95% interval for frequencies among `count` independent rows."""
    frequency, spread = np.clip(frequency, 0, 1), 1.959963984540054**2 / count
    half = np.sqrt(spread * (frequency * (1 - frequency) + spread / 4))
    low, high = ((frequency + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))
    return np.clip(low, 0, frequency), np.clip(high, frequency, 1)


def _effective_counts(weights: Doubles, squares: Doubles) -> Doubles:
    """Kish's (sum of w)**2 / sum of w**2."""
    return np.maximum(weights**2 / np.maximum(squares, np.finfo(np.float64).tiny), 1)


def _angle(probs: Doubles) -> Doubles:
    return np.arcsin(np.sqrt(np.minimum(probs, 1)))
