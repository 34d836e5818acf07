"""The transformer from any table to numbers."""

import sys
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from fastprob._estimator.base import Estimator
from fastprob._judging.distribution import Distribution
from fastprob._models.encoder.encodings import (
    Encoding,
    one_hot_encoding,
    ordered_encoding,
    slots_of,
    stored_encoding,
)
from fastprob._models.encoder.targets import Targets, folds_of, out_of_fold, target_table, targets_of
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
        columns = self._columns()
        is_wide = [column.kind == "category" and len(column.categories) > most for column in columns]
        targets = targets_of(y, len(matrix), most) if y is not None and any(is_wide) else None
        self._encodings: list[Encoding] = []
        for position, column in enumerate(columns):
            x = matrix[:, position].astype(np.float64)
            if not column.n_categories:
                encoding = ordered_encoding(position, x, column)
            elif targets and is_wide[position]:
                table = target_table(slots_of(x, column), column.n_categories + 1, targets.values)
                encoding = Encoding("target", position, targets.suffixes, table)
            else:
                width = most if is_wide[position] else column.n_categories + 1
                encoding = one_hot_encoding(position, slots_of(x, column), column, width)
            self._encodings.append(encoding)
        if not any(encoding.suffixes for encoding in self._encodings):
            raise ValueError("No column of X tells rows apart: each is constant, or has only rare values.")
        return targets

    def _encode(self, matrix: Floats, targets: Targets | None = None) -> Doubles:
        """Return the outputs. With the training rows' `targets`, target encodings are made out of fold."""
        columns, folds = self._columns(), folds_of(matrix, targets.labels) if targets else []
        ends = np.cumsum([len(encoding.suffixes) for encoding in self._encodings])
        outputs = np.empty((len(matrix), ends[-1]))
        for encoding, block in zip(self._encodings, np.split(outputs, ends[:-1], axis=1), strict=True):
            x, column = matrix[:, encoding.column].astype(np.float64), columns[encoding.column]
            if targets and encoding.method == "target":
                block[:] = out_of_fold(slots_of(x, column), len(encoding.values), targets.values, folds)
            else:
                block[:] = encoding.apply(x, column)
        return outputs

    def _fitted_fields(self) -> Fields:
        return {"encodings": [encoding._asdict() for encoding in self._encodings]}

    def _restore_fitted(self, stored: Fields) -> None:
        require(len(stored["encodings"]) >= self.n_features_in_, "a column has no encoding.")
        columns = self._columns()
        self._encodings = [stored_encoding(entry, columns) for entry in stored["encodings"]]
