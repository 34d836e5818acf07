"""What the estimators share: checked input, fits that are all or nothing, and the predict methods."""

import inspect
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from fastprob._estimator.training import TrainingSet, training_set
from fastprob._judging.distribution import Distribution, most_probable, ranked_columns
from fastprob._judging.outcomes import accuracy
from fastprob._native.runtime import is_plain_matrix
from fastprob._storage.stored import Fields, Stored, fields
from fastprob._tables import Column, Schema, is_table, learn_table, read_table
from fastprob._validation.checks import FLOAT_TYPES, Doubles, Indices, check_integer
from fastprob._validation.features import (
    as_features,
    check_feature_names,
    check_width,
    display_names,
    name_attributes,
)
from fastprob._validation.labels import Labels, as_classes

_new_object = object.__new__

# By the id of a model, and outside its state, so that no copy or pickle takes one along.
_update_locks: dict[int, threading.RLock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_update_locks.clear)  # The child lacks the threads that hold them.


@cache
def _parameter_names(kind: type) -> frozenset[str]:
    """Return the arguments of the constructors of a class and of its bases."""
    constructors = (vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base))
    return frozenset(name for init in constructors for name in inspect.signature(init).parameters)


class Estimator(Stored, BaseEstimator):
    """A scikit-learn estimator that checks its features, and is fitted whole or not at all.

    Its state is its `__dict__`. A fit builds another on a `_draft` and swaps it in, and never writes into
    what the old one holds. A public method that reads the state more than once works on a `_snapshot`.
    """

    _takes_sparse: ClassVar[bool] = False
    _takes_nan: ClassVar[bool] = False
    _takes_tables: ClassVar[bool] = False  # Raw ones: `_columns` describes the matrix that `_fit` gets.
    _max_categories: ClassVar[int] = 255  # With the code for rare values. A byte holds them and a gap.
    _derived: ClassVar[tuple[str, ...]] = ("_schema_",)
    _stored_as_is = fields("n_features_in_", "feature_names_in_", column_names="_column_names_")

    n_features_in_: int
    feature_names_in_: Labels

    def _restore_fitted(self, stored: Fields) -> None:
        """Check the loaded arrays of a fitted model, and build its derived attributes."""

    def _fitted_fields(self) -> Fields:
        """Return the `_converted_fields` of a fitted model."""
        return {}

    def _converted_fields(self) -> Fields:
        if not self.__sklearn_is_fitted__():
            return {}
        return self._fitted_fields() | (
            {"schema": self._schema_.fields()} if "_schema_" in vars(self) else {}
        )

    def _parameters(self) -> frozenset[str]:
        kind: type = type(self)
        return _parameter_names(kind)

    def _restore(self, stored: Fields) -> None:
        if any(map(self._is_fitted_attribute, vars(self))):
            check_integer(getattr(self, "n_features_in_", 1), "n_features_in_", low=1)
            if "schema" in stored:
                self._schema_ = Schema.from_fields(stored["schema"], self.n_features_in_)
            self._restore_fitted(stored)

    def __getstate__(self) -> dict[str, Any]:
        return super(Estimator, self._snapshot()).__getstate__()

    def _is_fitted_attribute(self, name: str) -> bool:
        """A parameter may end in an underscore too, as `lambda_` does."""
        return name.endswith("_") and not name.startswith("__") and name not in self._parameters()

    def _snapshot(self) -> Self:
        """Return a model that shares this one's state, and keeps it when a fit swaps in another."""
        model = _new_object(type(self))
        model.__dict__ = self.__dict__
        return model

    def _update_lock(self) -> threading.RLock:
        """Return the lock under which the updates of a model with `partial_fit` take turns.

        Enter it directly: Ctrl-C could leave a generator suspended while it holds the lock.
        """
        if id(self) not in _update_locks:
            weakref.finalize(self, _update_locks.pop, id(self), None)
        return _update_locks.setdefault(id(self), threading.RLock())

    @contextmanager
    def _draft(self, *, keep_fitted: bool = False) -> Iterator[Self]:
        """Yield a shallow copy to fit. If the block ends well, this model takes its state in one step."""
        draft = _new_object(type(self))
        state = vars(self).copy()
        if not keep_fitted:
            state = {name: value for name, value in state.items() if not self._is_fitted_attribute(name)}
        draft.__dict__ = state
        yield draft
        self.__dict__ = draft.__dict__

    def _learn_features(self, X: Any) -> Any:
        """Return the checked training features, and record their number and names."""
        rows = as_features(X, allow_sparse=self._takes_sparse, allow_nan=self._takes_nan)
        self.n_features_in_ = rows.shape[1]
        self.__dict__.update(name_attributes(X))
        return rows

    def _learn_table(self, X: Any, sample_weight: Any = None) -> Any:
        """Return what `_learn_features` does, but read a frame as it is if the model takes tables."""
        if not (self._takes_tables and is_table(X)):
            return self._learn_features(X)
        rows, schema = learn_table(X, sample_weight, self._max_categories)
        self.n_features_in_ = X.shape[1]
        self.__dict__.update(name_attributes(X), **({"_schema_": schema} if schema else {}))
        return rows

    def _feature_names(self) -> list[str]:
        return display_names(vars(self))

    def _columns(self) -> tuple[Column, ...]:
        """Describe each column of the matrix that `_fit` gets and `_queries` returns."""
        return (vars(self).get("_schema_") or Schema.of_numbers(self._feature_names())).columns

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X, y) first.")

    def _queries(self, X: Any) -> Any:
        """Return what `as_features` does, for a fitted model with these columns. There may be no rows."""
        state = self.__dict__
        unnamed = "feature_names_in_" not in state and "_schema_" not in state
        if unnamed and is_plain_matrix(X, state.get("n_features_in_", -1)):
            return X
        self._check_fitted()
        model = type(self).__name__
        if "_schema_" in state or (self._takes_tables and is_table(X)):
            return read_table(X, state.get("_schema_"), state, model)
        check_feature_names(X, state, model)
        rows = as_features(X, allow_sparse=self._takes_sparse, allow_nan=self._takes_nan)
        check_width(rows.shape[1], self.n_features_in_, model)
        return rows

    def _is_float_matrix(self, X: Any) -> bool:
        """Whether the kernels can read these queries as they are. Their values are not checked."""
        state = self.__dict__
        unnamed = "feature_names_in_" not in state and "_schema_" not in state
        is_matrix = (
            type(X) is np.ndarray and X.dtype in FLOAT_TYPES and X.flags.c_contiguous and X.flags.aligned
        )
        return unnamed and is_matrix and X.shape[1:] == (state.get("n_features_in_"),)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = self._takes_sparse, self._takes_nan
        return tags


class Classifier(ClassifierMixin, Estimator):
    """An estimator that predicts one of `classes_`."""

    _stored_as_is = fields("classes_", "tuning_curve_")

    classes_: Labels

    def _restore(self, stored: Fields) -> None:
        if any(map(self._is_fitted_attribute, vars(self))):
            as_classes(self.classes_, "classes_")
        super()._restore(stored)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the weighted share of rows for which `predict(X)` is `y`."""
        return accuracy(y, self.predict(X), sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in self.__dict__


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

    def _proba(self, X: Any) -> Doubles:
        log_probs = self._log_proba(X)
        return np.exp(log_probs, log_probs)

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
            Numeric features. Trees, boosted trees and AutoClassifier also take text, dates and gaps.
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
            rows = draft._learn_table(X, sample_weight)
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
                draft._start_from(self._snapshot())
            draft._fit(data)
        return self

    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the natural logarithm of each class's probability: (n, K), in the order of `classes_`."""
        model = self._snapshot()
        return model._log_proba(model._queries(X))

    def predict_proba(self, X: Any) -> Doubles:
        """Return each class's probability: (n, K), in the order of `classes_`."""
        model = self._snapshot()
        return model._proba(model._queries(X))

    def predict(self, X: Any) -> Labels:
        """Return each row's most probable label. A tie goes to the first of `classes_`."""
        model = self._snapshot()
        best = model._best_columns(model._queries(X))
        return model.classes_[best]

    def predict_distribution(self, X: Any) -> Distribution:
        """Return each row's probabilities as a `Distribution`, which carries the classes with them."""
        model = self._snapshot()
        return Distribution._from_log_probs(model._log_proba(model._queries(X)), model.classes_)

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return each row's `k` most probable labels, best first: (n, k). Column 0 is `predict(X)`.

        After column 0, classes of equal probability are ordered by whatever else the model knows.
        """
        model = self._snapshot()
        rows = model._queries(X)
        k = check_integer(k, "k", low=1, high=len(model.classes_))
        keys = model._ranking(rows)
        return model.classes_[ranked_columns(most_probable(keys[0]), keys, k)]
