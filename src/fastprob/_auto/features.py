"""The features of the members that take only finite numbers on a common scale."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastprob._estimator.training import TrainingSet
from fastprob._models.encoder.encodings import Encoding, encode, learn_encodings, stored_encoding
from fastprob._models.encoder.targets import Targets
from fastprob._storage.stored import Fields, stored_array
from fastprob._tables import Column
from fastprob._utils.sampling import even_fractions
from fastprob._validation.checks import Doubles, Floats, Indices

_MAX_ONE_HOT = 64
_SAMPLED_ROWS, _SAMPLED_CELLS = 16_384, 2**21
_BLOCK_CELLS = 2**17
_MOST_SCORED_COLUMNS = (
    10_000_000  # Sparse columns times classes. A logistic fit holds some 30 copies of these.
)
# The settings below were chosen on the tables that docs/auto.md lists.
_KNEE = 2.25  # In median absolute deviations. A number is compressed from about here on.
_WIDEST_RANGE = 12  # In the units of the output. It keeps a column that is nearly constant from blowing up.
_LARGEST_VALUE = 16.0
_FLAG = 2**0.5  # The step of a two-valued column: the distance between two one-hot categories.
_SPARSE_SPREAD = 3.0  # Sparse columns keep their relative sizes, as TF-IDF has them, up to this factor.


class Numbers(NamedTuple):
    """Numeric columns become ``(asinh((x - median) / knee) - mean) * factor``. A gap counts as the median.

    That is linear in the bulk, and logarithmic in a long tail. `gaps` are the columns that also get a flag.
    """

    columns: Indices
    gaps: Indices
    medians: Doubles
    knees: Doubles
    means: Doubles
    factors: Doubles

    @classmethod
    def learn(cls, sample: Floats, columns: Indices) -> "Numbers":
        values = np.sort(sample[:, columns].T.astype(np.float64), axis=1)  # Gaps come last.
        counts, each = np.count_nonzero(values == values, axis=1), np.arange(len(columns))
        gaps = columns[(counts > 0) & (counts < len(sample))]
        medians, least, greatest = values[each, (counts - 1) // 2], values[:, 0], values[each, counts - 1]
        varies = least < greatest
        values, medians, each = values[varies], medians[varies], np.arange(varies.sum())
        two_valued = ~((values > least[varies, None]) & (values < greatest[varies, None])).any(axis=1)
        # The median's own rows are left out, since they may be most of them.
        deviations = abs(values / 2 - medians[:, None] / 2)
        deviations = np.sort(np.where(deviations > 0, deviations, np.nan), axis=1)
        typical = deviations[each, (np.count_nonzero(deviations > 0, axis=1) - 1) // 2]
        knees = np.nan_to_num(typical).clip(np.finfo(float).tiny, 1e307) * (2 * _KNEE)
        compressed = _compress(values.T, medians, knees).astype(np.float64)
        ranges = np.ptp(compressed, axis=0)
        scales = np.where(
            two_valued, ranges / _FLAG, np.maximum(compressed.std(axis=0), ranges / _WIDEST_RANGE)
        )
        return cls(columns[varies], gaps, medians, knees, compressed.mean(axis=0), 1 / scales.clip(1e-6))

    def apply(self, X: Floats) -> Floats:
        values = _compress(X[:, self.columns], self.medians, self.knees)
        values -= self.means.astype(np.float32)
        values *= self.factors.astype(np.float32)
        flags = np.isnan(X[:, self.gaps]) * np.float32(_FLAG)
        return np.hstack([values.clip(-_LARGEST_VALUE, _LARGEST_VALUE, out=values), flags])


def _compress(X: Floats, medians: Doubles, knees: Doubles) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        values = ((X - medians) / knees).clip(-1e30, 1e30).astype(np.float32)
    values[np.isnan(values)] = 0
    return np.arcsinh(values, out=values)


class DenseFeatures(NamedTuple):
    """Numbers, then the flags of their gaps, then the encodings of categories and cycles, in float32."""

    columns: tuple[Column, ...]
    numbers: Numbers
    encodings: list[Encoding]

    @classmethod
    def learn(cls, data: TrainingSet, columns: tuple[Column, ...]) -> tuple["DenseFeatures", Floats]:
        """Also return the training rows' features, whose target encodings are made out of fold."""
        X = data.X
        size = min(max(_SAMPLED_CELLS // X.shape[1], 512), _SAMPLED_ROWS)
        sample = X[(even_fractions(size) * len(X)).astype(np.int64)] if len(X) > size else X
        is_number = np.array([column.kind in ("number", "trend") for column in columns])
        numbers = Numbers.learn(sample, np.flatnonzero(is_number))
        others = np.flatnonzero(~is_number).tolist()
        encodings, targets = learn_encodings(X, columns, others, data.encoded, _MAX_ONE_HOT)
        features = cls(columns, numbers, encodings)
        return features, features.apply(X, targets)

    @property
    def width(self) -> int:
        return (
            len(self.numbers.columns) + len(self.numbers.gaps) + sum(len(e.suffixes) for e in self.encodings)
        )

    def apply(self, X: Any, targets: Targets | None = None) -> Floats:
        Z = np.empty((X.shape[0], self.width), np.float32)
        end = len(self.numbers.columns) + len(self.numbers.gaps)
        size = max(_BLOCK_CELLS // X.shape[1], 16)
        for start in range(0, len(Z), size):
            Z[start : start + size, :end] = self.numbers.apply(X[start : start + size])
        if self.encodings:
            Z[:, end:] = encode(self.encodings, X, self.columns, targets, np.float32)
        return Z

    def fields(self) -> Fields:
        encodings = [encoding._asdict() for encoding in self.encodings]
        return {"numbers": self.numbers._asdict(), "encodings": encodings}


class SparseFeatures(NamedTuple):
    """The commonest columns with two entries or more. An entry becomes ``asinh(x / knee)``, so 0 stays 0."""

    columns: Indices
    knees: Doubles

    @classmethod
    def learn(cls, data: TrainingSet, most_columns: float) -> tuple["SparseFeatures", Any]:
        X = data.X
        nonzero = X.data != 0
        columns, logs = X.indices[nonzero], np.log(abs(X.data[nonzero]), dtype=np.float64)
        overall = logs.mean() if len(logs) else 0.0
        sums, counts = (np.bincount(columns, weights, X.shape[1]) for weights in (logs - overall, None))
        n_kept = int(min(float((counts > 1).sum()), most_columns, _MOST_SCORED_COLUMNS / data.n_classes))
        kept = np.sort(np.argsort(-counts, kind="stable")[:n_kept])
        offsets, most = sums[kept] / counts[kept], np.log(_SPARSE_SPREAD)
        features = cls(kept, np.exp(overall + offsets - offsets.clip(-most, most)).clip(np.finfo(float).tiny))
        return features, features.apply(X)

    @property
    def width(self) -> int:
        return len(self.knees)

    def apply(self, X: Any) -> Any:
        X = sparse.csr_array(X)[:, self.columns]
        values = _compress(X.data, np.zeros(1), self.knees[X.indices])
        return sparse.csr_array((values, X.indices, X.indptr), X.shape)

    def fields(self) -> Fields:
        return self._asdict()


Features = DenseFeatures | SparseFeatures


def stored_features(stored: Fields, columns: tuple[Column, ...]) -> Features:
    if "knees" in stored:
        kept = stored_array(stored["columns"], "the columns", np.int64, (None,), low=0, high=len(columns) - 1)
        return SparseFeatures(kept, stored_array(stored["knees"], "the knees", np.float64, kept.shape, low=0))
    numbers = Numbers(**stored["numbers"])
    for positions in numbers.columns, numbers.gaps:
        stored_array(positions, "a list of columns", np.int64, (None,), low=0, high=len(columns) - 1)
    for values in numbers.medians, numbers.knees, numbers.means, numbers.factors:
        stored_array(values, "a scaling", np.float64, numbers.columns.shape, finite=True)
    return DenseFeatures(columns, numbers, [stored_encoding(entry, columns) for entry in stored["encodings"]])
