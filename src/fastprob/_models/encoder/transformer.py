"""The transformer from any table to numbers."""

import sys
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from fastprob._estimator.base import Estimator
from fastprob._judging.distribution import Distribution
from fastprob._models.encoder.encodings import encode, learn_encodings, stored_encoding
from fastprob._models.encoder.targets import Targets
from fastprob._storage.stored import Fields, require
from fastprob._validation.checks import Doubles, Floats, check_integer
from fastprob._validation.labels import Labels


class TableEncoder(TransformerMixin, Estimator):
    """Turns a pandas, Polars or Arrow table into finite, standardised numbers, for any model.

    A number is standardised, with its median in each gap and a further column that marks the gaps. Text is
    one-hot encoded, with rare and unseen values together. A date gives its trend, its weekday, and the sine
    and cosine of its time of year and of day. Text that tells no rows apart, such as an id, gives nothing.

    Parameters
    ----------
    max_width : int
        The most categories to encode one-hot. Text with more gives each category's share of each class
        (target encoding). Without labels, or with more classes than this, it gives a column for each of
        its commonest categories.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        The number and the names of the table's columns.
    """

    __module__ = "fastprob"
    _takes_nan = _takes_tables = True
    _max_categories = sys.maxsize
    _derived = ("_encodings",)

    def __init__(self, *, max_width: int = 64) -> None:
        self.max_width = max_width

    def fit(self, X: Any, y: ArrayLike | Distribution | None = None) -> Self:
        """Learn the columns of X. `y` has labels, soft labels or numbers, for target encoding alone."""
        with self._draft() as draft:
            draft._fit(draft._learn_table(X), y)
        return self

    def fit_transform(self, X: Any, y: ArrayLike | Distribution | None = None) -> Doubles:
        """Learn the columns of X, and encode it. Each row's target encoding comes from the other folds.

        So train a model on this result, as a Pipeline does: in `transform(X)` a row has seen its own label.
        """
        with self._draft() as draft:
            matrix = draft._learn_table(X)
            return draft._encode(matrix, draft._fit(matrix, y))

    def transform(self, X: Any) -> Doubles:
        """Return the encoded rows of X: float64, with a column for each of `get_feature_names_out()`."""
        model = self._snapshot()
        return model._encode(model._queries(X))

    def get_feature_names_out(self, input_features: Any = None) -> Labels:
        """Return the names of the output's columns, such as "age", "age is missing" and "city=Oslo"."""
        model = self._snapshot()
        model._check_fitted()
        names, columns = model._feature_names(), model._columns()
        if input_features is not None:
            if len(input_features) != len(names):
                raise ValueError(f"input_features should have length equal to {len(names)}, one a column.")
            if hasattr(model, "feature_names_in_") and list(input_features) != names:
                raise ValueError("input_features is not equal to feature_names_in_.")
            names = list(map(str, input_features))
        outputs = [names[columns[e.column].source] + end for e in model._encodings for end in e.suffixes]
        return np.array(outputs, dtype=object)

    def _fit(self, matrix: Floats, y: Any) -> Targets | None:
        """Learn the encodings, and return the targets if one of them looks at the labels."""
        most = check_integer(self.max_width, "max_width", low=1)
        if not len(matrix):
            raise ValueError(f"X has 0 sample(s) (shape={matrix.shape}) while a minimum of 1 is required.")
        self._encodings, targets = learn_encodings(matrix, self._columns(), range(matrix.shape[1]), y, most)
        if not any(encoding.suffixes for encoding in self._encodings):
            raise ValueError("No column of X tells rows apart: each is constant, or has only rare values.")
        return targets

    def _encode(self, matrix: Floats, targets: Targets | None = None) -> Doubles:
        return encode(self._encodings, matrix, self._columns(), targets, np.float64)

    def _fitted_fields(self) -> Fields:
        return {"encodings": [encoding._asdict() for encoding in self._encodings]}

    def _restore_fitted(self, stored: Fields) -> None:
        require(len(stored["encodings"]) >= self.n_features_in_, "a column has no encoding.")
        columns = self._columns()
        self._encodings = [stored_encoding(entry, columns) for entry in stored["encodings"]]
