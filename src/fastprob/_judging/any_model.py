"""Distributions and lists from a Pipeline, a search, or another library's classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastprob._judging.distribution import Distribution, as_probabilities, ranked_columns
from fastprob._validation.checks import Doubles, as_floats, check_integer
from fastprob._validation.labels import Labels, as_classes, as_labels, columns_of


def predict_distribution(model: Any, X: Any) -> Distribution:
    """Return a fitted classifier's probabilities as a `Distribution`.

    Parameters
    ----------
    model : classifier
        Any with scikit-learn's methods and `classes_`, also in a Pipeline or a search. One that gives no
        probabilities is taken at its word: all the probability goes to its `predict`.
    X : features
        Whatever the model takes.

    Returns
    -------
    Distribution
    """
    if hasattr(final_model(model), "predict_distribution"):
        return final_model(model).predict_distribution(final_features(model, X))
    if hasattr(model, "predict_log_proba"):
        with np.errstate(divide="ignore"):
            log_probs = class_scores(model, "predict_log_proba", X)
        probs = as_probabilities(np.exp(log_probs), "exp(model.predict_log_proba(X))")
        return Distribution._unchecked(probs, classes_of(model), log_probs)
    if hasattr(model, "predict_proba"):
        return Distribution(class_scores(model, "predict_proba", X), classes_of(model))
    return Distribution.from_points(_predict(model, X), classes_of(model))


def predict_list(model: Any, X: Any, k: int) -> Labels:
    """Return a fitted classifier's `k` best labels for each row, best first.

    Parameters
    ----------
    model : classifier
        Any with scikit-learn's methods and `classes_`, also in a Pipeline or a search. Labels are ranked
        by its own `predict_list`, or else its probabilities, or else its `decision_function`.
    X : features
        Whatever the model takes.
    k : int
        From 1 to the number of classes.

    Returns
    -------
    array of shape (n, k)
        Column 0 is ``model.predict(X)``.
    """
    if hasattr(final_model(model), "predict_list"):
        return final_model(model).predict_list(final_features(model, X), k)
    best = _predict(model, X)
    if check_integer(k, "k", low=1) == 1:
        return best[:, None]
    if gives_probabilities(model):
        scores = predict_distribution(model, X).log_probs
    elif scores_each_class(model):
        scores = class_scores(model, "decision_function", X)
    else:
        raise ValueError(f"{type(model).__name__} gives no score for each class, so k must be 1, not {k}.")
    classes = classes_of(model)
    k = check_integer(k, "k", low=1, high=len(classes))
    return classes[ranked_columns(columns_of(best, classes), [scores], k)]


def gives_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba") or hasattr(final_model(model), "predict_distribution")


def longest_list(model: Any) -> int:
    ranks = (
        gives_probabilities(model) or scores_each_class(model) or hasattr(final_model(model), "predict_list")
    )
    return len(classes_of(model)) if ranks else 1


def classes_of(model: Any) -> Labels:
    if not hasattr(model, "classes_"):
        raise ValueError(f"{type(model).__name__} has no classes_. It must be a classifier, and fitted.")
    return as_classes(model.classes_, "model.classes_")


def final_model(model: Any) -> Any:
    """Return the classifier at the end of any Pipelines and searches."""
    *_, last = _stages(model)
    return last


def final_features(model: Any, X: Any) -> Any:
    """Return X as `final_model` receives it."""
    *transformers, _ = _stages(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def _stages(model: Any) -> Iterator[Any]:
    if hasattr(model, "best_estimator_"):
        yield from _stages(model.best_estimator_)
    elif hasattr(model, "named_steps"):
        *before, last = (step for _, step in model.steps)
        yield from (step for step in before if hasattr(step, "transform"))  # Not "passthrough" or a sampler.
        yield from _stages(last)
    else:
        yield model


def _predict(model: Any, X: Any) -> Labels:
    if not hasattr(model, "predict"):
        raise TypeError(
            f"model must be a fitted classifier, but {type(model).__name__} has no predict method."
        )
    predictions = model.predict(X)
    classes_of(model)  # Refuses a regressor. Second, so that an unfitted model explains itself.
    return as_labels(predictions, "model.predict(X)")


def scores_each_class(model: Any) -> bool:
    by_pairs = getattr(final_model(model), "decision_function_shape", None) == "ovo"
    return hasattr(model, "decision_function") and not (by_pairs and len(classes_of(model)) > 2)


def class_scores(model: Any, method: str, X: Any) -> Doubles:
    scores = as_floats(getattr(model, method)(X), f"model.{method}(X)").astype(np.float64)
    if method == "decision_function" and scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    if scores.shape[1:] != classes_of(model).shape:
        raise ValueError(
            f"model.{method}(X) has shape {scores.shape}, not a column for each of its classes_."
        )
    return scores
