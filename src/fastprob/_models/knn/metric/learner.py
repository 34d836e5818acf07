"""The transformer that learns a metric."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastprob._estimator.base import Estimator
from fastprob._estimator.progress import progress
from fastprob._estimator.scaling import standardization
from fastprob._estimator.training import TrainingSet, training_set
from fastprob._estimator.tuning import Repeats, Split, repeats_in, tuning_curve
from fastprob._judging.distribution import Distribution
from fastprob._models.knn.metric.descent import Maps, descend, first_axes
from fastprob._models.knn.metric.objective import Rows
from fastprob._models.knn.metric.sampling import choose_splits
from fastprob._native.blas import gemm
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import Doubles, Floats, check_auto_or_integer, check_random_state

# A step's cost grows with the map's width.
_MOST_COMPONENTS = 64
# In standard deviations. Training sees values clipped to the first, since a far row's gradient grows with
# the square of its distance. The second keeps mapped rows, and their squares, inside float32's range.
_LARGEST_TRAINED, _LARGEST_MAPPED = 8, 1e12
_CHUNK_VALUES = 2**17


class CrossFit(NamedTuple):
    """What a fit knows beyond its map. Each split's own map has not seen the split's held-out rows."""

    repeats: Repeats
    splits: list[Split]
    maps: list[Floats]


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Learn a linear map under which rows of one class lie near each other.

    The map minimises soft-kNN's leave-one-out cross-entropy (neighbourhood components analysis), and stops
    when held-out rows gain no more. It does not depend on the columns' units, and it shrinks the columns
    that say nothing about the labels. Time is at most linear in the rows.

    Parameters
    ----------
    n_components : "auto" or int
        The number of output columns, at most that of the input. "auto" keeps them all, up to 64.
    cv : int, splitter or list of splits, optional
        By default a fifth of the rows or less is held out to decide when to stop, and on a small table each
        fifth in turn. Copies of a row are held out with it. Pass `cv` for time series and groups. Each
        split trains a map, and the result is their mean.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    random_state : int, Generator or None
        Seeds the held-out rows and the minibatches.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : array of shape (n_components, d)
        The map, in the units of X: `transform` gives ``(X - center_) @ components_.T``.
    center_ : array of shape (d,)
        A point amid the training rows.
    feature_importances_ : array of shape (d,)
        Each column's share of the squared distances between mapped rows, if columns were uncorrelated.
    n_iter_ : int
        The number of minibatch steps that the map has had. With 0, it only standardises the columns.
    tuning_curve_ : dict of arrays
        The held-out "average_nll" after each number of steps, "n_iter".
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "center_", "feature_importances_", "n_iter_", "tuning_curve_", factors="_factors", map="_map"
    )

    center_: Doubles
    _factors: Doubles  # ``(X - center_) * _factors`` is standardised.
    _map: Floats  # float32 (d, n_components), of standardised rows.

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        cv: Any = None,
        class_weight: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.cv = cv
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    @property
    def components_(self) -> Doubles:
        """The map in the units of X: (n_components, d)."""
        model = self._snapshot()
        model._check_fitted()
        return model._map.T * model._factors

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the map from labelled rows. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Numeric features, in any units.
        y : array of shape (n,)
            Labels: text, integers or Booleans.
        sample_weight : array of shape (n,), optional
            Multiplies each row's vote and its loss. A row of weight 0 is removed.

        Returns
        -------
        self
        """
        if isinstance(y, Distribution):
            raise TypeError("MetricLearner takes no soft labels as y. Pass y.mode() instead.")
        with self._draft() as draft:
            draft._fit(
                training_set(draft._learn_features(X), y, sample_weight, class_weight=self.class_weight)
            )
        return self

    def transform(self, X: Any) -> Floats:
        """Return the mapped rows: (n, n_components), float32 if X is and otherwise float64."""
        model = self._snapshot()
        rows = model._queries(X)
        return model._apply(rows, model._map, rows.dtype)

    def _fit(self, data: TrainingSet) -> CrossFit:
        d = self.n_features_in_ = data.X.shape[1]
        count = check_auto_or_integer(self.n_components, "n_components", low=1, high=d)
        rng, repeats = check_random_state(self.random_state), repeats_in(data)
        self.center_, self._factors, _ = standardization(data.X)
        rows = self._training_rows(data, repeats)
        axes = first_axes(rows.X, count or min(d, _MOST_COMPONENTS), rng)
        splits = choose_splits(data, repeats, self.cv, rng)
        maps, self.n_iter_, steps, losses = Maps([axes], 0, [], [])
        if splits:
            with progress(self.verbose, "Learning the metric", unit="step") as advance:
                maps, self.n_iter_, steps, losses = descend(rows, splits, axes, rng, advance)
        self._map = np.mean(maps, axis=0)
        self.tuning_curve_ = tuning_curve(losses, n_iter=steps)
        spreads = rows.X[:: 1 + data.n_rows // 4096].var(axis=0, dtype=np.float64) * (self._map**2).sum(
            axis=1
        )
        self.feature_importances_ = spreads / (spreads.sum() or 1)
        return CrossFit(repeats, splits, maps)

    def _training_rows(self, data: TrainingSet, repeats: Repeats) -> Rows:
        X = np.empty(data.X.shape, np.float32)
        for chunk in _chunks(X):
            X[chunk] = self._standardized(data.X[chunk], _LARGEST_TRAINED)
        groups, own_shares = np.arange(data.n_rows), np.zeros(data.n_rows)
        if repeats.rule.has_repeats:
            groups, counts = repeats.observations()
            own_shares = 1 - 1 / counts[groups]
        labels, weights = data.encoded.astype(np.int32), np.ones(data.n_rows, np.float32)
        return Rows(X, labels, groups.astype(np.int32), weights, own_shares.astype(np.float32))

    def _apply(self, X: Floats, W: Floats, dtype: DTypeLike) -> Floats:
        """Map checked rows by W. Equal rows get equal bits, wherever they stand."""
        mapped = np.empty((len(X), W.shape[1]), dtype)
        for chunk in _chunks(X):
            mapped[chunk] = gemm(self._standardized(X[chunk], _LARGEST_MAPPED).astype(dtype, copy=False), W)
        return mapped

    def _standardized(self, X: Floats, largest: float) -> Doubles:
        with np.errstate(over="ignore", under="ignore"):
            values = X * self._factors
            values -= self.center_ * self._factors
        return values.clip(-largest, largest, out=values)

    @property
    def _n_features_out(self) -> int:
        return self._map.shape[1]

    def _restore_fitted(self, stored: Fields) -> None:
        d = self.n_features_in_
        self.center_ = stored_array(self.center_, "center_", np.float64, (d,), finite=True)
        self._factors = stored_array(self._factors, "the scaling", np.float64, (d,), finite=True)
        self._map = stored_array(self._map, "the map", np.float32, (d, None), finite=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _chunks(X: Floats) -> list[slice]:
    size = max(_CHUNK_VALUES // X.shape[1], 64)
    return [slice(start, start + size) for start in range(0, len(X), size)]
