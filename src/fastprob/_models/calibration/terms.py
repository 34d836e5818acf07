"""Terms that are added to the log-probabilities x that a temperature leaves, and their fit.

Each is linear in its coefficients and has a normal prior about 0, so the fit is convex.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprob._kernels import cross_entropy_grad, cross_entropy_loss, softmax
from fastprob._native.blas import gemm
from fastprob._utils.descent import Point, minimize
from fastprob._validation.checks import Doubles, Indices

N_KNOTS = 12
# Differences between log-probabilities below this say little about the other classes.
_LEAST_INPUT = -12.0
_TOLERANCE, _TOTAL_TOLERANCE = 1e-5, 0.05  # Of the average loss and of the total. The larger holds.
_MEMORY = 20  # Steps of L-BFGS.

Coefficients = dict[str, Doubles]  # By the name of the term.


class Inputs(NamedTuple):
    """What the terms read of some rows. Each is (rows, classes)."""

    x: Doubles  # Less a constant.
    cells: Any  # For a curve, the knot at or below each class's odds,
    fractions: Any  # and how far they are toward the next.

    @classmethod
    def of(cls, x: Doubles, odds: Doubles | None, knots: Doubles) -> "Inputs":
        if odds is None:
            return cls(x, None, None)
        places = np.interp(odds, knots, np.arange(len(knots)))
        cells = places.astype(np.uint8)
        return cls(x, cells, (places - cells).astype(np.float32))


class Term:
    def shape(self, n_classes: int) -> tuple[int, ...]:
        return (n_classes,)

    def scores(self, inputs: Inputs, coefficients: Doubles) -> Doubles:
        raise NotImplementedError

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        """Return the sum of `values` times a power of the scores' derivative by each coefficient."""
        raise NotImplementedError


class Shifts(Term):
    def scores(self, inputs: Inputs, coefficients: Doubles) -> Doubles:
        return coefficients

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        return np.einsum("nk->k", values)


class Slopes(Term):
    def scores(self, inputs: Inputs, coefficients: Doubles) -> Doubles:
        return inputs.x * coefficients

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        return np.einsum("nk,nk->k", values, inputs.x if power == 1 else inputs.x**power)


class Slope(Slopes):
    """One for all classes: it lets the temperature follow the other terms."""

    def shape(self, n_classes: int) -> tuple[int, ...]:
        return (1,)

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        return super().sums(inputs, values, power).sum(keepdims=True)


class Curve(Term):
    """One piecewise linear function of each class's odds. The coefficients are its values at the knots."""

    def shape(self, n_classes: int) -> tuple[int, ...]:
        return (N_KNOTS,)

    def scores(self, inputs: Inputs, coefficients: Doubles) -> Doubles:
        cells = np.asarray(inputs.cells, np.intp)
        return coefficients[cells] + np.diff(coefficients, append=0)[cells] * inputs.fractions

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        cells = np.asarray(inputs.cells, np.intp).ravel()  # The squares are bounded by the first powers.
        upper = np.bincount(cells, (values * inputs.fractions).ravel(), N_KNOTS)
        return np.subtract(
            np.bincount(cells, values.ravel(), N_KNOTS), np.diff(upper, prepend=0), dtype=float
        )


class Matrix(Term):
    def shape(self, n_classes: int) -> tuple[int, ...]:
        return n_classes, n_classes

    def scores(self, inputs: Inputs, coefficients: Doubles) -> Doubles:
        return gemm(self._features(inputs), coefficients)

    def sums(self, inputs: Inputs, values: Doubles, power: int) -> Doubles:
        return gemm(self._features(inputs).T ** power, values)

    def _features(self, inputs: Inputs) -> Doubles:
        """Centred in each row, and scaled so that one prior suits any number of classes."""
        x = np.maximum(inputs.x, _LEAST_INPUT)
        x -= np.einsum("nk->n", x)[:, None] / x.shape[1]
        x /= 2 * np.sqrt(x.shape[1])
        return x


TERMS = {"slope": Slope(), "shifts": Shifts(), "slopes": Slopes(), "curve": Curve(), "matrix": Matrix()}


def scores_of(inputs: Inputs, coefficients: Coefficients) -> Doubles:
    scores = inputs.x.copy()
    for name, values in coefficients.items():
        scores += TERMS[name].scores(inputs, values)
    return scores


class Batch(NamedTuple):
    """Labelled rows, few enough to stay in the cache."""

    rows: slice
    inputs: Inputs
    labels: Indices


def losses_of(batches: Sequence[Batch], coefficients: Coefficients) -> Doubles:
    return np.concatenate(
        [cross_entropy_loss(scores_of(b.inputs, coefficients), b.labels, reduction="none") for b in batches]
    )


def fit_terms(
    batches: Sequence[Batch], weights: Doubles, deviations: Mapping[str, float], start: Coefficients
) -> Coefficients:
    """Return the most probable coefficients of the terms whose priors have these standard deviations."""
    shapes = {name: TERMS[name].shape(batches[0].inputs.x.shape[1]) for name in deviations}
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    precision = np.repeat([deviation**-2 for deviation in deviations.values()], sizes)
    diagonal: list[Doubles] = []  # Of the Hessian at the start.

    def unpacked(theta: Doubles) -> Coefficients:
        parts = zip(shapes.items(), np.split(theta, np.cumsum(sizes[:-1])), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def sums(batch: Batch, values: Doubles, power: int) -> Doubles:
        return np.concatenate([TERMS[name].sums(batch.inputs, values, power).ravel() for name in shapes])

    def objective(theta: Doubles) -> Point:
        coefficients, gradient, curvatures = unpacked(theta), precision * theta, precision.copy()
        value = (gradient * theta).sum() / 2
        for batch in batches:
            scores, own = scores_of(batch.inputs, coefficients), weights[batch.rows]
            loss, residuals = cross_entropy_grad(scores, batch.labels, sample_weight=own, reduction="sum")
            value, gradient = value + loss, gradient + sums(batch, residuals, 1)
            if not diagonal:
                probs = softmax(scores)
                curvatures += sums(batch, own[:, None] * probs * (1 - probs), 2)
        if not diagonal:
            diagonal.append(
                curvatures * len(shapes) ** 0.5
            )  # The terms overlap, so each takes a shorter step.
        return Point(value, gradient, lambda vector: vector / diagonal[0])

    theta = np.concatenate([np.ravel(start.get(name, np.zeros(shape))) for name, shape in shapes.items()])
    tolerance = max(_TOLERANCE * weights.sum(), _TOTAL_TOLERANCE)
    return unpacked(minimize(objective, theta, tolerance, _MEMORY)[0])
