"""The points of csrc/neighbors/inverted.h: rows on the axes that hold most of their variance, and k-means."""

import math
from typing import NamedTuple

import numpy as np

from fastprob._index.layout import sketch_rows
from fastprob._index.steps import Steps, chunks
from fastprob._index.structs import Rows, Transform
from fastprob._index.transform import principal_axes, transformed_sample
from fastprob._native import inverted as native
from fastprob._native.blas import gemm
from fastprob._native.neighbors import orthonormalize
from fastprob._utils.sampling import random_fractions

# Of the variance. On sentence embeddings, less lets several times as many rows through the exact bound, and
# more reads more bytes than it saves.
_KEPT_VARIANCE = 0.88
# More is kept while it is cheap: while the axes are at most a quarter of the columns, and all codes take no
# more bytes than this many rows. On Fashion-MNIST that cuts a query's exact distances from 270 to 40.
_AMPLE_VARIANCE, _CHEAP_ROWS = 0.95, 2000
_MOST_AXES = 512  # Finding and applying more takes longer than all the rest of a build.
_AXES_SAMPLE, _VARIANCE_SAMPLE = 7168, 1024  # Rows that fit the axes, and others that judge them.
_LLOYD_ITERATIONS = 6  # More changed the share of rows scanned by under 3%.
_ROTATION_STREAM = 15


class Points(NamedTuple):
    values: np.ndarray
    norms: np.ndarray
    error: float
    has_tails: bool


class Projection(NamedTuple):
    """The transform, and then the axes: (d, width). Without axes a point is the whole row, padded."""

    centre: np.ndarray
    scale: float
    axes: np.ndarray | None

    @property
    def width(self) -> int:
        return padded_width(len(self.centre)) if self.axes is None else self.axes.shape[1]

    def of_rows(self, rows: Rows) -> Points:
        whole = Transform(self.centre, self.scale, None, len(self.centre))
        values, norms, _ = sketch_rows(rows, whole)
        assert norms is not None
        return self.of_transformed(values, norms)

    def of_transformed(self, values: np.ndarray, norms: np.ndarray) -> Points:
        d, width = len(self.centre), self.width
        if self.axes is None:
            points = values if d == width else np.pad(values, ((0, 0), (0, width - d)))
            return Points(points, norms, 2**-23, False)
        error = 2**-24 * 1.25 * math.sqrt(width) * (d + 16)  # image_error in bounds/sketch.h
        return Points(gemm(values, self.axes), norms, error, width < d)


def padded_width(d: int) -> int:
    return -(-d // native.CODE_STRIP) * native.CODE_STRIP


def fitting_projection(rows: Rows, plain: Transform, widest: int) -> Steps[Projection]:
    """Keep the leading principal axes, turned at random so that one quantization step suits all columns."""
    assert plain.centre is not None
    d, strip = len(plain.centre), native.CODE_STRIP
    axes, must_cut = None, padded_width(d) > widest
    most = max(min(widest, 3 * d // 4, _MOST_AXES) // strip, int(must_cut)) * strip
    if most:
        sample = transformed_sample(rows, plain, _AXES_SAMPLE + _VARIANCE_SAMPLE)
        judges, fitted = np.split(
            sample, [len(sample) * _VARIANCE_SAMPLE // (_AXES_SAMPLE + _VARIANCE_SAMPLE)]
        )
        leading = principal_axes(fitted, most)
        yield
        leading = principal_axes(fitted, most, start=leading)
        yield
        kept = np.square(gemm(judges, leading.T), dtype=float).sum(axis=0).cumsum()[strip - 1 :: strip]
        cheap = min(d / 4, 2 * _CHEAP_ROWS * rows.values[0].nbytes / len(rows.values))
        has_cheap_next = strip * (np.arange(len(kept)) + 2) <= min(cheap, most)
        shares = np.where(has_cheap_next, _AMPLE_VARIANCE, _KEPT_VARIANCE)
        enough = np.flatnonzero(kept >= shares * np.square(judges, dtype=float).sum())
        if len(enough) or must_cut:
            axes = leading[: strip * (enough[0] + 1) if len(enough) else most]
    if axes is None and d > _MOST_AXES:
        return Projection(plain.centre, plain.scale, None)
    if axes is None:
        axes = np.eye(padded_width(d), d)
    rotation = random_fractions(np.arange(len(axes) ** 2), _ROTATION_STREAM).reshape(len(axes), -1) - 0.5
    orthonormalize(rotation)
    return Projection(plain.centre, plain.scale, gemm(axes.T, rotation).astype(np.float32))


def squared_norms(centroids: np.ndarray) -> np.ndarray:
    return np.square(centroids, dtype=float).sum(axis=1).astype(np.float32)


def nearest_centroids(points: Points, centroids: np.ndarray) -> np.ndarray:
    labels = np.empty(len(points.values), np.int32)
    native.assign_points(points, np.ascontiguousarray(centroids.T), squared_norms(centroids), labels)
    return labels


def k_means(points: Points, count: int) -> Steps[np.ndarray]:
    """Return at most `count` centroids, by Lloyd's algorithm from the first points."""
    centroids, labels = points.values[:count], np.empty(len(points.values), np.int32)
    for _ in range(_LLOYD_ITERATIONS):
        for some in chunks(len(labels), 4 * count):
            labels[some] = nearest_centroids(points._replace(values=points.values[some]), centroids)
            yield
        sizes = np.bincount(labels)
        members = np.split(points.values[np.argsort(labels, kind="stable")], sizes.cumsum()[:-1])
        centroids = np.array([some.sum(axis=0) / len(some) for some in members if len(some)])
        yield
    return centroids
