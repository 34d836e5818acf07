"""What the classifiers share: checked input, fits that are all or nothing, and the predict methods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from fastprob._checks import FLOAT_TYPES, Doubles, Indices, check_integer
from fastprob._distribution import Distribution, most_probable, ranked_columns
from fastprob._features import as_features, check_feature_names, feature_names
from fastprob._labels import Labels, as_classes
from fastprob._native.runtime import all_finite
from fastprob._stored import Stored
from fastprob._training import TrainingSet, training_set


class Classifier(Stored, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that checks its features, and is fitted whole or not at all."""

    _takes_sparse: ClassVar[bool] = False
    _takes_nan: ClassVar[bool] = False

    classes_: Labels
    n_features_in_: int
    feature_names_in_: Labels

    def _restore_fitted(self) -> None:
        """Check the loaded arrays of a fitted model, and rebuild its transient attributes."""

    def _restore(self) -> None:
        if any(name.endswith("_") for name in vars(self)):
            as_classes(self.classes_, "classes_")
            check_integer(getattr(self, "n_features_in_", 1), "n_features_in_", low=1)
            self._restore_fitted()

    @contextmanager
    def _draft(self, *, keep_fitted: bool = False) -> Iterator[Self]:
        """Yield a shallow copy to fit. If the block ends well, this model takes its state in one step."""
        draft = object.__new__(type(self))
        draft.__dict__ = {
            name: value for name, value in vars(self).items() if keep_fitted or not name.endswith("_")
        }
        yield draft
        self.__dict__ = draft.__dict__

    def _learn_features(self, X: Any) -> Any:
        """Return the checked training features, and record their number and names."""
        rows = as_features(X, allow_sparse=self._takes_sparse, allow_nan=self._takes_nan)
        self.n_features_in_ = rows.shape[1]
        if (names := feature_names(X)) is not None:
            self.feature_names_in_ = names
        return rows

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X, y) first.")

    def _queries(self, X: Any) -> Any:
        """Return what `as_features` does, for a fitted model with these columns. There may be no rows."""
        state = self.__dict__
        if (
            type(X) is np.ndarray
            and X.dtype in FLOAT_TYPES
            and X.ndim == 2
            and X.shape[1] == state.get("n_features_in_")
            and "feature_names_in_" not in state
            and (flags := X.flags).c_contiguous
            and flags.aligned
            and all_finite(X)
        ):
            return X
        self._check_fitted()
        model = type(self).__name__
        check_feature_names(feature_names(X), state.get("feature_names_in_"), model)
        rows = as_features(X, allow_sparse=self._takes_sparse, allow_nan=self._takes_nan)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {model} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return rows

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = self._takes_sparse, self._takes_nan
        return tags


class ProbabilisticClassifier(Classifier):
    """A classifier that predicts a distribution. `ConstantClassifier` is the smallest example.

    A subclass has the parameters `classes` and `class_weight`, and writes `_fit`, `_log_proba` and
    `_restore_fitted`.
    """

    _takes_soft_labels: ClassVar[bool] = False
    _takes_positions: ClassVar[bool] = False  # Whether `_fit` heeds `TrainingSet.positions`.

    classes: ArrayLike | None
    class_weight: Any

    def _fit(self, data: TrainingSet) -> None:
        """Check the parameters, and set the fitted attributes beyond `classes_` and the features'.

        It runs on a draft. That lacks the last fit's public attributes but shares its private ones:
        assign new arrays, and never write into old ones.
        """
        raise NotImplementedError

    def _start_from(self, previous: Self) -> None:
        """Take what a warm start needs from the fitted model that this draft will replace."""

    def _log_proba(self, X: Any) -> Doubles:
        """Return a new float64 array (rows, classes) for features from `_queries`."""
        raise NotImplementedError

    def _best_columns(self, X: Any) -> Indices:
        return most_probable(self._log_proba(X))

    def _ranking(self, X: Any) -> Sequence[np.ndarray]:
        """Return `_log_proba(X)`, then any scores of its shape that break ties in turn, larger first."""
        return [self._log_proba(X)]

    def fit(self, X: Any, y: ArrayLike | Distribution, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from labelled rows. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Numeric features.
        y : array of shape (n,)
            Labels: text, integers or Booleans. Models that take soft labels also take a `Distribution`.
        sample_weight : array of shape (n,), optional
            An integer weight equals repeating the row, and 0 removes it, but not its label from `classes_`.

        Returns
        -------
        self
        """
        if isinstance(y, Distribution) and not self._takes_soft_labels:
            raise TypeError(f"{type(self).__name__} takes no soft labels as y. Pass y.mode() instead.")
        with self._draft() as draft:
            rows = draft._learn_features(X)
            data = training_set(
                rows,
                y,
                sample_weight,
                classes=self.classes,
                class_weight=self.class_weight,
                in_place=self._takes_positions,
            )
            draft.classes_ = data.classes
            if self.__sklearn_is_fitted__():
                draft._start_from(self)
            draft._fit(data)
        return self

    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the natural logarithm of each class's probability: (n, K), in the order of `classes_`."""
        return self._log_proba(self._queries(X))

    def predict_proba(self, X: Any) -> Doubles:
        """Return each class's probability: (n, K), in the order of `classes_`."""
        log_probs = self._log_proba(self._queries(X))
        return np.exp(log_probs, log_probs)

    def predict(self, X: Any) -> Labels:
        """Return each row's most probable label. A tie goes to the first of `classes_`."""
        best = self._best_columns(self._queries(X))
        return self.classes_[best]

    def predict_distribution(self, X: Any) -> Distribution:
        """Return each row's probabilities as a `Distribution`, which carries the classes with them."""
        return Distribution._from_log_probs(self._log_proba(self._queries(X)), self.classes_)

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return each row's `k` most probable labels, best first: (n, k). Column 0 is `predict(X)`.

        After column 0, classes of equal probability are ordered by whatever else the model knows.
        """
        rows = self._queries(X)
        k = check_integer(k, "k", low=1, high=len(self.classes_))
        keys = self._ranking(rows)
        return self.classes_[ranked_columns(most_probable(keys[0]), keys, k)]
