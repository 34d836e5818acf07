"""An inverted file with its measurements: the effort that a recall takes, and the work that this costs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fastprob._index import planner
from fastprob._index.inverted import EXACT, Effort, InvertedFile, Pairs
from fastprob._index.recall import (
    DEEPEST,
    LEAST_SAMPLE,
    USUAL_K,
    effort_for,
    sample_size,
)
from fastprob._index.row_types import widened
from fastprob._index.steps import Steps, finished
from fastprob._index.structs import Rows
from fastprob._storage.stored import Fields, require, stored_array

Found = tuple[np.ndarray, np.ndarray]
ExactSearch = Callable[[np.ndarray, int], Found]

_TRIAL_QUERIES = 32
_TRIAL_DEPTHS = USUAL_K, DEEPEST
_MOST_SETTINGS = 16  # Recalls remembered. A sweep over many must not fill the memory or the file.


class Setting(NamedTuple):
    effort: Effort
    work: tuple[float, ...]  # For a query at each trial depth: the rows scanned, and the rows reranked.

    def work_at(self, k: float) -> tuple[float, float]:
        """Interpolate, or extrapolate, linearly."""
        (low, high), (scanned, reranked, deep_scanned, deep_reranked) = _TRIAL_DEPTHS, self.work
        along = max(k - low, 0) / (high - low)
        return scanned + along * (deep_scanned - scanned), reranked + along * (deep_reranked - reranked)


class Sample(NamedTuple):
    """Queries to measure on."""

    values: np.ndarray
    own: np.ndarray  # The position of a query that is a row, or else -1.
    limits: np.ndarray  # The reduced distance of the true neighbour at each trial depth.

    @classmethod
    def finding(
        cls, rows: Rows, queries: np.ndarray | None, size: int, search: ExactSearch, at_once: int
    ) -> Steps[tuple[Self, Found]]:
        """Take `size` rows, or else the given queries topped up with rows. Also return their neighbours."""
        n, d = rows.values.shape
        given = np.empty((0, d), np.float32) if queries is None else queries
        # Evenly spaced, and so apart from the rows that Rows.sample gave the axes and the centroids.
        count = size if queries is None else max(LEAST_SAMPLE - len(given), 0)
        own = (2 * np.arange(count) + 1) * n // (2 * max(count, 1))
        values = np.concatenate([given, widened(rows.values[own])])
        own = np.append(np.full(len(given), -1), own)
        rdists, ids = found = _empty(len(values), DEEPEST + 1)
        for start in range(0, len(values), at_once):
            some = slice(start, start + at_once)
            rdists[some], ids[some] = search(values[some], DEEPEST + 1)
            yield
        found = _without_own(found, own)
        return cls(values, own, found[0].take(np.subtract(_TRIAL_DEPTHS, 1), axis=1)), found


def _without_own(found: Found, own: np.ndarray) -> Found:
    """Drop from each query's list its own row, or else the last."""
    others = found[1] != own[:, None]
    others[others.all(axis=1), -1] = False
    return found[0][others].reshape(len(own), -1), found[1][others].reshape(len(own), -1)


def _empty(m: int, k: int) -> Found:
    return np.empty((m, k)), np.empty((m, k), np.int64)


def _counting(file: InvertedFile, sample: Sample, effort: Effort, at_once: int) -> Steps[Setting]:
    """Count a few queries' work. Thresholds start at their final values, so threads change no count."""
    queries, work = file.rows.as_queries(sample.values[:_TRIAL_QUERIES]), np.zeros((2, 2), np.int64)
    for k, limits, counts in zip(_TRIAL_DEPTHS, sample.limits[:_TRIAL_QUERIES].T.copy(), work, strict=True):
        for start in range(0, len(limits), at_once):
            some = slice(start, start + at_once)
            # Room for more rows than lie within the limit, lest a query's own row lower its threshold.
            found = _empty(len(limits[some]), k + 1)
            file.fill(queries.take(some), found, _at_depth(effort, k), None, limits[some], counts)
            yield
    return Setting(effort, tuple((work.ravel() / len(queries.values)).tolist()))


def _at_depth(effort: Effort, k: int) -> Effort:
    """Return an effort that treats k + 1 as this one treats k."""
    gaps, margins = (np.repeat(each[k - 1 : k], k + 1) for each in effort[:2])
    return Effort(gaps, margins, effort.farthest)


@dataclass(frozen=True)
class Prober:
    """Immutable, but for `settings`, which only remembers what follows from the rest."""

    file: InvertedFile
    exact: Setting
    sample: Sample | None = None
    pairs: Pairs | None = None
    settings: dict[float, Setting] = field(default_factory=dict)
    given: np.ndarray | None = None  # Spares each later change of the index a comparison with the sample.

    @classmethod
    def building(cls, rows: Rows, at_once: int) -> Steps[Self | None]:
        """`at_once` is the number of queries that a step searches for."""
        if (file := (yield from InvertedFile.building(rows))) is None:
            return None

        def search(values: np.ndarray, k: int) -> Found:
            file.fill(rows.as_queries(values), found := _empty(len(values), k))
            return found

        sample, _ = yield from Sample.finding(rows, None, _TRIAL_QUERIES, search, at_once)
        return cls(file, (yield from _counting(file, sample, EXACT, at_once)))

    def measuring(
        self, queries: np.ndarray | None, recall: float, search: ExactSearch, at_once: int
    ) -> Steps["Prober"]:
        rows = self.file.rows
        sample, found = yield from Sample.finding(rows, queries, sample_size(recall), search, at_once)
        pairs = self.file.inspect(rows.as_queries(sample.values), *found)
        return Prober(self.file, self.exact, sample, pairs, given=queries)

    def is_measured_for(self, recall: float) -> bool:
        """Given queries are never replaced by rows, however many more the recall could use."""
        return self.sample is not None and (
            self.sample.own[0] < 0 or len(self.sample.own) >= sample_size(recall)
        )

    def is_measured_on(self, queries: np.ndarray | None) -> bool:
        if queries is None or queries is self.given:
            return True
        return self.sample is not None and np.array_equal(self.sample.values[self.sample.own < 0], queries)

    def setting(self, recall: float) -> Setting:
        if recall == 1 or self.sample is None or self.pairs is None:
            return self.exact
        if (setting := self.settings.get(recall)) is None:
            effort = effort_for(self.pairs, recall)
            counting = _counting(self.file, self.sample, effort, _TRIAL_QUERIES)
            setting = self.exact if effort is EXACT else finished(counting)
            if len(self.settings) >= _MOST_SETTINGS:
                self.settings.clear()
            self.settings[recall] = setting
        return setting

    def cycles(self, setting: Setting, m: int, k: float) -> float:
        (n, d), (width, count) = self.file.rows.values.shape, self.file.centroids.shape
        row_bytes = d * self.file.rows.values.itemsize
        return planner.inverted_cycles(n, row_bytes, m, width, count, *setting.work_at(k))

    def sample_recall(self, setting: Setting) -> float:
        """Search for the sample, and return the share of its ten nearest that is found. A tie is as good."""
        assert self.sample is not None
        values, own, limits = self.sample
        found = _empty(len(own), USUAL_K + 1)
        self.file.fill(self.file.rows.as_queries(values), found, _at_depth(setting.effort, USUAL_K))
        return float(np.mean(_without_own(found, own)[0] <= limits[:, :1]))

    def fields(self) -> Fields:
        settings = [
            {
                "recall": recall,
                "work": np.array(work),
                "gaps": gaps,
                "margins": margins,
                "farthest": np.array([far]),
            }
            for recall, ((gaps, margins, far), work) in ({1.0: self.exact} | self.settings).items()
        ]
        sample = (
            None
            if self.sample is None or self.pairs is None
            else self.sample._asdict() | self.pairs._asdict()
        )
        return {"file": self.file.fields(), "settings": settings, "sample": sample}

    @classmethod
    def from_fields(cls, stored: Fields, rows: Rows) -> Self:
        file = InvertedFile.from_fields(stored["file"], rows)
        settings = {each["recall"]: _stored_setting(each) for each in stored["settings"]}
        exact = settings.pop(1.0)
        require(not len(exact.effort.gaps), "the exact setting has gaps.")
        if (arrays := stored["sample"]) is None:
            return cls(file, exact)
        shape = None, rows.values.shape[1]
        values = stored_array(arrays["values"], "values", (np.float32, np.float64), shape, finite=True)
        require(len(values), "the sample is empty.")

        def table(name: str, dtype: type, *columns: int) -> np.ndarray:
            return stored_array(arrays[name], name, dtype, (len(values), *columns))

        sample = Sample(values, table("own", np.int64), table("limits", np.float64, len(_TRIAL_DEPTHS)))
        by_neighbor = (table(name, np.float32, DEEPEST) for name in Pairs._fields[1:])
        return cls(file, exact, sample, Pairs(table("nearest", np.float32), *by_neighbor), settings)


def _stored_setting(stored: Fields) -> Setting:
    gaps = stored_array(stored["gaps"], "gaps", np.float32, (None,), finite=True, low=0)
    margins = stored_array(stored["margins"], "margins", np.float32, gaps.shape, finite=True)
    (farthest,) = stored_array(stored["farthest"], "farthest", np.float64, (1,)).tolist()
    work = stored_array(stored["work"], "work", np.float64, (4,), finite=True, low=0)
    require(len(gaps) in (0, DEEPEST), "gaps has a wrong length.")
    return Setting(Effort(gaps, margins, farthest), tuple(work.tolist()))
