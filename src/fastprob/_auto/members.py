"""The candidates for the blend: which data each suits, and how it is fitted on the shared folds."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastprob._auto.folds import Splits
from fastprob._auto.kernel import KernelRidge, fit_kernel_ridge
from fastprob._estimator.progress import progress
from fastprob._estimator.training import TrainingSet
from fastprob._kernels import log_softmax
from fastprob._models.boosting.classifier import BoostedTreesClassifier
from fastprob._models.boosting.local_rows import LocalRows
from fastprob._models.knn import SoftKNNClassifier
from fastprob._models.knn.metric.learner import MetricLearner
from fastprob._models.linear import LogisticRegression
from fastprob._models.mlp.ensemble import fit_on_splits
from fastprob._storage.stored import Fields, require
from fastprob._tables import Schema
from fastprob._validation.checks import Doubles, Indices

_QUERIES_A_STEP = 1024


class Average(NamedTuple):
    """Fitted models of one kind. Their classes are numbered, and their log-probabilities averaged."""

    reads_table: bool  # Whether they take the table's matrix as it is, or else its scaled features.
    models: list[Any]
    shares: list[float]
    metric: MetricLearner | None = None  # It maps the features first.

    def log_proba(self, X: Any) -> Doubles:
        if self.metric is not None:
            X = self.metric.transform(X)
        if len(self.models) == 1:
            return self.models[0]._log_proba(X)
        total = sum(self.shares)
        scores: Any = sum(
            share / total * model._log_proba(X) for model, share in zip(self.models, self.shares, strict=True)
        )
        return log_softmax(scores, out=scores)

    def checked(self, width: int, n_classes: int) -> "Average":
        """Check a loaded member, whose models will read their features unchecked."""
        if self.metric is not None:
            require(self.metric.n_features_in_ == width, "a metric does not fit the features.")
            width = self.metric._n_features_out
        shapes = {(len(model._columns()), len(model.classes_)) for model in self.models}
        require(shapes == {(width, n_classes)}, "a member does not fit the features.")
        require(len(self.shares) == len(self.models) and min(self.shares) > 0, "a member's shares are wrong.")
        return self


Member = Average | KernelRidge


def stored_member(stored: Fields, n_columns: int, width: int, n_classes: int) -> Member:
    member = KernelRidge(**stored) if "dual" in stored else Average(**stored)
    return member.checked(n_columns if member.reads_table else width, n_classes)


class Shape(NamedTuple):
    n_rows: int
    n_classes: int
    n_columns: int  # Of the table's matrix.
    width: int  # Of the scaled features.
    is_sparse: bool


class Trial(NamedTuple):
    member: Member
    held_out: list[Doubles]  # The log-probabilities of the splits' held-out rows, in order, in pieces.


class Candidate:
    """In its methods `data.X` holds the scaled features, or with `reads_table` the table's matrix."""

    name: ClassVar[str]
    reads_table: ClassVar[bool] = False
    # Whether the member averages a model for each split, which is usable after every step. If not, the member
    # is one fit on all the rows.
    averages_folds: ClassVar[bool] = False
    stops_at: ClassVar[float] = math.inf  # The share of its turn after which it is asked to stop learning.

    def __init__(self, schema: Schema | None, rng: np.random.Generator) -> None:
        self.schema, self.rng = schema, rng

    def objection(self, shape: Shape) -> str | None:
        """Return why it does not suit the data, if so."""
        return None if shape.width else "no column varies"

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        raise NotImplementedError

    def extend(self, member: Member, data: TrainingSet, spare: Splits) -> Member:
        """Add a model for each further split."""
        more = self.try_out(data, spare).member
        assert isinstance(member, Average)
        assert isinstance(more, Average)
        return member._replace(models=member.models + more.models, shares=member.shares + more.shares)


def _weights_of(data: TrainingSet, rows: Indices) -> Doubles:
    """Return weights that leave only these rows, which spares a copy of them."""
    weights = np.zeros(data.n_rows)
    weights[rows] = 1 if data.weights is None else data.weights[rows]
    return weights


class Logistic(Candidate):
    """The penalty is tuned on the folds, and the member is one fit on all the rows."""

    name = "logistic"
    _TOL = 1e-3

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        model = LogisticRegression(standardize=False, tol=self._TOL, cv=splits)
        model.fit(data.X, data.encoded, data.weights)
        # No warm start: a fit that ends near its start would remember the held-out rows.
        part = LogisticRegression(model.lam_, standardize=False, tol=self._TOL, classes=data.classes)
        held_out = [
            part.fit(data.X, data.encoded, _weights_of(data, training))._log_proba(data.X[rows])
            for training, rows in splits
        ]
        return Trial(Average(False, [model.set_params(cv=None)], [1.0]), held_out)


class Boosted(Candidate):
    name, reads_table, averages_folds, stops_at = "boosted trees", True, True, 1.0
    _FEWEST_ROWS, _MOST_CLASSES, _MOST_ROUNDS = 40, 64, 5000
    _LEAF_ROWS, _MOST_SAMPLED_ROWS = 5, 5000  # Chosen on the tables that docs/auto.md lists.
    _MOST_TREE_COLUMNS = 20_000  # Columns times classes: a round searches that many histograms.

    def objection(self, shape: Shape) -> str | None:
        if shape.is_sparse:
            return "X is sparse"
        if shape.n_rows < self._FEWEST_ROWS:
            return f"{shape.n_rows} rows are too few to split"
        if (
            shape.n_classes > self._MOST_CLASSES
            or shape.n_classes * shape.n_columns > self._MOST_TREE_COLUMNS
        ):
            return f"each round would grow {shape.n_classes:,} trees on {shape.n_columns:,} columns"
        return None

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        model = BoostedTreesClassifier(
            self._MOST_ROUNDS,
            min_samples_leaf=self._LEAF_ROWS,
            cv=splits,
            random_state=int(self.rng.integers(2**63)),
        )
        model.classes_, model.n_features_in_ = data.classes, data.X.shape[1]
        if self.schema:
            model._schema_, model.n_features_in_ = self.schema, len(self.schema.sources)
        # Among many rows, a sample for each tree only blurs the splits at rare values.
        model._fit_rows(
            LocalRows(data), **{"row_share": 1.0} if data.n_rows > self._MOST_SAMPLED_ROWS else {}
        )
        held_out = [
            model._member_log_proba(data.X[rows], i, len(splits)) for i, (_, rows) in enumerate(splits)
        ]
        return Trial(Average(True, [model.set_params(cv=None)], [float(len(splits))]), held_out)


class Network(Candidate):
    name, averages_folds, stops_at = "network", True, 1.0
    _UNITS = 128
    _MOST_DENSE_INPUTS, MOST_SPARSE_INPUTS = 4000, 10_000

    def objection(self, shape: Shape) -> str | None:
        if shape.width > (self.MOST_SPARSE_INPUTS if shape.is_sparse else self._MOST_DENSE_INPUTS):
            return f"each fold would train {shape.width * self._UNITS:,} weights"
        return super().objection(shape)

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        hidden = [self._UNITS] * (2 if isinstance(data.X, np.ndarray) else 1)
        models, held_out = fit_on_splits(data, splits, hidden, self.rng)
        return Trial(Average(False, models, [1.0] * len(models)), held_out)


class Kernel(Candidate):
    name = "kernel ridge"
    _MOST_ROWS, _MOST_CLASSES = 2000, 64

    def objection(self, shape: Shape) -> str | None:
        if shape.is_sparse:
            return "X is sparse"
        if shape.n_rows > self._MOST_ROWS:
            return f"it takes at most {self._MOST_ROWS:,} rows"
        if shape.n_classes > self._MOST_CLASSES:
            return f"it takes at most {self._MOST_CLASSES} classes"
        return super().objection(shape)

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        with progress(False, self.name) as advance:
            member, held_out = fit_kernel_ridge(data, splits, advance)
        return Trial(member, [held_out])


class Neighbors(Candidate):
    """Soft-kNN under a learned metric. Each fold learns a map, and all the rows vote under their mean."""

    name, stops_at = "soft kNN", 0.4  # The rest is for the held-out rows' votes.
    _SMOOTHING_ROWS = 0.3
    _MOST_ROWS = 200_000

    def objection(self, shape: Shape) -> str | None:
        if shape.is_sparse:
            return "X is sparse"
        if shape.n_rows > self._MOST_ROWS:
            return f"each prediction would search {shape.n_rows:,} rows"
        return super().objection(shape)

    def try_out(self, data: TrainingSet, splits: Splits) -> Trial:
        metric = MetricLearner(cv=splits, random_state=int(self.rng.integers(2**63)))
        maps, held_out = metric._fit(data).maps, []
        # The map's own scale is the bandwidth.
        model = SoftKNNClassifier(1.0, smoothing=self._SMOOTHING_ROWS / data.n_rows, classes=data.classes)
        with progress(False, self.name) as advance:
            for (training, rows), own_map in zip(splits, maps, strict=True):
                mapped = metric._apply(data.X, own_map, np.float32)
                model.fit(mapped, data.encoded, _weights_of(data, training))
                for start in range(0, len(rows), _QUERIES_A_STEP):
                    advance()
                    held_out.append(model._log_proba(mapped[rows[start : start + _QUERIES_A_STEP]]))
        model.fit(metric.transform(data.X), data.encoded, data.weights)
        return Trial(Average(False, [model], [1.0], metric.set_params(cv=None)), held_out)


# In the order of their turns: under a time limit, the first ones matter most.
CANDIDATES: tuple[type[Candidate], ...] = (Logistic, Boosted, Network, Kernel, Neighbors)
