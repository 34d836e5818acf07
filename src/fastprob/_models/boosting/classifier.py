"""The boosted-trees classifier."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.progress import progress
from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import tuning_curve
from fastprob._models.boosting.forest import shapley_values, stored_forest
from fastprob._models.boosting.importances import feature_importances
from fastprob._models.boosting.local_rows import LocalRows
from fastprob._models.boosting.plan import Plan
from fastprob._models.boosting.settings import MAX_ROWS, default_settings, monotonic_signs
from fastprob._models.boosting.training import Rows, boost
from fastprob._native import boosting as native
from fastprob._native import kernels
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._validation.checks import (
    Doubles,
    check_auto_or_integer,
    check_auto_or_number,
    check_flag,
    check_integer,
    check_random_state,
    warn,
)


class BoostedTreesClassifier(ProbabilisticClassifier):
    """Gradient-boosted trees, fitted by cross-entropy. X may be a table with text, dates and gaps.

    By default it boosts one model on each of five folds, stops where their held-out likelihood is best, and
    averages their scores. The "auto" settings follow the number of rows.

    Parameters
    ----------
    n_estimators : "auto" or int
        The number of rounds, or with `early_stopping` the most. A round grows one tree, or with more than
        two classes one for each.
    learning_rate : "auto" or float, above 0 and at most 1
        The share of each tree's Newton step that is taken.
    max_leaf_nodes : "auto" or int from 2 to 256
        The most leaves in a tree.
    min_samples_leaf : int
        The fewest rows in a leaf. A row of weight above 1 counts as that many rows.
    lam : "auto" or float, at least 0
        The L2 penalty on the leaves' steps, beside the sum of the rows' losses.
    early_stopping : bool
        If false, one model learns from all the rows and columns, and "auto" means 100 rounds of 31 leaves at
        a rate of 0.1.
    monotonic : dict by column, or array of shape (d,), optional
        1 where the probability of ``classes_[1]`` must not fall as the column rises, -1 where it must not
        rise, and 0 elsewhere. For two classes only.
    cv : int, splitter or list of splits, optional
        Replaces the seeded folds. Each split gives one of the averaged models.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    random_state : int, Generator, RandomState or None
        Seeds the folds, and the draws of rows, columns and cuts.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    n_estimators_, learning_rate_, max_leaf_nodes_, lam_
        The settings in use.
    tuning_curve_ : dict of arrays
        The learning curve: "n_estimators", and the held-out "average_nll" after each round that was tried.
    feature_importances_ : array of shape (d,)
        Each column's share of the gain of all splits. One that chance explains counts for next to nothing.
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "n_estimators_", "learning_rate_", "max_leaf_nodes_", "lam_", "feature_importances_"
    )
    _derived = ("_predictor",)
    _takes_nan = _takes_tables = _takes_soft_labels = True

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str = "auto",
        min_samples_leaf: int = 20,
        lam: float | str = "auto",
        early_stopping: bool = True,
        monotonic: Any = None,
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.lam = lam
        self.early_stopping = early_stopping
        self.monotonic = monotonic
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    def decision_function(self, X: Any) -> Doubles:
        """Return the summed scores: (n, K), or for two classes the log-odds of ``classes_[1]``, (n,)."""
        model = self._snapshot()
        rows = model._queries(X)
        return model._by_class(model._predictor.scores(rows))

    def contributions(self, X: Any) -> Doubles:
        """Return what each column adds to each row's score: exact Shapley values (path-dependent TreeSHAP).

        Returns
        -------
        array of shape (n, d + 1) for two classes, and otherwise (n, K, d + 1)
            The columns are those of the fit, in its order. The last entry is the base value, the mean score
            of the training rows. Along the last axis the entries add up to `decision_function(X)`.
        """
        model = self._snapshot()
        rows = model._queries(X)
        sources = np.array([column.source for column in model._columns()], np.int64)
        return model._by_class(shapley_values(model._predictor, rows, sources, model.n_features_in_))

    def _by_class(self, by_score: Doubles) -> Doubles:
        return by_score[:, 0] if len(self.classes_) == 2 else by_score

    def _log_proba(self, X: Any) -> Doubles:
        return self._normalized(self._predictor.scores(X))

    def _member_log_proba(self, X: Any, number: int, n_members: int) -> Doubles:
        """Return `_log_proba` of the member that learned from one split alone."""
        return self._normalized(native.Predictor(self._predictor.forest.member(number, n_members)).scores(X))

    def _normalized(self, scores: Doubles) -> Doubles:
        if len(self.classes_) == 2:
            log_odds, scores = scores, np.zeros((len(scores), 2))
            scores[:, 1:] = log_odds
        kernels.normalize(kernels.LOG_SOFTMAX, scores, scores, 1, 2)
        return scores

    def _given_settings(self) -> dict[str, Any]:
        """Check the parameters, and return those of `Settings` that are not "auto"."""
        given = {
            "n_rounds": check_auto_or_integer(self.n_estimators, "n_estimators", low=1),
            "learning_rate": check_auto_or_number(self.learning_rate, "learning_rate", low=0, high=1),
            "max_leaves": check_auto_or_integer(
                self.max_leaf_nodes, "max_leaf_nodes", low=2, high=native.MAX_LEAVES
            ),
            "min_leaf": check_integer(self.min_samples_leaf, "min_samples_leaf", low=1, high=MAX_ROWS),
            "lam": check_auto_or_number(self.lam, "lam", low=0),
        }
        if given["learning_rate"] == 0:
            raise ValueError("learning_rate must be above 0.")
        return {name: value for name, value in given.items() if value is not None}

    def _fit(self, data: TrainingSet) -> None:
        self._fit_rows(LocalRows(data))

    def _fit_rows(self, rows: Rows, **settings_to_fix: Any) -> None:
        given, columns, summary = self._given_settings() | settings_to_fix, self._columns(), rows.summary
        n_rows, n_classes = summary.n_rows, len(summary.class_totals)
        stops_early, rng = (
            check_flag(self.early_stopping, "early_stopping"),
            check_random_state(self.random_state),
        )
        monotonic = monotonic_signs(self.monotonic, self._feature_names(), columns)
        if monotonic.any() and n_classes > 2:
            raise ValueError(f"monotonic needs two classes, but y has {n_classes}.")
        if n_rows > MAX_ROWS:
            raise ValueError(f"X may have at most {MAX_ROWS} rows for boosted trees.")

        n_splits, n_observations = rows.hold_out(self.cv, rng) if stops_early else (0, n_rows)
        stops_early = n_splits > 0
        settings = default_settings(n_rows, len(columns), n_classes, n_observations, stops_early)._replace(
            **given
        )
        plan = Plan(
            summary,
            settings,
            rows.binning(columns),
            is_categorical=np.array([column.n_categories > 0 for column in columns]),
            monotonic=monotonic,
            totals=rows.member_totals(settings.min_leaf),
            seed=int(rng.integers(2**63)),
        )
        total = None if stops_early else settings.n_rounds
        with progress(self.verbose, "BoostedTreesClassifier", total, "round") as advance:
            result = boost(rows, plan, stops_early, advance)
        if stops_early and "n_rounds" not in given and result.n_rounds == settings.n_rounds:
            message = (
                f"The held-out loss was still falling after {result.n_rounds} rounds. Raise learning_rate."
            )
            warn(message, ConvergenceWarning)

        self._predictor = native.Predictor(result.forest)
        self.n_estimators_, self.learning_rate_ = result.n_rounds, settings.learning_rate
        self.max_leaf_nodes_, self.lam_ = settings.max_leaves, settings.lam
        self.tuning_curve_ = tuning_curve(result.losses, n_estimators=np.arange(len(result.losses)) + 1)
        self.feature_importances_ = feature_importances(
            result.forest, result.gains, n_observations * settings.row_share, columns
        )

    def _fitted_fields(self) -> Fields:
        return self._predictor.forest.fields()

    def _restore_fitted(self, stored: Fields) -> None:
        stored_array(self.feature_importances_, "feature_importances_", np.float64, (self.n_features_in_,))
        n_scores = 1 if len(self.classes_) == 2 else len(self.classes_)
        self._predictor = native.Predictor(stored_forest(stored, n_scores, len(self._columns())))
