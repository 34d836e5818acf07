"""The records of a classifier with a learned metric, and honest held-out rows to tune it on."""

from collections.abc import Callable

import numpy as np

from fastprob._estimator.batches import EncodedBatch, LabelEncoding
from fastprob._estimator.training import TrainingSet
from fastprob._index import NeighborIndex
from fastprob._models.knn.held_out import Source
from fastprob._models.knn.metric.learner import MetricLearner
from fastprob._models.knn.records import Records
from fastprob._validation.checks import Floats

LEARNED = "learned"


def learn_records(
    learner: MetricLearner, X: Floats, rows: EncodedBatch, encoding: LabelEncoding
) -> tuple[Records, bool, Callable[[], list[Source]]]:
    """Fit the learner. Return the mapped rows, whether their repeats are natural, and what to tune on.

    A map draws each of its training rows toward the row's class, so those would ask for too few voters and
    too little smoothing. Each split's held-out rows are therefore judged under the split's own map.
    """
    X = X if rows.kept is None else X[rows.kept]
    factors, labels = encoding.class_factors, rows.encoded.astype(np.int32)
    weights = factors[labels] * (1 if rows.sample_weights is None else rows.sample_weights)
    data = TrainingSet(X, encoding.classes, rows.encoded, weights, None, rows.kept, rows.sample_weights)
    repeats, splits, maps = learner._fit(data)
    all_natural = repeats.rule.all_natural

    def mapped(W: Floats) -> Records:
        index = NeighborIndex(learner._apply(X, W, np.float32), copy=False)
        return Records(index.metric, index, labels, factors, rows.sample_weights)

    def sources() -> list[Source]:
        own = zip([records] if len(maps) == 1 else map(mapped, maps), splits, strict=False)
        if learner.cv is not None:
            return [Source(under, split.training, split.held_out) for under, split in own]
        found = [Source.leave_one_out(under, all_natural, split.held_out) for under, split in own]
        return [s for s in found if s.held_out is not None and len(s.held_out)] or [
            Source.leave_one_out(records, all_natural)
        ]

    records = mapped(learner._map)
    return records, all_natural, sources
