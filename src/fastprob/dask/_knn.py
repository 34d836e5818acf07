"""kNN and soft-kNN over shards. The settings, the tuning and the rules are those of the local classes."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from fastprob._estimator.batches import LabelEncoding
from fastprob._index import METRICS
from fastprob._models import knn as local
from fastprob._models.knn.base import BATCH_VALUES, RecordClassifier, Votes, row_numbers, votes
from fastprob._models.knn.evidence import Neighbors
from fastprob._models.knn.familiarity import nearest_distances
from fastprob._models.knn.metric.records import LEARNED
from fastprob._storage.stored import Fields
from fastprob._validation.checks import Indices, check_choice, check_flag, check_integer
from fastprob.dask._base import Answer, LazyClassifier
from fastprob.dask._records import QUERY_BYTES, ShardedRecords, make_records
from fastprob.dask._tasks import task
from fastprob.dask._training import TrainingChunks


class _ShardedClassifier(LazyClassifier, RecordClassifier):
    def to_local(self) -> Any:
        """Return the fitted model as the class of one machine. All its rows come to the client."""
        model = self._snapshot()
        model._check_fitted()
        return model._as_local(_records=model._records.gathered())

    def familiarity(self, X: Any) -> Any:
        """Return the local model's `familiarity` as a lazy array."""
        model = self._snapshot()
        model._check_fitted()
        judge = task(nearest_distances(model._records).familiarity)
        return model._answers(X, lambda Q: judge(model._records.nearest(Q, 1)), [((), np.float64)])[0]

    def _forget_rows(self, numbers: Indices) -> None:
        raise TypeError("On Dask, a model cannot forget rows. Fit again, or call to_local().forget(numbers).")

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, expected: Any) -> None:
        if self.metric == LEARNED:
            raise ValueError(
                f'On Dask, metric cannot be "{LEARNED}". Fit a fastprob.MetricLearner on a sample of rows, '
                "and pass X.map_blocks(learner.transform)."
            )
        self._metric = check_choice(self.metric, "metric", METRICS)
        chunks = TrainingChunks(self._training_features(X), y, sample_weight)
        self._records = self._shards(chunks, self._learn_classes(chunks.seen, expected), 0)
        self._removed = chunks.removed_rows()
        self._tune()

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, expected: Any) -> None:
        chunks = TrainingChunks(self._query_blocks(X), y, sample_weight)
        encoding, old = self._make_room(chunks.seen, expected)
        new = self._shards(chunks, encoding, len(old))
        self._records = ShardedRecords(old.shards + new.shards, old.sizes + new.sizes, new.n_classes)
        self._removed = np.concatenate([self._removed, len(old) + chunks.removed_rows()])

    def _shards(self, chunks: TrainingChunks, encoding: LabelEncoding, first_id: int) -> ShardedRecords:
        make = partial(make_records, self._metric, encoding.class_factors, first_id)
        return ShardedRecords(*chunks.build(encoding, make), len(encoding.classes))

    def _most_queries(self, values_per_query: int) -> int:
        by_output = BATCH_VALUES // (values_per_query + self._rule().values_per_query)
        return max(min(QUERY_BYTES // (8 * self.n_features_in_), by_output), 1)

    def _lazy_log_proba(self) -> Answer:
        rule = self._rule()
        return lambda Q: task(rule.log_proba)(rule.evidence(self._records, Q))

    def _lazy_list(self, k: int) -> Answer:
        rule = self._rule()
        rank, name = task(partial(rule.ranking, length=k)), task(np.take, self.classes_)
        return lambda Q: name(rank(rule.list_evidence(self._records, Q, k)))

    def _kneighbors(self, X: Any, k: int, return_distance: bool) -> Any:
        if X is None:
            raise ValueError("On Dask, kneighbors needs X. Pass the training rows to search for those.")
        return_distance = check_flag(return_distance, "return_distance")
        k = check_integer(k, "n_neighbors", low=1, high=len(self._records))

        def answer(Q: Delayed) -> Delayed:
            return task(_distances_and_rows, self._removed)(self._records.nearest(Q, k))

        distances, indices = self._answers(X, answer, [((k,), np.float64), ((k,), np.int64)])
        return (distances, indices) if return_distance else indices

    def _explain(self, X: Any, count: int) -> Votes:
        rule = self._rule()

        def answer(Q: Delayed) -> Delayed:
            return task(votes, rule, self.classes_, self._removed)(
                rule.share_evidence(self._records, Q, count)
            )

        dtypes = np.int64, self.classes_.dtype, np.float64, np.float64
        return Votes(*self._answers(X, answer, [((count,), dtype) for dtype in dtypes]))

    def _fitted_fields(self) -> Fields:
        raise TypeError("This model's rows are on the workers. Store model.to_local() instead.")


def _distances_and_rows(removed_rows: Indices, near: Neighbors) -> tuple[np.ndarray, Indices]:
    return near.distances, row_numbers(near.ids, removed_rows)


class KNNClassifier(_ShardedClassifier, local.KNNClassifier):
    """`fastprob.KNNClassifier` for Dask arrays and frames, with the same arguments and the same neighbours.

    Each chunk of rows becomes an index that stays on its worker. Predictions, `kneighbors` and `explain` give
    lazy arrays.
    """

    __module__ = "fastprob.dask"
    _local_class = local.KNNClassifier


class SoftKNNClassifier(_ShardedClassifier, local.SoftKNNClassifier):
    """`fastprob.SoftKNNClassifier` for Dask arrays and frames, with the same arguments and error bound.

    Each chunk of rows becomes an index that stays on its worker. Predictions, `kneighbors` and `explain` give
    lazy arrays.
    """

    __module__ = "fastprob.dask"
    _local_class = local.SoftKNNClassifier
