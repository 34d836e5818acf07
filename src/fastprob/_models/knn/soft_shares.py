"""Held-out rows' soft votes, ready to be counted again at one bandwidth after another."""

import math

import numpy as np

from fastprob._kernels import softmax
from fastprob._models.knn.held_out import HeldOut
from fastprob._validation.checks import Doubles

_MOST_GRID_POINTS = 24
# An excess this small beside its d**2 is a tie that rounding has split.
_TIE = 1e-6
# Products of two numbers within this factor of 1 stay inside float32's range.
_RANGE = 1e18


class SoftShares:
    """float32 is ample for ranking candidates, once the excesses in d**2 are in units of a typical one."""

    def __init__(self, held_out: HeldOut) -> None:
        near = held_out.near
        excesses, weights = near.excesses, near.explicit_weights()
        self.weights = held_out.weights
        self._n_exact = held_out.n_exact
        self._scales = _scales(excesses, near.squared[:, :1])
        self._unit = self._scales[0]
        with np.errstate(divide="ignore", over="ignore"):
            self._excesses = np.minimum(excesses / self._unit**2, _RANGE).astype(np.float32)
            self._log_weights = np.log((weights / weights.max(axis=1, keepdims=True)).astype(np.float32))
        self._matches = held_out.matches().astype(np.float32)

    def grid(self) -> list[float]:
        """Return bandwidths from one that hears only the nearest record to one that hears all alike."""
        low, high = np.clip(self._scales, 1e-149, 1e149)  # Their squares stay in range.
        size = min(math.ceil(math.log2(high / low)) + 1, _MOST_GRID_POINTS)
        return np.geomspace(low, high, size).tolist()

    def of_truth(self, bandwidth: float) -> Doubles:
        """Return the share of each row's vote that goes to its own class."""
        return np.minimum(np.einsum("ij,ij->i", self._votes(bandwidth), self._matches), 1, dtype=np.float64)

    def noise(self, bandwidth: float, floor: float) -> float:
        """Estimate how much sampling the tail adds to the loss: half of each share's relative variance."""
        votes = self._votes(bandwidth)
        truth = np.einsum("ij,ij->i", votes, self._matches)[:, None]
        errors = votes[:, self._n_exact :] * (self._matches[:, self._n_exact :] - truth)
        errors /= truth + max(floor, 1 / _RANGE)
        return float(np.average(np.einsum("ij,ij->i", errors, errors), weights=self.weights)) / 2

    def _votes(self, bandwidth: float) -> np.ndarray:
        sharpness = min(self._unit / bandwidth, math.sqrt(_RANGE)) ** 2
        scores = self._excesses * -sharpness
        scores += self._log_weights
        return softmax(scores, out=scores)


def _scales(excesses: Doubles, nearest: Doubles) -> tuple[float, float]:
    """Return bandwidths below most rows' first excess, and above their last. With none, any will do."""
    sample = slice(None, None, 1 + len(excesses) // 256)
    excesses = excesses[sample]
    is_real = (excesses > _TIE * nearest[sample]) & (excesses < np.inf)
    informative = is_real.any(axis=1)
    if not informative.any():
        return 1.0, 1.0
    first = excesses.min(axis=1, where=is_real, initial=np.inf)[informative]
    last = excesses.max(axis=1, where=is_real, initial=0)[informative]
    return math.sqrt(np.quantile(first, 0.25)) / 2, 2 * math.sqrt(np.quantile(last, 0.75))
