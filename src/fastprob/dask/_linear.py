"""Logistic regression over shards. The local solver runs on the client, and sees only sums over rows."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastprob._estimator.batches import LabelEncoding, splits_of
from fastprob._models import linear as local
from fastprob.dask._base import Answer, LazyClassifier
from fastprob.dask._rows import ShardedRows, make_chunk
from fastprob.dask._tasks import task
from fastprob.dask._training import TrainingChunks


class LogisticRegression(LazyClassifier, local.LogisticRegression):
    """`fastprob.LogisticRegression` for Dask arrays and frames, with the same arguments and the same optimum.

    The chunks may be sparse. Predictions are lazy arrays, and `to_local` gives the model for serving.
    """

    __module__ = "fastprob.dask"
    _local_class = local.LogisticRegression

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows that stay on the workers. If this fails, the model stays as it was.

        Parameters
        ----------
        X : Dask array or frame of shape (n, d)
            Numeric features.
        y : Dask array or series of shape (n,)
            Labels. Its chunks need not match those of `X`.
        sample_weight : Dask array or series of shape (n,), optional
            An integer weight equals repeating the row, and 0 removes it, but not its label from `classes_`.

        Returns
        -------
        self
        """
        self._settings()  # A bad one should not wait for the data.
        with self._draft() as draft:
            chunks = TrainingChunks(draft._training_features(X), y, sample_weight)
            encoding = LabelEncoding(chunks.seen, self.classes, self.class_weight)
            draft.classes_ = encoding.classes
            if self.__sklearn_is_fitted__():
                draft._start_from(self._snapshot())
            draft._fit_chunks(chunks, encoding)
        return self

    def to_local(self) -> Any:
        """Return the fitted model as a `fastprob.LogisticRegression`, which needs no Dask."""
        self._check_fitted()
        return self._as_local()

    def decision_function(self, X: Any) -> Any:
        """Return the linear scores as a lazy array: (n, K), or (n,) for two classes."""
        model = self._snapshot()
        model._check_fitted()
        shape = () if len(model.classes_) == 2 else (len(model.classes_),)
        return model._answers(X, task(model._served().decision_function), [(shape, np.float64)])[0]

    def _fit_chunks(self, chunks: TrainingChunks, encoding: LabelEncoding) -> None:
        rows = ShardedRows(*chunks.build(encoding, partial(make_chunk, encoding), allow_sparse=True))

        def own_splits(rows: ShardedRows) -> list[Any]:
            splits = splits_of(self.cv, encoding.classes, chunks.encoded(), chunks.removed_rows())
            return [(rows.take(train), rows.take(test)) for train, test in splits]

        try:
            self._fit_rows(rows, own_splits)
        except FloatingPointError:
            raise ValueError("X has values so large that their squares overflow. Rescale them.") from None

    def _served(self) -> Any:
        """Return a model for the workers. The client checks the columns' names, and `cv` may be large."""
        model = self._as_local(cv=None)
        vars(model).pop("feature_names_in_", None)
        return model

    def _lazy_log_proba(self) -> Answer:
        return task(self._served().predict_log_proba)

    def _lazy_list(self, k: int) -> Answer:
        return task(partial(self._served().predict_list, k=k))
