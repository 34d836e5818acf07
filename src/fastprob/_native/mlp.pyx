"""ReLU networks. `network` and `trainer` are the objects of fastprob._models.mlp, and X is dense or CSR."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

import numpy as np

cnp.import_array()


cdef extern from "mlp/mlp.h" nogil:
    enum: FP_MAX_LAYERS
    ctypedef struct fp_network:
        int64_t n_layers
        const int64_t *sizes
        float *parameters
    ctypedef struct fp_inputs:
        const void *values
        const void *indices
        const void *indptr
        fp_dtype dtype
        bint wide_indices
        const double *centers
        const double *factors
        double knee
    ctypedef struct fp_logits_job:
        fp_network network
        fp_inputs inputs
        const int64_t *rows
        int64_t n_rows
        double *logits
    ctypedef struct fp_train_job:
        fp_network network
        fp_inputs inputs
        const int64_t *labels
        const float *targets
        const float *weights
        const int64_t *rows
        int64_t n_rows, batch_size, batch_entries, steps_before
        double learning_rate, lam
        float *means
        float *squares
        void *workspace
        int64_t *workspace_bytes
        double *loss
    ctypedef struct fp_summary_job:
        const void *values
        int64_t n_rows, n_columns, n_parts
        double *summaries
    int64_t fp_padded_width(int64_t width)
    fp_status fp_network_logits(const fp_logits_job *job)
    fp_status fp_train_network(const fp_train_job *job)
    fp_status fp_summarize_columns(fp_dtype dtype, const fp_summary_job *job)


MAX_LAYERS = FP_MAX_LAYERS


cdef fp_network as_network(network):
    return fp_network(
        n_layers=len(network.sizes) - 1, sizes=<int64_t *>data(network.sizes),
        parameters=<float *>data(network.parameters),
    )


cdef fp_inputs as_inputs(network, X):
    values, indices, indptr = (X, None, None) if cnp.PyArray_Check(X) else (X.data, X.indices, X.indptr)
    return fp_inputs(
        values=data(values), indices=data(indices), indptr=data(indptr), dtype=dtype_of(values),
        wide_indices=indices is not None and indices.itemsize == 8,
        centers=<double *>data(network.centers), factors=<double *>data(network.factors), knee=network.knee,
    )


def padded_width(int64_t width):
    return fp_padded_width(width)


def logits(network, X, cnp.ndarray rows=None):
    cdef fp_network view = as_network(network)
    cdef int64_t n_rows = X.shape[0] if rows is None else len(rows)
    out = np.empty((n_rows, view.sizes[view.n_layers]))
    cdef fp_logits_job job = fp_logits_job(
        network=view, inputs=as_inputs(network, X), rows=<int64_t *>data(rows), n_rows=n_rows,
        logits=<double *>data(out),
    )
    with nogil:
        status = fp_network_logits(&job)
    check(status)
    return out


cdef tuple run_trainer(trainer, cnp.ndarray rows, cnp.ndarray workspace):
    cdef double loss = 0
    cdef int64_t workspace_bytes = 0
    cdef fp_train_job job = fp_train_job(
        network=as_network(trainer.network), inputs=as_inputs(trainer.network, trainer.X),
        labels=<int64_t *>data(trainer.labels), targets=<float *>data(trainer.targets),
        weights=<float *>data(trainer.weights), rows=<int64_t *>data(rows),
        n_rows=0 if rows is None else len(rows), batch_size=trainer.batch_size,
        batch_entries=trainer.batch_entries, steps_before=trainer.steps, learning_rate=trainer.learning_rate,
        lam=trainer.lam, means=<float *>data(trainer.means), squares=<float *>data(trainer.squares),
        workspace=data(workspace), workspace_bytes=&workspace_bytes, loss=&loss,
    )
    with nogil:
        status = fp_train_network(&job)
    check(status)
    return loss, workspace_bytes


def workspace_bytes(trainer):
    return run_trainer(trainer, None, None)[1]


def train(trainer, cnp.ndarray rows):
    return run_trainer(trainer, rows, trainer.workspace)[0]


def summarize_columns(cnp.ndarray X, int64_t n_parts):
    out = np.empty((n_parts, 4, X.shape[1]))
    cdef fp_dtype dtype = dtype_of(X)
    cdef fp_summary_job job = fp_summary_job(
        values=data(X), n_rows=X.shape[0], n_columns=X.shape[1], n_parts=n_parts,
        summaries=<double *>data(out),
    )
    with nogil:
        status = fp_summarize_columns(dtype, &job)
    check(status)
    return out
