"""Measure the table of costs by which logistic regression plans its method, on one thread of an idle machine.

    python tools/measure_solver_costs.py

It times passes, Hessians and a Gram matrix on random rows, and fits the planner's own formulas to the times.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize, sparse

import fastprob as fp
from fastprob._estimator.training import TrainingSet
from fastprob._models.linear.objective import Objective
from fastprob._models.linear.planner import COSTS, Costs, hessian_row_work, pass_work
from fastprob._models.linear.rows import Transform
from fastprob._models.linear.shard import Shard
from fastprob._models.linear.solver import Solver
from fastprob._models.linear.stopping import Goal
from fastprob._native import linear

# Rows, columns, classes, and the share of the entries that are stored.
PASS_SHAPES = [
    (n, d, k, density)
    for n, d, density in [(100_000, 8, 1), (20_000, 100, 1), (4000, 1000, 1), (20_000, 1000, 0.02)]
    for k in (2, 10, 40)
]
HESSIAN_COLUMNS, HESSIAN_ROWS = (15, 63, 255, 511), 8000
GRAM_SHAPE = 512, 4000


def seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, repeat=7, number=1))


def problem(n: int, d: int, n_classes: int, density: float = 1) -> tuple[Objective, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), np.float32)
    rows = X if density == 1 else sparse.csr_array(X * (rng.random((n, d), np.float32) < density))
    shard = Shard(TrainingSet(rows, np.arange(n_classes), np.arange(n) % n_classes, None))
    shard = shard.transformed(Transform(np.zeros(d), np.ones(d), 1, np.float32, np.zeros(n_classes), n))
    ridge, no_columns = np.full(d + 1, 1e-3, np.float32), np.zeros(0, np.int64)
    objective = Objective(shard, shard.statistics(), ridge, None, True, no_columns, np.zeros(0), 0)
    return objective, np.zeros(objective.shape, np.float32)


def iteration_seconds() -> float:
    """Time an iteration on so few rows that it is all Python."""
    objective, theta = problem(64, 8, 3)

    def descend() -> int:
        solver = Solver(objective, objective.at(theta), Goal(1e-4), 0)
        solver.minimize(100, lambda **_: None)
        return solver.n_iter

    return seconds(descend) / descend()


def measure() -> Costs:
    times = []
    for d in HESSIAN_COLUMNS:
        objective, theta = problem(HESSIAN_ROWS, d, 2)
        times.append(seconds(partial(objective.rows.hessian, theta, 1, False)) / HESSIAN_ROWS)

    def hessian_misfit(logs: np.ndarray) -> np.ndarray:
        costs = COSTS._replace(hessian_row=np.exp(logs[1]))
        return logs[0] + np.log([hessian_row_work(d + 1, costs) for d in HESSIAN_COLUMNS]) - np.log(times)

    unit, hessian_row = np.exp(
        optimize.least_squares(hessian_misfit, [-25, 3]).x
    )  # A multiply-add's seconds.
    passes = []
    for shape in PASS_SHAPES:
        objective, theta = problem(*shape)
        passes.append((objective.stats, seconds(partial(objective.at, theta)) / unit))

    def pass_misfit(logs: np.ndarray) -> np.ndarray:
        return np.log([pass_work(stats, Costs(0, *np.exp(logs))) / work for stats, work in passes])

    sparse_entry, softmax_row, reading = np.exp(optimize.least_squares(pass_misfit, np.ones(3)).x)
    n, d = GRAM_SHAPE
    arrays = np.ones((n, d), np.float32), np.zeros(d), np.ones(d), np.zeros((1, n, n))
    gram = seconds(partial(linear.row_gram, *arrays)) / unit / (n * n * d / 2)
    return Costs(iteration_seconds() / unit, sparse_entry, softmax_row, reading, hessian_row, gram)


if __name__ == "__main__":
    fp.set_num_threads(1)
    print(f"{'cost':14}{'in use':>10}{'measured':>10}")
    for name, in_use, measured in zip(Costs._fields, COSTS, measure(), strict=True):
        print(f"{name:14}{in_use:10.3g}{measured:10.3g}")
