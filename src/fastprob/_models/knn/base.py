"""What kNN and soft-kNN share: keeping the rows, adding to them, and answering queries in batches."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import PredefinedSplit

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._estimator.batches import Batch, LabelEncoding, LabelTotals, add_totals, splits_of
from fastprob._estimator.progress import progress
from fastprob._estimator.tuning import tuning_curve
from fastprob._index import METRICS, NeighborIndex, as_row_numbers, classifier_index, segments_of
from fastprob._models.knn.familiarity import nearest_distances
from fastprob._models.knn.held_out import Source, Splits
from fastprob._models.knn.metric.learner import MetricLearner
from fastprob._models.knn.metric.records import LEARNED, learn_records
from fastprob._models.knn.records import Records
from fastprob._models.knn.tuning import Trial, Tuner
from fastprob._storage.stored import Fields, fields, require, stored_array
from fastprob._validation.checks import (
    Doubles,
    Floats,
    Indices,
    check_auto_or_number,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    warn,
)
from fastprob._validation.features import name_attributes
from fastprob._validation.labels import Labels, as_classes, columns_of, encode, join_labels, quote

# For "auto" with a single row, where nothing can be held out.
_UNTUNED = Trial(np.nan, n_neighbors=1, bandwidth=1.0, smoothing=0.5)
# How many neighbours and class scores a batch of queries may have, which bounds its memory.
BATCH_VALUES = 2**20
_PROGRESS_STEPS, _FEWEST_QUERIES_A_STEP = 50, 1024
# A stream is tuned at sizes in this ratio, so all its tunings cost about 1.5 times the last.
_GROWTH_TO_TUNE = 3
# A fit on fewer rows than tuning's first search asks for is taken as the start of a stream.
_FEWEST_ROWS_OF_A_FIT = 32
# The best k grows about as the square root of the rows, so here it has tripled.
_GROWTH_TO_WARN = 10


class Votes(NamedTuple):
    """Each query's nearest training rows, nearest first, as arrays (n, k)."""

    indices: Indices
    labels: Labels
    distances: Doubles
    shares: Doubles


Votes.__module__ = "fastprob"


class RecordClassifier(ProbabilisticClassifier):
    """A classifier that keeps its training rows. A subclass writes `_settings`, `_trials` and `_rule`."""

    _stored_as_is = fields(
        "smoothing_",
        "metric_learner_",
        all_natural="_all_natural_",
        class_totals="_class_totals",
        removed_rows="_removed",
        is_stream="_is_stream",
        n_reviewed="_n_reviewed",
        tuned_on_one_class="_tuned_on_one_class",
    )
    _derived = ("_records", "_seen")

    metric: str
    smoothing: float | str
    cv: Any
    verbose: bool

    smoothing_: float
    metric_learner_: MetricLearner  # With a learned metric only. The records are then of mapped rows.
    _all_natural_: bool | None = None  # With a learned metric: whether the rows' repeats are natural.
    _records: Any  # `Records`, or their like on a cluster.
    _removed: Indices  # For each row that was forgotten or had no weight, how many records come before it.
    _seen: LabelTotals
    _class_totals: Doubles
    _is_stream: bool  # Whether "auto" settings follow the rows as they grow.
    _n_reviewed: int  # How many records there were when the settings were last tuned, or warned of.
    _tuned_on_one_class: bool

    def _settings(self, n_records: int) -> dict[str, Any]:
        """Return the checked settings that may be tuned, with None for "auto". The main one is first."""
        return {"smoothing": check_auto_or_number(self.smoothing, "smoothing", low=0, high=1)}

    def _trials(self, tuner: Tuner, settings: dict[str, Any]) -> list[Trial]:
        raise NotImplementedError

    def _rule(self) -> Any:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Build at once whatever would otherwise make the answers depend on the queries so far."""

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the rows, and tune what is "auto". If this fails, the model stays as it was.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Numeric features.
        y : array of shape (n,)
            Labels: text, integers or Booleans.
        sample_weight : array of shape (n,), optional
            Multiplies each row's vote. A row of weight 0 is removed.

        Returns
        -------
        self
        """
        with self._update_lock(), self._draft() as draft:
            draft._fit_rows(X, y, sample_weight, None)
            draft._is_stream = draft._is_too_small_to_tune() and self.metric != LEARNED
            draft._prepare()
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows, also of new labels. If this fails, the model stays as it was.

        After `fit`, the tuned values are kept. A model that starts with `partial_fit`, or with a `fit` on
        under 32 rows or on one class, tunes them again each time its rows have tripled.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array, optional
            Labels to expect. It is never needed, and later rows may bring others.

        Returns
        -------
        self
        """
        expected = None if classes is None else as_classes(classes)
        with self._update_lock(), self._draft(keep_fitted=True) as draft:
            if draft.__sklearn_is_fitted__():
                draft._add_rows(X, y, sample_weight, expected)
                draft._review_settings()
            elif self.metric == LEARNED:
                raise ValueError(
                    f'metric="{LEARNED}" learns its map in fit. Call fit first, and then partial_fit.'
                )
            else:
                draft._fit_rows(X, y, sample_weight, expected)
                draft._is_stream = True
            draft._prepare()
        return self

    def forget(self, numbers: ArrayLike) -> Self:
        """Remove training rows. The other rows keep their numbers, and the model its classes and settings.

        Parameters
        ----------
        numbers : array of int
            As in `kneighbors`: they count all rows given to `fit` and `partial_fit`. A row that is gone
            already, or had no weight, is passed over.

        Returns
        -------
        self
        """
        with self._update_lock(), self._draft(keep_fitted=True) as draft:
            draft._check_fitted()
            draft._forget_rows(np.unique(as_row_numbers(numbers)))
            draft._prepare()
        return self

    def familiarity(self, X: Any) -> Doubles:
        """Return the share of training rows that lie at least as far from their nearest row as each query.

        It is in (0, 1]. Rejecting the queries under 0.05 loses about 5% of those that are like the training
        rows. The first call after a change to the rows also searches for a sample of 2,048 of them.
        """
        model = self._snapshot()
        rows, usual = model._queries(X), nearest_distances(model._records, model._all_natural_)
        return model._in_batches(rows, lambda records, Q: records.nearest(Q, 1), usual.familiarity, 8)

    def predict_list(self, X: Any, k: int) -> Labels:
        """Return each row's `k` most probable labels, best first: (n, k). Column 0 is `predict(X)`.

        Classes that smoothing makes equal follow their unsmoothed votes, and then their nearest rows.
        """
        model = self._snapshot()
        rows = model._queries(X)
        k, rule = check_integer(k, "k", low=1, high=len(model.classes_)), model._rule()
        ask, answer = partial(rule.list_evidence, length=k), partial(rule.ranking, length=k)
        return model.classes_[model._in_batches(rows, ask, answer, rule.values_per_query + 32 * k)]

    def _queries(self, X: Any) -> Any:
        rows, learner = super()._queries(X), self.__dict__.get("metric_learner_")
        return rows if learner is None else learner._apply(rows, learner._map, np.float32)

    def _log_proba(self, X: Floats) -> Doubles:
        rule = self._rule()
        return self._in_batches(X, rule.evidence, rule.log_proba, rule.values_per_query)

    def _proba(self, X: Floats) -> Doubles:
        rule = self._rule()

        def answer(evidence: Any) -> Doubles:  # While the batch is in the cache.
            log_probs = rule.log_proba(evidence)
            return np.exp(log_probs, log_probs)

        return self._in_batches(X, rule.evidence, answer, rule.values_per_query)

    def _best_columns(self, X: Floats) -> Indices:
        rule = self._rule()
        return self._in_batches(X, rule.evidence, rule.best_columns, rule.values_for_best)

    def _in_batches(self, X: Floats, ask: Callable, answer: Callable, values_per_query: int) -> np.ndarray:
        size = max(BATCH_VALUES // values_per_query, 1)
        if self.verbose:
            size = min(size, max(len(X) // _PROGRESS_STEPS, _FEWEST_QUERIES_A_STEP))
        with progress(self.verbose, "Predicting", len(X), "row") as advance:
            out = first = answer(ask(self._records, X[:size]))
            advance(len(first))
            if len(X) > size:
                out = np.empty((len(X), *first.shape[1:]), first.dtype)
                out[:size] = first
            for start in range(size, len(X), size):
                out[start : start + size] = answer(ask(self._records, X[start : start + size]))
                advance(min(size, len(X) - start))
        return out

    def _kneighbors(self, X: Any, k: int, return_distance: bool) -> Any:
        return_distance = check_flag(return_distance, "return_distance")
        k = check_integer(k, "n_neighbors", low=1, high=len(self._records) - (X is None))
        distances, ids = self._records.index.search(None if X is None else self._queries(X), k)
        indices = row_numbers(ids, self._removed)
        return (distances, indices) if return_distance else indices

    def _explain(self, X: Any, count: int) -> Votes:
        rule = self._rule()
        return votes(
            rule, self.classes_, self._removed, rule.share_evidence(self._records, self._queries(X), count)
        )

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, expected: Any) -> None:
        if check_choice(self.metric, "metric", (*METRICS, LEARNED)) == LEARNED:
            return self._fit_mapped_rows(self._learn_features(X), y, sample_weight)
        index = classifier_index(X, self.metric)  # It checks X in the pass that copies it.
        self.n_features_in_ = index.n_features
        self.__dict__.update(name_attributes(X))
        batch = Batch(y, sample_weight, len(index))
        encoding = self._learn_classes(batch.seen, expected)
        rows = batch.encode(encoding)
        if rows.kept is not None:
            index = NeighborIndex(
                segments_of(index).take(np.flatnonzero(rows.kept)), metric=self.metric, copy=False
            )
        labels = rows.encoded.astype(np.int32)
        self._records = Records(self.metric, index, labels, encoding.class_factors, rows.sample_weights)
        self._removed = rows.removed_rows()
        self._tune()

    def _fit_mapped_rows(self, X: Floats, y: Any, sample_weight: Any) -> None:
        batch = Batch(y, sample_weight, len(X))
        encoding = self._learn_classes(batch.seen)
        rows = batch.encode(encoding)
        self._settings(len(rows.encoded))  # A bad one should not wait for the map.
        self._removed = rows.removed_rows()
        self.metric_learner_ = MetricLearner(cv=self.cv, verbose=self.verbose)
        self._records, self._all_natural_, sources = learn_records(self.metric_learner_, X, rows, encoding)
        self._tune(sources)

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, expected: Any) -> None:
        X = self._queries(X)
        batch = Batch(y, sample_weight, len(X))
        encoding, old = self._make_room(batch.seen, expected)
        rows = batch.encode(encoding)
        weights = None
        if old.sample_weights is not None or rows.sample_weights is not None:
            added = np.ones(len(rows.encoded)) if rows.sample_weights is None else rows.sample_weights
            weights = np.concatenate([old.explicit_sample_weights(), added])
        labels = np.concatenate([old.labels, rows.encoded], dtype=np.int32, casting="same_kind")
        index = copy.copy(old.index)
        index.add(X if rows.kept is None else X[rows.kept])
        self._records = replace(old, index=index, labels=labels, sample_weights=weights)
        self._removed = np.concatenate([self._removed, len(old) + rows.removed_rows()])

    def _forget_rows(self, numbers: Indices) -> None:
        old, gone = self._records, self._removed + np.arange(len(self._removed))
        if len(unknown := numbers[(numbers < 0) | (numbers >= len(old) + len(gone))]):
            raise ValueError(
                f"numbers has {unknown[0]}, but the rows are numbered 0 to {len(old) + len(gone) - 1}."
            )
        numbers = np.setdiff1d(numbers, gone)
        if len(numbers) == len(old):
            raise ValueError("numbers names every training row, and a model needs at least one.")
        records = old.without(numbers - np.searchsorted(gone, numbers))
        totals = np.bincount(records.labels, records.sample_weights, len(self.classes_))
        columns = columns_of(self._seen.labels, self.classes_)
        has_records = (columns >= 0) & (self._class_totals[columns] > 0)
        seen = LabelTotals(self._seen.labels, np.where(has_records, totals[columns], self._seen.totals))
        self._records = replace(records, class_factors=self._learn_classes(seen, self.classes_).class_factors)
        gone = np.union1d(gone, numbers)
        self._removed = gone - np.arange(len(gone))
        self._settings(len(records))  # Too few rows may be left for a given k.

    def _make_room(self, seen: LabelTotals, expected: Labels | None) -> tuple[LabelEncoding, Any]:
        """Learn the classes of more rows. Return their encoding, and the records so far under it."""
        old_classes = self.classes_
        encoding = self._learn_classes(add_totals([self._seen, seen]), expected, old_classes)
        columns = columns_of(old_classes, encoding.classes)
        if columns.min() < 0:
            raise ValueError(f"classes has lost {quote(old_classes[columns < 0])} since the fit. Fit again.")
        return encoding, self._records.reencoded(columns, encoding.class_factors)

    def _learn_classes(self, seen: LabelTotals, *expected: Labels | None) -> LabelEncoding:
        """Set the classes: those declared, or else those with rows and those expected."""
        classes, known = self.classes, [labels for labels in expected if labels is not None]
        if classes is None and known:
            classes = encode(join_labels([seen.labels, *known]))[0]
        encoding = LabelEncoding(seen, classes, self.class_weight)
        self._seen, self.classes_, self._class_totals = seen, encoding.classes, encoding.class_totals
        return encoding

    def _tune(self, sources: Callable[[], list[Source]] | None = None) -> None:
        """Set the fitted settings, by default from the records as they are."""
        settings = self._settings(len(self._records))
        tuned = [name for name, value in settings.items() if value is None]
        trials = []
        if tuned and len(self._records) > 1:
            held_out = (sources or self._sources)()
            with progress(self.verbose, "Tuning", unit="search") as advance:
                tuner = Tuner(held_out, self._width, settings["smoothing"], advance)
                trials = self._trials(tuner, settings)
        best = min(trials, default=_UNTUNED)
        for name, value in settings.items():
            setattr(self, f"{name}_", getattr(best, name) if value is None else value)
        self._note_review()
        if tuned:
            columns = {name: [getattr(trial, name) for trial in trials] for name in tuned}
            self.tuning_curve_ = tuning_curve([trial.average_nll for trial in trials], **columns)

    def _sources(self) -> list[Source]:
        if (splits := self._splits()) is None:
            return [Source.leave_one_out(self._records)]
        return [Source(self._records, *split) for split in splits]

    @property
    def _width(self) -> int:
        """The number of the records' columns."""
        learner = self.__dict__.get("metric_learner_")
        return self.n_features_in_ if learner is None else learner._n_features_out

    def _note_review(self) -> None:
        self._n_reviewed = len(self._records)
        self._tuned_on_one_class = int(np.count_nonzero(self._class_totals)) < 2

    def _is_too_small_to_tune(self) -> bool:
        return self._n_reviewed < _FEWEST_ROWS_OF_A_FIT or self._tuned_on_one_class

    def _review_settings(self) -> None:
        """After more rows, tune a stream's "auto" settings again, or say that a fit's are out of date."""
        if not hasattr(self, "tuning_curve_"):
            return
        growth = len(self._records) / self._n_reviewed
        has_second_class = self._tuned_on_one_class and np.count_nonzero(self._class_totals) > 1
        if self._is_stream and (growth >= _GROWTH_TO_TUNE or has_second_class) and self._can_split():
            self._tune()
        elif growth >= _GROWTH_TO_WARN:
            warn(
                f"The rows have grown from {self._n_reviewed} to {len(self._records)}, and partial_fit keeps "
                'the values that were chosen for "auto". Call fit on all the rows to choose again. A model '
                "that starts with partial_fit, and has no fixed splits in cv, does that by itself."
            )
            self._n_reviewed = len(self._records)

    def _can_split(self) -> bool:
        """Splits that name their rows say nothing of new ones, and a splitter may need more rows."""
        if np.iterable(self.cv) or isinstance(self.cv, PredefinedSplit):
            return False
        try:
            self._splits()
        except ValueError:
            return False
        return True

    def _splits(self) -> Splits | None:
        return (
            None
            if self.cv is None
            else splits_of(self.cv, self.classes_, self._records.encoded(), self._removed)
        )

    def _shared_rule_fields(self) -> tuple[float, Doubles, int]:
        return self.smoothing_, self._class_totals, len(self._records)

    def _fitted_fields(self) -> Fields:
        return {
            **self._records.fields(),
            "seen_labels": self._seen.labels,
            "seen_totals": self._seen.totals,
        }

    def _restore_fitted(self, stored: Fields) -> None:
        self._records = records = Records.from_fields(stored)
        shape = self.classes_.shape
        if (learner := self.__dict__.get("metric_learner_")) is not None:
            fits = isinstance(learner, MetricLearner) and learner.n_features_in_ == self.n_features_in_
            require(fits, "its learned metric is of other columns.")
        require(records.index.n_features == self._width, "its rows have the wrong width.")
        require(records.class_factors.shape == shape, "its rows have other classes.")
        self._class_totals = stored_array(
            self._class_totals, "the totals", np.float64, shape, low=0, finite=True
        )
        self._removed = stored_array(
            self._removed, "the removed rows", np.int64, (None,), low=0, high=len(records)
        )
        self._seen = LabelTotals(stored["seen_labels"], stored["seen_totals"])
        check_number(self.smoothing_, "smoothing_", low=0, high=1)
        if not hasattr(self, "_is_stream"):  # Format 1 lacks these, and counts as a fit on its rows.
            self._note_review()
            self._is_stream = self._is_too_small_to_tune()
        check_integer(self._n_reviewed, "the rows at the last tuning", low=1)


def votes(rule: Any, classes: Labels, removed_rows: Indices, evidence: tuple[Any, ...]) -> Votes:
    near, shares = rule.shares(*evidence)
    return Votes(
        row_numbers(near.ids, removed_rows),
        classes[near.labels],
        np.ascontiguousarray(near.distances),
        shares,
    )


def row_numbers(ids: Indices, removed_rows: Indices) -> Indices:
    """Turn records' ids into numbers of the caller's rows, which count the removed ones too."""
    return ids + np.searchsorted(removed_rows, ids, side="right") if len(removed_rows) else ids
