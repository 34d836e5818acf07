"""Classification by regression onto the labels' vectors."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import _safe_indexing, get_tags, indexable  # All three are documented.

from fastprob._estimator.base import Classifier
from fastprob._estimator.training import TrainingSet, label_rows, n_rows
from fastprob._estimator.wrapping import copy_features_seen, copy_input_tags, inner_params, routing
from fastprob._index import NeighborIndex
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import Doubles, as_floats, as_matrix, check_integer
from fastprob._validation.labels import Labels, as_classes, columns_of, quote, sort_order


class EmbeddingClassifier(Classifier):
    """Predict a vector by regression, and list the labels whose vectors are nearest to it.

    It gives lists but no probabilities. Distances are Euclidean, and ties go to the first of `classes_`.

    Parameters
    ----------
    regressor : regressor, optional
        Any with scikit-learn's methods, also a Pipeline; it receives X as it is given. One that predicts
        a single number is fitted once for each coordinate. The default is ridge regression.
    embedding : dict, array of shape (K, m) or function, optional
        Each label's vector, or number. An array follows the sorted labels of y; a pandas table or series
        is read by its index. A dict or table may add labels that y lacks, and those can be predicted too.
        The default is one-hot.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    embedding_ : array of shape (K, m)
        Their vectors.
    regressor_ : regressor
        The fitted model.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("embedding_", "regressor_", checks_features="_checks_features")
    _takes_sparse = True
    _derived = ("_index",)

    def __init__(self, regressor: Any = None, *, embedding: Any = None) -> None:
        self.regressor = regressor
        self.embedding = embedding

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any) -> Self:
        """Fit the regressor to the vectors of the labels `y`. Returns self.

        `params` go to the regressor's `fit`, by its requests if metadata routing is enabled.
        """
        with self._draft() as draft:
            # A regressor of the caller's judges X itself: it may take text or gaps.
            draft._checks_features = self.regressor is None
            X = draft._learn_features(X) if draft._checks_features else indexable(X)[0]
            data = label_rows(X, y, sample_weight)
            draft.classes_, draft.embedding_ = _representatives(self.embedding, data)
            targets = draft.embedding_[columns_of(data.classes, draft.classes_)[data.encoded]]
            draft.regressor_ = self._new_regressor(targets.shape[1])
            draft.regressor_.fit(
                X if data.kept is None else _safe_indexing(X, data.X),
                targets[:, 0] if targets.shape[1] == 1 else targets,
                **inner_params(self, draft.regressor_, data, n_rows(X), params),
            )
            copy_features_seen(draft.regressor_, draft)
            draft._index = NeighborIndex(draft.embedding_)
        return self

    def predict(self, X: Any) -> Labels:
        """Return the label whose vector is nearest to each row's prediction."""
        return self.predict_list(X, 1)[:, 0]

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return the `k` labels whose vectors are nearest to each row's prediction, nearest first: (n, k)."""
        model = self._snapshot()
        model._check_fitted()
        k = check_integer(k, "k", low=1, high=len(model.classes_))
        if model._checks_features and not (X := model._queries(X)).shape[0]:
            return np.empty((0, k), dtype=model.classes_.dtype)
        vectors = _as_vectors(model.regressor_.predict(X), "the regressor's prediction")
        return model.classes_[model._index.search(vectors, k)[1]]

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches `fit`, `score` and the regressor's `fit`."""
        return routing(
            self, super().get_metadata_routing(), Ridge() if self.regressor is None else self.regressor
        )

    def _new_regressor(self, n_outputs: int) -> Any:
        if self.regressor is not None and not hasattr(self.regressor, "fit"):
            raise TypeError(f"regressor must be a scikit-learn regressor or None, not {self.regressor!r}.")
        regressor = Ridge() if self.regressor is None else clone(self.regressor)
        if n_outputs == 1 or get_tags(regressor).target_tags.multi_output:
            return regressor
        return MultiOutputRegressor(regressor)

    def _restore_fitted(self, stored: Fields) -> None:
        shape = (len(self.classes_), None)
        self._index = NeighborIndex(
            stored_array(self.embedding_, "embedding_", np.float64, shape, finite=True)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        copy_input_tags(self.regressor, tags)
        return tags


def _representatives(embedding: Any, data: TrainingSet) -> tuple[Labels, Doubles]:
    """Return all the labels, sorted, and their vectors. A dict or table may omit a label without weight."""
    seen = data.classes
    if embedding is None:
        return seen, np.eye(len(seen))
    if isinstance(embedding, Mapping):
        labels, vectors = as_classes(list(embedding), "embedding"), list(embedding.values())
    elif hasattr(embedding, "reindex"):
        labels, vectors = as_classes(embedding.index, "embedding"), embedding
    else:
        labels, vectors = (
            seen,
            [embedding(label) for label in seen.tolist()] if callable(embedding) else embedding,
        )
    table = _as_vectors(vectors, "embedding")
    if len(table) != len(labels):
        raise ValueError(
            f"embedding has {len(table)} rows, but y has {len(labels)} labels. Pass a dict by label."
        )
    lacking = seen[(columns_of(seen, labels) < 0) & (data.class_totals > 0)]
    if len(lacking):
        raise ValueError(f"embedding has no vector for these labels of y: {quote(lacking)}.")
    order = sort_order(labels)
    return labels[order], table[order]


def _as_vectors(values: Any, name: str) -> Doubles:
    vectors = as_floats(values, name).astype(np.float64, copy=False)
    if not np.isfinite(vectors).all():
        raise ValueError(f"{name} must be finite, but has NaN or infinity.")
    return as_matrix(vectors[:, None] if vectors.ndim == 1 else vectors, name)
