"""Scores for predicted distributions and lists. Logarithms are natural, and nothing is clipped.

The scores of distributions share their arguments, which `average_nll` describes.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._judging.distribution import Distribution, as_probabilities, expectation, log_of
from fastprob._judging.outcomes import Outcomes, Truth, positive_label
from fastprob._judging.ranks import accuracy_by_rank, covered_rows, mean_points, share_by_rank
from fastprob._judging.reliability import equal_bins
from fastprob._judging.roc import Ranking, area_under_curve
from fastprob._judging.scorer import NLLScorer
from fastprob._validation.checks import Doubles, check_flag
from fastprob._validation.labels import columns_of, encode, quote

__all__ = [
    "average_nll",
    "brier_score",
    "calibration_error",
    "coverage",
    "cross_entropy",
    "empirical_distribution",
    "entropy",
    "kl_divergence",
    "likelihood",
    "list_score",
    "negative_log_likelihood",
    "nll_scorer",
    "perplexity",
    "rank_accuracy",
    "roc_auc",
]

_Probs = Distribution | ArrayLike
_Optional = ArrayLike | None


def average_nll(
    y: ArrayLike, p: _Probs, *, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return the mean of ``-log p(y)`` over the rows. Lower is better.

    A zero on the true class makes it infinite. So does a label outside the classes, with a warning.

    Parameters
    ----------
    y : array of shape (n,)
        The true labels.
    p : Distribution, or array of shape (n, K) or (n,)
        Rows that sum to 1, but for rounding. With shape (n,), the probability of the second of two classes.
    classes : array of shape (K,), optional
        The label of each column of an array `p`. Without it, a table's column names serve if they are
        the labels, or else the sorted labels if they are as many as the columns. Fewer integers are read as
        column numbers, with a warning if they could count from 1.
    sample_weight : array of shape (n,), optional
        A row of weight 0 is left out.

    Returns
    -------
    float
    """
    truth = Truth.of(y, sample_weight)
    return truth.mean(Outcomes(truth, p, classes).losses())


def negative_log_likelihood(
    y: ArrayLike, p: _Probs, *, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return the weighted sum of ``-log p(y)`` over the rows. See `average_nll` for the arguments."""
    truth = Truth.of(y, sample_weight)
    return float((truth.weights * Outcomes(truth, p, classes).losses()).sum())


def likelihood(
    y: ArrayLike, p: _Probs, *, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return the product of ``p(y)``. It underflows on many rows. See `average_nll` for the arguments."""
    return float(np.exp(-negative_log_likelihood(y, p, classes=classes, sample_weight=sample_weight)))


def perplexity(
    y: ArrayLike, p: _Probs, *, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return ``exp(average_nll)``: as bad as an even guess among this many classes. Same arguments."""
    with np.errstate(over="ignore"):
        return float(np.exp(average_nll(y, p, classes=classes, sample_weight=sample_weight)))


def brier_score(
    y: ArrayLike, p: _Probs, *, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return the mean squared distance from the one-hot truth, from 0 to 2.

    It sums over all K classes, also when there are two. See `average_nll` for the arguments.
    """
    truth = Truth.of(y, sample_weight)
    return truth.mean(Outcomes(truth, p, classes).squared_errors())


def calibration_error(
    y: ArrayLike,
    p: _Probs,
    *,
    label: Any = None,
    bins: int = 15,
    classes: _Optional = None,
    sample_weight: _Optional = None,
) -> float:
    """Return the mean gap between a label's probability and how often that label is the truth.

    Parameters
    ----------
    y, p, classes, sample_weight
        As in `average_nll`.
    label : optional
        The label to judge. By default it is each row's top label, which hides a risk that is too high or
        too low throughout: for two classes, name the positive one.
    bins : int
        Rows are grouped by the probability into this many bins of equal width. Each holds its lower edge,
        and the last also holds 1.

    Returns
    -------
    float
    """
    outcomes = Outcomes(Truth.of(y, sample_weight), p, classes)
    return outcomes.reliability(label, lambda probs: equal_bins(probs, bins)).error()


def roc_auc(
    y: ArrayLike, p: _Probs, *, label: Any = None, classes: _Optional = None, sample_weight: _Optional = None
) -> float:
    """Return the chance that a row with a label gives it more probability than a row without it does.

    This is the area under the ROC curve. A tie counts as half, and a pair has its rows' weights multiplied.

    Parameters
    ----------
    y, p, classes, sample_weight
        As in `average_nll`.
    label : optional
        The label to tell from all others. By default it is the later of two classes in sorted order. For
        more classes, the default is the plain mean over those that occur in `y`.

    Returns
    -------
    float
        1 for a perfect order, and 0.5 for a random one.
    """
    truth = Truth.of(y, sample_weight)
    outcomes, weights = Outcomes(truth, p, classes), truth.shares()
    known = outcomes.distribution.classes
    label = positive_label(known) if label is None else label
    labels = known[encode(outcomes.columns[outcomes.columns >= 0])[0]] if label is None else [label]
    areas = [area_under_curve([Ranking.of(*outcomes.event(one), weights).pairs()]) for one in labels]
    if not areas or np.isnan(areas).any():
        raise ValueError(
            f"roc_auc needs rows with the label and rows without, but y has {quote(truth.labels)}."
        )
    return float(np.mean(areas))


def coverage(
    y: ArrayLike,
    sets: Any,
    *,
    classes: _Optional = None,
    per_class: bool = False,
    sample_weight: _Optional = None,
) -> Any:
    """Return the share of rows whose set holds their true label.

    Parameters
    ----------
    y : array of shape (n,)
        The true labels.
    sets : Boolean array of shape (n, K), or n collections of labels
        As `predict_set` and `predict_set_lists` give them.
    classes : array of shape (K,), optional
        The label of each column of a mask. Without it, they are inferred as in `average_nll`.
    per_class : bool
        Whether to give the share among the rows of each class.
    sample_weight : array of shape (n,), optional

    Returns
    -------
    float, or with `per_class` an array of shape (K,)
        In the order of `classes`, which for collections defaults to the sorted labels of `y`. A class
        without rows has NaN.
    """
    truth = Truth.of(y, sample_weight)
    covered, known = covered_rows(truth, sets, classes)
    if not check_flag(per_class, "per_class"):
        return truth.mean(covered)
    slots, weights = columns_of(truth.labels, known) + 1, truth.weights / truth.weights.max()
    held, totals = (np.bincount(slots, w, len(known) + 1)[1:] for w in (weights * covered, weights))
    return held / np.where(totals > 0, totals, np.nan)


nll_scorer = NLLScorer()


def rank_accuracy(y: ArrayLike, lists: Any, *, sample_weight: _Optional = None) -> Doubles:
    """Return the share of rows whose true label is in the top 1, 2, ... k of their list.

    Parameters
    ----------
    y : array of shape (n,)
        The true labels.
    lists : array of shape (n, k), n lists of any lengths, or Distribution
        Labels, best first.
    sample_weight : array of shape (n,), optional

    Returns
    -------
    array of shape (k,)
        k is the length of the longest list.
    """
    return accuracy_by_rank(share_by_rank(Truth.of(y, sample_weight), lists))


def list_score(
    y: ArrayLike, lists: Any, *, points: ArrayLike = (3, 2, 1), sample_weight: _Optional = None
) -> float:
    """Return the mean points a row: ``points[i]`` if its true label is at place i, and 0 further down.

    See `rank_accuracy` for the other arguments.
    """
    return mean_points(share_by_rank(Truth.of(y, sample_weight), lists), points)


def empirical_distribution(y: ArrayLike, *, sample_weight: _Optional = None) -> Distribution:
    """Return the labels' frequencies as one `Distribution`. No constant guess has a lower loss on `y`."""
    return Truth.of(y, sample_weight).frequencies()


def entropy(p: _Probs) -> Any:
    """Return ``-sum(p * log p)`` along the last axis: a number for one distribution, else one a row."""
    probs, log_probs = _with_logs(p, "p")
    return expectation(probs, -log_probs)


def cross_entropy(q: _Probs, p: _Probs) -> Any:
    """Return ``-sum(q * log p)`` along the last axis: the loss of predicting `p` when labels follow `q`.

    Two Distributions are matched by label, and arrays by position. Rows broadcast.
    """
    q_probs, q_logs, p_logs = _matched(q, p)
    return _infinite_where_ruled_out(expectation(q_probs, -p_logs), q_logs, p_logs)


def kl_divergence(q: _Probs, p: _Probs) -> Any:
    """Return ``cross_entropy(q, p) - entropy(q)``, which is never negative. Same arguments."""
    q_probs, q_logs, p_logs = _matched(q, p)
    with np.errstate(invalid="ignore"):  # Where both are 0, which `expectation` skips.
        divergence = expectation(q_probs, q_logs - p_logs)
    return _infinite_where_ruled_out(np.maximum(divergence, 0), q_logs, p_logs)


def _infinite_where_ruled_out(result: Any, q_logs: Doubles, p_logs: Doubles) -> Any:
    """Count a class that p rules out, even if its probability under q underflows."""
    return np.where(((q_logs > -np.inf) & (p_logs == -np.inf)).any(axis=-1), np.inf, result)[()]


def _with_logs(p: _Probs, name: str) -> tuple[Doubles, Doubles]:
    if isinstance(p, Distribution):
        return p.probs, p.log_probs
    probs = as_probabilities(p, name)
    return probs, log_of(probs)


def _matched(q: _Probs, p: _Probs) -> tuple[Doubles, Doubles, Doubles]:
    """Return q, log q and log p, over the classes of q."""
    (q_probs, q_logs), (_, p_logs) = _with_logs(q, "q"), _with_logs(p, "p")
    if isinstance(q, Distribution) and isinstance(p, Distribution):
        columns = columns_of(q.classes, p.classes)
        p_logs = np.where(columns < 0, -np.inf, p_logs[..., columns])
    rows = zip(q_logs.shape[-2::-1], p_logs.shape[-2::-1], strict=False)
    if q_logs.shape[-1] != p_logs.shape[-1] or any(a != b and 1 not in (a, b) for a, b in rows):
        raise ValueError(
            f"q and p must have the same classes and rows, not {q_logs.shape} and {p_logs.shape}."
        )
    return q_probs, q_logs, p_logs
