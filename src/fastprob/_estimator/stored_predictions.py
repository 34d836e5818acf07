"""Stored predictions as the X of an estimator."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing  # Public, despite its name.

from fastprob._estimator.training import as_target
from fastprob._judging.distribution import Distribution
from fastprob._judging.outcomes import Truth, as_distribution
from fastprob._validation.checks import Indices, column_names
from fastprob._validation.features import check_feature_names, fitted_names, name_attributes
from fastprob._validation.labels import Labels, columns_of, quote


def learn_predictions(model: Any, p: Any, y: Any, sample_weight: Any, classes: Any = None) -> Distribution:
    """Read `p` as the metrics do, and record its columns on the draft `model`, with `column_classes_`."""
    truth = Truth.of(as_target(y), sample_weight)
    distribution = _with_rows(as_distribution(p, classes, truth))
    truth.check_rows(len(distribution), "p")
    vars(model).update(name_attributes(p), column_classes_=distribution.classes.copy())
    return distribution


def read_predictions(model: Any, p: Any) -> Distribution:
    """Read further predictions. A Distribution or a table may have its columns in another order."""
    classes, names, fitted = model.column_classes_, column_names(p), fitted_names(vars(model))
    if isinstance(p, Distribution):
        if set(p.classes.tolist()) != set(classes.tolist()):
            raise ValueError(f"p has the classes {quote(p.classes)}, but in fit it had {quote(classes)}.")
        classes = None
    elif len(names) == len(classes) and set(names) == set(fitted):
        classes = classes[[fitted.index(name) for name in names]]
    elif names != list(range(len(names))) and set(names) == set(classes.tolist()):
        classes = names
    elif names and fitted:
        check_feature_names(p, vars(model), type(model).__name__)
    return _with_rows(as_distribution(p, classes, None))


def in_order(p: Distribution, classes: Labels) -> Distribution:
    """Return `p` with the columns `classes`. One that it lacks has probability 0."""
    columns = columns_of(classes, p.classes)
    if np.array_equal(columns, np.arange(len(p.classes))):
        return p
    logs = None if p._log_probs is None else np.where(columns < 0, -np.inf, p._log_probs[:, columns])
    return Distribution._unchecked(np.where(columns < 0, 0, p.probs[:, columns]), classes, logs)


def take_rows(X: Any, rows: Indices) -> Any:
    return X[rows] if isinstance(X, Distribution) else _safe_indexing(X, rows)


def _with_rows(p: Distribution) -> Distribution:
    if len(p.shape) != 2:
        raise ValueError("p must have a row for each prediction, but is a single distribution.")
    return p
