"""One fit: try each candidate on the judged folds, blend them, and complete those that earn a weight."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprob._auto.blend import Blend, Blender, evidence_of
from fastprob._auto.clock import Clock, OutOfTimeError
from fastprob._auto.features import DenseFeatures, Features, SparseFeatures
from fastprob._auto.folds import Folds
from fastprob._auto.members import CANDIDATES, Candidate, Logistic, Member, Shape
from fastprob._estimator.training import TrainingSet
from fastprob._judging.distribution import Distribution
from fastprob._judging.evaluate import evaluate
from fastprob._judging.report import Report
from fastprob._tables import Column, Schema
from fastprob._validation.checks import Doubles, warn
from fastprob._validation.labels import Labels

N_STEPS = len(CANDIDATES) + 1
_SMOOTHING_ROWS = 0.03  # A member's smoothing, as a number of rows.
_BLENDING_SECONDS = 1e-6  # For each held-out row and class, with the report. Measured on one core.


class Fitted(NamedTuple):
    features: Features
    members: dict[str, Member]
    weights: dict[str, float]
    smoothing: float
    report: Report


class Fit:
    def __init__(
        self,
        folds: Folds,
        columns: tuple[Column, ...],
        log_prior: Doubles,
        clock: Clock,
        advance: Callable[..., Any],
    ) -> None:
        self.folds, self.log_prior, self.clock, self.advance = folds, log_prior, clock, advance
        data = folds.data
        is_sparse = not isinstance(data.X, np.ndarray)
        self.features: Features
        self._scaled: Any
        self.features, self._scaled = (
            SparseFeatures.learn(data) if is_sparse else DenseFeatures.learn(data, columns)
        )
        self.shape = Shape(data.n_rows, data.n_classes, len(columns), self.features.width, is_sparse)
        self.smoothing = _SMOOTHING_ROWS / max(data.n_rows, folds.n_judged)
        self.notes: dict[str, str] = {}

    def run(self, schema: Schema | None, classes: Labels, rng: np.random.Generator) -> Fitted:
        labels, row_weights = self.folds.held_out()
        blender = Blender(labels, row_weights, self.log_prior, self.folds.n_judged)
        # A generator for each, so that one's failure leaves the others as they are.
        seeds = rng.integers(2**63, size=len(CANDIDATES))
        candidates = {
            kind.name: kind(schema, np.random.default_rng(seed))
            for kind, seed in zip(CANDIDATES, seeds, strict=True)
        }
        reserved = _BLENDING_SECONDS * len(labels) * len(classes)
        self.clock.reserve(reserved)
        members = self._try_all(list(candidates.values()), blender)
        self.clock.reserve(-reserved)

        blend, gains = blender.select(Logistic.name)
        report = self._score(blender, blend, classes[labels], classes, row_weights)
        verdicts = {name: _verdict(blend.weights.get(name), gains.get(name, 0)) for name in members}
        members = {name: members[name] for name in sorted(blend.weights, key=lambda name: -gains[name])}
        for position, name in enumerate(members):
            candidate = candidates[name]
            with self._turn(candidate, len(members) - position, "its further folds "):
                members[name] = candidate.complete(members[name], self._data(candidate), self.folds.spare)
        self.advance(loss=blend.loss)
        for name in candidates:
            self.notes[name] = "; ".join(filter(None, [verdicts.get(name), self.notes.pop(name, None)]))
        report.notes = {"blend": _summary(report)} | self.notes
        return Fitted(
            self.features, members, {name: blend.weights[name] for name in members}, self.smoothing, report
        )

    def _try_all(self, candidates: list[Candidate], blender: Blender) -> dict[str, Member]:
        for candidate in candidates:
            if objection := candidate.objection(self.shape):
                self.notes[candidate.name] = f"skipped, since {objection}"
                self.advance()
        suitable, members = [candidate for candidate in candidates if candidate.name not in self.notes], {}
        for position, candidate in enumerate(suitable):
            with self._turn(candidate, len(suitable) - position):
                member, held_out = candidate.try_out(self._data(candidate), self.folds.judged)
                evidence = evidence_of(np.concatenate(held_out), self.log_prior, self.smoothing)
                if not np.isfinite(evidence).all():
                    raise FloatingPointError("its probabilities are not finite.")
                members[candidate.name], blender.evidence[candidate.name] = member, evidence
            self.advance()
        return members

    def _data(self, candidate: Candidate) -> TrainingSet:
        return self.folds.data if candidate.reads_table else replace(self.folds.data, X=self._scaled)

    @contextmanager
    def _turn(self, candidate: Candidate, n_left: int, subject: str = "") -> Iterator[None]:
        """Run a candidate, and note what goes wrong."""
        name, on_step = candidate.name, partial(self.advance, 0, member=candidate.name)
        try:
            with self.clock.turn(1 if n_left == 1 else 0.5, candidate.can_stop, on_step):
                yield
            if self.clock.cut_short:
                self.notes[name] = "stopped by time_limit"
        except OutOfTimeError:
            self.notes[name] = f"{subject}did not fit in time_limit"
        except Exception as error:
            self.notes[name] = f"{subject}failed with {type(error).__name__}: {error}"
            warn(f"AutoClassifier goes on without its {name}: {self.notes[name]}")

    def _score(self, blender: Blender, blend: Blend, truth: Labels, classes: Labels, weights: Any) -> Report:
        mixes = {"blend": blend.weights, **{name: {name: 1.0} for name in blender.evidence}, "constant": {}}
        held_out = {
            name: Distribution._from_log_probs(blender.log_proba(mix), classes) for name, mix in mixes.items()
        }
        return evaluate(held_out, None, truth, sample_weight=weights)


def _verdict(weight: float | None, gain: float) -> str:
    return "dropped, since it adds nothing" if weight is None else f"weight {weight:.2f}, adds {gain:z.4f}"


def _summary(report: Report) -> str:
    loss, constant = report["blend"].average_nll, report["constant"].average_nll
    if loss >= constant:
        return "the constant, since no member beats it by more than chance would"
    return f"its held-out loss is {1 - loss / constant:.1%} below the constant's"
