"""Probabilities together with the classes that their columns stand for."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprob._kernels import log_softmax, top_k
from fastprob._storage.stored import Fields, Stored, fields, stored_array
from fastprob._validation.checks import (
    Doubles,
    Indices,
    as_array,
    as_floats,
    check_integer,
    check_number,
    warn,
)
from fastprob._validation.halves import as_logits, widened
from fastprob._validation.labels import Labels, as_classes, as_labels, columns_of, encode, is_one_label, quote
from fastprob._validation.rounding import rounding_error

# Rows from a float32 softmax over very many classes pass as they are.
_SUM_TOLERANCE = 1e-4
# So that 0.7 + 0.2, which rounds to just below 0.9, holds a mass of 0.9.
_MASS_TOLERANCE = 1e-12
_FEW_VALUES = 4096


class Distribution(Stored):
    """A probability distribution over classes for each row, which knows its columns' labels.

    It cannot be changed. ``p[rows]`` selects rows, and ``len(p)`` counts them.

    Parameters
    ----------
    probs : array of shape (n, K) or (K,)
        Each row sums to 1. With shape (K,) it is one distribution that stands for any number of
        rows, and results lack the row axis.
    classes : array of shape (K,)
        The label of each column, in any order.

    Examples
    --------
    >>> p = Distribution([[0.2, 0.8], [0.6, 0.4]], ["rain", "shine"])
    >>> p("rain")
    array([0.2, 0.6])
    >>> p(["shine", "rain"])
    array([0.8, 0.6])
    """

    __module__ = "fastprob"
    _stored_as_is = fields(classes="_classes", probs="_probs", log_probs="_log_probs")

    _classes: Labels
    _probs: Doubles
    _log_probs: Doubles | None  # If given, these also hold what underflows in `_probs`.

    def __init__(self, probs: ArrayLike, classes: ArrayLike) -> None:
        self._classes = as_classes(classes)
        self._probs = as_probabilities(_as_rows(probs, "probs", self._classes), "probs").copy()
        self._log_probs = None

    @classmethod
    def from_logits(cls, logits: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Return the softmax of scores of shape (..., K). Tiny probabilities keep their logarithms.

        `classes` defaults to the column numbers. Labels and results have the leading shape (...).
        """
        scores = widened(as_logits(logits))
        classes = as_classes(np.arange(scores.shape[-1]) if classes is None else classes)
        log_probs = log_softmax(_as_rows(scores, "logits", classes, most_axes=scores.ndim))
        if np.isnan(log_probs).any():
            raise ValueError("logits has a row with NaN, or with nothing but -inf.")
        return cls._from_log_probs(log_probs, classes)

    @classmethod
    def from_points(cls, labels: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Put all of each row's probability on its label. `classes` defaults to the sorted labels."""
        labels = as_labels(labels, "labels")
        classes = as_classes(encode(labels)[0] if classes is None else classes)
        columns = columns_of(labels, classes)
        if (columns < 0).any():
            raise ValueError(f"labels has values that classes lacks: {quote(labels[columns < 0])}.")
        return cls._unchecked((columns[:, None] == np.arange(len(classes))).astype(np.float64), classes)

    @classmethod
    def _from_log_probs(cls, log_probs: Doubles, classes: Labels) -> Self:
        return cls._unchecked(np.exp(log_probs), classes, log_probs)

    @classmethod
    def _unchecked(cls, probs: Doubles, classes: Labels, log_probs: Doubles | None = None) -> Self:
        self = cls.__new__(cls)
        self._classes, self._probs, self._log_probs = classes, probs, log_probs
        return self

    @property
    def classes(self) -> Labels:
        """The label of each column."""
        return _read_only(self._classes)

    @property
    def probs(self) -> Doubles:
        """The probabilities, as float64."""
        return _read_only(self._probs)

    @property
    def log_probs(self) -> Doubles:
        """Their natural logarithms."""
        if self._log_probs is None:
            self._log_probs = log_of(self._probs)
        return _read_only(self._log_probs)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `probs`."""
        return self._probs.shape

    def __call__(self, y: Any) -> Any:
        """Return each row's probability of `y`: one label for all rows, or one label a row.

        A label outside `classes` has probability 0, with a warning.
        """
        return self._pick(self._probs, self._columns(y), 0.0)

    def log_prob(self, y: Any) -> Any:
        """Return the natural logarithm of ``self(y)``."""
        return self._log_prob_at(self._columns(y))

    def entropy(self) -> Any:
        """Return each row's entropy, in nats."""
        return expectation(self._probs, -self.log_probs)

    def mode(self) -> Any:
        """Return each row's most probable label. A tie goes to the first of `classes`."""
        return self._classes[self._probs.argmax(axis=-1)]

    def top(self, k: int) -> Labels:
        """Return each row's `k` most probable labels, best first. Ties follow the order of `classes`."""
        k = check_integer(k, "k", low=1, high=len(self._classes))
        return self._classes[ranked_columns(self._probs.argmax(axis=-1), [self.log_probs], k)]

    def decide(self, costs: Any) -> Any:
        """Return each row's label of least expected cost.

        Parameters
        ----------
        costs : array of shape (K, K)
            ``costs[i, j]`` is the cost of deciding ``classes[j]`` when the truth is ``classes[i]``.
            A pandas table with the classes as its index and columns is read by label.
        """
        labels = self._classes.tolist()
        if hasattr(costs, "reindex") and set(costs.index) == set(costs.columns) == set(labels):
            costs = costs.reindex(index=labels, columns=labels)
        costs = as_floats(costs, "costs")
        if costs.shape != (len(labels),) * 2:
            raise ValueError(f"costs must have shape {(len(labels),) * 2}, but has shape {costs.shape}.")
        if not np.isfinite(costs).all():
            raise ValueError("costs must be finite.")
        return self._classes[(self._probs @ costs).argmin(axis=-1)]

    def smallest_set(self, mass: float) -> NDArray[np.bool_]:
        """Return a mask of the fewest classes that hold at least `mass` of each row's probability."""
        mass = check_number(mass, "mass", low=0, high=1)
        if mass == 1:
            return self.log_probs > -np.inf
        ranked, order = top_k(self._probs, len(self._classes))
        held = np.cumsum(ranked, axis=-1)
        mask = np.empty(self.shape, dtype=bool)
        np.put_along_axis(mask, order, held - ranked < mass * (1 - _MASS_TOLERANCE) * held[..., -1:], -1)
        return mask

    def sample(self, rng: np.random.Generator | int | None = None, size: int | None = None) -> Any:
        """Draw one label for each row. `rng` is a generator or a seed; `size` adds a first axis of draws."""
        draws = () if size is None else (check_integer(size, "size", low=0),)
        held = np.cumsum(self._probs, axis=-1)
        points = np.random.default_rng(rng).random((*draws, *self.shape[:-1], 1)) * held[..., -1:]
        return self._classes[(held <= points).sum(axis=-1)]

    def __len__(self) -> int:
        if self._probs.ndim == 1:
            raise TypeError("A single distribution has no rows.")
        return len(self._probs)

    def __getitem__(self, rows: Any) -> Self:
        rows = np.arange(len(self))[rows] if not isinstance(rows, int) else rows
        if np.ndim(rows) > 1:
            raise IndexError("A Distribution is indexed by rows only.")
        log_probs = None if self._log_probs is None else self._log_probs[rows]
        return self._unchecked(self._probs[rows], self._classes, log_probs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.probs, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        probs = np.array2string(
            self._probs, precision=4, separator=", ", threshold=60, prefix="Distribution("
        )
        return f"Distribution({probs}, classes=[{quote(self._classes)}])"

    def _restore(self, stored: Fields) -> None:
        shape = (*np.shape(self._probs)[:-1], len(as_classes(self._classes)))
        self._probs = stored_array(self._probs, "probs", np.float64, shape, low=0, finite=True)
        if self._log_probs is not None:
            self._log_probs = stored_array(self._log_probs, "log_probs", np.float64, shape)

    def _columns(self, y: Any, owner: str = "the model") -> Indices:
        """Return the column of one label, or of one label a row. It is -1 for an unknown label."""
        single = is_one_label(y)
        if not single and self._probs.ndim > 2:
            table, shape = as_array(y, "y"), self.shape[:-1]
            if table.shape != shape:
                raise ValueError(f"y has shape {table.shape}, but the rows of probabilities have {shape}.")
            return known_columns(as_labels(table.reshape(-1), "y"), self._classes, owner).reshape(shape)
        labels = as_labels((y.reshape(1) if hasattr(y, "reshape") else [y]) if single else y, "y")
        if not single and self._probs.ndim == 2 and len(labels) != len(self):
            raise ValueError(f"y has {len(labels)} labels, but there are {len(self)} rows of probabilities.")
        columns = known_columns(labels, self._classes, owner)
        return columns[0] if single else columns

    def _log_prob_at(self, columns: Indices) -> Any:
        if self._log_probs is None:
            return log_of(self._pick(self._probs, columns, 0.0))
        return self._pick(self._log_probs, columns, -np.inf)

    @staticmethod
    def _pick(table: Doubles, columns: Indices, unknown: float) -> Any:
        picked = (
            table[columns]
            if table.ndim == 1
            else table[(*np.indices(table.shape[:-1], sparse=True), columns)]
        )
        return np.where(columns < 0, unknown, picked)[()]


def _as_rows(values: ArrayLike, name: str, classes: Labels, most_axes: int = 2) -> Doubles:
    rows = as_floats(values, name)
    if not 1 <= rows.ndim <= most_axes or rows.shape[-1] != len(classes):
        raise ValueError(
            f"{name} must have a column for each of the {len(classes)} classes, but has shape {rows.shape}."
        )
    return rows.astype(np.float64, copy=False)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def as_probabilities(values: Any, name: str) -> Doubles:
    """Return float64 probabilities that sum to 1 along the last axis. Rounded rows are rescaled."""
    probs = as_floats(values, name).astype(np.float64, copy=False)
    if not probs.ndim:
        raise ValueError(f"{name} must have a probability for each class, but is one number.")
    if not (probs.min(initial=0) >= 0 and probs.max(initial=0) <= 1 + _SUM_TOLERANCE):
        raise ValueError(
            f"{name} must hold probabilities from 0 to 1, and no NaN. For scores or log-probabilities, "
            "use fastprob.Distribution.from_logits."
        )
    totals = np.einsum("...k->...", probs).reshape(-1)
    wrong = abs(totals - 1) > _SUM_TOLERANCE
    if not wrong.any():
        return probs
    rows, row = probs.reshape(len(totals), probs.shape[-1]), abs(totals - 1).argmax()
    if abs(totals[row] - 1) > rounding_error(rows[wrong]):
        raise ValueError(f"Each row of {name} must sum to 1, but row {row} sums to {totals[row]:.6g}.")
    return (rows / np.where(wrong, totals, 1)[:, None]).reshape(probs.shape)


def known_columns(labels: Labels, classes: Labels, owner: str) -> Indices:
    """Return `columns_of` the true labels, and warn of any that the classes lack."""
    columns = columns_of(labels, classes)
    if (columns < 0).any():
        warn(
            f"y has labels that {owner} never saw: {quote(labels[columns < 0])}. It knows {quote(classes)}. "
            "An unknown label has probability 0, and so an infinite loss. Mend its spelling, drop its rows, "
            "or declare it with classes= when you fit."
        )
    return columns


def log_of(probs: Doubles) -> Doubles:
    with np.errstate(divide="ignore"):
        return np.log(probs)


def expectation(probs: Doubles, values: Doubles) -> Any:
    """Sum probs * values along the last axis. Where the probability is 0, even an infinite value adds 0."""
    return (probs * np.where(probs > 0, values, 0)).sum(axis=-1) + 0.0  # Never -0.


def most_probable(log_probs: Doubles) -> Indices:
    """Return each row's ``exp(log_probs).argmax()``. Only a near tie, which exp may close, needs the exp."""
    if log_probs.size < _FEW_VALUES or log_probs.shape[1] < 4:
        return np.exp(log_probs).argmax(axis=1)
    values, columns = top_k(log_probs, 2)
    best, close = columns[:, 0].copy(), np.flatnonzero(~(values[:, 1] < values[:, 0] - 1e-14))
    best[close] = np.exp(log_probs[close]).argmax(axis=1)
    return best


def ranked_columns(first: Indices, keys: Sequence[NDArray[Any]], k: int) -> Indices:
    """Return each row's column `first`, then the k - 1 others with the largest keys.

    Later keys break the ties of earlier ones, and then the lower column wins.
    """
    # Finite, so that only `first` is at infinity.
    leading = np.minimum(keys[0], np.finfo(np.float64).max, dtype=np.float64)
    np.put_along_axis(leading, np.expand_dims(first, -1), np.inf, axis=-1)
    if len(keys) == 1:
        return top_k(leading, k)[1]
    return np.lexsort([np.negative(key, dtype=np.float64) for key in (*keys[:0:-1], leading)])[..., :k]
