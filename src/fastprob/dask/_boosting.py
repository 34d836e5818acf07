"""Boosted trees over shards. The client grows the trees, and sees only histograms summed over the rows."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastprob._estimator.batches import LabelEncoding
from fastprob._models.boosting import classifier as local
from fastprob.dask._base import Answer, LazyClassifier
from fastprob.dask._boosting_rows import BoostingRows
from fastprob.dask._tasks import task
from fastprob.dask._training import TrainingChunks


class BoostedTreesClassifier(LazyClassifier, local.BoostedTreesClassifier):
    """`fastprob.BoostedTreesClassifier` for Dask arrays and frames, with the same arguments and trees.

    The columns must be numbers, and may have gaps. Predictions are lazy arrays, and `to_local` gives the
    model for serving.
    """

    __module__ = "fastprob.dask"
    _local_class = local.BoostedTreesClassifier

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows that stay on the workers. If this fails, the model stays as it was.

        Parameters
        ----------
        X : Dask array or frame of shape (n, d)
            Numeric features, with NaN for a gap.
        y : Dask array or series of shape (n,)
            Labels. Its chunks need not match those of `X`.
        sample_weight : Dask array or series of shape (n,), optional
            An integer weight equals repeating the row, and 0 removes it, but not its label from `classes_`.

        Returns
        -------
        self
        """
        self._given_settings()  # A bad one should not wait for the data.
        with self._draft() as draft:
            chunks = TrainingChunks(draft._training_features(X), y, sample_weight)
            encoding = LabelEncoding(chunks.seen, self.classes, self.class_weight)
            draft.classes_ = encoding.classes
            is_weighted = sample_weight is not None or self.class_weight is not None
            draft._fit_rows(BoostingRows(chunks, encoding, is_weighted))
        return self

    def to_local(self) -> Any:
        """Return the fitted model as a `fastprob.BoostedTreesClassifier`, which needs no Dask."""
        self._check_fitted()
        return self._as_local(_predictor=self._predictor)

    def decision_function(self, X: Any) -> Any:
        """Return the summed scores as a lazy array: (n, K), or (n,) for two classes."""
        model = self._snapshot()
        model._check_fitted()
        form = model._score_shape(), np.float64
        return model._answers(X, task(model._served().decision_function), [form])[0]

    def contributions(self, X: Any) -> Any:
        """Return the Shapley values as a lazy array: (n, K, d + 1), or (n, d + 1) for two classes."""
        model = self._snapshot()
        model._check_fitted()
        form = (*model._score_shape(), model.n_features_in_ + 1), np.float64
        return model._answers(X, task(model._served().contributions), [form])[0]

    def _score_shape(self) -> tuple[int, ...]:
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def _served(self) -> Any:
        """Return a model for the workers. The client checks the columns' names, and `cv` may be large."""
        model = self._as_local(cv=None, _predictor=self._predictor)
        vars(model).pop("feature_names_in_", None)
        return model

    def _lazy_log_proba(self) -> Answer:
        return task(self._served().predict_log_proba)

    def _lazy_list(self, k: int) -> Answer:
        return task(partial(self._served().predict_list, k=k))
