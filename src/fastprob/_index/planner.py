"""The choice of a search strategy and of the structures to build, as pure functions of shapes and costs.

There are n rows of d columns, m queries in a call, and `seen` queries so far. A structure is built once those
would have repaid it, as in the ski-rental problem. No choice here changes what an exact search finds.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from fastprob._index.structs import Rows, Transform

Strategy = Literal["brute force", "batched scan", "kd-tree", "inverted file"]
# What a batched scan tests before it estimates a distance. "projected" includes "quantized".
Bounds = Literal["none", "quantized", "projected"]

FEW_DIMENSIONS = 24  # Up to here, a row is its own projection, and a kd-tree can be built.
SAMPLE_STEP = 32  # One row in this many is searched for a guess at the k-th distance.
NEVER = 1 << 62
MAX_ROWS = 1 << 30  # C counts a block's rows in 32 bits.
SMALL_SIZE = 1 << 15  # Values. Copying these costs about as much as searching one more block.
_ROOM_BESIDE_ROWS = 1.5  # Times their bytes.
_ROW_OVERHEAD = 40  # Bytes a row: a quantized vector's terms, its places in the leaves, its label and number.
_RECORD_OVERHEAD = 20  # The terms of a quantized vector or a code, and its place.
_MEASURED_QUERIES, _QUERY_OVERHEAD = (
    500,
    2200,
)  # The sample for a recall of 0.99, and the bytes of a query's pairs.


class Costs(NamedTuple):
    """Tuned on one CPU. tools/measure_search_costs.py measures the first three groups again."""

    # In cycles.
    tree_visit: float = 70  # A node of the kd-tree, apart from its columns.
    tree_column: float = 7
    scan_row: float = 0.45  # A row in a batched scan of few dimensions.
    scan_neighbor: float = 400
    survivor: float = 100  # A row that the bounds let through, apart from its columns.
    survivor_column: float = 0.2

    # In columns.
    brute_force_row: float = 24  # What a row costs brute force beyond its own columns.
    quantized_row: float = 16  # The same for a quantized vector.
    quantized_per_cycle: float = 140
    projected_per_cycle: float = 14  # Columns times axes.

    # The queries that repay a structure.
    quantize_queries: int = 40
    quantize_row_queries: int = 800  # Divided by d, and added to the above.
    tree_queries: int = 128  # At least.
    tree_queries_per_d2: int = 2
    project_queries: int = 384

    # Set-up, in columns of brute force.
    first_set_up: int = 1 << 22  # Of the lightest structure.
    call_set_up: int = 1 << 19  # Of each call that uses one.
    call_queries: int = 8  # A call counts as this many more queries: one pass over the rows serves a few.

    # Break-even points.
    brute_force_share: float = 1 / 4  # Of the rows. Bounds cannot help a k as large.
    brute_force_queries: int = 24  # Up to here, it beats a batched scan without bounds.
    short_row: int = 8  # Up to this d, half as many.
    quantize_rows: int = 768  # With fewer, quantizing a query costs more than it saves.
    tree_columns: int = 6  # Up to this d, the kd-tree wins without a trial.
    tree_call: int = 2  # And up to this m.
    guess_neighbors: int = 20  # The least k, m and sample that repay a guess at the k-th distance.
    guess_queries: int = 32
    guess_sample: int = 64
    guess_rows_per_neighbor: int = 8
    columns_per_axis: float = 2.5  # The least that repay a projected axis.
    queries_per_axis: int = 8
    rows_per_axis: int = 64
    low_rank_share: float = 0.5  # Of the variance, on the first axes. With less, more axes are not tried.
    review_growth: int = 8  # The axes are chosen again each time the queries grow by this factor,
    settled_queries: int = 4096  # until there are this many.
    gather_share: float = 1 / 8  # Of the rows. If a filter allows fewer, they are searched by themselves.
    gather_row: float = 12  # Bytes read in the time that finding whether a leaf's row is allowed takes.
    prepared_neighbors: int = 10  # The k that bounds are chosen for, when they are built before any query.
    soft_scan_queries: int = 17  # The least m for which soft sums are a batched scan,
    soft_scan_class: int = 1400  # and the least columns in an average class,
    soft_row: int = 100  # where a row counts as this many more.
    soft_project_queries: int = 256  # The least m for which soft sums use bounds.
    soft_project_rows: int = 2048  # And the least n.
    soft_neighbors: int = 8  # The k for which those are chosen.

    # Building in steps.
    gradual_size: int = 1 << 22  # The least n * d. A smaller block builds anything in a few steps' time.
    step_queries: int = 8  # A call takes one step, and another for each so many queries.
    gradual_queries: int = 32  # A larger call gains too much from new leaves to go without them.

    # The inverted file, in cycles of one core.
    memory_byte: float = 0.2  # Streamed.
    code_column: float = 1 / 56  # A row's column, for one query.
    reranked_row: float = 500  # Apart from its bytes, which cost twice as much as streamed ones.
    inverted_list: float = 50  # For each query, apart from its columns.
    inverted_call: float = 100_000  # Beyond a call of a batched scan.
    multiply_add: float = 1 / 20  # In a GEMM.
    built_column: float = 6  # Transforming, encoding and arranging a row.
    inverted_build: float = 1e8  # What does not grow with the rows.
    slow_query: float = 500_000  # The least cost of one exact query for which `prepare` builds one.
    inverted_rows: int = 4096  # The least n.
    inverted_queries: int = 16  # The largest m of an exact search.


COSTS = Costs()


class Forced(NamedTuple):
    """Choices that override the planner's. An index keeps what it has built, so force them on a new one."""

    strategy: Strategy | None = None
    transform: Callable[[Rows], Transform] | None = None
    group_repeats: bool | None = None


forced = Forced()


@contextmanager
def force(**choices: Any) -> Iterator[None]:
    """Set fields of `forced` on all threads, for tests and measurements."""
    global forced
    before, forced = forced, forced._replace(**choices)
    try:
        yield
    finally:
        forced = before


def repays_set_up(n: int, d: int, seen: int, costs: Costs = COSTS) -> bool:
    """Whether brute force for the queries so far would have cost as much as the lightest structure."""
    return seen > 2 * costs.call_queries and seen * n * (d + costs.brute_force_row) >= costs.first_set_up


def is_worth_preparing(n: int, d: int, costs: Costs = COSTS) -> bool:
    """A block that one query searches by brute force, or that the next added row replaces, is left lazy."""
    if forced.strategy:
        return n > 0
    return n * (d + costs.brute_force_row) >= costs.call_set_up and n * d > SMALL_SIZE


def choose_strategy(n: int, d: int, m: int, k: int, seen: int, costs: Costs = COSTS) -> Strategy | None:
    """Return None where it depends on the data: then `tree_wins` decides, from a trial."""
    is_small = m * n * (d + costs.brute_force_row) < costs.call_set_up
    if is_small or k >= costs.brute_force_share * n or not repays_set_up(n, d, seen, costs):
        return "brute force"
    if d <= FEW_DIMENSIONS and seen >= max(costs.tree_queries, costs.tree_queries_per_d2 * d * d):
        return "kd-tree" if m <= costs.tree_call or d <= costs.tree_columns else None
    is_few = m <= costs.brute_force_queries // (2 if d <= costs.short_row else 1)
    return "brute force" if is_few and choose_bounds(n, d, seen, costs)[0] == "none" else "batched scan"


def tree_wins(n: int, d: int, k: int, visits: float, costs: Costs = COSTS) -> bool:
    """Compare a query that visits this many nodes of the kd-tree with one in a batched scan."""
    return visits * (costs.tree_visit + costs.tree_column * d) < costs.scan_row * n + costs.scan_neighbor * k


def choose_bounds(n: int, d: int, seen: int, costs: Costs = COSTS) -> tuple[Bounds, int]:
    """Return the bounds of a batched scan, and the value of `seen` at which to choose again."""
    quantize_at = (
        costs.quantize_queries + costs.quantize_row_queries // d if n >= costs.quantize_rows else NEVER
    )
    if seen < quantize_at:
        return "none", quantize_at
    if seen < costs.project_queries:
        return "quantized", costs.project_queries
    is_settled = d <= FEW_DIMENSIONS or seen >= costs.settled_queries
    return "projected", NEVER if is_settled else costs.review_growth * seen


def build_steps(n: int, d: int, m: int, costs: Costs = COSTS) -> float:
    """Return how many steps of a build that is due fall to this call."""
    return math.inf if n * d < costs.gradual_size or forced.strategy else 1 + m // costs.step_queries


def layout_steps(n: int, d: int, m: int, costs: Costs = COSTS) -> float:
    return build_steps(n, d, m, costs) if m <= costs.gradual_queries else math.inf


def repays_gathering(n: int, n_allowed: int, bytes_saved: int, costs: Costs = COSTS) -> bool:
    """Whether a few queries should read the allowed rows' quantized vectors, each so many bytes shorter."""
    return n_allowed * bytes_saved > n * costs.gather_row + costs.call_set_up


def has_room_to_quantize(rows: Rows) -> bool:
    """Whether rows of one byte a value, with a quantized vector each, stay within 2.5 times their size."""
    d, lengths = rows.values.shape[1], 0 if rows.lengths is None else rows.lengths[:1].nbytes
    needed = -(-d // 16) * 16 + _ROW_OVERHEAD + lengths
    return rows.values.itemsize > 1 or d <= FEW_DIMENSIONS or needed <= _ROOM_BESIDE_ROWS * d


def sums_by_brute_force(n: int, d: int, m: int, n_classes: int, costs: Costs = COSTS) -> bool:
    """Whether soft sums take every pair, and not a batched scan."""
    if forced.strategy or forced.transform:
        return forced.strategy == "brute force"
    return m < costs.soft_scan_queries or n * (d + costs.soft_row) < costs.soft_scan_class * n_classes


def choose_soft_bounds(n: int, m: int, costs: Costs = COSTS) -> tuple[Bounds, int, int]:
    """Return the bounds for soft sums, and the queries and k to build them for.

    The last digits of a sum depend on the bounds, so earlier calls have no say.
    """
    is_large = m >= costs.soft_project_queries and n >= costs.soft_project_rows
    bounds: Bounds = "projected" if is_large else "none"
    return bounds, costs.settled_queries, costs.soft_neighbors


def candidate_widths(n: int, d: int, seen: int, costs: Costs = COSTS) -> list[int]:
    """Return the numbers of principal axes that might repay projecting the rows on them."""
    most = min(d / costs.columns_per_axis, seen / costs.queries_per_axis, n / costs.rows_per_axis)
    return [width for width in (32, 64, 128, 256) if width <= most]


def scan_cycles(
    n: int, d: int, seen: int, n_axes: int, width: int, survivors: float, costs: Costs = COSTS
) -> float:
    """Return a query's cost with quantized vectors of this width, its share of the projection included."""
    return (
        n * (width + costs.quantized_row) / costs.quantized_per_cycle
        + survivors * (costs.survivor + costs.survivor_column * d)
        + n * d * n_axes / (costs.projected_per_cycle * seen)
    )


def guess_rank(n: int, m: int, k: int, costs: Costs = COSTS) -> int | None:
    """Return the rank in a sample of the rows that is rarely nearer than the k-th of all, if that pays.

    The sample's share of the k nearest is about Poisson: this is three standard deviations above its mean.
    """
    least_rows = max(costs.guess_rows_per_neighbor * k, costs.guess_sample * SAMPLE_STEP)
    if k < costs.guess_neighbors or m < costs.guess_queries or n < least_rows:
        return None
    return math.ceil(k / SAMPLE_STEP + 3 * math.sqrt(k / SAMPLE_STEP)) + 1


def widest_codes(rows: Rows) -> int:
    """Return the most columns of 4-bit codes that keep an index within 2.5 times the size of its rows."""
    if forced.strategy:
        return NEVER
    (n, d), size = rows.values.shape, rows.values.nbytes
    n_lists, lengths = count_lists(n), 0 if rows.lengths is None else rows.lengths.nbytes
    scan = lengths + n * (-(-d // 16) * 16 + _RECORD_OVERHEAD + 1)
    measurements = _MEASURED_QUERIES * (_QUERY_OVERHEAD + d * max(4, rows.values.itemsize))
    places = n + 8 * n_lists  # A list's last code block is half empty.
    room = _ROOM_BESIDE_ROWS * size - scan - (size + scan) / SAMPLE_STEP - measurements
    return int((room - places * _RECORD_OVERHEAD) / (places / 2 + 4 * (d + n_lists)))


def count_lists(n: int) -> int:
    """About sqrt(n) balances the lists ranked against the rows scanned. 32 fills a tile of the GEMM."""
    return 32 * max(1, round(1.5 * math.sqrt(n) / 32))


def may_invert(rows: Rows, costs: Costs = COSTS) -> bool:
    """Whether an inverted file is worth a trial. In few dimensions the kd-tree is faster, and exact."""
    n, d = rows.values.shape
    return n >= costs.inverted_rows and d > FEW_DIMENSIONS and widest_codes(rows) >= 32


def uninverted_cycles(n: int, row_bytes: int, m: int, costs: Costs = COSTS) -> float:
    """Return the cost of a call without an inverted file, if it streams this many bytes of each row."""
    return n * (row_bytes + costs.quantized_row) * (costs.memory_byte + m / costs.quantized_per_cycle)


def inverted_cycles(
    n: int,
    row_bytes: int,
    m: int,
    width: int,
    n_lists: int,
    scanned: float,
    reranked: float,
    costs: Costs = COSTS,
) -> float:
    """Return the cost of a call whose queries each scan and rerank so many rows."""
    return (
        costs.inverted_call
        + min(n, m * scanned) * (width / 2 + costs.quantized_row) * costs.memory_byte
        + m * scanned * width * costs.code_column
        + m * reranked * (costs.reranked_row + 2 * row_bytes * costs.memory_byte)
        + m * n_lists * (costs.inverted_list + width * costs.multiply_add)
    )


def inverting_cycles(n: int, d: int, costs: Costs = COSTS) -> float:
    """Return the cost of building an inverted file that keeps half of the columns."""
    gemms = d / 2 * (d + 2 * count_lists(n)) * costs.multiply_add
    return costs.inverted_build + n * (gemms + d * costs.built_column)
