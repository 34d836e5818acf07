"""What a model, or a store of its answers, says about some test rows."""

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from fastprob._judging.any_model import (
    classes_of,
    final_model,
    gives_probabilities,
    longest_list,
    predict_distribution,
    predict_list,
)
from fastprob._judging.distribution import Distribution
from fastprob._judging.outcomes import Outcomes, Truth
from fastprob._judging.ranks import places_in
from fastprob._judging.reliability import Mask
from fastprob._validation.checks import Indices
from fastprob._validation.labels import Labels


class Sets(NamedTuple):
    covered: Mask
    sizes: Indices
    promised: float


class Predictions(NamedTuple):
    """The arrays have an entry for each row with weight."""

    classes: Labels
    outcomes: Outcomes | None
    places: Indices  # Of the true label in the row's list. `longest` or more means nowhere.
    longest: int
    seconds: float = np.nan
    sets: Sets | None = None


def is_stored(model: Any) -> bool:
    """Whether this is predictions and not a model. A table may have a column named "predict"."""
    return hasattr(type(model), "__array__") or isinstance(model, list | tuple)


def of_stored(p: Any, classes: Any, truth: Truth, longest: int) -> Predictions:
    outcomes = Outcomes(truth, p, None if isinstance(p, Distribution) else classes, owner=None)
    known = outcomes.distribution.classes
    return Predictions(known, outcomes, outcomes.places(), min(longest, len(known)))


def require_rows(X: Any) -> None:
    if X is None:
        raise ValueError("X is None, but a model needs the test rows. Only stored predictions do without.")


def of_model(model: Any, X: Any, truth: Truth, longest: int) -> Predictions:
    require_rows(X)
    start = perf_counter()
    distribution = predict_distribution(model, X) if gives_probabilities(model) else None
    middle = perf_counter()
    lists = predict_list(model, X, min(longest_list(model), longest))
    if distribution is None:
        return Predictions(classes_of(model), None, *places_in(truth, lists), perf_counter() - middle)
    outcomes = Outcomes(truth, distribution, owner=None)
    sets = _sets_of(final_model(model), outcomes)
    return Predictions(distribution.classes, outcomes, *places_in(truth, lists), middle - start, sets)


def _sets_of(model: Any, outcomes: Outcomes) -> Sets | None:
    """A conformal model's sets follow from its probabilities, so it need not predict again."""
    if not hasattr(model, "_sets"):
        return None
    mask, columns = model._sets(outcomes.distribution.log_probs), outcomes.columns
    return Sets(mask[np.arange(len(mask)), columns] & (columns >= 0), mask.sum(axis=1), model.coverage)
