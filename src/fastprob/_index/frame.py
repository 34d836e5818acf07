"""The choice of a frame, from a sample of the rows. It decides how fast a search is, not what it finds."""

import math

import numpy as np

from fastprob._index.layout import sketch_rows
from fastprob._index.structs import MANHATTAN, Frame, Rows
from fastprob._native import neighbors as native

# Up to here, a row's guides are its own coordinates.
FEW_DIMENSIONS = 24
_PROJECTED_WIDTHS = (32, 64, 128, 256)
# A segment of 128 columns adds under 2**19 to the 32-bit sums of a code product.
_WIDEST_CODE = 1 << 19
# A difference that overflows float64 must lie beyond SKETCH_RANGE in the frame, as it will be sketched so.
_WIDEST_SPREAD = 1e295


def plain_frame(rows: Rows) -> Frame:
    """Centre on a trimmed mean, and scale the typical row to about 1. Outliers move neither."""
    values, _, lengths = rows.sample(64)
    with np.errstate(all="ignore"):
        sample = values.astype(float)
        if lengths is not None:
            shrinks, divisors, norms = lengths.T[:, :, None]
            sample = sample * shrinks / np.where(norms, norms * divisors, 1)
        trim = len(sample) // 8
        middle = np.sort(sample, axis=0)[trim : len(sample) - trim]
        centre = np.clip((middle / len(middle)).sum(axis=0), middle[0], middle[-1])
        spreads = np.abs(sample - centre).max(axis=1)
    spreads = np.sort(spreads[spreads > 0])
    exponent = math.frexp(min(spreads[len(spreads) // 2], _WIDEST_SPREAD))[1] if len(spreads) else 0
    return Frame(centre, math.ldexp(1, -max(exponent, -1000)))


def with_codes(frame: Frame, rows: Rows) -> Frame:
    """Add codes of whole rows. They bound the euclidean distance, which is too weak a bound for manhattan."""
    d = rows.values.shape[1]
    if rows.metric == MANHATTAN or d > _WIDEST_CODE:
        return frame
    return frame._replace(code_widths=(0, -(-d // 16) * 16))


def with_guides(frame: Frame, rows: Rows, n_queries: int, k: int) -> Frame:
    """Add guides, and the codes that promise the least work for that many queries."""
    n, d = rows.values.shape
    if d <= FEW_DIMENSIONS:
        return with_codes(frame, rows)._replace(n_guides=d)
    sample = _placed_sample(rows, frame, 512)
    axes = _principal_axes(sample, native.AXIS_STRIP)
    if rows.metric == MANHATTAN:
        return frame._replace(axes=_in_strips(_signed_groups(axes)), n_guides=len(axes))
    whole = with_codes(frame, rows)._replace(axes=_in_strips(axes), n_guides=len(axes))

    # Projecting a row costs what four queries' codes of the same width do, for each of its columns.
    widths = [
        width for width in _PROJECTED_WIDTHS if 2.5 * width <= d and 8 * width <= min(n_queries, n // 8)
    ]
    if not widths or np.square(_product(sample, axes.T)).sum() < 0.5 * np.square(sample).sum():
        return whole
    sample = _placed_sample(rows, frame, 1024 + 8 * widths[-1])
    axes = _principal_axes(sample[1024:], widths[-1], start=axes)
    survivors = _survivors_per_neighbor(sample[:1024], axes, widths)

    def cycles_per_query(width: int, survivors: float, projected: int) -> float:
        return n * (width + 16) / 140 + survivors * k * (0.2 * d + 100) + n * d * projected / (14 * n_queries)

    cycles, width = min(
        (cycles_per_query(w, count, w), w) for w, count in zip(widths, survivors, strict=True)
    )
    if cycles > cycles_per_query(d, 1, native.AXIS_STRIP):
        return whole
    axes[width - 1] = 0  # The place for the norm of what the others miss.
    return whole._replace(axes=_in_strips(axes[:width]), code_widths=(width, whole.code_widths[1]))


def _placed_sample(rows: Rows, frame: Frame, size: int) -> np.ndarray:
    """Return sampled rows in the frame, with the farthest drawn in so that they cannot claim the axes."""
    points = sketch_rows(rows.sample(size), frame._replace(n_guides=rows.values.shape[1])).guides
    squares = np.einsum("ij,ij->i", points, points)
    limit = 4 * np.partition(squares, len(squares) // 2)[len(squares) // 2]
    far = np.flatnonzero(squares > limit)
    points[far] *= np.sqrt(limit / squares[far, None])
    return points


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((len(a), b.shape[1]), np.float32)
    native.pooled_product(a, np.ascontiguousarray(b, np.float32), out)
    return out


def _principal_axes(sample: np.ndarray, count: int, start: np.ndarray | None = None) -> np.ndarray:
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
    probes = np.arange(16)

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
