"""Judging fitted models and stored predictions side by side."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._judging.any_model import final_model
from fastprob._judging.outcomes import Truth
from fastprob._judging.predictions import is_stored, of_model, of_stored
from fastprob._judging.ranks import mean_points
from fastprob._judging.report import Report
from fastprob._judging.tally import OneBlock, Survey, Tally, block_of
from fastprob._validation.checks import check_integer


def evaluate(
    models: Any,
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    label: Any = None,
    k: int = 10,
    points: ArrayLike = (3, 2, 1),
) -> Report:
    """Judge fitted classifiers, or the probabilities that they gave, on the same test rows.

    Parameters
    ----------
    models : dict of name to model, or one model
        A model is a fitted classifier of any library with scikit-learn's methods, or its stored predictions:
        a `Distribution`, or an array or table as `metrics.average_nll` takes it. A lone classifier is named
        after its class, and lone predictions are named "predictions".
    X : features, or None
        The test rows, in whatever form the classifiers take. Stored predictions need none.
    y : array of shape (n,)
        Their true labels.
    sample_weight : array of shape (n,), optional
    classes : array of shape (K,), optional
        The label of each column of the stored arrays. Without it, they are inferred as in the metrics.
    label : optional
        The label whose calibration and `roc_auc` are judged. By default it is the later of two classes in
        sorted order. For more classes, the default is the calibration of each row's top label.
    k : int
        The longest list to judge.
    points : list of numbers
        What each place in a list earns, for the list score.

    Returns
    -------
    Report
        Print it, or look up a model's `Scores` by its name.
    """
    models, longest = by_name(models), longest_judged(k, points)
    truth = Truth.of(y, sample_weight)
    if len(getattr(X, "shape", ())):
        truth.check_rows(X.shape[0], "X")
    predictions = []
    for name, model in models.items():
        with naming(name):
            stored = is_stored(model)
            predictions.append(
                of_stored(model, classes, truth, longest) if stored else of_model(model, X, truth, longest)
            )
    survey = Survey(truth.frequencies(), len(truth.labels), truth.weights.max())
    block = block_of(survey, truth.labels, truth.weights, predictions)
    return Tally(OneBlock(block), survey, list(models)).report(k, points, label)


def by_name(models: Any) -> Mapping[Any, Any]:
    if isinstance(models, list | tuple):
        raise TypeError("models must be one model, or a dict of them: {'name': model, ...}.")
    if not isinstance(models, Mapping):
        return {"predictions" if is_stored(models) else type(final_model(models)).__name__: models}
    if not models:
        raise ValueError("models must hold at least one model.")
    return models


def longest_judged(k: int, points: ArrayLike) -> int:
    mean_points(np.empty(0), points)  # Checks them before any model predicts.
    return max(check_integer(k, "k", low=1), int(np.size(points)))


@contextmanager
def naming(name: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened while evaluating the model {name!r}.")
        raise
