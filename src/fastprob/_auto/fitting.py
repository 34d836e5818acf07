"""One fit: try each candidate on the judged folds, blend them, and complete those that earn a weight."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastprob._auto.blend import Blend, Blender, evidence_of
from fastprob._auto.clock import BLENDING_SECONDS, Clock, OutOfTimeError
from fastprob._auto.features import DenseFeatures, Features, SparseFeatures
from fastprob._auto.folds import Folds
from fastprob._auto.members import CANDIDATES, Candidate, Logistic, Member, Network, Shape
from fastprob._estimator.training import TrainingSet
from fastprob._judging.distribution import Distribution
from fastprob._judging.evaluate import evaluate
from fastprob._judging.report import Report
from fastprob._tables import Column, Schema
from fastprob._validation.checks import Doubles, warn
from fastprob._validation.labels import Labels

T = TypeVar("T")

N_STEPS = len(CANDIDATES) + 1
_SMOOTHING_ROWS = 0.1  # A member's smoothing, as a number of rows.
_MARGIN = 1.25  # A further fold is expected to take at most this times a judged one.
_TOO_SLOW = "did not finish within time_limit"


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
        if is_sparse:
            # A short limit leaves few enough columns for the network, which can stop at any time.
            most_columns = max(clock.most_sparse_columns(), Network.MOST_SPARSE_INPUTS)
            self.features, self._scaled = SparseFeatures.learn(data, most_columns)
        else:
            self.features, self._scaled = DenseFeatures.learn(data, columns)
        self.shape = Shape(data.n_rows, data.n_classes, len(columns), self.features.width, is_sparse)
        self.smoothing = _SMOOTHING_ROWS / max(data.n_rows, folds.n_judged)
        self.notes: dict[str, str] = {}
        self._seconds_a_fold: dict[str, float] = {}

    def run(self, schema: Schema | None, classes: Labels, rng: np.random.Generator) -> Fitted:
        labels, row_weights = self.folds.held_out()
        blender = Blender(labels, row_weights, self.log_prior, self.folds.n_judged)
        # A generator for each, so that one's failure leaves the others as they are.
        seeds = rng.integers(2**63, size=len(CANDIDATES))
        candidates = {
            kind.name: kind(schema, np.random.default_rng(seed))
            for kind, seed in zip(CANDIDATES, seeds, strict=True)
        }
        reserved = BLENDING_SECONDS * len(labels) * len(classes)
        self.clock.reserve(reserved)
        members = self._try_all(list(candidates.values()), blender)
        self.clock.reserve(-reserved)

        blend, gains = blender.select(Logistic.name)
        report = self._score(blender, blend, classes[labels], classes, row_weights)
        verdicts = {name: _verdict(blend.weights.get(name), gains.get(name, 0)) for name in members}
        members = {name: members[name] for name in sorted(blend.weights, key=lambda name: -gains[name])}
        for name in members:
            if candidates[name].averages_folds and self.folds.spare and name not in self.notes:
                members[name] = self._extended(candidates[name], members[name])
        self.advance(loss=blend.loss)
        for name in candidates:
            self.notes[name] = "; ".join(filter(None, [verdicts.get(name), self.notes.pop(name, None)]))
        report.notes = {"blend": _summary(report, blender)} | self.notes
        return Fitted(
            self.features, members, {name: blend.weights[name] for name in members}, self.smoothing, report
        )

    def _try_all(self, candidates: list[Candidate], blender: Blender) -> dict[str, Member]:
        for candidate in candidates:
            if objection := candidate.objection(self.shape):
                self.notes[candidate.name] = f"skipped, since {objection}"
                self.advance()
        suitable, members = [candidate for candidate in candidates if candidate.name not in self.notes], {}
        for candidate in suitable:
            share = 1 if candidate is suitable[-1] else 0.5
            ends = share * candidate.stops_at, math.inf if candidate.averages_folds else share
            if tried := self._turn(candidate, ends, partial(self._try, candidate)):
                members[candidate.name], blender.evidence[candidate.name] = tried
                self._seconds_a_fold[candidate.name] = self.clock.last_turn / len(self.folds.judged)
            self.advance()
        if suitable and all(self.notes.get(candidate.name) == _TOO_SLOW for candidate in suitable):
            warn("No member fitted within time_limit, so the model is the constant. Allow more time.")
        return members

    def _try(self, candidate: Candidate, data: TrainingSet) -> tuple[Member, Doubles]:
        member, held_out = candidate.try_out(data, self.folds.judged)
        evidence = evidence_of(np.concatenate(held_out), self.log_prior, self.smoothing)
        if not np.isfinite(evidence).all():
            raise FloatingPointError("its probabilities are not finite.")
        return member, evidence

    def _extended(self, candidate: Candidate, member: Member) -> Member:
        """Add the spare folds that the time allows. If cut short they would dilute the others, so they go."""
        wanted, cost = self.folds.spare, _MARGIN * self._seconds_a_fold[candidate.name]
        spare = [split for number, split in enumerate(wanted, 1) if number * cost < self.clock.left()]
        if len(spare) < len(wanted):
            self.notes[candidate.name] = f"time_limit allowed {len(spare)} of {len(wanted)} further folds"
        if not spare:
            return member
        extend = partial(candidate.extend, member, spare=spare)
        return self._turn(candidate, (math.inf, 1), extend, "its further folds ") or member

    def _turn(
        self,
        candidate: Candidate,
        ends: tuple[float, float],
        work: Callable[[TrainingSet], T],
        subject: str = "",
    ) -> T | None:
        """Run `work` on the candidate's rows in a `Clock.turn` with these ends, and note what goes wrong."""
        name, data = candidate.name, self.folds.data
        try:
            with self.clock.turn(*ends, partial(self.advance, 0, member=name)):
                result = work(data if candidate.reads_table else replace(data, X=self._scaled))
        except OutOfTimeError:
            self.notes[name] = subject + _TOO_SLOW
        except Exception as error:
            self.notes[name] = f"{subject}failed with {type(error).__name__}: {error}"
            warn(f"AutoClassifier goes on after an error in a member. {name}: {self.notes[name]}")
        else:
            if self.clock.cut_short:
                self.notes[name] = "stopped by time_limit"
            return result
        return None

    def _score(self, blender: Blender, blend: Blend, truth: Labels, classes: Labels, weights: Any) -> Report:
        mixes = {"blend": blend.weights, **{name: {name: 1.0} for name in blender.evidence}, "constant": {}}
        held_out = {
            name: Distribution._from_log_probs(blender.log_proba(mix), classes) for name, mix in mixes.items()
        }
        return evaluate(held_out, None, truth, sample_weight=weights)


def _verdict(weight: float | None, gain: float) -> str:
    return "dropped, since it adds nothing" if weight is None else f"weight {weight:.2f}, adds {gain:z.4f}"


def _summary(report: Report, blender: Blender) -> str:
    if not blender.evidence:
        return "the constant, since no member has a model"
    loss, constant = report["blend"].average_nll, report["constant"].average_nll
    if loss >= constant:
        return "the constant, since no member beats it by more than chance would"
    return f"its held-out loss is {1 - loss / constant:.1%} below the constant's"
