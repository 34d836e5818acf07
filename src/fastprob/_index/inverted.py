"""The inverted file of csrc/neighbors/inverted.h: building it, searching it, and its stored form."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastprob._index import planner
from fastprob._index.layout import NO_LAYOUT, NO_SKETCH
from fastprob._index.points import (
    Points,
    Projection,
    fitting_projection,
    k_means,
    nearest_centroids,
    padded_width,
    squared_norms,
)
from fastprob._index.steps import Steps, chunks
from fastprob._index.structs import INNER_PRODUCT, Rows, Search, Transform
from fastprob._index.transform import plain_transform, transformed_sample
from fastprob._native import inverted as native
from fastprob._native.blas import gemm
from fastprob._storage.stored import Fields, require, stored_array
from fastprob._utils.memory import aligned_zeros

_POINTS_PER_CENTROID = 40  # To train on. Fewer fit the sample and not the rows.
_SCALES = 2.0**-200, 2.0**200  # Beyond these, a score's slope could leave the range of float64.
_QUERY_NORMS = 1e-100, 1e100  # The same, for the inner product.


class Lists(NamedTuple):
    blocks: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    squares: np.ndarray
    radii: np.ndarray


class Effort(NamedTuple):
    gaps: np.ndarray
    margins: np.ndarray
    farthest: float


EXACT = Effort(np.empty(0, np.float32), np.empty(0, np.float32), 0.0)


class Pairs(NamedTuple):
    """What a search sees of some rows for each query. All but the first are (queries, rows)."""

    nearest: np.ndarray  # The query's least list score.
    gaps: np.ndarray  # The score of the row's list over the query's baseline, less 1.
    estimates: np.ndarray
    errors: np.ndarray  # What a margin of 1 takes from the estimate.
    scores: np.ndarray  # Exact.


@dataclass(frozen=True)
class InvertedFile:
    rows: Rows
    projection: Projection
    centroids: np.ndarray  # (width, lists)
    lists: Lists
    longest: float  # At least the norm of any row after the transform.

    @classmethod
    def building(cls, rows: Rows) -> Steps[Self | None]:
        """Return None for rows at so extreme a scale that their scores would overflow."""
        (n, d), plain = rows.values.shape, plain_transform(rows)
        if not _SCALES[0] <= plain.scale <= _SCALES[1]:
            return None
        projection = yield from fitting_projection(rows, plain, planner.widest_codes(rows))
        count = planner.count_lists(n)
        sample = transformed_sample(rows, plain, _POINTS_PER_CENTROID * count)
        yield
        centroids = yield from k_means(projection.of_transformed(sample, np.empty(0, np.float32)), count)
        del sample

        labels, radii, longest = np.empty(n, np.int32), np.empty(n, np.float32), 0.0
        records = np.empty((n, projection.width // 8 + native.CODE_TERMS), np.uint32)
        for some in chunks(n, 8 * d):
            points = projection.of_rows(rows.take(some))
            labels[some] = nearest_centroids(points, centroids)
            for_products = rows.metric == INNER_PRODUCT
            native.encode_points(points, centroids, labels[some], for_products, records[some], radii[some])
            longest = max(longest, float(points.norms.max()) * (1 + 2**-16))
            yield
        if rows.metric == INNER_PRODUCT and not 0 < longest < math.inf:
            return None
        centroids = centroids[np.unique(labels)]
        lists = yield from _arranging(records, labels, radii, squared_norms(centroids))
        return cls(rows, projection, np.ascontiguousarray(centroids.T), lists, longest)

    def fill(
        self,
        queries: Rows,
        out: tuple[np.ndarray, np.ndarray],
        effort: Effort = EXACT,
        allowed: np.ndarray | None = None,
        limits: np.ndarray | None = None,
        work: np.ndarray | None = None,
    ) -> None:
        """Find the nearest rows. `work` counts the rows scanned, and those given an exact distance."""
        (rdists, ids), (m, k) = out, out[0].shape
        (width, count), d = self.centroids.shape, queries.values.shape[1]
        for some in chunks(m, native.workspace_bytes(1, k, count, width) + 8 * d):
            search, prepared, workspace = self._prepare(queries.take(some), k, allowed)
            own_limits = None if limits is None else limits[some]
            native.inverted_nearest(
                search, self.lists, prepared, effort, workspace, rdists[some], ids[some], own_limits, work
            )

    def inspect(self, queries: Rows, rdists: np.ndarray, ids: np.ndarray) -> Pairs:
        """Return what a search would see of the rows `ids`, whose reduced distances are given."""
        order = self.lists.order
        places = np.empty(len(self.rows.values) + 1, np.int32)  # The padding writes to the last.
        places[order] = np.arange(len(order), dtype=np.int32)
        places = places[ids]
        lists = np.searchsorted(self.lists.starts, places // native.CODE_BLOCK, side="right") - 1
        search, prepared, workspace = self._prepare(queries, ids.shape[1], None)
        terms = np.empty((*ids.shape, native.PAIR_TERMS), np.float32)
        native.inspect_pairs(
            search, self.lists, prepared, EXACT, workspace, places, lists.astype(np.int32), terms
        )
        lines = prepared[2]
        with np.errstate(all="ignore"):
            scores = (
                rdists * self.projection.scale**2 if lines is None else rdists * lines[:, :1] + lines[:, 1:]
            )
            gaps, estimates, errors = terms[:, :, 1:].transpose(2, 0, 1).copy()
            return Pairs(terms[:, 0, 0].copy(), gaps, estimates, errors, scores.astype(np.float32))

    def _prepare(
        self, queries: Rows, k: int, allowed: np.ndarray | None
    ) -> tuple[Search, tuple[Points, np.ndarray, np.ndarray | None], np.ndarray]:
        if self.rows.metric == INNER_PRODUCT:
            points, lines = self._for_products(queries.values)
        else:
            points, lines = self.projection.of_rows(queries), None
        m, transform = len(queries.values), Transform(scale=self.projection.scale)
        search = Search(self.rows, queries, transform, NO_LAYOUT.leaves, NO_SKETCH, None, m, 1, allowed)
        workspace = np.empty(native.workspace_bytes(m, k, *self.centroids.shape[::-1]), np.uint8)
        return search, (points, gemm(points.values, self.centroids), lines), workspace

    def _for_products(self, values: np.ndarray) -> tuple[Points, np.ndarray]:
        """Scale queries to the norm R of the longest row, and give the line from -q.x to 2 R**2 - 2 q.y.

        Here y = (x - centre) * scale. A query of an extreme norm gets a line that rules nothing out.
        """
        (centre, scale, _), longest, values = self.projection, self.longest, values.astype(float)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.square(values).sum(axis=1))
            is_usual = (norms > _QUERY_NORMS[0]) & (norms < _QUERY_NORMS[1])
            factors = np.where(is_usual, longest / norms, 0)
            slopes = 2 * scale * factors
            rounding = 2**-39 * longest * (scale * np.abs(centre).sum() + longest)
            intercepts = 2 * longest * longest + slopes * (values * centre).sum(axis=1) + rounding
            scaled = (values * factors[:, None]).astype(np.float32)
        lines = np.stack([slopes, np.where(is_usual, intercepts, np.inf)], axis=1)
        return self.projection.of_transformed(scaled, np.where(is_usual, longest, np.inf).astype("f4")), lines

    def fields(self) -> Fields:
        whole = {"centroids": self.centroids, "longest": np.array(self.longest)[None]}
        return self.projection._asdict() | self.lists._asdict() | whole

    @classmethod
    def from_fields(cls, stored: Fields, rows: Rows) -> Self:
        """Check all that steers a memory access. The codes and their terms may hold any bytes."""

        def array(name: str, dtype: type, *shape: int | None, **limits: Any) -> np.ndarray:
            return stored_array(stored[name], name, dtype, shape, **limits)

        (n, d), scale = rows.values.shape, stored["scale"]
        require(isinstance(scale, float) and _SCALES[0] <= scale <= _SCALES[1], "scale is out of range.")
        axes = None if stored["axes"] is None else array("axes", np.float32, d, None)
        projection = Projection(array("centre", np.float64, d), scale, axes)
        width = projection.width
        require(0 < width == padded_width(width), "axes has a wrong width.")
        centroids = array("centroids", np.float32, width, None)
        count = centroids.shape[1]
        blocks = array("blocks", np.uint32, None, width // 8 + native.CODE_TERMS, native.CODE_BLOCK)
        order = array("order", np.int32, len(blocks) * native.CODE_BLOCK, low=-1, high=n - 1)
        is_listed = np.zeros(n + 1, bool)
        is_listed[order] = True
        require(
            is_listed[:n].all() and np.count_nonzero(order >= 0) == n, "order does not list each row once."
        )
        starts = array("starts", np.int32, count + 1, low=0, high=len(blocks))
        is_whole = count and starts[0] == 0 and starts[-1] == len(blocks)
        require(is_whole and (np.diff(starts) > 0).all(), "starts does not divide the blocks.")
        lists = Lists(
            blocks, order, starts, array("squares", np.float32, count), array("radii", np.float32, count)
        )
        return cls(rows, projection, centroids, lists, float(array("longest", np.float64, 1)[0]))


def _arranging(
    records: np.ndarray, labels: np.ndarray, radii: np.ndarray, squares: np.ndarray
) -> Steps[Lists]:
    """Put the records in code blocks, list by list. Labels that no row has get no list."""
    block, sizes = native.CODE_BLOCK, np.bincount(labels)
    by_list = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    sizes = sizes[sizes > 0]
    firsts, starts = sizes.cumsum() - sizes, np.append(0, (-(-sizes // block)).cumsum())
    order = np.full(starts[-1] * block, -1, np.int32)
    order[np.arange(len(labels)) + np.repeat(starts[:-1] * block - firsts, sizes)] = by_list
    blocks = aligned_zeros(len(order) * records.shape[1], np.uint32).reshape(-1, records.shape[1], block)
    for some in chunks(len(blocks), 16 * blocks[0].nbytes):
        yield
        blocks[some] = records.take(order.reshape(-1, block)[some], axis=0).transpose(0, 2, 1)
    return Lists(blocks, order, starts.astype(np.int32), squares, np.maximum.reduceat(radii[by_list], firsts))
