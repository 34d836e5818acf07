"""The inverted file. The tuples of fastprob._index.inverted stand for the structs of inverted.h."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, fp_status
from fastprob._native.neighbors cimport to_nearest_job
from fastprob._native.neighbors_api cimport fp_nearest_job

cnp.import_array()


cdef extern from "neighbors/inverted.h" nogil:
    enum:
        FP_CODE_BLOCK
        FP_CODE_STRIP
        FP_CODE_TERMS
        FP_PAIR_TERMS

    ctypedef struct fp_points:
        void *values
        void *norms
        int64_t n, width
        float error
        bint has_tails

    ctypedef struct fp_assign_job:
        fp_points points
        void *centroids
        void *squares
        int64_t n_lists
        void *labels

    ctypedef struct fp_encode_job:
        fp_points points
        void *centroids
        void *labels
        bint for_products
        void *records
        void *radii

    ctypedef struct fp_lists:
        void *blocks
        void *order
        void *starts
        void *squares
        void *radii
        int64_t n_lists

    ctypedef struct fp_effort:
        void *gaps
        void *margins
        int64_t depth
        float farthest

    ctypedef struct fp_inverted_job:
        fp_nearest_job nearest
        fp_lists lists
        fp_points queries
        void *products
        void *lines
        fp_effort effort
        void *workspace
        void *work

    ctypedef struct fp_pairs_job:
        fp_inverted_job search
        void *places
        void *lists
        void *terms

    fp_status fp_assign_points(const fp_assign_job *job)
    fp_status fp_encode_points(const fp_encode_job *job)
    fp_status fp_inverted_nearest(const fp_inverted_job *job)
    fp_status fp_inspect_pairs(const fp_pairs_job *job)
    int64_t fp_inverted_workspace_bytes(int64_t n_queries, int64_t k, int64_t n_lists, int64_t width)


CODE_BLOCK = FP_CODE_BLOCK
CODE_STRIP = FP_CODE_STRIP
CODE_TERMS = FP_CODE_TERMS
PAIR_TERMS = FP_PAIR_TERMS


cdef fp_points to_points(points):
    cdef cnp.ndarray values
    values, norms, error, has_tails = points
    return fp_points(data(values), data(norms), values.shape[0], values.shape[1], error, has_tails)


cdef fp_inverted_job to_job(fp_nearest_job nearest, lists, queries, effort, workspace):
    blocks, order, starts, squares, radii = lists
    points, products, lines = queries
    gaps, margins, farthest = effort
    return fp_inverted_job(
        nearest,
        fp_lists(data(blocks), data(order), data(starts), data(squares), data(radii), len(squares)),
        to_points(points),
        data(products),
        data(lines),
        fp_effort(data(gaps), data(margins), len(gaps), farthest),
        data(workspace),
        NULL,
    )


def workspace_bytes(n_queries, k, n_lists, width):
    return fp_inverted_workspace_bytes(n_queries, k, n_lists, width)


def assign_points(points, centroids, squares, labels):
    cdef fp_assign_job job = fp_assign_job(
        to_points(points), data(centroids), data(squares), len(squares), data(labels)
    )
    with nogil:
        status = fp_assign_points(&job)
    check(status)


def encode_points(points, centroids, labels, bint for_products, records, radii):
    cdef fp_encode_job job = fp_encode_job(
        to_points(points), data(centroids), data(labels), for_products, data(records), data(radii)
    )
    with nogil:
        status = fp_encode_points(&job)
    check(status)


def inverted_nearest(search, lists, queries, effort, workspace, rdists, ids, limits, work):
    cdef fp_nearest_job nearest = to_nearest_job(search, rdists, ids, limits)
    cdef fp_inverted_job job = to_job(nearest, lists, queries, effort, workspace)
    job.work = data(work)
    with nogil:
        status = fp_inverted_nearest(&job)
    check(status)


def inspect_pairs(search, lists, queries, effort, workspace, places, their_lists, terms):
    cdef fp_nearest_job nearest = to_nearest_job(search, places, None)  # Which reads k from the shape.
    cdef fp_pairs_job job = fp_pairs_job(
        to_job(nearest, lists, queries, effort, workspace), data(places), data(their_lists), data(terms)
    )
    with nogil:
        status = fp_inspect_pairs(&job)
    check(status)
