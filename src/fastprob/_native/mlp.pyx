"""ReLU networks. `network` and `trainer` are the objects of fastprob._models.mlp, and X is dense or CSR."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, fp_matrix, fp_status, matrix_of

import numpy as np

cnp.import_array()


cdef extern from "mlp/mlp.h" nogil:
    enum: FP_MAX_LAYERS
    ctypedef bint atomic_bool
    ctypedef struct fp_network:
        int64_t n_layers
        const int64_t *sizes
        float *parameters
    ctypedef struct fp_inputs:
        fp_matrix X
        const double *centers
        const double *factors
        double knee
    ctypedef struct fp_logits_job:
        fp_network network
        fp_inputs inputs
        double *logits
        atomic_bool *finite
    ctypedef struct fp_train_job:
        fp_network network
        fp_inputs inputs
        const int64_t *labels
        const float *targets
        const float *weights
        int64_t batch_size, batch_entries, steps_before
        double learning_rate, lam
        float *means
        float *squares
        void *workspace
        int64_t *workspace_bytes
        double *loss
    int64_t fp_padded_width(int64_t width)
    fp_status fp_network_logits(const fp_logits_job *job)
    fp_status fp_train_network(const fp_train_job *job)


MAX_LAYERS = FP_MAX_LAYERS


cdef fp_network as_network(network):
    return fp_network(
        n_layers=len(network.sizes) - 1, sizes=<int64_t *>data(network.sizes),
        parameters=<float *>data(network.parameters),
    )


cdef fp_inputs as_inputs(network, X, rows):
    return fp_inputs(
        matrix_of(X, rows), <double *>data(network.centers), <double *>data(network.factors), network.knee
    )


def padded_width(int64_t width):
    return fp_padded_width(width)


def logits(network, X, cnp.ndarray rows=None):
    """Also return false if the rows may hold NaN or infinity."""
    cdef atomic_bool finite = True
    cdef fp_network view = as_network(network)
    cdef fp_inputs inputs = as_inputs(network, X, rows)
    out = np.empty((inputs.X.n_rows, view.sizes[view.n_layers]))
    cdef fp_logits_job job = fp_logits_job(view, inputs, <double *>data(out), &finite)
    with nogil:
        status = fp_network_logits(&job)
    check(status)
    return out, finite


cdef tuple run_trainer(trainer, cnp.ndarray rows, cnp.ndarray workspace):
    cdef double loss = 0
    cdef int64_t workspace_bytes = 0
    cdef fp_train_job job = fp_train_job(
        network=as_network(trainer.network), inputs=as_inputs(trainer.network, trainer.X, rows),
        labels=<int64_t *>data(trainer.labels), targets=<float *>data(trainer.targets),
        weights=<float *>data(trainer.weights), batch_size=trainer.batch_size,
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
