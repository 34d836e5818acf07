"""`evaluate` over partitions. The predictions stay on the workers, and only sums come to the client."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from numpy.typing import ArrayLike

from fastprob._estimator.batches import LabelTotals, add_totals
from fastprob._judging.distribution import Distribution
from fastprob._judging.evaluate import by_name, longest_judged, naming
from fastprob._judging.outcomes import Outcomes, Truth, implied_classes
from fastprob._judging.predictions import Predictions, is_stored, of_model, of_stored, require_rows
from fastprob._judging.ranks import places_in
from fastprob._judging.report import Report
from fastprob._judging.tally import Block, Survey, Tally, block_of
from fastprob._validation.checks import as_weights, column_names
from fastprob._validation.labels import Labels, as_labels, encode
from fastprob.dask._base import LazyClassifier
from fastprob.dask._blocks import Blocks, align, blocks_of, label_blocks, weight_blocks
from fastprob.dask._metrics import require_weight
from fastprob.dask._tasks import combined, fetch, keep, task


def evaluate(
    models: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    classes: ArrayLike | None = None,
    label: Any = None,
    k: int = 10,
    points: ArrayLike = (3, 2, 1),
) -> Report:
    """Return the report of `fastprob.evaluate`, computed on the workers.

    Parameters
    ----------
    models : dict of name to model, or one model
        A classifier of `fastprob.dask`; a fitted classifier of any library, which predicts each partition
        where it lies; or stored probabilities, as a Dask array, frame or series.
    X : Dask array or frame, or None
    y : Dask array or series of shape (n,)
        Its chunks need not match those of the others.
    sample_weight, classes, label, k, points
        As in `fastprob.evaluate`.

    Returns
    -------
    Report
        `predict_seconds` adds up the partitions' times. It is NaN for the classifiers of `fastprob.dask`.
    """
    models, longest = by_name(models), longest_judged(k, points)
    inputs: dict[str, Blocks] = {}
    for name, model in models.items():
        with naming(name):
            inputs |= {blocks.name: blocks for blocks in _inputs_of(name, model, X, longest)}
    first, *others = sorted(inputs.values(), key=lambda blocks: blocks.name != "X")  # X's frames stay whole.
    _, (*columns, labels, weights) = align(first, *others, label_blocks(y), weight_blocks(sample_weight))
    aligned = {blocks.name: column for blocks, column in zip([first, *others], columns, strict=True)}

    counts = fetch([task(_count)(*pair) for pair in zip(labels, weights, strict=True)])
    require_weight(most := max(count.most_weight for count in counts))
    seen = add_totals([LabelTotals(c.labels, c.totals * (c.most_weight / most)) for c in counts])
    distinct, totals = seen.labels[seen.totals > 0], seen.totals[seen.totals > 0]
    survey = Survey(
        Distribution._unchecked(totals / totals.sum(), distinct), sum(c.n_rows for c in counts), most
    )

    def predictions(name: Any, model: Any) -> Callable[[Delayed, int], Delayed]:
        if isinstance(model, Distribution | LazyClassifier):
            known = model.classes if isinstance(model, Distribution) else model.classes_
            parts = [aligned[key] for key in (_key(name), _key(name, "lists")) if key in aligned]
            return lambda truth, i: task(_of_logs, known, longest)(truth, *(part[i] for part in parts))
        if is_stored(model):
            width, names = (inputs[_key(name)].row_shape or (2,))[0], column_names(model)
            with naming(name):
                given = implied_classes(distinct, seen.labels, width, names) if classes is None else classes
            read = task(_named, name, of_stored)
            return lambda truth, i: read(aligned[_key(name)][i], _constant(given), truth, longest)
        shipped = _constant(model)
        return lambda truth, i: task(_named, name, of_model)(shipped, aligned["X"][i], truth, longest)

    makers, blocks = [predictions(*item) for item in models.items()], []
    for i in (i for i, count in enumerate(counts) if count.n_rows):
        truth = task(Truth.of)(labels[i], weights[i])
        blocks.append(task(_block, survey)(truth, *(make(truth, i) for make in makers)))
    return Tally(_KeptBlocks(keep(blocks)), survey, list(models)).report(k, points, label)


def _key(name: Any, part: str = "predictions") -> str:
    return f"the {part} of {name!r}"


def _inputs_of(name: Any, model: Any, X: Any, longest: int) -> list[Blocks]:
    if is_stored(model):
        return [blocks_of(model.log_probs if isinstance(model, Distribution) else model, _key(name))]
    require_rows(X)
    if isinstance(model, LazyClassifier):
        logs = model.predict_log_proba(X)
        lists = model.predict_list(X, min(longest, len(model.classes_)))
        return [blocks_of(logs, _key(name)), blocks_of(lists, _key(name, "lists"))]
    if column_names(X) and not dask.is_dask_collection(X):
        return [Blocks("X", [_constant(X)], [len(X)], X.shape[1:])]
    return [blocks_of(X, "X")]


def _constant(value: Any) -> Delayed:
    """One task for a value that many read, so that it travels to each worker once."""
    return task(_itself, value)()


def _itself(value: Any) -> Any:
    return value


class _Count(NamedTuple):
    labels: Labels
    totals: np.ndarray  # In units of `most_weight`.
    most_weight: float
    n_rows: int  # With weight.


def _count(labels: Any, sample_weight: Any) -> _Count:
    distinct, encoded = encode(as_labels(labels, "y"))
    weights = as_weights(1 if sample_weight is None else sample_weight, len(encoded))
    most = float(weights.max())
    return _Count(distinct, np.bincount(encoded, weights / (most or 1)), most, int(np.count_nonzero(weights)))


def _named(name: Any, function: Callable[..., Predictions], *arguments: Any) -> Predictions:
    with naming(name):
        return function(*arguments)


def _of_logs(classes: Labels, longest: int, truth: Truth, log_probs: Any, lists: Any = None) -> Predictions:
    p = Distribution._from_log_probs(log_probs, classes)
    if lists is None:
        return of_stored(p, None, truth, longest)
    return Predictions(classes, Outcomes(truth, p, owner=None), *places_in(truth, lists))


def _block(survey: Survey, truth: Truth, *models: Predictions) -> Block:
    return block_of(survey, truth.labels, truth.weights, list(models))


class _KeptBlocks:
    def __init__(self, blocks: list[Delayed]) -> None:
        self._blocks = blocks

    def __len__(self) -> int:
        return len(self._blocks)

    def reduce(
        self, part: Callable[[Block], Any], combine: Callable[[list[Any]], Any], then: Any = None
    ) -> Any:
        total = combined([task(part)(block) for block in self._blocks], combine)
        return fetch([task(then)(total) if then else total])[0]
