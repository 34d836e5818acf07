"""The classification tree."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.progress import progress
from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import credit_absent_classes, repeats_in
from fastprob._models.tree.importances import feature_importances, split_credit
from fastprob._models.tree.structure import MAX_ROWS, Tree, grow, stored_tree
from fastprob._models.tree.text import render
from fastprob._models.tree.tuning import tune_shrinkage
from fastprob._native import tree as native
from fastprob._storage.stored import Fields, fields, stored_array
from fastprob._tables import Column, sum_by_source
from fastprob._validation.checks import (
    Doubles,
    Indices,
    check_auto_or_number,
    check_choice,
    check_flag,
    check_integer,
    check_number,
)


class TreeClassifier(ProbabilisticClassifier):
    """A decision tree with exact best splits, and a distribution in each leaf.

    It takes a pandas, Polars or Arrow table as it is, with text, dates and gaps. NaN is a missing value.

    Parameters
    ----------
    criterion : {"entropy", "gini"}
        The impurity that each split lowers most. Ties go to the first feature, then the lowest threshold.
    max_depth : int, optional
        By default the tree grows until no leaf can be split.
    min_samples_leaf : int
        The fewest rows in a leaf. A row of weight above 1 counts as that many rows.
    min_weight_fraction_leaf : float from 0 to 0.5
        The least share of the total weight in a leaf.
    shrinkage : "auto" or float, at least 0
        Scales the change in class frequencies from each parent to its child by ``w / (w + shrinkage)``,
        where ``w`` is the parent's weight. 0 gives the leaves' own frequencies. "auto" chooses by held-out
        log-likelihood, on up to four of five seeded folds.
    cv : int, splitter or list of splits, optional
        Replaces the seeded folds.
    classes : array, optional
        All the labels. One that the training rows lack counts as half a row.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The sorted labels.
    shrinkage_ : float
        The shrinkage in use.
    tuning_curve_ : dict of arrays
        With "auto": values of "shrinkage", and the held-out "average_nll" of each.
    feature_importances_ : array of shape (d,)
        Each feature's share of the fall in impurity on the training rows. A split that chance explains
        counts for next to nothing, unless `shrinkage` is 0.
    """

    __module__ = "fastprob"
    _stored_as_is = fields(
        "shrinkage_", "feature_importances_", class_totals="_class_totals", pseudo_count="_pseudo_count"
    )
    _takes_nan = _takes_tables = True
    _derived = ("_tree",)

    def __init__(
        self,
        *,
        criterion: str = "entropy",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        shrinkage: float | str = "auto",
        cv: Any = None,
        classes: ArrayLike | None = None,
        class_weight: Any = None,
        verbose: bool = False,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.shrinkage = shrinkage
        self.cv = cv
        self.classes = classes
        self.class_weight = class_weight
        self.verbose = verbose

    def apply(self, X: Any) -> Indices:
        """Return the number of the leaf that each row reaches. Nodes are numbered level by level."""
        model = self._snapshot()
        return model._descend(model._queries(X))

    def get_depth(self) -> int:
        """Return the number of splits on the longest path from the root to a leaf."""
        self._check_fitted()
        return int(self._tree.nodes["depth"][-1])

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        self._check_fitted()
        return (len(self._tree.nodes) + 1) // 2

    def to_text(
        self,
        *,
        max_depth: int | None = 5,
        feature_names: Sequence[str] | None = None,
        show_missing: bool = False,
    ) -> str:
        """Return the tree as indented rules, with each node's likeliest label, its probability and weight.

        Parameters
        ----------
        max_depth : int or None
            The deepest level to show. "..." marks a node whose children are left out.
        feature_names : sequence of str, optional
            By default the names of the training table's columns, or else x0, x1, ...
        show_missing : bool
            Mark the side that a missing value takes at each split.

        Returns
        -------
        str
        """
        model = self._snapshot()
        model._check_fitted()

        def describe(node: int) -> str:
            probs = np.exp(model._node_log_proba(np.array([node], np.int64))[0])
            label, weight = model.classes_[probs.argmax()], model._tree.nodes["weight"][node]
            return f"{label} (p={probs.max():.3f}, n={weight:.10g})"

        columns, depth = model._named_columns(feature_names), _depth_limit(max_depth)
        return render(model._tree, columns, describe, depth, check_flag(show_missing, "show_missing"))

    def _named_columns(self, names: Sequence[str] | None) -> Sequence[Column]:
        """Return `_columns`, with any other names that the caller gives the user's columns."""
        if names is None:
            return self._columns()
        if isinstance(names, str) or len(names) != self.n_features_in_:
            raise ValueError(f"feature_names must be a list of {self.n_features_in_} names, one a feature.")
        own, given = self._feature_names(), list(map(str, names))
        return [
            c._replace(name=given[c.source] + c.name.removeprefix(own[c.source])) for c in self._columns()
        ]

    def _fit(self, data: TrainingSet) -> None:
        shrinkage = check_auto_or_number(self.shrinkage, "shrinkage", low=0)
        columns = self._columns() if "_schema_" in vars(self) else ()
        grow_on = partial(
            grow,
            gini=check_choice(self.criterion, "criterion", ("entropy", "gini")) == "gini",
            max_depth=_depth_limit(self.max_depth),
            min_leaf=check_integer(self.min_samples_leaf, "min_samples_leaf", low=1, high=MAX_ROWS),
            min_share=check_number(
                self.min_weight_fraction_leaf, "min_weight_fraction_leaf", low=0, high=0.5
            ),
            categorical=np.array([column.n_categories > 0 for column in columns], bool),
            chance_weight=0.0 if shrinkage == 0 else 2 * data.pseudo_count,
        )
        repeats = None if shrinkage == 0 else repeats_in(data)
        with progress(self.verbose, "TreeClassifier", unit="tree") as advance:
            if shrinkage is None:
                assert repeats is not None
                shrinkage, self.tuning_curve_ = tune_shrinkage(data, repeats, self.cv, grow_on, advance)
            self._tree: Tree = grow_on(data, None)
            advance()
        self._class_totals, self._pseudo_count = data.class_totals, data.pseudo_count
        self.shrinkage_ = shrinkage
        credit = (
            1.0
            if repeats is None
            else split_credit(self._tree, shrinkage, repeats.effective_size(), data.X.shape[1], columns)
        )
        shares = feature_importances(self._tree, data.X.shape[1], credit)
        self.feature_importances_ = sum_by_source(shares, columns) if columns else shares

    def _node_log_proba(self, nodes: Indices) -> Doubles:
        """Return the log-probabilities that any nodes, leaves or not, would predict."""
        probs = native.distributions(self._tree, nodes, self.shrinkage_)
        if self.shrinkage_:
            log_probs = np.log(probs.clip(np.finfo(float).tiny, 1, out=probs), out=probs)
        else:
            with np.errstate(divide="ignore"):
                log_probs = np.log(probs, out=probs)
        if self._tree.nodes["n_counts"][0] == len(self.classes_):
            return log_probs
        return credit_absent_classes(log_probs, self._class_totals, self._pseudo_count)

    def _queries(self, X: Any) -> Any:
        """Leave a float matrix unchecked: `_descend` checks it in the pass that reads it anyway."""
        return X if self._is_float_matrix(X) else super()._queries(X)

    def _descend(self, X: Any, table: Doubles | None = None) -> Any:
        found = native.find_leaves(self._tree, X, None, table)
        if found is None:
            super()._queries(X)  # Raises the error that says where the infinity is.
        return found

    def _at_leaves(self, compute: Callable[[Indices], Doubles], X: Any) -> Doubles:
        """Return `compute` of each row's leaf. Where rows outnumber leaves, each leaf is computed once."""
        if len(X) <= len(self._tree.leaves):
            return compute(self._descend(X))
        return self._descend(X, compute(self._tree.leaves))

    def _log_proba(self, X: Any) -> Doubles:
        return self._at_leaves(self._node_log_proba, X)

    def _proba(self, X: Any) -> Doubles:
        return self._at_leaves(lambda leaves: np.exp(self._node_log_proba(leaves)), X)

    def _ranking(self, X: Any) -> list[Doubles]:
        return [self._log_proba(X), self._at_leaves(partial(native.preferences, self._tree), X)]

    def _fitted_fields(self) -> Fields:
        return self._tree.fields()

    def _restore_fitted(self, stored: Fields) -> None:
        stored_array(self.feature_importances_, "the importances", np.float64, (self.n_features_in_,))
        self._tree = stored_tree(stored, len(self.classes_), len(self._columns()))
        stored_array(self._class_totals, "the class totals", np.float64, self.classes_.shape, low=0)
        check_number(self.shrinkage_, "shrinkage_", low=0)


def _depth_limit(max_depth: int | None) -> int:
    return MAX_ROWS if max_depth is None else min(check_integer(max_depth, "max_depth", low=0), MAX_ROWS)
