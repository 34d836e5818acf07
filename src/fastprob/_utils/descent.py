"""Preconditioned L-BFGS, for smooth problems whose parameters are logarithms or scores."""

from collections.abc import Callable
from typing import NamedTuple

from fastprob._validation.checks import Doubles

_ARMIJO = 1e-4
_LONGEST_STEP = 2.0  # In any parameter. A quadratic model of a softmax does not hold much further.
_MOST_STEPS, _MOST_HALVINGS = 200, 20


class Point(NamedTuple):
    """An objective's value and gradient, and a function that applies an approximate inverse Hessian."""

    value: float
    gradient: Doubles
    solve: Callable[[Doubles], Doubles]


def minimize(
    objective: Callable[[Doubles], Point], theta: Doubles, tolerance: float, memory: int = 10
) -> tuple[Doubles, float]:
    """Descend until a step promises under `tolerance`. Return the parameters and the objective there.

    With no `memory` it is Newton's method. The last step is not checked, which saves an evaluation.
    """
    point = objective(theta)
    history: list[tuple[Doubles, Doubles]] = []
    for _ in range(_MOST_STEPS):
        step = -_inverse_hessian_times(point, history)
        promise, longest = -_dot(step, point.gradient) / 2, abs(step).max()
        if not promise > tolerance:
            return (theta + step, point.value - promise) if longest < 0.1 else (theta, point.value)
        step *= min(1, _LONGEST_STEP / longest)
        for _ in range(_MOST_HALVINGS):
            new = objective(theta + step)
            if new.value <= point.value + _ARMIJO * _dot(step, point.gradient):
                break
            step /= 2
        else:
            break
        if memory and _dot(step, change := new.gradient - point.gradient) > 0:
            history = [*history, (step, change)][-memory:]
        theta, point = theta + step, new
    return theta, point.value


def _inverse_hessian_times(point: Point, history: list[tuple[Doubles, Doubles]]) -> Doubles:
    """The two-loop recursion: Nocedal and Wright, Numerical Optimization, algorithm 7.4."""
    vector, factors = point.gradient, []
    for step, change in reversed(history):
        factors.append(_dot(step, vector) / _dot(step, change))
        vector = vector - factors[-1] * change
    vector = point.solve(vector)
    for (step, change), factor in zip(history, reversed(factors), strict=True):
        vector = vector + (factor - _dot(change, vector) / _dot(step, change)) * step
    return vector


def _dot(a: Doubles, b: Doubles) -> float:
    return float((a * b).sum())  # BLAS would round by its number of threads.
