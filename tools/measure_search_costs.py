"""Measure the costs in fastprob._index.planner.Costs again, and print them beside the table's.

    python tools/measure_search_costs.py [--rows 50000] [--ghz 3.0]

Each cost is a coefficient of a least-squares fit to single-thread CPU times, with the strategy forced. The
planner compares cycles only with cycles, so a wrong clock rate scales those costs and changes no choice.
The rows are Gaussian, and the survivor costs include an exact distance, which most survivors are spared. So
check a new table against bench/test_neighbors.py before keeping it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import fastprob as fp
from fastprob._index import planner, transform
from fastprob._index.cache import SearchCache
from fastprob._index.layout import build_leaves, build_tree, sketch_rows
from fastprob._index.nearest import empty_nearest, find_nearest, search_tree
from fastprob._index.structs import EUCLIDEAN, Rows, Transform

QUERIES, K = 256, 5
Measured = dict[str, float]


def seconds(run: Callable[[], object]) -> float:
    """Return the best of three. The first also builds whatever is lazy."""
    times = []
    for _ in range(3):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def gaussian(n: int, d: int) -> Rows:
    return Rows.of(np.random.default_rng(n).standard_normal((n, d), np.float32), EUCLIDEAN)


def fit(terms: list[tuple[float, float]], times: list[float]) -> np.ndarray:
    """Return the coefficients of the terms that give the least relative error."""
    return np.linalg.lstsq(np.array(terms) / np.array(times)[:, None], np.ones(len(times)))[0]


def quantized(rows: Rows) -> Transform:
    return transform.with_quantized(transform.plain_transform(rows), rows)


def projected(rows: Rows) -> Transform:
    return transform.with_coords(transform.plain_transform(rows), rows, 1, K)


def per_query(
    rows: Rows, strategy: planner.Strategy, make: Callable[[Rows], Transform] | None = None, k: int = K
) -> float:
    spreads = rows.values[:QUERIES].std(axis=0)
    queries = gaussian(QUERIES, len(spreads)).values * spreads
    with planner.force(strategy=strategy, transform=make):
        return seconds(partial(find_nearest, SearchCache(rows), queries, k)) / QUERIES


def tree_costs(n: int, hertz: float) -> Measured:
    terms, times = [], []
    for d in 6, 10, 16:
        run = partial(
            search_tree, SearchCache(gaussian(n, d)), gaussian(QUERIES, d), empty_nearest(QUERIES, K)
        )
        visits = run()
        terms.append((visits, visits * d))
        times.append(seconds(run))
    return dict(zip(("tree_visit", "tree_column"), hertz * fit(terms, times), strict=True))


def scan_costs(n: int, hertz: float) -> Measured:
    shapes = [(size, k) for size in (n // 4, n) for k in (1, 16)]
    times = [per_query(gaussian(size, 12), "batched scan", projected, k) for size, k in shapes]
    return dict(zip(("scan_row", "scan_neighbor"), hertz * fit(list(shapes), times), strict=True))


def column_costs(n: int, hertz: float) -> Measured:
    widths = 32, 64, 128
    blocks, terms = [gaussian(n, d) for d in widths], [(float(n), float(n * d)) for d in widths]
    brute_row, brute_column = fit(terms, [per_query(rows, "brute force") for rows in blocks])
    row, column = fit(terms, [per_query(rows, "batched scan", quantized, 1) for rows in blocks])

    # With k = n no bound helps, so each row is a survivor. Few rows keep the cost of selection small.
    few = 32
    times = [per_query(gaussian(few, d), "batched scan", quantized, few) / few for d in (32, 128, 512)]
    survivor, survivor_column = hertz * fit([(1, 32), (1, 128), (1, 512)], times)

    rows, d = blocks[-1], widths[-1]
    base = projected(rows)
    wider = (transform.with_quantized_projection(base, np.eye(width, d)) for width in (32, 128))
    short, long = (seconds(partial(sketch_rows, rows, each)) for each in wider)
    return {
        "survivor": survivor,
        "survivor_column": survivor_column,
        "brute_force_row": brute_row / brute_column,
        "quantized_row": row / column,
        "quantized_per_cycle": 1 / (hertz * column),
        "projected_per_cycle": n * d * (128 - 32) / (hertz * (long - short)),
    }


def break_even_queries(n: int) -> Measured:
    """Divide the time of each build by what it saves a query."""
    plain = transform.plain_transform

    def to_quantize(d: int) -> float:
        rows = gaussian(n, d)
        saving = per_query(rows, "batched scan", plain) - per_query(rows, "batched scan", quantized)
        return seconds(partial(build_leaves, rows, quantized(rows))) / saving

    def for_tree(d: int) -> float:
        rows = gaussian(n, d)
        saving = per_query(rows, "batched scan", plain) - per_query(rows, "kd-tree")
        return seconds(partial(build_tree, rows, plain(rows))) / saving

    fixed, by_row = fit([(1, 1 / 32), (1, 1 / 128)], [to_quantize(32), to_quantize(128)])
    low_rank = Rows.of(gaussian(n, 64).values * 0.5 ** np.arange(64, dtype=np.float32), EUCLIDEAN)
    saving = per_query(low_rank, "batched scan", quantized) - per_query(low_rank, "batched scan", projected)
    return {
        "quantize_queries": fixed,
        "quantize_row_queries": by_row,
        "tree_queries": for_tree(3),
        "tree_queries_per_d2": for_tree(8) / 8**2,
        "project_queries": seconds(lambda: build_leaves(low_rank, projected(low_rank))) / saving,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--ghz", type=float, default=3.0, help="the CPU's clock rate")
    arguments = parser.parse_args()
    n, hertz = arguments.rows, arguments.ghz * 1e9
    fp.set_num_threads(1)
    measured = tree_costs(n, hertz) | scan_costs(n, hertz) | column_costs(n, hertz) | break_even_queries(n)
    print(f"{'cost':24}{'table':>10}{'measured':>10}")
    for name, value in measured.items():
        print(f"{name:24}{getattr(planner.COSTS, name):10.4g}{value:10.3g}")


if __name__ == "__main__":
    main()
