"""Fitting the model inside a wrapper."""

from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from fastprob._checks import Doubles


def fit_inner(model: Any, X: Any, y: Any, weights: Doubles | None) -> Any:
    """Fit and return the model. In a Pipeline the weights go to the last step."""
    model.fit(X, y, **({} if weights is None else {_weight_argument(model): weights}))
    return model


def _weight_argument(model: Any) -> str:
    if isinstance(model, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = model.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    return "sample_weight"


def copy_features_seen(inner: Any, wrapper: Any) -> None:
    for name in "n_features_in_", "feature_names_in_":
        if hasattr(inner, name):
            setattr(wrapper, name, getattr(inner, name))


def copy_input_tags(inner: Any, tags: Any) -> None:
    if hasattr(inner, "__sklearn_tags__"):
        takes = get_tags(inner).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = takes.sparse, takes.allow_nan
