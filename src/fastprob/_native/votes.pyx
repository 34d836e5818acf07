"""Class probabilities from neighbours' votes."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastprob._native.common cimport check, data, fp_status

cnp.import_array()


cdef extern from "votes/votes.h" nogil:
    ctypedef struct fp_vote_job:
        const int32_t *labels
        const double *weights
        int64_t n_queries
        int64_t k
        int64_t n_classes
        double smoothing
        double *out
        bint by_neighbor
    fp_status fp_vote(const fp_vote_job *job)


def vote(cnp.ndarray labels, cnp.ndarray weights, double smoothing, n_classes, by_neighbor, out):
    cdef fp_vote_job job = fp_vote_job(
        labels=<int32_t *>data(labels),
        weights=<double *>data(weights),
        n_queries=labels.shape[0],
        k=labels.shape[1],
        n_classes=n_classes,
        smoothing=smoothing,
        out=<double *>data(out),
        by_neighbor=by_neighbor,
    )
    with nogil:
        status = fp_vote(&job)
    check(status)
