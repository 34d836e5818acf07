"""Fitting the model inside a wrapper, and routing metadata to it."""

from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags  # _safe_indexing is public despite its underscore.
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from fastprob._estimator.stored_predictions import take_rows
from fastprob._estimator.training import TrainingSet, n_rows
from fastprob._validation.checks import warn
from fastprob._validation.labels import Labels, columns_of, encode, is_text, join_labels, quote


def prefitted(estimator: Any, params: dict[str, Any]) -> Any:
    if params:
        raise TypeError(f"With prefit=True nothing is trained, so fit takes no {', '.join(params)}.")
    if not hasattr(estimator, "classes_"):
        raise ValueError(
            "With prefit=True, estimator must be fitted. Cloning forgets a fit: to keep it, wrap the "
            "model in sklearn.frozen.FrozenEstimator."
        )
    return estimator


def trained(wrapper: Any, X: Any, data: TrainingSet, params: dict[str, Any]) -> Any:
    """Return a copy of the wrapper's classifier, fitted to the rows `data`, which come from `label_rows`."""
    model = clone(wrapper.estimator)
    if not data.class_totals.all():
        _allow_for_absent_labels(innermost(model), data)
    params = inner_params(wrapper, wrapper.estimator, data, n_rows(X), params)
    model.fit(take_rows(X, data.X), data.classes[data.encoded], **params)
    return model


def _allow_for_absent_labels(model: Any, data: TrainingSet) -> None:
    """Prepare a model for labels that have no weight, or that are only among the held-out rows."""
    if getattr(model, "classes", ()) is None:
        model.classes = data.classes
    elif not hasattr(model, "classes") and isinstance(getattr(model, "class_weight", None), dict):
        absent = data.classes[data.class_totals == 0].tolist()
        model.class_weight = {label: w for label, w in model.class_weight.items() if label not in absent}


def all_classes(known: Labels, data: TrainingSet, effect: str = "") -> Labels:
    """Return the sorted labels of a fitted model and of `data`. `effect` ends the warning of new ones."""
    is_new = columns_of(data.classes, known) < 0
    if not is_new.any():
        return encode(known)[0]
    unknown = data.classes[is_new]
    problem = f"y has labels that estimator never saw: {quote(unknown)}. It knows {quote(known)}."
    if is_text(known) != is_text(unknown):
        raise ValueError(f"{problem} Convert y to that type.")
    if data.class_totals[is_new].any():
        warn(f"{problem} An unknown label gets probability 0 from it{effect}.")
    return encode(join_labels([known, unknown]))[0]


def routing(wrapper: Any, own: Any, inner: Any) -> Any:
    """Return a wrapper's router. `own` is its own `MetadataRequest`, and `inner` the model that it fits.

    Both take `sample_weight`, and a request from either is enough.
    """
    theirs = get_routing_for_object(inner)
    silent = [request for request in (own, theirs) if _weight_request(request) is None]
    if len(silent) == 1:
        # scikit-learn raises if weights reach a request left at None, so it is marked as declined.
        silent[0].fit.add_request(param="sample_weight", alias=False)
    router = MetadataRouter(owner=type(wrapper).__name__).add_self_request(own)
    return router.add(inner=theirs, method_mapping=MethodMapping().add(caller="fit", callee="fit"))


def inner_params(wrapper: Any, inner: Any, data: TrainingSet, n_given: int, params: dict[str, Any]) -> Any:
    """Return the keyword arguments that fit `inner` to the rows `data`, which come from `label_rows`.

    `data.X` holds row numbers. Each of the wrapper's further arguments `params` that has the length
    `n_given`, the number of rows passed to its `fit`, is indexed by them.
    """
    params = {
        name: _safe_indexing(value, data.X) if _length(value) == n_given else value
        for name, value in params.items()
    }
    if not get_config()["enable_metadata_routing"]:
        return params if data.weights is None else {_weight_argument(inner): data.weights, **params}
    params = dict(process_routing(wrapper, "fit", **params).inner.fit) if params else {}
    wanted = _weight_request(get_routing_for_object(inner))
    if data.weights is not None and wanted in (True, None):  # Not declined, nor asked for by another name.
        params["sample_weight"] = data.weights
    return params


def _weight_request(requests: Any) -> bool | str | None:
    """Return the request for `sample_weight` in `fit`: True, False, an alias, or None if unset.

    A router, such as a Pipeline, counts as True, since it applies its own parts' requests.
    """
    return requests.fit.requests.get("sample_weight") if isinstance(requests, MetadataRequest) else True


def _length(value: Any) -> int | None:
    shape = getattr(value, "shape", (len(value),) if isinstance(value, list | tuple) else ())
    return shape[0] if shape else None


def _weight_argument(model: Any) -> str:
    """Return the keyword for weights when routing is off: `step__sample_weight` for a Pipeline."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if isinstance(model, MultiOutputRegressor) or _is_search(model):
        return _weight_argument(model.estimator)
    return "sample_weight"


def innermost(model: Any) -> Any:
    """Return the model at the end of any Pipelines and searches that are not fitted yet."""
    if isinstance(model, Pipeline):
        return innermost(model.steps[-1][1])
    return innermost(model.estimator) if _is_search(model) else model


def _is_search(model: Any) -> bool:
    return hasattr(model, "refit") and hasattr(model, "estimator")


def copy_features_seen(inner: Any, wrapper: Any) -> None:
    for name in "n_features_in_", "feature_names_in_":
        if hasattr(inner, name):
            setattr(wrapper, name, getattr(inner, name))


def copy_input_tags(inner: Any, tags: Any) -> None:
    if hasattr(inner, "__sklearn_tags__"):
        takes = get_tags(inner).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = takes.sparse, takes.allow_nan
