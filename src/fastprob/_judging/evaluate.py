"""Judging fitted models side by side."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._judging.any_model import (
    classes_of,
    final_model,
    gives_probabilities,
    longest_list,
    predict_distribution,
    predict_list,
)
from fastprob._judging.distribution import known_columns
from fastprob._judging.outcomes import Outcomes, Truth
from fastprob._judging.ranks import accuracy_by_rank, mean_points, share_by_rank
from fastprob._judging.report import Report, Scores
from fastprob._validation.checks import Doubles, check_integer


def evaluate(
    models: Any,
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    k: int = 10,
    points: ArrayLike = (3, 2, 1),
) -> Report:
    """Judge fitted classifiers on the same test rows.

    Parameters
    ----------
    models : dict of name to fitted classifier, or one classifier
        Of any library with scikit-learn's methods, also Pipelines. A lone model is named after its class.
    X : features
        The test rows, in whatever form the models take.
    y : array of shape (n,)
        Their true labels.
    sample_weight : array of shape (n,), optional
    k : int
        The longest list to judge.
    points : list of numbers
        What each place in a list earns, for the list score.

    Returns
    -------
    Report
        Print it, or look up a model's `Scores` by its name.
    """
    if isinstance(models, list | tuple):
        raise TypeError("models must be one model, or a dict of them: {'name': model, ...}.")
    if not isinstance(models, Mapping):
        models = {type(final_model(models)).__name__: models}
    if not models:
        raise ValueError("models must hold at least one model.")
    truth, k = Truth.of(y, sample_weight), check_integer(k, "k", low=1)
    if hasattr(X, "shape"):
        truth.check_rows(X.shape[0], "X")
    constant_nll = float(truth.frequencies().entropy())

    scores, losses = {}, {}
    for name, model in models.items():
        try:
            scores[name], outcomes = _judge(name, model, X, truth, k, points)
        except Exception as error:
            error.add_note(f"This happened while evaluating the model {name!r}.")
            raise
        if outcomes is not None:
            losses[name] = outcomes.losses()
            scores[name] = _with_probability_scores(scores[name], outcomes, constant_nll)

    finite = [name for name in losses if np.isfinite(scores[name].average_nll)]
    best = min(finite, key=lambda name: scores[name].average_nll, default=None)
    if best is not None:
        scores |= {name: _with_gap(scores[name], truth, losses[name] - losses[best]) for name in losses}
    return Report(scores, best=best, n_rows=len(truth.labels), constant_nll=constant_nll)


def _judge(
    name: Any, model: Any, X: Any, truth: Truth, k: int, points: ArrayLike
) -> tuple[Scores, Outcomes | None]:
    """Predict, and score the lists."""
    if hasattr(type(model), "__array__"):
        stored = Outcomes(truth, model, owner=f"the model {name!r}")
        ranked = stored.distribution.top(min(len(stored.distribution.classes), max(k, np.size(points))))
        shares = share_by_rank(Truth.of(truth.labels, truth.weights), ranked)
        by_rank = accuracy_by_rank(shares[:k])
        return Scores(float(by_rank[0]), by_rank, mean_points(shares, points), np.nan), stored
    start = perf_counter()
    distribution = predict_distribution(model, X) if gives_probabilities(model) else None
    middle = perf_counter()
    lists = predict_list(model, X, min(longest_list(model), max(k, np.size(points))))
    seconds = perf_counter() - middle if distribution is None else middle - start
    outcomes, owner = None, f"the model {name!r}"
    if distribution is None:
        known_columns(truth.labels, classes_of(model), owner)
    else:
        outcomes = Outcomes(truth, distribution, owner=owner)
    shares = share_by_rank(truth, lists)
    by_rank = accuracy_by_rank(shares[:k])
    return Scores(float(by_rank[0]), by_rank, mean_points(shares, points), seconds), outcomes


def _with_probability_scores(scores: Scores, outcomes: Outcomes, constant_nll: float) -> Scores:
    losses, reliability = outcomes.losses(), outcomes.reliability()
    average_nll = outcomes.truth.mean(losses)
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(average_nll))
    return replace(
        scores,
        average_nll=average_nll,
        standard_error=outcomes.truth.standard_error(losses),
        gain=constant_nll - average_nll,
        perplexity=perplexity,
        brier_score=outcomes.brier_score(),
        calibration_error=reliability.error(),
        _reliability=reliability,
    )


def _with_gap(scores: Scores, truth: Truth, differences: Doubles) -> Scores:
    return replace(
        scores, behind_best=truth.mean(differences), behind_best_error=truth.standard_error(differences)
    )
