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
    enum: BINS_SLACK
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
        double total_weight, total_count
    ctypedef struct fp_boosting:
        fp_matrix X
        int64_t first_row
        fp_binning binning
        const uint8_t *is_categorical
        const int8_t *monotonic
        uint8_t *bins
        int64_t n_padded, n_scores
        const int32_t *labels
        const float *soft_labels
        const fp_member *members
        int64_t n_members
        bint is_weighted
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
    int64_t sampled_row(int64_t n_rows, int64_t n_sampled, int64_t i)
    fp_status fp_quantile_edges(
        const fp_matrix *X, const double *weights, int64_t n_sampled, double *edges, int64_t *n_edges
    )
    int64_t fp_link_splits(const fp_forest *forest)
    fp_status fp_forest_scores(const fp_scores_job *job)
    fp_status fp_forest_shapley(const fp_shapley_job *job)
    fp_status fp_new_booster(const fp_boosting *problem, fp_booster **booster)
    void fp_free_booster(fp_booster *booster)
    fp_status fp_boost_round(const fp_round_job *job)

cdef extern from "boosting/shards.h" nogil:
    ctypedef enum listed_side:
        C_LIST_RIGHT "LIST_RIGHT"
        C_LIST_NONE "LIST_NONE"
    ctypedef struct fp_split:
        pass
    ctypedef struct candidate:
        double gain
        fp_split split
    ctypedef struct leaf:
        candidate best
    ctypedef struct fp_evaluate_job:
        fp_booster *booster
        double *held_out_loss
    ctypedef struct fp_shard_tree:
        fp_booster *booster
        int64_t round, tree, n_splits
        const void *splits
    ctypedef struct fp_sum_leaves_job:
        fp_shard_tree tree
        const uint8_t *sides
        void *histograms
    ctypedef struct fp_apply_tree_job:
        fp_shard_tree tree
        const float *values
        double *covers
    ctypedef struct fp_summed_leaf:
        leaf node
        bint can_split
        float value
    int64_t column_slot(const fp_binning *binning, int64_t column)
    fp_status fp_evaluate_shard(const fp_evaluate_job *job)
    fp_status fp_sum_leaves(const fp_sum_leaves_job *job)
    fp_status fp_apply_tree(const fp_apply_tree_job *job)
    fp_summed_leaf fp_summed_root(const fp_boosting *problem, int64_t round, int64_t tree, const void *sums)
    void fp_search_leaf(fp_summed_leaf *summed, const void *histogram)
    listed_side fp_divide_leaf(const fp_summed_leaf *parent, fp_summed_leaf *left, fp_summed_leaf *right)


MAX_EDGES, MAX_LEAVES, TILE_ROWS = C_MAX_EDGES, C_MAX_LEAVES, C_TILE_ROWS
LIST_RIGHT, LIST_NONE = C_LIST_RIGHT, C_LIST_NONE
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


def sampled_rows(int64_t n_rows, int64_t n_sampled):
    return np.array([sampled_row(n_rows, n_sampled, i) for i in range(n_sampled)], np.int64)


def quantile_edges(cnp.ndarray X, cnp.ndarray weights, int64_t n_sampled):
    cdef fp_matrix matrix = matrix_of(X)
    cdef cnp.ndarray edges = np.empty((matrix.n_columns, MAX_EDGES))
    cdef cnp.ndarray n_edges = np.empty(matrix.n_columns, np.int64)
    cdef double *weights_at = <double *>data(weights)
    with nogil:
        status = fp_quantile_edges(
            &matrix, weights_at, n_sampled, <double *>edges.data, <int64_t *>n_edges.data
        )
    check(status)
    return edges, n_edges


cdef class Problem:
    """The part of fp_boosting that has no rows, from a `Plan` of _models/boosting/plan.py."""

    cdef fp_boosting problem
    cdef fp_member *members
    cdef object plan, table  # Kept alive for C.
    cdef readonly int64_t n_slots

    def __init__(self, plan):
        self.plan, self.table = plan, np.zeros((len(plan.totals), sizeof(fp_member)), np.uint8)
        self.members = <fp_member *>data(self.table)
        for i, (weight, count, _) in enumerate(plan.totals):
            self.members[i].total_weight, self.members[i].total_count = weight, count
        cdef fp_boosting *p = &self.problem
        settings = plan.settings
        p.binning, p.members, p.n_members = as_binning(plan.binning), self.members, len(plan.totals)
        p.is_categorical, p.monotonic = <uint8_t *>data(plan.is_categorical), <int8_t *>data(plan.monotonic)
        p.n_scores, p.seed = plan.summary.n_scores, plan.seed
        p.is_weighted, p.rows_per_weight = plan.summary.is_weighted, plan.summary.unit
        p.max_leaves, p.min_leaf, p.max_cuts = settings.max_leaves, settings.min_leaf, settings.max_cuts
        p.lam, p.category_lam, p.category_cost = plan.penalties()
        p.learning_rate = settings.learning_rate
        p.row_share, p.column_share = settings.row_share, settings.column_share
        self.n_slots = column_slot(&p.binning, p.binning.n_columns)


cdef class Booster(Problem):
    """Training in progress. `members` are tuples of the arrays of fp_member, but for their scores."""

    cdef fp_booster *booster
    cdef object arrays  # Kept alive for C.
    cdef readonly cnp.ndarray scores  # (members, n_scores, n_padded)
    cdef int64_t n_rounds

    def __init__(
        self, plan, cnp.ndarray X, int64_t first_row, members, cnp.ndarray scores, cnp.ndarray labels,
        cnp.ndarray soft_labels,
    ):
        Problem.__init__(self, plan)
        bins = np.empty(len(labels) * len(plan.binning.columns) + BINS_SLACK, np.uint8)
        self.arrays = X, members, labels, soft_labels, bins
        for i, (training, weights, held_out) in enumerate(members):
            self.members[i].training = <uint64_t *>data(training)
            self.members[i].weights = <double *>data(weights)
            self.members[i].held_out = <float *>data(held_out)
        self.use_scores(scores)
        cdef fp_boosting *p = &self.problem
        p.X, p.first_row, p.bins, p.n_padded = matrix_of(X), first_row, <uint8_t *>data(bins), len(labels)
        p.labels, p.soft_labels = <int32_t *>data(labels), <float *>data(soft_labels)
        with nogil:
            status = fp_new_booster(&self.problem, &self.booster)
        check(status)

    def __dealloc__(self):
        fp_free_booster(self.booster)

    cdef use_scores(self, cnp.ndarray scores):
        self.scores = scores
        for i in range(self.problem.n_members):
            self.members[i].scores = <float *>data(scores[i])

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

    def evaluate(self, cnp.ndarray scores):
        """Work on these scores from now on, and return their held-out loss."""
        self.use_scores(scores)
        cdef double loss = 0
        cdef fp_evaluate_job job = fp_evaluate_job(booster=self.booster, held_out_loss=&loss)
        with nogil:
            status = fp_evaluate_shard(&job)
        check(status)
        return loss

    cdef fp_shard_tree tree_of(self, int64_t round, int64_t tree, cnp.ndarray splits):
        return fp_shard_tree(
            booster=self.booster, round=round, tree=tree, n_splits=len(splits), splits=data(splits)
        )

    def sum_leaves(self, int64_t round, int64_t tree, cnp.ndarray splits, cnp.ndarray sides):
        """Return the histograms: (leaves, slots, 2)."""
        n_leaves = np.count_nonzero(sides != LIST_NONE) if len(splits) else 1
        histograms = np.empty((n_leaves, self.n_slots, 2), np.int64)
        cdef fp_sum_leaves_job job = fp_sum_leaves_job(
            tree=self.tree_of(round, tree, splits), sides=<uint8_t *>data(sides), histograms=data(histograms)
        )
        with nogil:
            status = fp_sum_leaves(&job)
        check(status)
        return histograms

    def apply_tree(self, int64_t round, int64_t tree, cnp.ndarray splits, cnp.ndarray values):
        """Add a tree to the scores, in place, and return its covers."""
        covers = np.empty(len(values))
        cdef fp_apply_tree_job job = fp_apply_tree_job(
            tree=self.tree_of(round, tree, splits), values=<float *>data(values),
            covers=<double *>data(covers),
        )
        with nogil:
            status = fp_apply_tree(&job)
        check(status)
        return covers


cdef class Leaf:
    """A leaf of a tree that grows from summed histograms. Those must be aligned to 16 bytes."""

    cdef fp_summed_leaf summed
    cdef Problem owner  # Kept alive for C.

    @staticmethod
    def root(Problem problem, int64_t round, int64_t tree, cnp.ndarray histogram):
        cdef Leaf root = Leaf()
        root.owner, root.summed = problem, fp_summed_root(&problem.problem, round, tree, data(histogram))
        return root

    @property
    def can_split(self):
        return self.summed.can_split

    @property
    def value(self):
        return self.summed.value

    def search(self, cnp.ndarray histogram):
        """Return the best split's gain, which is 0 if there is none, and its bytes as a SPLIT."""
        fp_search_leaf(&self.summed, data(histogram))
        return self.summed.node.best.gain, (<char *>&self.summed.node.best.split)[:sizeof(fp_split)]

    def divide(self):
        """Return the children by the best split, and the side with fewer rows."""
        cdef Leaf left = Leaf(), right = Leaf()
        left.owner = right.owner = self.owner
        return left, right, <int>fp_divide_leaf(&self.summed, &left.summed, &right.summed)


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
