"""Which method fits a problem: pure functions of its size and of the table `COSTS`.

Work is counted in the multiply-adds of a Hessian, or in passes. A pass is one evaluation of the gradient.
A plan decides the time of a fit. Every method ends at the same optimum.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from fastprob._models.linear.rows import DataStatistics

HessianStructure = Literal["full", "blocks", "diagonal"]  # "blocks" leaves out the terms across scores.
Strategy = Literal["newton", "full", "blocks", "diagonal", "columns", "span", "no span"]


class Costs(NamedTuple):
    """From one AVX-512 core. tools/measure_solver_costs.py measures them again."""

    call: float = 3e6  # The Python around a pass, in multiply-adds.
    sparse_entry: float = 3  # In dense entries.
    softmax_row: float = 16  # In dense entries.
    reading: float = 4  # Loading and transforming an entry, in scores.
    hessian_row: float = 32  # Gathering a row for a Hessian, in columns.
    gram: float = 0.8  # A multiply-add of the rows' Gram matrix.


COSTS = Costs()

# Each of these trades the cost of a better Hessian against the iterations that it saves.
_SMALL_WORK, _SMALL_ROW_WORK = 1.5e7, 200  # Up to here, the exact Hessian costs little more than its call.
_SAMPLES_PER_PARAMETER, _EXTRA_SAMPLES = 2.5, 200  # The fewest rows that estimate a Hessian.
_SAMPLING_PASSES = 0.5  # More rows are drawn while they take less than this.
_CHEAP_PASSES = 3  # A Hessian that costs less is used from the start.
_CHEAP_PASSES_UNBOUNDED = 15  # The same with L1 or no penalty, where the diagonal does worse.
_FULL_PASSES = 1.0  # The terms across scores are kept if the full Hessian costs less.
_NEWTON_PASSES, _NEWTON_OVERSAMPLING = 30, 4  # Newton's method samples this much, or this many times more.
_HESSIAN_FIT_PASSES, _N_REFRESHES = 15, 3  # A fit with a Hessian: its iterations, and its Hessians under L2.
_PATIENCE = {"full": 0.6, "blocks": 1.0, "diagonal": 3.0}  # See `Method.update`.
_PATIENCE_PER_PASS = 0.25  # A costly Hessian is kept longer.
_SPAN_PASSES, _CORRELATED_SPAN_PASSES = 12, 200  # What a fit saves in the span of the rows.
_FITS_TO_TUNE, _SPAN_COLUMNS_PER_ROW = 3, 1.5
_COLUMN_ROWS_PER_PARAMETER = 25  # With more rows, a sampled Hessian is quicker than sweeps over them all.
# Limits on memory. A full Hessian is factored in every step, and a span holds two square matrices.
_MOST_BLOCK_BYTES, _MOST_FULL_BYTES, _MOST_SPAN_ROWS = 256 << 20, 32 << 20, 4000

_forced: ContextVar[Strategy | None] = ContextVar("forced", default=None)


@contextmanager
def force(strategy: Strategy) -> Iterator[None]:
    """For tests: plan this strategy at any cost. Where it cannot certify its end, Newton's method follows."""
    token = _forced.set(strategy)
    try:
        yield
    finally:
        _forced.reset(token)


class Plan(NamedTuple):
    structure: HessianStructure
    patience: float  # The higher, the longer a Hessian is kept. 0: for one step, which is Newton's method.
    share: float = 1.0  # Of the rows, for a sampled Hessian.


class _Sampling(NamedTuple):
    share: float
    passes: float
    n_bytes: int


def pass_work(stats: DataStatistics, costs: Costs = COSTS) -> float:
    entries = stats.n_entries * (costs.sparse_entry if stats.sparse else 1) + costs.softmax_row * stats.n_rows
    return 2 * entries * (stats.n_scores + costs.reading) + costs.call


def hessian_row_work(order: int, costs: Costs = COSTS) -> float:
    return (order + costs.hessian_row) ** 2 / 2


def _sampling(stats: DataStatistics, *, coupled: bool) -> _Sampling:
    """Choose how many rows estimate the full Hessian if `coupled`, or else each score's block of it."""
    n_blocks = 1 if coupled else stats.n_scores
    order, one_pass = stats.n_parameters // n_blocks, pass_work(stats)
    row_work = n_blocks * hessian_row_work(order)
    wanted = max(_SAMPLES_PER_PARAMETER * order + _EXTRA_SAMPLES, _SAMPLING_PASSES * one_pass / row_work)
    n_samples = min(stats.n_rows, wanted)
    work = (n_samples + order / 2) * row_work  # With the Cholesky factorization.
    return _Sampling(n_samples / stats.n_rows, work / one_pass, 8 * n_blocks * order**2)


def is_small(stats: DataStatistics) -> bool:
    """Whether Newton's method with the exact Hessian is as quick as any."""
    order = stats.n_parameters
    work = (stats.n_rows + order / 3) * (order**2 / 2 + _SMALL_ROW_WORK)
    return work <= _SMALL_WORK if _forced.get() in (None, "no span") else _forced.get() == "newton"


def plan_newton(stats: DataStatistics, *, only_if_quick: bool = False) -> Plan | None:
    """Plan Newton's method on as many rows as are affordable. None if its Hessian is too large."""
    share, passes, n_bytes = _sampling(stats, coupled=True)
    if n_bytes > _MOST_FULL_BYTES or (only_if_quick and passes > _NEWTON_PASSES):
        return None
    return Plan("full", 0, min(1, share * max(_NEWTON_OVERSAMPLING, _NEWTON_PASSES / passes)))


def plan_descent(
    stats: DataStatistics, *, smooth: bool, penalized: bool, extreme: bool, diagonal_passes: float
) -> Plan:
    """Choose a sampled Hessian if it should cost less than the `diagonal_passes` that the diagonal needs.

    `smooth`: there is no L1 penalty. `extreme`: some outliers are so far out as to need Newton's method.
    """
    forced = _forced.get()
    if extreme and forced in (None, "no span") and (newton := plan_newton(stats, only_if_quick=True)):
        return newton
    full = _sampling(stats, coupled=True)
    least = _sampling(stats, coupled=False) if smooth else full  # Proximal Newton needs the full Hessian.
    pays = least.n_bytes <= (_MOST_BLOCK_BYTES if smooth else _MOST_FULL_BYTES) and (
        least.passes <= (_CHEAP_PASSES if smooth and penalized else _CHEAP_PASSES_UNBOUNDED)
        or diagonal_passes > (_N_REFRESHES if smooth else 1) * least.passes + _HESSIAN_FIT_PASSES
    )
    structure: HessianStructure = "full" if stats.n_scores == 1 or full.passes <= _FULL_PASSES else "blocks"
    if forced in ("full", "blocks", "diagonal"):
        structure, pays = forced, True
    if structure == "diagonal" or not pays:
        return Plan("diagonal", _PATIENCE["diagonal"])
    share, passes, _ = full if structure == "full" else least
    return Plan(structure, _PATIENCE[structure] + _PATIENCE_PER_PASS * passes, share)


def columns_pay(stats: DataStatistics, *, many_fits: bool) -> bool:
    """Whether coordinate descent on a copy of the columns is the quickest way to fit with an L1 penalty."""
    if stats.sparse and max(stats.n_entries, stats.n_rows) >= 2**31:  # It takes int32 indices.
        return False
    if _forced.get() not in (None, "no span"):
        return _forced.get() == "columns"
    is_wide = stats.n_rows <= _COLUMN_ROWS_PER_PARAMETER * stats.n_parameters
    return many_fits or ((stats.sparse or is_wide) and not is_small(stats))


def passes_to_shrink(factor: float, rate: float) -> float:
    """Count the iterations that divide the gap by `factor`, if each leaves the share `rate` of it."""
    return math.log(max(factor, 1)) / -math.log(min(max(rate, 0.01), 0.99))


def span_pays(stats: DataStatistics, *, correlated: bool, tuned: bool) -> bool:
    """Whether the Gram matrix of dense rows costs less than fitting them in their span saves."""
    if _forced.get():
        return _forced.get() == "span"
    passes = COSTS.gram * stats.n_rows / (4 * (stats.n_scores + COSTS.reading))
    saved = (_CORRELATED_SPAN_PASSES if correlated else _SPAN_PASSES) * (_FITS_TO_TUNE if tuned else 1)
    is_wide = stats.n_rows <= min(stats.n_columns / _SPAN_COLUMNS_PER_ROW, _MOST_SPAN_ROWS)
    return is_wide and passes <= saved and not is_small(stats)
