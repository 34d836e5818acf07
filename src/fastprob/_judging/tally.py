"""From predictions to a report, by sums over blocks of rows. One machine has one block, and Dask has many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastprob._judging.distribution import Distribution, known_columns
from fastprob._judging.outcomes import Outcomes, column_of_label, positive_label
from fastprob._judging.predictions import Predictions
from fastprob._judging.ranks import accuracy_by_rank, mean_points
from fastprob._judging.reliability import (
    DEFAULT_BINS,
    NARROW_BINS,
    Reliability,
    bin_sums,
    equal_bins,
    narrow_bins,
)
from fastprob._judging.report import Report, Scores
from fastprob._judging.roc import Pairs, Ranking, area_under_curve
from fastprob._judging.scaling import Problem, Rows, Scaling
from fastprob._validation.checks import Doubles, Indices
from fastprob._validation.labels import Labels, columns_of

# One task sorts about this many rows for the area under the ROC curve, if there are several blocks.
ROWS_A_RANGE = 4_000_000

Sums = dict[str, Any]


class Survey(NamedTuple):
    """What is known of all the test rows before any model is asked."""

    frequencies: Distribution  # Of the sorted labels that have weight.
    n_rows: int
    most_weight: float


class Block(NamedTuple):
    weights: Doubles  # At most 1, so that no sum overflows.
    encoded: Indices  # Each row's label, as its position in the survey.
    models: list[Predictions]

    def outcomes(self, model: int) -> Outcomes:
        outcomes = self.models[model].outcomes
        assert outcomes is not None
        return outcomes


class Blocks(Protocol):
    def __len__(self) -> int: ...

    def reduce(
        self, part: Callable[[Block], Any], combine: Callable[[list[Any]], Any], then: Any = None
    ) -> Any:
        """Return `combine` of each block's `part`, in any grouping, and passed through `then` if given."""


class OneBlock:
    def __init__(self, block: Block) -> None:
        self._block = block

    def __len__(self) -> int:
        return 1

    def reduce(
        self, part: Callable[[Block], Any], combine: Callable[[list[Any]], Any], then: Any = None
    ) -> Any:
        return then(part(self._block)) if then else part(self._block)


class Tally:
    """Scores the models of some blocks, whose `names` are in the order of `Block.models`."""

    def __init__(self, blocks: Blocks, survey: Survey, names: Sequence[Any]) -> None:
        self._blocks, self._survey, self._names = blocks, survey, names
        self._labels, self._constant_nll = survey.frequencies.classes, float(survey.frequencies.entropy())
        self._by_class = blocks.reduce(partial(_class_sums, len(self._labels)), sum)
        self._weight, self._squares, _ = self._by_class.sum(axis=1)

    def report(self, k: int, points: Any, label: Any) -> Report:
        scores = [self._scores(model, k, points, label) for model in range(len(self._names))]
        finite = [model for model, one in enumerate(scores) if math.isfinite(one.average_nll)]
        best = min(finite, key=lambda model: scores[model].average_nll, default=None)
        for model, one in enumerate(scores):
            if best is not None and not math.isnan(gap := one.average_nll - scores[best].average_nll):
                error = self._standard_error(model, best, gap)
                scores[model] = replace(one, behind_best=gap, behind_best_error=error)
        return Report(
            dict(zip(self._names, scores, strict=True)),
            best=None if best is None else self._names[best],
            n_rows=self._survey.n_rows,
            constant_nll=self._constant_nll,
        )

    def _scores(self, model: int, k: int, points: Any, label: Any) -> Scores:
        classes, longest, has_probs, promised = self._blocks.reduce(partial(_traits, model), _first)
        is_unknown = known_columns(self._labels, classes, f"the model {self._names[model]!r}") < 0
        if label is None:
            label = positive_label(classes)
        elif has_probs:
            label = classes[[column_of_label(label, classes)]].tolist()[0]
        sums = self._blocks.reduce(partial(_model_sums, model, label, len(self._labels)), _add)
        shares = sums["places"][:longest] / self._weight
        by_rank = accuracy_by_rank(shares[:k])
        scores = Scores(float(by_rank[0]), by_rank, mean_points(shares, points), sums["seconds"])
        if has_probs:
            n_unknown = int(self._by_class[2, is_unknown].sum())
            scores = self._with_losses(replace(scores, n_unknown=n_unknown), sums, model, len(classes))
            scores = replace(scores, label=label, roc_auc=self._roc_auc(model, label))
        return scores if promised is None else self._with_sets(scores, sums, promised)

    def _with_losses(self, scores: Scores, sums: Sums, model: int, n_classes: int) -> Scores:
        loss = float(sums["loss"] / self._weight) if not sums["n_infinite"] else math.inf
        refinement = math.nan if scores.n_unknown else min(self._refinement_loss(model, n_classes), loss)
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(loss))
        return replace(
            scores,
            average_nll=loss,
            standard_error=self._standard_error(model, None, loss),
            gain=self._constant_nll - loss,
            perplexity=perplexity,
            brier_score=float(sums["brier"] / self._weight),
            calibration_error=Reliability.of_sums(sums["bins"]).error(),
            calibration_loss=loss - refinement,
            refinement_loss=refinement,
            n_impossible=int(sums["n_infinite"]) - scores.n_unknown,
            _reliability=Reliability.of_sums(sums["narrow_bins"]),
        )

    def _with_sets(self, scores: Scores, sums: Sums, promised: float) -> Scores:
        weights, squares, _ = self._by_class
        return replace(
            scores,
            coverage=float(sums["covered"].sum() / self._weight),
            promised_coverage=float(promised),
            set_size=float(sums["set_size"] / self._weight),
            coverage_by_class=dict(
                zip(self._labels.tolist(), (sums["covered"] / weights).tolist(), strict=True)
            ),
            _class_sizes=weights**2 / squares,
        )

    def _standard_error(self, model: int, less: int | None, mean: float) -> float:
        """Of a model's mean loss, less another's, if the rows are independent draws."""
        if (n_rows := self._survey.n_rows) < 2 or not math.isfinite(mean):
            return math.nan
        squares = self._blocks.reduce(partial(_squared_deviations, model, less, mean), sum)
        return float(math.sqrt(squares * n_rows / (n_rows - 1)) / self._weight)

    def _refinement_loss(self, model: int, n_classes: int) -> float:
        if n_classes == 1:
            return 0.0
        unit = self._weight / self._squares  # Makes the weights sum to Kish's effective number of rows.

        def sums(scaling: Scaling) -> Doubles:
            return unit * self._blocks.reduce(partial(_scaling_sums, model, scaling), sum)

        least_log = self._blocks.reduce(partial(_least_log, model), min)
        return Problem(sums, unit * self._weight, n_classes).refinement_loss(least_log)

    def _roc_auc(self, model: int, label: Any) -> float:
        """Each range of the probabilities is sorted by itself, so no machine holds them all."""
        if label is None:
            return math.nan
        cuts: Any = []
        if (n_ranges := min(math.ceil(self._survey.n_rows / ROWS_A_RANGE), len(self._blocks))) > 1:
            stride = max(self._survey.n_rows // (100 * n_ranges), 1)
            sample = self._blocks.reduce(partial(_sample, model, label, stride), np.concatenate)
            cuts = np.unique(np.quantile(sample, np.arange(1, n_ranges) / n_ranges))
        ranges: list[Pairs] = [
            self._blocks.reduce(partial(_ranking, model, label, *ends), Ranking.merged, Ranking.pairs)
            for ends in pairwise([-math.inf, *cuts, math.inf])
        ]
        return area_under_curve(ranges)


def block_of(survey: Survey, labels: Labels, weights: Doubles, models: list[Predictions]) -> Block:
    return Block(weights / survey.most_weight, columns_of(labels, survey.frequencies.classes), models)


def _first(parts: list[Any]) -> Any:
    return parts[0]


def _add(parts: list[Sums]) -> Sums:
    return {name: sum(part[name] for part in parts) for name in parts[0]}


def _class_sums(n_labels: int, block: Block) -> Doubles:
    """Return each label's sums of w, w**2 and 1."""
    return np.array(
        [np.bincount(block.encoded, w, n_labels) for w in (block.weights, block.weights**2, None)]
    )


def _traits(model: int, block: Block) -> tuple[Labels, int, bool, float | None]:
    one = block.models[model]
    return one.classes, one.longest, one.outcomes is not None, one.sets and one.sets.promised


def _model_sums(model: int, label: Any, n_labels: int, block: Block) -> Sums:
    one, weights = block.models[model], block.weights
    places = np.bincount(np.minimum(one.places, one.longest), weights, one.longest + 1)
    sums = {"places": places, "seconds": one.seconds}
    if one.outcomes is not None:
        losses, (probs, happened) = one.outcomes.losses(), one.outcomes.event(label)
        sums |= {
            "n_infinite": (n_infinite := np.isinf(losses).sum()),
            "loss": math.inf if n_infinite else (weights * losses).sum(),
            "brier": (weights * one.outcomes.squared_errors()).sum(),
            "bins": bin_sums(equal_bins(probs, DEFAULT_BINS), DEFAULT_BINS, probs, happened, weights),
            "narrow_bins": bin_sums(narrow_bins(probs), NARROW_BINS, probs, happened, weights),
        }
    if one.sets is not None:
        covered = np.bincount(block.encoded, weights * one.sets.covered, n_labels)
        sums |= {"covered": covered, "set_size": (weights * one.sets.sizes).sum()}
    return sums


def _squared_deviations(model: int, less: int | None, mean: float, block: Block) -> float:
    losses = block.outcomes(model).losses() - (0 if less is None else block.outcomes(less).losses())
    return float(np.square(block.weights * (losses - mean)).sum())


def _rows(model: int, block: Block) -> Rows:
    return Rows.of(block.outcomes(model).distribution, block.outcomes(model).columns, block.weights)


def _scaling_sums(model: int, scaling: Scaling, block: Block) -> Doubles:
    return _rows(model, block).sums(scaling)


def _least_log(model: int, block: Block) -> float:
    return _rows(model, block).least_log()


def _sample(model: int, label: Any, stride: int, block: Block) -> Doubles:
    return block.outcomes(model).event(label)[0][::stride]


def _ranking(model: int, label: Any, low: float, high: float, block: Block) -> Ranking:
    probs, happened = block.outcomes(model).event(label)
    rows = (low <= probs) & (probs < high)
    return Ranking.of(probs[rows], happened[rows], block.weights[rows])
