"""Training and reading boosted trees. csrc/boosting/boosting.h describes the arrays."""

cimport numpy as cnp
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t

from fastprob._native.common cimport check, data, fp_matrix, fp_status, matrix_of

import numpy as np

cnp.import_array()


cdef extern from "boosting/boosting.h" nogil:
    enum:
        C_MAX_EDGES "MAX_EDGES"
        C_MAX_LEAVES "MAX_LEAVES"
        C_TILE_ROWS "TILE_ROWS"
        SET_BYTES
    ctypedef struct fp_binning:
        int64_t n_columns
        const int64_t *columns
        const int64_t *starts
        const double *edges
    ctypedef struct fp_forest:
        fp_binning binning
        int64_t n_trees, n_scores
        const int64_t *starts
        void *splits
        const double *values
        const double *covers
        const double *intercepts
    ctypedef struct fp_scores_job:
        const fp_forest *forest
        fp_matrix X
        double *scores
    ctypedef struct fp_shapley_job:
        const fp_forest *forest
        fp_matrix X
        const int64_t *players
        int64_t n_players, depth
        const double *points
        const double *point_weights
        int64_t n_points
        double *contributions
    ctypedef struct fp_member:
        const uint64_t *training
        const double *weights
        const float *held_out
        float *scores
    ctypedef struct fp_boosting:
        fp_matrix X
        fp_binning binning
        const uint8_t *is_categorical
        const int8_t *monotonic
        uint8_t *bins
        int64_t n_padded, n_scores
        const int32_t *labels
        const float *soft_labels
        const fp_member *members
        int64_t n_members
        double rows_per_weight
        int64_t max_leaves, min_leaf
        double learning_rate, lam, category_lam, category_cost, row_share, column_share
        int64_t max_cuts
        uint64_t seed
    ctypedef struct fp_booster
    ctypedef struct fp_round_job:
        fp_booster *booster
        int64_t round
        int64_t *n_splits
        void *splits
        double *gains
        double *values
        double *covers
        double *held_out_loss
    fp_status fp_quantile_edges(const fp_matrix *X, const double *weights, double *edges, int64_t *n_edges)
    int64_t fp_link_splits(const fp_forest *forest)
    fp_status fp_forest_scores(const fp_scores_job *job)
    fp_status fp_forest_shapley(const fp_shapley_job *job)
    fp_status fp_new_booster(const fp_boosting *problem, fp_booster **booster)
    void fp_free_booster(fp_booster *booster)
    fp_status fp_boost_round(const fp_round_job *job)


MAX_EDGES, MAX_LEAVES, TILE_ROWS = C_MAX_EDGES, C_MAX_LEAVES, C_TILE_ROWS
# fp_split, field by field.
SPLIT = np.dtype([
    ("column", "i4"), ("leaf", "u1"), ("first", "u1"), ("last", "u1"), ("is_categorical", "u1"),
    ("children", "i2", 2), ("set", "u1", SET_BYTES),
])


cdef fp_binning as_binning(binning):
    return fp_binning(
        n_columns=len(binning.columns), columns=<int64_t *>data(binning.columns),
        starts=<int64_t *>data(binning.starts), edges=<double *>data(binning.edges),
    )


def quantile_edges(cnp.ndarray X, cnp.ndarray weights):
    cdef fp_matrix matrix = matrix_of(X)
    cdef cnp.ndarray edges = np.empty((matrix.n_columns, MAX_EDGES))
    cdef cnp.ndarray n_edges = np.empty(matrix.n_columns, np.int64)
    cdef double *weights_at = <double *>data(weights)
    with nogil:
        status = fp_quantile_edges(&matrix, weights_at, <double *>edges.data, <int64_t *>n_edges.data)
    check(status)
    return edges, n_edges


cdef class Booster:
    """Training in progress. `members` are tuples of the arrays of fp_member."""

    cdef fp_boosting problem
    cdef fp_booster *booster
    cdef object arrays  # Kept alive for C.
    cdef int64_t n_rounds

    def __cinit__(
        self, cnp.ndarray X, binning, members, *, cnp.ndarray is_categorical, cnp.ndarray monotonic,
        cnp.ndarray labels, cnp.ndarray soft_labels, int64_t n_scores, double rows_per_weight,
        int64_t max_leaves, int64_t min_leaf, double learning_rate, double lam, double category_lam,
        double category_cost, double row_share, double column_share, int64_t max_cuts, uint64_t seed,
    ):
        bins = np.empty((len(labels), len(binning.columns)), np.uint8)
        table = np.empty((len(members), sizeof(fp_member)), np.uint8)
        self.arrays = X, binning, members, is_categorical, monotonic, labels, soft_labels, bins, table
        cdef fp_member *listed = <fp_member *>data(table)
        for i, (training, weights, held_out, scores) in enumerate(members):
            listed[i] = fp_member(
                training=<uint64_t *>data(training), weights=<double *>data(weights),
                held_out=<float *>data(held_out), scores=<float *>data(scores),
            )
        self.problem = fp_boosting(
            X=matrix_of(X), binning=as_binning(binning), is_categorical=<uint8_t *>data(is_categorical),
            monotonic=<int8_t *>data(monotonic), bins=<uint8_t *>data(bins), n_padded=len(labels),
            n_scores=n_scores, labels=<int32_t *>data(labels), soft_labels=<float *>data(soft_labels),
            members=listed, n_members=len(members), rows_per_weight=rows_per_weight, max_leaves=max_leaves,
            min_leaf=min_leaf, learning_rate=learning_rate, lam=lam, category_lam=category_lam,
            category_cost=category_cost, row_share=row_share, column_share=column_share, max_cuts=max_cuts,
            seed=seed,
        )
        with nogil:
            status = fp_new_booster(&self.problem, &self.booster)
        check(status)

    def __dealloc__(self):
        fp_free_booster(self.booster)

    def add_round(self):
        """Return the held-out loss, and the new trees' n_splits, splits, gains, values and covers."""
        shape = self.problem.n_members * self.problem.n_scores, self.problem.max_leaves
        n_splits, splits = np.empty(shape[0], np.int64), np.empty(shape, SPLIT)
        gains, values, covers = np.empty((3, *shape))
        cdef double loss = 0
        cdef fp_round_job job = fp_round_job(
            booster=self.booster, round=self.n_rounds, n_splits=<int64_t *>data(n_splits),
            splits=data(splits), gains=<double *>data(gains), values=<double *>data(values),
            covers=<double *>data(covers), held_out_loss=&loss,
        )
        with nogil:
            status = fp_boost_round(&job)
        check(status)
        self.n_rounds += 1
        return loss, n_splits, splits, gains, values, covers


cdef class Predictor:
    """A forest made ready for C. This writes the `children` of its splits."""

    cdef fp_forest view
    cdef readonly object forest
    cdef readonly int64_t depth

    def __cinit__(self, forest):
        self.forest = forest
        self.view = fp_forest(
            binning=as_binning(forest.binning), n_trees=len(forest.starts) - 1,
            n_scores=len(forest.intercepts), starts=<int64_t *>data(forest.starts),
            splits=data(forest.splits), values=<double *>data(forest.values),
            covers=<double *>data(forest.covers), intercepts=<double *>data(forest.intercepts),
        )
        self.depth = fp_link_splits(&self.view)

    def scores(self, cnp.ndarray X):
        cdef cnp.npy_intp[2] shape = [X.shape[0], self.view.n_scores]
        out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        cdef fp_scores_job job = fp_scores_job(forest=&self.view, X=matrix_of(X), scores=<double *>data(out))
        with nogil:
            status = fp_forest_scores(&job)
        check(status)
        return out

    def shapley(
        self, cnp.ndarray X, cnp.ndarray players, int64_t n_players, cnp.ndarray points,
        cnp.ndarray point_weights,
    ):
        out = np.empty((len(X), self.view.n_scores, n_players + 1))
        cdef fp_shapley_job job = fp_shapley_job(
            forest=&self.view, X=matrix_of(X), players=<int64_t *>data(players), n_players=n_players,
            depth=self.depth, points=<double *>data(points), point_weights=<double *>data(point_weights),
            n_points=len(points), contributions=<double *>data(out),
        )
        with nogil:
            status = fp_forest_shapley(&job)
        check(status)
        return out
