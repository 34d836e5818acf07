"""What the "auto" settings share: splits, smoothing, and the record of what was tried."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.model_selection import PredefinedSplit, check_cv

from fastprob._estimator.repeats import Hashes, RepeatRule, find_repeats
from fastprob._estimator.training import TrainingSet, pseudo_count_of
from fastprob._native import kernels
from fastprob._validation.checks import Doubles, Indices

# At 1 all classes would tie, and `predict` would forget the data.
_MOST_SMOOTHING = 0.99


def smooth(log_probs: Doubles, smoothing: float) -> Doubles:
    """Turn log(p) into log((1 - smoothing) * p + smoothing / K), in place."""
    if smoothing and log_probs.shape[-1] > 1:
        log_smoothed(_in_place(kernels.EXP, log_probs), smoothing)
    return log_probs


def log_smoothed(probs: Doubles, smoothing: float) -> Doubles:
    """The same from p, for a positive smoothing. Whatever underflowed in p is far below what is added."""
    probs *= 1 - smoothing
    probs += max(smoothing / probs.shape[-1], math.ulp(0))
    return _in_place(kernels.LOG, probs)


def _in_place(function: int, values: Doubles) -> Doubles:
    assert values.flags.c_contiguous
    kernels.elementwise(function, values, values)
    return values


def credit_absent_classes(log_probs: Doubles, class_totals: Doubles, pseudo_count: float) -> Doubles:
    """Give each class without rows the share that `pseudo_count` has of all the weight, in place."""
    absent = class_totals == 0
    if absent.any():
        total, added = class_totals.sum(), pseudo_count * absent.sum()
        log_probs -= math.log1p(added / total)
        log_probs[..., absent] = math.log(pseudo_count) - math.log(total + added)
    return log_probs


def with_absent_classes(log_probs: Doubles, class_totals: Doubles, pseudo_count: float) -> Doubles:
    """Widen log-probabilities of the classes that had rows to all the classes."""
    if log_probs.shape[1] == len(class_totals):
        return log_probs
    widened = np.zeros((len(log_probs), len(class_totals)))
    widened[:, class_totals > 0] = log_probs
    return credit_absent_classes(widened, class_totals, pseudo_count)


def smoothed_nll(truth: Doubles, n_classes: int, weights: Doubles | None, smoothing: float) -> float:
    """Return the average loss after smoothing, from the probabilities of held-out rows' true classes."""
    with np.errstate(divide="ignore"):
        return -float(np.average(np.log((1 - smoothing) * truth + smoothing / n_classes), weights=weights))


def best_smoothing(truth: Doubles, n_classes: int, weights: Doubles | None) -> float:
    """Return the smoothing that minimises `smoothed_nll`. It takes about ten passes over `truth`.

    Half a row whose true class had probability 0 is added: a sample without a miss does not prove that
    there are none. So the result is positive, and at least about 0.5 / rows.
    """
    prior = pseudo_count_of(weights)
    total = len(truth) if weights is None else weights.sum()
    gap = 1 / n_classes - truth

    def slope(log_smoothing: float) -> float:
        # Of the log-likelihood. That is concave in the smoothing, so the slope changes sign once.
        step = math.exp(log_smoothing) * gap
        step /= truth + step
        return prior + (step.sum() if weights is None else (step * weights).sum())

    # Each step is above -s / (1 - s), so the slope is positive up to s = prior / (total + prior).
    low, high = math.log(prior / 2) - math.log(total + prior), math.log(_MOST_SMOOTHING)
    return _MOST_SMOOTHING if slope(high) >= 0 else math.exp(brentq(slope, low, high, xtol=1e-9))


def tuning_curve(average_nll: ArrayLike, **settings: ArrayLike) -> dict[str, np.ndarray]:
    """Return a `tuning_curve_`: arrays of one length, an entry for each candidate.

    Name the main setting first: plots put it on the horizontal axis. A scalar holds for all candidates.
    With nothing tried, pass empty lists.
    """
    losses = np.array(average_nll, dtype=np.float64, ndmin=1)
    columns = {name: np.broadcast_to(values, losses.shape).copy() for name, values in settings.items()}
    return {**columns, "average_nll": losses}


class Repeats(NamedTuple):
    """The rule for repeated rows, applied to the rows of one training set."""

    rule: RepeatRule
    hashes: Hashes
    sample_weights: Doubles | None

    def held_out_shares(self, fold: int, n_folds: int) -> Doubles:
        return self.rule.held_out_shares(self.hashes, self.sample_weights, fold, n_folds)

    def observations(self) -> tuple[Indices, Doubles]:
        """Return a number for each row, shared by copies, and how many observations each stands for."""
        natural = self.rule.is_natural(self.hashes)
        keys = np.where(natural, np.arange(len(natural), dtype=np.uint64), self.hashes)
        _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return numbers, self.rule.observations(self.hashes, self.sample_weights)[first]

    def effective_size(self) -> float:
        """Return how many independent observations the rows are worth.

        This is Kish's (sum of m)**2 / sum of m**2, where m is how often each observation is copied.
        """
        if not self.rule.has_repeats:
            return len(self.hashes)
        numbers, counts = self.observations()
        copies = np.bincount(numbers)
        return float((copies * counts).sum() ** 2 / (copies**2 * counts).sum())


def repeats_in(data: TrainingSet) -> Repeats:
    if data.positions is None:
        return Repeats(*find_repeats(data.X, data.encoded, data.sample_weights), data.sample_weights)
    labels, weights = np.zeros(len(data.X), np.int64), np.zeros(len(data.X))
    labels[data.positions] = data.encoded
    weights[data.positions] = 1 if data.sample_weights is None else data.sample_weights
    rule, hashes = find_repeats(data.X, labels, weights)
    return Repeats(rule, hashes[data.positions], data.sample_weights)


class Split(NamedTuple):
    """Training and held-out rows with their weights. A row whose weight is a count may be in both."""

    training: Indices
    held_out: Indices
    training_weights: Doubles | None  # One for each row of the whole set, as are the next.
    held_out_weights: Doubles | None

    @classmethod
    def of_rows(cls, data: TrainingSet, training: Indices, held_out: Indices) -> "Split":
        training, held_out = (np.ascontiguousarray(part, np.int64) for part in (training, held_out))
        return cls(training, held_out, data.weights, data.weights)

    @classmethod
    def of_shares(cls, data: TrainingSet, shares: Doubles) -> "Split":
        training, held_out = np.flatnonzero(shares < 1), np.flatnonzero(shares > 0)
        if data.weights is None:
            return cls.of_rows(data, training, held_out)
        return cls(training, held_out, data.weights * (1 - shares), data.weights * shares)


def cv_splits(cv: Any, data: TrainingSet) -> list[tuple[Indices, Indices]]:
    """Return the (training, held-out) rows of `data` that `cv` asks for: at least one split, no part empty.

    `cv` is a number of folds, a scikit-learn splitter, or a list of splits of the caller's rows.
    """
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if np.iterable(cv) and not isinstance(cv, str):
        splits = [_own_split(split, data) for split in cv]
    else:
        try:
            X = data.X if data.positions is None else np.empty((data.n_rows, 0))
            splits = list(check_cv(cv, data.encoded, classifier=True).split(X, data.encoded))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"cv cannot split these rows: {error} For groups, pass cv=list(splitter.split(X, y, groups))."
            ) from None
    splits = [(train, test) for train, test in splits if len(train) and len(test)]
    if not splits:
        raise ValueError("cv must give at least one split with both training and held-out rows.")
    return splits


def _own_split(split: Any, data: TrainingSet) -> tuple[Indices, Indices]:
    parts = list(split) if np.iterable(split) else []
    if len(parts) != 2:
        raise ValueError("Each split of cv must be a pair: the training rows, and the held-out rows.")
    return _own_rows(parts[0], data), _own_rows(parts[1], data)


def _own_rows(part: ArrayLike, data: TrainingSet) -> Indices:
    """Turn numbers of the caller's rows, or a mask over them, into row numbers of `data`."""
    n_given = data.n_rows if data.kept is None else len(data.kept)
    rows = np.asarray(part)
    if rows.dtype == bool and rows.shape == (n_given,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (
        rows.size and not (rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < n_given)
    ):
        raise ValueError(f"Each split of cv must be two lists of row numbers from 0 to {n_given - 1}.")
    rows = rows.astype(np.int64)
    return rows if data.kept is None else (np.cumsum(data.kept) - 1)[rows[data.kept[rows]]]
