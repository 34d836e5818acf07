"""The logistic solver's `Rows`, as the sum of shards on the workers."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from fastprob._estimator.batches import EncodedBatch, LabelEncoding
from fastprob._estimator.repeats import RepeatRule, repeat_rule
from fastprob._estimator.training import TrainingSet
from fastprob._models.linear.rows import Transform
from fastprob._models.linear.shard import Shard, Strata
from fastprob._validation.checks import Indices
from fastprob.dask._tasks import aligned, fetch_each, fetch_sum, keep, task

# A subset of a shard: the name of the method that makes it, and its arguments.
Step = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class View:
    """How to get from a chunk to the rows that the solver means. Every call carries it."""

    steps: tuple[Step, ...] = ()
    transform: Transform | None = None
    transform_id: str = ""
    rule: RepeatRule | None = None  # For the splits among the steps. One fit has one rule.


class Chunk:
    """Training rows on a worker. Its views are a cache, so it may be moved or recomputed."""

    def __init__(
        self, data: TrainingSet, start: int, rows: Indices | None = None, strata: Strata | None = None
    ) -> None:
        self.data, self._start, self._rows, self._strata = data, start, rows, strata
        self._subsets: dict[tuple[Step, ...], Shard] = {}
        self._transformed: dict[str, Shard] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, (self.data, self._start, self._rows, self._strata)

    def take(self, rows: Indices) -> "Chunk":
        return Chunk(self.data, self._start, rows)

    def stratified(self, strata: Strata) -> "Chunk":
        return Chunk(self.data, self._start, self._rows, strata)

    def shard(self, view: View) -> Shard:
        if view.transform is None:
            return self._subset(view.steps, view.rule)
        if view.transform_id not in self._transformed:
            # The solver works in one transform at a time, and each holds rows x classes numbers.
            self._transformed = {
                view.transform_id: self._subset(view.steps, view.rule).transformed(view.transform)
            }
        return self._transformed[view.transform_id]

    def _subset(self, steps: tuple[Step, ...], rule: RepeatRule | None) -> Shard:
        if steps not in self._subsets:
            self._subsets[steps] = self._make_subset(steps, rule)
        return self._subsets[steps]

    def _make_subset(self, steps: tuple[Step, ...], rule: RepeatRule | None) -> Shard:
        if not steps:
            whole = Shard(replace(self.data, X=aligned(self.data.X)), self._start)
            return whole if self._rows is None else whole.take(self._rows)
        parent, (method, arguments) = self._subset(steps[:-1], rule), steps[-1]
        if method == "thinned":
            return parent.thinned(*arguments)
        assert rule is not None
        assert self._strata is not None
        fold, n_folds, side = arguments
        return parent.split(fold, n_folds, rule, self._strata)[side]


def make_chunk(encoding: LabelEncoding, start: int, X: Any, rows: EncodedBatch) -> Chunk:
    weights = rows.sample_weights
    if (encoding.class_factors != 1).any():
        weights = encoding.class_factors[rows.encoded] * (1 if weights is None else weights)
    return Chunk(
        TrainingSet(X, encoding.classes, rows.encoded, weights, sample_weights=rows.sample_weights), start
    )


def _summed(method: str) -> Callable[..., Any]:
    """Return a method of `ShardedRows` that calls this one of every shard, and adds up their reports."""

    def total(rows: "ShardedRows", *arguments: Any) -> Any:
        report = task(_report, rows.view, method, arguments)
        return fetch_sum([report(chunk) for chunk in rows.chunks])

    return total


@dataclass(frozen=True)
class ShardedRows:
    """See `fastprob._models.linear.rows.Rows` for the methods. Each report costs one round of tasks."""

    chunks: list[Delayed]
    sizes: list[int]
    view: View = field(default_factory=View)

    def take(self, rows: Indices) -> Self:
        """Return these rows, which are numbered through all the chunks."""
        ends, rows = np.cumsum(self.sizes), np.sort(rows)
        parts = np.split(rows, np.searchsorted(rows, ends[:-1]))
        own = [part - start for part, start in zip(parts, ends - self.sizes, strict=True)]
        chunks = keep([task(_take, part)(chunk) for part, chunk in zip(own, self.chunks, strict=True)])
        return replace(self, chunks=chunks)

    def thinned(self, step: int) -> Self:
        return self._subset("thinned", step)

    def folds(self, n_folds: int, count: int) -> list[tuple[Self, Self]]:
        rule = repeat_rule(fetch_each(partial(_report, self.view, "repeats", ()), self.chunks))
        counts = np.array(fetch_each(partial(_report, self.view, "class_counts", ()), self.chunks))
        strata = [Strata(before, counts.sum(axis=0)) for before in counts.cumsum(axis=0) - counts]
        chunks = keep([task(_stratified, own)(chunk) for own, chunk in zip(strata, self.chunks, strict=True)])
        ruled = replace(self, chunks=chunks, view=replace(self.view, rule=rule))
        return [
            (ruled._subset("split", fold, n_folds, 0), ruled._subset("split", fold, n_folds, 1))
            for fold in range(count)
        ]

    def transformed(self, transform: Transform) -> Self:
        return replace(self, view=replace(self.view, transform=transform, transform_id=uuid.uuid4().hex))

    statistics = _summed("statistics")
    moments = _summed("moments")
    sample = _summed("sample")
    log_sizes = _summed("log_sizes")
    weight_at = _summed("weight_at")
    loss = _summed("loss")
    bulk_loss = _summed("bulk_loss")
    probe = _summed("probe")
    vanishing_curvature = _summed("vanishing_curvature")
    loss_and_gradient = _summed("loss_and_gradient")
    with_moments = _summed("with_moments")
    curvature_sums = _summed("curvature_sums")
    hessian = _summed("hessian")

    def _subset(self, method: str, *arguments: int) -> Self:
        return replace(self, view=View((*self.view.steps, (method, arguments)), rule=self.view.rule))


def _take(rows: Indices, chunk: Chunk) -> Chunk:
    return chunk.take(rows)


def _stratified(strata: Strata, chunk: Chunk) -> Chunk:
    return chunk.stratified(strata)


def _report(view: View, method: str, arguments: tuple[Any, ...], chunk: Chunk) -> Any:
    return getattr(chunk.shard(view), method)(*aligned(arguments))


@sizeof.register(Chunk)
def _bytes_of_chunk(chunk: Chunk) -> int:
    return sizeof(vars(chunk.data))
