"""A fitted repair of probabilities, and how one is chosen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastprob._estimator.training import TrainingSet
from fastprob._estimator.tuning import repeats_in
from fastprob._judging.distribution import Distribution
from fastprob._judging.scaling import Problem, Rows, Scaling
from fastprob._kernels import log_softmax
from fastprob._models.calibration.isotonic import Isotonic, made_finite, stretched_odds
from fastprob._models.calibration.terms import (
    N_KNOTS,
    Batch,
    Coefficients,
    Inputs,
    fit_terms,
    losses_of,
    scores_of,
)
from fastprob._validation.checks import Doubles, Indices

_BATCH_CELLS = 2**16
# Priors are chosen on a sample of at most this many rows and cells. They do not depend on its size.
_MOST_ROWS, _MOST_CELLS = 50_000, 2_000_000
# Of the folds, only as many are held out as hold this many rows.
_FOLDS, _ENOUGH_HELD_OUT = 5, 4000
# The standard deviations that a term's prior may have, in units of log-probability.
_DEVIATIONS = (0.1, 0.3, 1.0, 3.0)
_SLOPE_DEVIATION = 1.0
# "auto" tries a matrix only with this many rows for each of its entries.
_ROWS_AN_ENTRY = 2
# Of log(scale) above 0, for "auto". A few rows that are all right must not make a model certain.
_SHARPENING_PRECISION = 4.0
_LEAST_LOG = -1e6  # Its square is summed.
# A temperature on more cells than this starts from that of a sample, which saves most passes.
_WARM_START_CELLS = 2**21


@dataclass(frozen=True)
class Repair:
    """A temperature, then the `terms`, then a mixture with an isotonic map."""

    scale: float = 1.0
    floor: float = 0.0
    least_log: float = _LEAST_LOG  # Without a floor, it stands for log(0).
    centre: float = 0.0
    knots: Doubles = field(default_factory=lambda: np.zeros(1))
    terms: Coefficients = field(default_factory=dict)
    isotonic: Isotonic | None = None
    isotonic_share: float = 0.0

    def log_proba(self, p: Distribution) -> Doubles:
        out = np.empty(p.shape)
        for rows, part in _parts(p):
            if self.terms:
                log_softmax(scores_of(self.inputs(part, "curve" in self.terms), self.terms), out=out[rows])
            else:
                out[rows] = self.tempered(part)
            if self.isotonic:
                other = self.isotonic.log_proba(stretched_odds(part)[:, 1])
                out[rows] = _mixture(out[rows], other, self.isotonic_share)
        return out

    def tempered(self, p: Distribution) -> Doubles:
        if self.floor:
            return log_softmax(self.scale * np.log(p.probs + self.floor))
        logs = np.where(p.log_probs == -np.inf, self.least_log, p.log_probs)
        return log_softmax(self.scale * np.maximum(logs, _LEAST_LOG))

    def inputs(self, p: Distribution, with_odds: bool) -> Inputs:
        return Inputs.of(self.tempered(p) - self.centre, stretched_odds(p) if with_odds else None, self.knots)

    def batches(self, p: Distribution, labels: Indices, with_odds: bool) -> list[Batch]:
        return [Batch(rows, self.inputs(part, with_odds), labels[rows]) for rows, part in _parts(p)]


def fit_repair(p: Distribution, data: TrainingSet, method: str) -> Repair:
    """`p` has the rows and the classes of `data`, whose X is `p.probs`."""
    if data.n_classes == 1:
        return Repair()
    weights = _as_observations(data)
    if method == "isotonic":
        return Repair(
            isotonic=Isotonic.fit(stretched_odds(p)[:, 1], data.encoded, weights), isotonic_share=1.0
        )
    repair = _fit_temperature(Rows.of(p, data.encoded, weights), method)
    if method == "temperature":
        return repair
    trial = _Trial(repair, p, data, weights, method)
    repair, (deviations, starts, _) = trial.repair, trial.best
    if deviations:
        batches = repair.batches(p, data.encoded, "curve" in deviations)
        repair = replace(repair, terms=fit_terms(batches, weights, deviations, starts[0] if starts else {}))
    if method == "auto" and data.n_classes == 2 and (share := trial.isotonic_share()):
        isotonic = Isotonic.fit(stretched_odds(p)[:, 1], data.encoded, weights)
        repair = replace(repair, isotonic=isotonic, isotonic_share=share)
    return repair


def _as_observations(data: TrainingSet) -> Doubles:
    """Scale the weights to sum to the observations that they are worth, against which priors are weighed."""
    if data.weights is None:
        return np.ones(data.n_rows)
    repeats = repeats_in(data)
    weights, counts = data.weights / data.weights.max(), repeats.rule.observations(*repeats[1:])
    return weights * (weights.sum() / (weights**2 / counts).sum())  # Kish's formula.


def _fit_temperature(rows: Rows, method: str) -> Repair:
    def problem_of(part: Rows) -> Problem:
        sharpening = _SHARPENING_PRECISION if method == "auto" else 0
        return Problem(part.sums, part.weights.sum(), part.probs.shape[1], sharpening)

    problem, least_log = problem_of(rows), rows.least_log()
    starts = problem.starts(least_log, try_floor=method != "temperature")
    if (stride := rows.probs.size // _WARM_START_CELLS) > 1:
        sample = np.random.default_rng(0).integers(len(rows.columns), size=len(rows.columns) // stride + 1)
        starts = [problem_of(rows.take(sample)).fit(start).scaling for start in starts]
    (scale, floor, _), loss = problem.best_fit(starts)
    if method == "auto" and not floor:
        # The James-Stein rule. By chance alone, a calibrated model would gain a half.
        gain = rows.sums(Scaling())[0] - loss
        scale **= 1 - 1 / max(gain, 1) ** 2
    return Repair(scale, floor, max(min(least_log, math.log(problem.floor_guess())), _LEAST_LOG))


class _Split(NamedTuple):
    training_weights: Doubles  # For every row.
    held_out: Indices
    held_out_weights: Doubles


def _splits(data: TrainingSet, weights: Doubles) -> list[_Split]:
    """Not stratified: held-out labels as frequent as the training ones would flatter the shifts."""
    repeats, splits = repeats_in(data), []
    for fold in range(min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / data.n_rows), _FOLDS)):
        shares = repeats.held_out_shares(fold, _FOLDS)
        if len(rows := np.flatnonzero(shares)) and shares.min() < 1:
            splits.append(_Split(weights * (1 - shares), rows, (weights * shares)[rows]))
    return splits


class _Candidate(NamedTuple):
    deviations: dict[str, float]
    fits: list[Coefficients]  # One for each fold.
    losses: Doubles  # Of the held-out rows, fold after fold.


class _Trial:
    """Adds one term after another, each with the prior of least held-out loss."""

    def __init__(
        self, repair: Repair, p: Distribution, data: TrainingSet, weights: Doubles, method: str
    ) -> None:
        names, rows = _terms_to_try(method, data.n_rows, data.n_classes), np.arange(data.n_rows)
        if data.n_rows > (most := max(min(_MOST_ROWS, _MOST_CELLS // data.n_classes), _FOLDS)):
            rows = np.sort(np.random.default_rng(0).choice(data.n_rows, most, replace=False))
            p, data = p[rows], data.take(rows)
        self._p, self._labels, self._splits = p, data.encoded, _splits(data, weights[rows])
        self._weights = np.concatenate([[], *(split.held_out_weights for split in self._splits)])
        self.repair = self._placed(repair)
        self._batches = self.repair.batches(p, self._labels, "curve" in names)
        self.best = self._judged({}, [{}] * len(self._splits))
        for name in names:
            candidate = self._with_term(name)
            if method != "auto" or self._is_clear_gain(candidate.losses):
                self.best = candidate

    def isotonic_share(self) -> float:
        odds, parts = stretched_odds(self._p)[:, 1], [np.empty(0)]
        for weights, rows, _ in self._splits:
            fit = Isotonic.fit(odds, self._labels, weights)
            parts.append(np.choose(self._labels[rows], fit.log_proba(odds[rows]).T))
        logs = np.concatenate(parts)
        losses = {
            share: -_mixture(-self.best.losses, logs, share) for share in np.linspace(0.1, 1, 10).tolist()
        }
        share = min(losses, key=lambda share: self._total(losses[share]))
        return share if self._is_clear_gain(losses[share]) else 0.0

    def _placed(self, repair: Repair) -> Repair:
        """Put the centre and the knots where the loss is decided: at the true labels and their rivals."""
        x, rows = repair.tempered(self._p), np.arange(len(self._p))
        curvatures = -np.exp(x) * np.expm1(x) + np.finfo(np.float64).tiny
        centre = float(np.average(x, weights=curvatures))
        x[rows, self._labels] = -np.inf
        odds = stretched_odds(self._p)[rows, [self._labels, x.argmax(axis=1)]]
        knots = np.unique(np.quantile(made_finite(odds), np.linspace(0, 1, N_KNOTS)))
        return replace(repair, centre=centre, knots=knots)

    def _with_term(self, name: str) -> _Candidate:
        tried: list[_Candidate] = []
        for deviation in _DEVIATIONS:
            deviations = {"slope": _SLOPE_DEVIATION, **self.best.deviations, name: deviation}
            starts = zip(self._splits, (tried[-1] if tried else self.best).fits, strict=True)
            fits = [
                fit_terms(self._batches, split.training_weights, deviations, start) for split, start in starts
            ]
            tried.append(self._judged(deviations, fits))
            if len(tried) > 1 and self._total(tried[-1].losses) >= self._total(tried[-2].losses):
                return tried[-2]
        return tried[-1]

    def _judged(self, deviations: dict[str, float], fits: list[Coefficients]) -> _Candidate:
        pairs = zip(self._splits, fits, strict=True)
        losses = [losses_of(self._batches, fit)[split.held_out] for split, fit in pairs]
        return _Candidate(deviations, fits, np.concatenate([[], *losses]))

    def _total(self, losses: Doubles) -> float:
        return float((self._weights * losses).sum())

    def _is_clear_gain(self, losses: Doubles) -> bool:
        """Whether the held-out loss falls by more than its standard error, paired row by row."""
        gains = self.best.losses - losses
        return self._total(gains) > math.sqrt(self._total(gains**2))


def _terms_to_try(method: str, n_rows: int, n_classes: int) -> list[str]:
    names = ["shifts", "slopes"]
    if n_classes == 2:  # The matrix would add nothing, and the isotonic map takes the place of the curve.
        return names
    if method == "auto":
        return ["curve", *names] + ["matrix"] * (n_rows >= _ROWS_AN_ENTRY * n_classes**2)
    return names + ["matrix"] * (method == "matrix")


def _parts(p: Distribution) -> Iterator[tuple[slice, Distribution]]:
    size = max(_BATCH_CELLS // len(p.classes), 64)
    for start in range(0, len(p), size):
        rows = slice(start, start + size)
        logs = None if p._log_probs is None else p._log_probs[rows]
        yield rows, Distribution._unchecked(p._probs[rows], p._classes, logs)


def _mixture(logs: Doubles, other: Doubles, share: float) -> Doubles:
    return other if share == 1 else np.logaddexp(logs + math.log1p(-share), other + math.log(share))
