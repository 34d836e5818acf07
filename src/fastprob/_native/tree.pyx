"""Growing a tree and reading it. `nodes` and `class_counts` are arrays of the C structs."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastprob._native.common cimport check, data, fp_matrix, fp_status, matrix_of

import numpy as np

cnp.import_array()


cdef extern from "tree/tree.h" nogil:
    ctypedef bint atomic_bool
    ctypedef struct fp_tree:
        void *nodes
        void *class_counts
        void *subsets
        int64_t n_nodes, n_counts, n_subsets, n_classes
    ctypedef struct fp_grow_job:
        fp_matrix X
        const int32_t *labels
        const double *weights
        double rows_per_weight, min_weight
        int64_t n_classes, max_depth, min_leaf
        bint gini
        const void *categorical
        double chance_weight
        uint16_t *bins
    ctypedef struct fp_descent_job:
        fp_tree tree
        const void *steps
        int64_t usual_depth
        fp_matrix X
        atomic_bool *finite
        const double *table
        const int64_t *table_rows
        int64_t width
        void *out
    ctypedef struct fp_node_job:
        fp_tree tree
        const int64_t *nodes
        int64_t n_nodes
        const double *shrinkages
        int64_t n_shrinkages
        const int32_t *labels
        double *out
    fp_status fp_grow_tree(const fp_grow_job *job, fp_tree *tree)
    fp_status fp_find_leaves(const fp_descent_job *job)
    fp_status fp_node_distributions(const fp_node_job *job)
    fp_status fp_node_likelihoods(const fp_node_job *job)
    fp_status fp_node_preferences(const fp_node_job *job)


# fp_tree_node, fp_class_count, fp_subset and fp_tree_step, field by field.
NODE = np.dtype([
    ("threshold", "f8"), ("feature", "i4"), ("left", "i4"), ("missing_left", "i4"), ("parent", "i4"),
    ("weight", "f8"), ("impurity", "f8"), ("first_count", "i8"), ("n_counts", "i4"), ("depth", "i4"),
    ("subset", "i8"),
])
CLASS_COUNT = np.dtype([("label", "i8"), ("weight", "f8")])
SUBSET = np.dtype(("u1", 32))
STEP = np.dtype([("threshold", "f8"), ("feature", "i4"), ("left", "i4")])


cdef fp_tree as_tree(tree):
    return fp_tree(
        nodes=data(tree.nodes), class_counts=data(tree.class_counts), n_nodes=len(tree.nodes),
        n_counts=len(tree.class_counts), n_classes=tree.n_classes, subsets=data(tree.subsets),
        n_subsets=len(tree.subsets),
    )


cdef fp_node_job as_node_job(tree, cnp.ndarray nodes, cnp.ndarray out):
    return fp_node_job(
        tree=as_tree(tree), nodes=<int64_t *>data(nodes), n_nodes=len(nodes), shrinkages=NULL, n_shrinkages=0,
        labels=NULL, out=<double *>data(out),
    )


cdef cnp.ndarray copy_of(const void *items, int64_t count, dtype):
    array = np.empty(count, dtype)
    if count:
        memcpy(data(array), items, array.nbytes)
    return array


def grow(
    cnp.ndarray X, cnp.ndarray rows, cnp.ndarray labels, cnp.ndarray weights, *, double rows_per_weight,
    double min_weight, int64_t n_classes, int64_t max_depth, int64_t min_leaf, bint gini,
    cnp.ndarray categorical, double chance_weight,
):
    bins = np.empty((2 * (X.shape[1] + 3), len(labels)), np.uint16)
    cdef fp_grow_job job = fp_grow_job(
        X=matrix_of(X, rows), labels=<int32_t *>data(labels), weights=<double *>data(weights),
        rows_per_weight=rows_per_weight, min_weight=min_weight, n_classes=n_classes, max_depth=max_depth,
        min_leaf=min_leaf, gini=gini, categorical=data(categorical), chance_weight=chance_weight,
        bins=<uint16_t *>data(bins),
    )
    cdef fp_tree tree
    with nogil:
        status = fp_grow_tree(&job, &tree)
    try:
        check(status)
        return (
            copy_of(tree.nodes, tree.n_nodes, NODE),
            copy_of(tree.class_counts, tree.n_counts, CLASS_COUNT),
            copy_of(tree.subsets, tree.n_subsets, SUBSET),
        )
    finally:
        free(tree.nodes)
        free(tree.class_counts)
        free(tree.subsets)


def find_leaves(tree, cnp.ndarray X, cnp.ndarray rows=None, cnp.ndarray table=None):
    """Return each row's leaf, or its row of `table`, which has one for each leaf. None if X has infinity."""
    cdef atomic_bool finite = True
    cdef fp_descent_job job = fp_descent_job(
        tree=as_tree(tree), steps=data(tree.steps), usual_depth=tree.usual_depth, X=matrix_of(X, rows),
        finite=&finite, table=<double *>data(table), table_rows=<int64_t *>data(tree.leaf_numbers),
        width=0 if table is None else table.shape[1], out=NULL,
    )
    out = np.empty(job.X.n_rows, np.int64) if table is None else np.empty((job.X.n_rows, job.width))
    job.out = data(out)
    with nogil:
        status = fp_find_leaves(&job)
    check(status)
    return out if finite else None


def distributions(tree, cnp.ndarray nodes, double shrinkage):
    out = np.empty((len(nodes), tree.n_classes))
    cdef fp_node_job job = as_node_job(tree, nodes, out)
    job.shrinkages = &shrinkage
    with nogil:
        status = fp_node_distributions(&job)
    check(status)
    return out


def likelihoods(tree, cnp.ndarray nodes, cnp.ndarray labels, cnp.ndarray shrinkages):
    out = np.empty((len(nodes), len(shrinkages)))
    cdef fp_node_job job = as_node_job(tree, nodes, out)
    job.labels = <int32_t *>data(labels)
    job.shrinkages = <double *>data(shrinkages)
    job.n_shrinkages = len(shrinkages)
    with nogil:
        status = fp_node_likelihoods(&job)
    check(status)
    return out


def preferences(tree, cnp.ndarray nodes):
    out = np.empty((len(nodes), tree.n_classes))
    cdef fp_node_job job = as_node_job(tree, nodes, out)
    with nogil:
        status = fp_node_preferences(&job)
    check(status)
    return out
