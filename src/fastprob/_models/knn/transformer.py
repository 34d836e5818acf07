"""Rows to a sparse graph of their nearest training rows."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastprob._estimator.base import Estimator
from fastprob._index import NeighborIndex, classifier_index
from fastprob._models.knn.records import prepare_approximate
from fastprob._storage.stored import Fields, fields, require
from fastprob._validation.checks import check_choice, check_flag, check_integer

_MODES = ("distance", "connectivity")


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Turn rows into a sparse graph of their nearest training rows, as `KNeighborsTransformer` does.

    Put it before a model that takes ``metric="precomputed"``: t-SNE, Isomap, DBSCAN or UMAP.

    Parameters
    ----------
    n_neighbors : int
        With ``mode="distance"`` each row gets one more, since a training row is its own nearest neighbour.
    mode : "distance" or "connectivity"
        Whether the entries are distances, of which zeros are stored too, or ones.
    metric : "euclidean", "cosine" or "manhattan"
    recall : float above 0, at most 1
        Below 1, the search may be approximate, and finds this share of the true neighbours on average.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows, which is that of the graph's columns.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("n_samples_fit_", index="_index")

    def __init__(
        self, n_neighbors: int = 5, *, mode: str = "distance", metric: str = "euclidean", recall: float = 1.0
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of the rows. `y` is ignored."""
        check_integer(self.n_neighbors, "n_neighbors", low=1)
        check_choice(self.mode, "mode", _MODES)
        with self._draft() as draft:
            rows = draft._learn_features(X)
            if not len(rows):
                raise ValueError(f"X has 0 sample(s) (shape={rows.shape}) while a minimum of 1 is required.")
            draft._index, draft.n_samples_fit_ = classifier_index(rows, self.metric), len(rows)
            prepare_approximate(draft._index, self.recall)
        return self

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix (rows, training rows). Each row's entries are stored nearest first."""
        count = check_integer(self.n_neighbors, "n_neighbors", low=1) + (self.mode == "distance")
        if X is None:
            raise TypeError("X is None, but must hold numbers.")
        return self.kneighbors_graph(X, count, self.mode)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each row's nearest training rows. See `KNNClassifier.kneighbors`."""
        model = self._snapshot()
        model._check_fitted()
        k = check_integer(model.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", low=1)
        if k > model.n_samples_fit_ - (X is None):
            raise ValueError(
                f"n_neighbors asks for {k} rows, the row itself included in a graph of distances, but there "
                f"are too few training rows (n_samples = {model.n_samples_fit_})."
            )
        found = model._index.search(None if X is None else model._queries(X), k, recall=model.recall)
        return found if check_flag(return_distance, "return_distance") else found[1]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix (rows, training rows), of ones or of distances."""
        model, mode = self._snapshot(), check_choice(mode, "mode", _MODES)
        distances, indices = model.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(indices.size)
        starts = np.arange(len(indices) + 1) * indices.shape[1]
        return sparse.csr_matrix((values, indices.ravel(), starts), (len(indices), model.n_samples_fit_))

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _restore_fitted(self, stored: Fields) -> None:
        require(isinstance(self._index, NeighborIndex), "it has no index.")
        shape = len(self._index), self._index.n_features
        require(shape == (self.n_samples_fit_, self.n_features_in_), "its index has other rows.")
        prepare_approximate(self._index, self.recall)
