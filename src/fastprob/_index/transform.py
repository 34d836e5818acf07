"""Fits the transform of neighbors.h to a sample of the rows: a centre, a scale and principal axes.

It decides how fast a search is, not what it finds.
"""

import math

import numpy as np

from fastprob._index import planner
from fastprob._index.layout import sketch_rows
from fastprob._index.row_types import widened
from fastprob._index.structs import COSINE, MANHATTAN, Rows, Transform
from fastprob._native import neighbors as native
from fastprob._native.blas import gemm

# Rows sampled for the centre, for the first axes, for each further axis, and to try the bounds on. Larger
# samples fit better and cost more to build.
_CENTRE_SAMPLE, _AXES_SAMPLE, _SAMPLE_PER_AXIS, _TRIAL_SAMPLE, _TRIAL_QUERIES = 64, 512, 8, 1024, 16
# A segment of 128 columns adds under 2**19 to the 32-bit sums of a quantized vector product.
_WIDEST_QUANTIZED = 1 << 19
# A difference that overflows float64 must lie beyond SKETCH_RANGE after the transform, as it will be sketched
# so.
_WIDEST_SPREAD = 1e295


def plain_transform(rows: Rows) -> Transform:
    """Centre on a trimmed mean, and scale the typical row to about 1. Outliers move neither."""
    values, _, lengths = rows.sample(_CENTRE_SAMPLE)
    with np.errstate(all="ignore"):
        sample = widened(values).astype(float)
        if lengths is not None and rows.metric == COSINE:
            shrinks, divisors, norms = lengths.T[:, :, None]
            sample = sample * shrinks / np.where(norms, norms * divisors, 1)
        trim = len(sample) // 8
        middle = np.sort(sample, axis=0)[trim : len(sample) - trim]
        centre = np.clip((middle / len(middle)).sum(axis=0), middle[0], middle[-1])
        spreads = np.abs(sample - centre).max(axis=1)
    spreads = np.sort(spreads[spreads > 0])
    exponent = math.frexp(min(spreads[len(spreads) // 2], _WIDEST_SPREAD))[1] if len(spreads) else 0
    return Transform(centre, math.ldexp(1, -max(exponent, -1000)))


def with_bounds(plain: Transform, rows: Rows, bounds: planner.Bounds, n_queries: int, k: int) -> Transform:
    if planner.forced.transform:
        return planner.forced.transform(rows)
    if bounds == "projected":
        return with_coords(plain, rows, n_queries, k)
    return with_quantized(plain, rows) if bounds == "quantized" else plain


def with_quantized(transform: Transform, rows: Rows) -> Transform:
    """Quantize whole rows. That bounds the euclidean distance, which is too weak a bound for manhattan."""
    d = rows.values.shape[1]
    if rows.metric == MANHATTAN or d > _WIDEST_QUANTIZED or not planner.has_room_to_quantize(rows):
        return transform
    return transform._replace(quantized_widths=(0, -(-d // 16) * 16))


def with_coords(transform: Transform, rows: Rows, n_queries: int, k: int) -> Transform:
    """Add projected coordinates, and the quantized vectors that promise these queries the least work."""
    n, d = rows.values.shape
    if d <= planner.FEW_DIMENSIONS:
        return with_quantized(transform, rows)._replace(n_coords=d)
    sample = transformed_sample(rows, transform, _AXES_SAMPLE)
    axes = principal_axes(sample, native.AXIS_STRIP)
    if rows.metric == MANHATTAN:
        return transform._replace(axes=_in_strips(_signed_groups(axes)), n_coords=len(axes))
    whole = with_quantized(transform, rows)._replace(axes=_in_strips(axes), n_coords=len(axes))

    widths, least_share = planner.candidate_widths(n, d, n_queries), planner.COSTS.low_rank_share
    if rows.values.itemsize <= 2:  # Narrow rows have no room for a second level.
        return whole
    if not widths or np.square(_product(sample, axes.T)).sum() < least_share * np.square(sample).sum():
        return whole
    sample = transformed_sample(rows, transform, _TRIAL_SAMPLE + _SAMPLE_PER_AXIS * widths[-1])
    axes = principal_axes(sample[_TRIAL_SAMPLE:], widths[-1], start=axes)
    survivors = _survivors_per_neighbor(sample[:_TRIAL_SAMPLE], axes, widths)
    cycles, width = min(
        (planner.scan_cycles(n, d, n_queries, width, width, count * k), width)
        for width, count in zip(widths, survivors, strict=True)
    )
    is_slower = cycles > planner.scan_cycles(n, d, n_queries, native.AXIS_STRIP, d, k)
    return whole if is_slower else with_quantized_projection(whole, axes[:width])


def with_quantized_projection(transform: Transform, axes: np.ndarray) -> Transform:
    """Also quantize each row's projection. The last axis gives way to the norm of what the others miss."""
    strips = _in_strips(axes)
    strips[-1, :, -1] = 0
    return transform._replace(axes=strips, quantized_widths=(len(axes), transform.quantized_widths[1]))


def transformed_sample(rows: Rows, transform: Transform, size: int) -> np.ndarray:
    """Return sampled rows, with outliers drawn in to twice the median norm, lest they claim the axes."""
    points = sketch_rows(rows.sample(size), transform._replace(n_coords=rows.values.shape[1])).coords
    squares = np.einsum("ij,ij->i", points, points)
    limit = 4 * np.partition(squares, len(squares) // 2)[len(squares) // 2]
    far = np.flatnonzero(squares > limit)
    points[far] *= np.sqrt(limit / squares[far, None])
    return points


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Not BLAS, whose idle threads would spin against the search that follows."""
    return gemm(a, np.ascontiguousarray(b, np.float32))


def principal_axes(sample: np.ndarray, count: int, start: np.ndarray | None = None) -> np.ndarray:
    """Return orthonormal rows near the leading principal axes, by two rounds of subspace iteration."""
    axes = sample[np.arange(count) % len(sample)]
    if start is not None:
        axes[: len(start)] = start
    native.orthonormalize(axes)
    for dtype in np.float32, np.float64:  # The bounds need the last round's orthogonality to 1e-8.
        axes = _product(sample.T, _product(sample, axes.T)).T.astype(dtype, order="C")
        native.orthonormalize(axes)
    return axes


def _survivors_per_neighbor(sample: np.ndarray, axes: np.ndarray, widths: list[int]) -> list[float]:
    """Count, for each width, the rows that its bound puts nearer than a probe's true nearest row."""
    probes = np.arange(_TRIAL_QUERIES)

    def squared_distances(points: np.ndarray) -> np.ndarray:
        squares = np.einsum("ij,ij->i", points, points)
        distances = squares[:, None] + squares[probes] - 2 * _product(points, points[probes].T)
        distances[probes, probes] = np.inf
        return distances

    nearest = squared_distances(sample).min(axis=0)
    images, squares = _product(sample, axes.T), np.einsum("ij,ij->i", sample, sample)
    counts = []
    for width in widths:
        image = images[:, :width].copy()
        image[:, -1] = np.sqrt(np.maximum(squares - np.einsum("ij,ij->i", image[:, :-1], image[:, :-1]), 0))
        counts.append(float(np.count_nonzero(squared_distances(image) <= nearest)) / len(probes))
    return counts


def _signed_groups(axes: np.ndarray) -> np.ndarray:
    """Give each column, signed, to the axis that loads on it most: sums that bound manhattan distance."""
    owners = np.abs(axes).argmax(axis=0)
    return np.sign(axes) * (owners == np.arange(len(axes))[:, None])


def _in_strips(axes: np.ndarray) -> np.ndarray:
    return axes.reshape(-1, native.AXIS_STRIP, axes.shape[1]).transpose(0, 2, 1).astype(np.float32, order="C")
