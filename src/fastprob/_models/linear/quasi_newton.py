"""Limited-memory BFGS on top of an approximate Hessian, and its orthant-wise form for an L1 penalty."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastprob._models.linear.curvature import Blocks, Diagonal
from fastprob._models.linear.objective import Objective, Point, dot
from fastprob._models.linear.planner import HessianStructure
from fastprob._native.linear import combine, dots
from fastprob._validation.checks import Floats

# How far the history may scale down the preconditioner. The diagonal overrates correlated columns the most.
# The inverse of a full Hessian from m rows is too large by about 1 / (1 - order / m).
_LEAST_SCALES = {"full": 0.4, "blocks": 0.1, "diagonal": 1e-4}
# A long history pays while it costs less than a pass over the rows: one pair for so many entries of a column.
_LEAST_PAIRS, _MOST_PAIRS, _ENTRIES_PER_PAIR = 5, 20, 20


class Step(NamedTuple):
    move: Callable[[float], Floats]  # The parameters after this share of the step.
    slope: float  # How fast the objective falls at the start.
    gain: float  # How much the whole step should lower it.


class History:
    """The latest moves s and the changes y that they made in the gradient.

    This is the two-loop recursion with each loop as one pass over the vectors, which takes the inverse of
    the upper triangle of the products s[i] . y[j] (Byrd, Nocedal and Schnabel, 1994).
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._inverse = np.zeros((length + 1, length + 1))
        self.moves: list[Floats] = []
        self.changes: list[Floats] = []
        self._gradient: Floats | None = None  # The one whose products with the moves are `_projections`.

    def add(self, move: Floats, change: Floats, gradient: Floats | None = None) -> None:
        """Given the next `gradient`, take its products too, which saves reading the moves again."""
        count, inverse = len(self.moves), self._inverse
        both = dots([*self.moves, move], [change] if gradient is None else [change, gradient])
        products = both[:, 0]
        if not products[-1] > 1e-200:  # By convexity, only rounding can make it negative.
            return
        inverse[:count, count] = inverse[:count, :count] @ products[:-1] / -products[-1]
        inverse[count, count] = 1 / products[-1]
        self.moves.append(move)
        self.changes.append(change)
        if count == self._length:
            inverse[:-1, :-1] = inverse[1:, 1:]
            del self.moves[0], self.changes[0]
        self._gradient, self._projections = gradient, both[-len(self.moves) :, -1].copy()

    def descent(self, gradient: Floats, solve: Callable[[Floats], Floats], *, least_scale: float) -> Floats:
        """Return minus the inverse Hessian times `gradient`, starting from the preconditioner `solve`."""
        if not self.moves:
            return -solve(gradient)
        inverse = self._inverse[: len(self.moves), : len(self.moves)]
        first = inverse @ (
            self._projections if gradient is self._gradient else dots(self.moves, [gradient])[:, 0]
        )
        middle = solve(combine([1.0, *(-first).tolist()], [gradient, *self.changes]))
        scale = 1.0
        if least_scale < 1 and (stiffness := dot(self.changes[-1], solve(self.changes[-1]))) > 0:
            # Bounded, or one overrated direction would shrink the whole step to look like convergence.
            scale = max(1 / (inverse[-1, -1] * stiffness), least_scale)
        second = (scale * dots(self.changes, [middle])[:, 0] - first / inverse.diagonal()) @ inverse
        return combine([-scale, *second.tolist()], [middle, *self.moves])


class QuasiNewton:
    """Steps for a smooth objective."""

    def __init__(self, objective: Objective, structure: HessianStructure) -> None:
        self._objective, self._structure = objective, structure
        length = objective.stats.n_entries // (_ENTRIES_PER_PAIR * objective.stats.n_columns)
        self._history = History(min(_MOST_PAIRS, max(_LEAST_PAIRS, length)))

    def forget(self) -> bool:
        """Clear the history, and say whether there was any."""
        had_any = bool(self._history.moves)
        self._history.moves, self._history.changes = [], []
        return had_any

    def refresh(self, point: Point, share: float) -> None:
        vars(self).pop("_preconditioner", None)  # Two at once would double the memory.
        if self._structure == "diagonal":
            self._preconditioner: Blocks | Diagonal = Diagonal(self._objective, point)
        else:
            coupled = self._structure == "full" and point.theta.shape[1] > 1
            self._preconditioner = Blocks(self._objective, point, share, coupled=coupled)
        if self._structure == "full":
            self.forget()

    def step(self, point: Point) -> Step:
        least_scale = _LEAST_SCALES[self._structure]
        direction = self._history.descent(point.gradient, self._preconditioner.solve, least_scale=least_scale)
        slope = -dot(point.gradient, direction)
        return Step(lambda share: combine([1.0, share], [point.theta, direction]), slope, slope / 2)

    def solve(self, vector: Floats) -> Floats:
        return self._preconditioner.solve(vector)

    def update(self, old: Point, new: Point) -> None:
        self._history.add(
            _difference(new.theta, old.theta), _difference(new.gradient, old.gradient), new.gradient
        )


class OrthantWise(QuasiNewton):
    """OWL-QN (Andrew and Gao, 2007).

    It steps over the parameters that are not held at 0. One that would change its sign stops there.
    """

    _preconditioner: Diagonal

    def step(self, point: Point) -> Step:
        theta, gradient = point.theta, self._objective.subgradient(point)
        at_zero = theta == 0
        free = ~at_zero | (gradient != 0)
        free[-1] = True
        direction = self._history.descent(
            gradient, partial(self._preconditioner.solve, free=free), least_scale=_LEAST_SCALES["diagonal"]
        )
        # The side of 0 that each parameter keeps to. The intercepts have none.
        side = np.sign(np.where(at_zero, -gradient, theta))
        blocked = at_zero & (direction * side <= 0)
        side[-1], blocked[-1] = 0, False
        direction *= ~blocked

        def move(share: float) -> Floats:
            moved = combine([1.0, share], [theta, direction])
            moved *= moved * side >= 0
            return moved

        slope = -dot(gradient, direction)
        return Step(move, slope, slope / 2)

    def update(self, old: Point, new: Point) -> None:
        move = _difference(new.theta, old.theta)
        self._history.add(move, _difference(new.gradient, old.gradient) * (move != 0))


def _difference(a: Floats, b: Floats) -> Floats:
    return combine([1.0, -1.0], [a, b])
