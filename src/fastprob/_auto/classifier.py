"""The classifier that needs no arguments."""

import math
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._auto.blend import evidence_of
from fastprob._auto.clock import Clock
from fastprob._auto.features import DenseFeatures, Features, stored_features
from fastprob._auto.fitting import N_STEPS, Fit
from fastprob._auto.folds import affordable_rows, make_folds
from fastprob._auto.members import Member, stored_member
from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.progress import progress
from fastprob._estimator.training import TrainingSet, without_absent_classes
from fastprob._estimator.tuning import with_absent_classes
from fastprob._judging.report import Report
from fastprob._kernels import log_softmax
from fastprob._models.constant import ConstantClassifier
from fastprob._storage.stored import Fields, fields, require, stored_array
from fastprob._validation.checks import Doubles, check_number, check_random_state

# A sparse X is made dense, which more members take, if it is this narrow and its cells are this few.
_NARROW, _MOST_DENSE_CELLS = 500, 50_000_000
_BLOCK_CELLS = 2**23  # Of features and scores, in one block of a prediction.


class AutoClassifier(ProbabilisticClassifier):
    """Blend the library's models by out-of-fold likelihood. X may be a table with text, dates and gaps.

    It tries logistic regression, boosted trees, a network, kernel ridge and soft-kNN on the same folds,
    and keeps those that lower the held-out loss. X may also be an array, with NaN for gaps, or sparse.

    Parameters
    ----------
    time_limit : float, optional
        The seconds that `fit` may take, to within a tenth plus one. Members stop early or are left out, and
        a table that is too large for the time is sampled. Without it, a fit is deterministic.
    cv : int, splitter or list of splits, optional
        Replaces the seeded folds, for time series and groups.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    random_state : int, Generator, RandomState or None
        Seeds the folds and the members.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    weights_ : dict of name to float
        The weight of each member's log-probabilities. They need not add up to 1. With nothing to learn,
        the one member is "constant".
    report_ : Report
        The held-out scores of the "blend", of each member that was tried, and of the "constant". Its `notes`
        give each member's weight and what it adds, or why it was skipped, was dropped or failed.
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "weights_",
        "report_",
        class_totals="_class_totals",
        pseudo_count="_pseudo_count",
        log_prior="_log_prior",
        smoothing="_smoothing",
    )
    _derived = ("_features", "_members")
    _takes_nan = _takes_tables = _takes_sparse = True

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.time_limit = time_limit
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    @property
    def members_(self) -> dict[str, "AutoClassifier"]:
        """Each member of the blend by name, as a fitted classifier of its own that takes the same X."""
        model = self._snapshot()
        model._check_fitted()
        return {name: model._alone(name) for name in model.weights_}

    def _alone(self, name: str) -> "AutoClassifier":
        model = object.__new__(type(self))
        members = {key: member for key, member in self._members.items() if key == name}
        model.__dict__ = vars(self) | {"_members": members, "weights_": {name: 1.0}}
        return model

    def _learn_table(self, X: Any, sample_weight: Any = None) -> Any:
        self._started = monotonic()  # Reading the table counts toward the time limit.
        return super()._learn_table(X, sample_weight)

    def _fit(self, data: TrainingSet) -> None:
        limit = (
            None
            if self.time_limit is None
            else check_number(self.time_limit, "time_limit", low=0, strict=True)
        )
        clock, rng = Clock(limit, self.__dict__.pop("_started")), check_random_state(self.random_state)
        if (
            not isinstance(data.X, np.ndarray)
            and data.X.shape[1] <= _NARROW
            and math.prod(data.X.shape) <= _MOST_DENSE_CELLS
        ):
            data = replace(data, X=data.X.toarray())
        n_rows = data.n_rows
        data, splits = affordable_rows(
            data, self.cv, clock.most_rows(data.X.size / n_rows + data.n_classes), rng
        )
        self._class_totals, self._pseudo_count = data.class_totals, data.pseudo_count
        data = without_absent_classes(data)
        classes, data = data.classes, replace(data, classes=np.arange(data.n_classes))
        constant = ConstantClassifier()
        constant._fit(data)
        self._log_prior = constant._log_proba(np.empty((1, 0)))[0]

        folds = make_folds(data, splits, clock.most_held_out_scores(), rng)
        self._features: Features | None = None
        self._members: dict[str, Member] = {}
        if folds.judged and data.n_classes > 1:
            with progress(self.verbose, "AutoClassifier", N_STEPS, "step") as advance:
                fit = Fit(folds, self._columns(), self._log_prior, clock, advance)
                fitted = fit.run(vars(self).get("_schema_"), classes, rng)
            self._features, self._members, self.weights_, self._smoothing, self.report_ = fitted
        else:
            self.report_ = Report(
                {},
                best=None,
                n_rows=0,
                constant_nll=float(-(np.exp(self._log_prior) * self._log_prior).sum()),
            )
            self.report_.notes = {
                "blend": "the constant, since the rows are too few to judge a member, or of one class"
            }
        if data.n_rows < n_rows:
            self.report_.notes = {
                **self.report_.notes,
                "rows": f"time_limit allowed {data.n_rows:,} of the {n_rows:,}",
            }
        if not self._members:
            self._features, self.weights_, self._smoothing = None, {"constant": 1.0}, 0.0

    def _log_proba(self, X: Any) -> Doubles:
        scores = np.tile(self._log_prior, (X.shape[0], 1))
        if features := self._features:
            width = features.width if isinstance(features, DenseFeatures) else 0
            size = max(_BLOCK_CELLS // (width + len(self._log_prior)), 1)
            for start in range(0, len(scores), size):
                self._add_evidence(features, X[start : start + size], scores[start : start + size])
            log_softmax(scores, out=scores)
        return with_absent_classes(scores, self._class_totals, self._pseudo_count)

    def _add_evidence(self, features: Features, X: Any, scores: Doubles) -> None:
        if isinstance(features, DenseFeatures) and not isinstance(X, np.ndarray):
            X = X.toarray()
        scaled = None if all(member.reads_table for member in self._members.values()) else features.apply(X)
        for name, member in self._members.items():
            log_probs = member.log_proba(X if member.reads_table else scaled)
            evidence = evidence_of(log_probs, self._log_prior, self._smoothing)
            scores += self.weights_[name] * evidence

    def _fitted_fields(self) -> Fields:
        members = {name: member._asdict() for name, member in self._members.items()}
        return {"features": self._features and self._features.fields(), "members": members}

    def _restore_fitted(self, stored: Fields) -> None:
        totals = stored_array(self._class_totals, "the class totals", np.float64, self.classes_.shape, low=0)
        n_present, columns = int(np.count_nonzero(totals)), self._columns()
        self._log_prior = stored_array(
            self._log_prior, "the frequencies", np.float64, (n_present,), finite=True
        )
        self._features, self._members = None, {}
        if stored["members"]:
            self._features = stored_features(stored["features"], columns)
            for name, entry in stored["members"].items():
                self._members[name] = stored_member(entry, len(columns), self._features.width, n_present)
        require(list(self.weights_) == list(self._members or ["constant"]), "the weights name other members.")
        for number in (*self.weights_.values(), self._smoothing):
            check_number(number, "a weight", low=0)
