"""`Records` in shards on the workers: each shard gives its evidence, and the evidence merges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from fastprob._estimator.batches import EncodedBatch
from fastprob._estimator.repeats import RepeatRule, RepeatSample, merge_cells
from fastprob._index import NeighborIndex, merge_log_sums, segments_of
from fastprob._models.knn.cells import Merged
from fastprob._models.knn.evidence import Neighbors, join, join_voters, merge_neighbors, merge_voters
from fastprob._models.knn.records import Choice, Drawn, Records
from fastprob._validation.checks import Doubles, Floats, Indices
from fastprob.dask._tasks import combined, fetch, fetch_each, keep, task

# Dask runs a task where most of its input's bytes are. So small batches of queries go to the shards, and
# not the other way.
QUERY_BYTES = 2**23


@dataclass(frozen=True)
class ShardedRecords:
    """See `Records` for the methods. Lazy queries give lazy evidence."""

    shards: list[Delayed]  # At least one.
    sizes: list[int]
    n_classes: int

    def __len__(self) -> int:
        return sum(self.sizes)

    def nearest(self, Q: Floats | Delayed, k: int) -> Any:
        if isinstance(Q, Delayed):
            return self._ask(partial(merge_neighbors, k=k), Records.nearest, Q, k)
        return join(_in_batches(partial(self.nearest, k=k), Q), axis=0)

    def voters(self, Q: Floats | Delayed, k: int, recall: float = 1.0) -> Any:
        """Shards are searched exactly, which meets any `recall`."""
        if isinstance(Q, Delayed):
            return self._ask(partial(merge_voters, k=k, n_classes=self.n_classes), Records.voters, Q, k)
        return join_voters(_in_batches(partial(self.voters, k=k), Q))

    def class_nearest(self, Q: Delayed, count: int) -> Delayed:
        # A class among the `count` nearest overall is among them in the shard that has its nearest record.
        return self._ask(partial(np.min, axis=0), Records.class_nearest, Q, count)

    def class_sums(self, Q: Delayed, bandwidth: float, floor: float) -> Delayed:
        return self._ask(
            partial(merge_log_sums, bandwidth=bandwidth), Records.class_sums, Q, bandwidth, floor
        )

    def rows(self, choose: Choice) -> Drawn:
        parts = fetch_each(partial(Records.rows, choose=choose), self.shards)
        drawn = Drawn(*map(np.concatenate, zip(*parts, strict=True)))
        order = drawn.ids.argsort()  # As on one machine. The ids of merged records interleave across shards.
        return Drawn._make(values[order] for values in drawn)

    def where(self, choose: Choice) -> "ShardedRecords":
        return self._without_empty(self._map(partial(Records.where, choose=choose)))

    def repeat_samples(self) -> list[RepeatSample]:
        return [sample for samples in fetch_each(Records.repeat_samples, self.shards) for sample in samples]

    def merged(self, rule: RepeatRule) -> tuple["ShardedRecords", Merged | None]:
        (cells,) = keep([combined([task(Records.cells)(shard) for shard in self.shards], merge_cells)])
        (summary,) = fetch([task(partial(Records.summary, rule=rule))(self.shards[0], cells)])
        if summary is None:
            return self, None
        shards = keep([task(Records.of_cells)(shard, cells) for shard in self.shards])
        return self._without_empty(shards), summary

    def encoded(self) -> Indices:
        return np.concatenate(fetch_each(Records.encoded, self.shards))

    def _without_empty(self, shards: list[Delayed]) -> "ShardedRecords":
        pairs = list(zip(shards, fetch_each(len, shards), strict=True))
        pairs = [pair for pair in pairs if pair[1]] or pairs[:1]
        return ShardedRecords([shard for shard, _ in pairs], [size for _, size in pairs], self.n_classes)

    def reencoded(self, columns: Indices, class_factors: Doubles) -> "ShardedRecords":
        shards = self._map(partial(Records.reencoded, columns=columns, class_factors=class_factors))
        return ShardedRecords(shards, self.sizes, len(class_factors))

    def total_weight(self, choose: Choice) -> float:
        return sum(fetch_each(partial(Records.total_weight, choose=choose), self.shards))

    def gathered(self) -> Records:
        """Bring all the rows to the client."""
        parts: list[Records] = fetch(self.shards)
        X = np.concatenate([segments_of(part.index).take(np.arange(len(part))) for part in parts])
        weights = None
        if any(part.sample_weights is not None for part in parts):
            weights = np.concatenate([part.explicit_sample_weights() for part in parts])
        metric, labels = parts[0].metric, np.concatenate([part.labels for part in parts])
        return Records(
            metric, NeighborIndex(X, metric=metric, copy=False), labels, parts[0].class_factors, weights
        )

    def _map(self, function: Callable[[Records], Records]) -> list[Delayed]:
        return keep([task(function)(shard) for shard in self.shards])

    def _ask(
        self, merge: Callable[..., Any], method: Callable[..., Any], Q: Delayed, *settings: Any
    ) -> Delayed:
        return combined([task(_search, method, settings)(shard, Q) for shard in self.shards], merge)


def _in_batches(ask: Callable[[Delayed], Delayed], Q: Floats) -> list[Any]:
    batches = np.array_split(Q, -(-Q.nbytes // QUERY_BYTES))
    return [fetch([ask(task(np.asarray, batch)())])[0] for batch in batches]


def make_records(
    metric: str, class_factors: Doubles, first_id: int, start: int, X: Floats, rows: EncodedBatch
) -> Records:
    index = NeighborIndex(X, metric=metric, copy=False)
    ids = first_id + start + np.arange(len(X))
    return Records(metric, index, rows.encoded.astype(np.int32), class_factors, rows.sample_weights, ids)


def _search(method: Callable[..., Any], settings: tuple[Any, ...], shard: Records, Q: Floats) -> Any:
    return method(shard, np.require(Q, requirements=["C", "A"]), *settings)  # The network may misalign it.


@sizeof.register(Records)
def _bytes_of_records(records: Records) -> int:
    itemsize = segments_of(records.index).take(np.arange(0)).itemsize
    return len(records) * records.index.n_features * itemsize + sizeof(vars(records))


@sizeof.register(Neighbors)
def _bytes_of_neighbors(near: Neighbors) -> int:
    return sizeof(vars(near))
