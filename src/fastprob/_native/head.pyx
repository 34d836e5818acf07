"""A linear layer fused with its cross-entropy. csrc/ops/head/head.h describes each array."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_operand, fp_status, operand_of

cnp.import_array()


cdef extern from "ops/head/head.h" nogil:
    enum:
        FP_HEAD_MEMORY
    ctypedef struct fp_loss_result:
        double loss
        int64_t bad_row
        bint weights_overflow
    ctypedef struct fp_loss_job:
        int64_t rows, classes
        const int64_t *labels
        const void *targets
        const double *weights
        const int64_t *ignored_label
        double smoothing
        bint mean
        void *losses
        fp_loss_result *result
        fp_dtype targets_dtype
    ctypedef struct fp_head_job:
        fp_loss_job loss
        int64_t width
        fp_operand hidden, weight
        const void *bias
        void *workspace
        int64_t memory
        void *d_hidden
        void *d_weight
        void *d_bias
        fp_dtype d_hidden_dtype
        void *rounded_d_weight
    fp_status fp_linear_cross_entropy(fp_dtype dtype, const fp_head_job *job)

MEMORY = FP_HEAD_MEMORY


def linear_cross_entropy(
    cnp.ndarray hidden,
    cnp.ndarray weight,
    cnp.ndarray bias,
    cnp.ndarray target,
    cnp.ndarray weights,
    ignored_label,
    double smoothing,
    bint mean,
    cnp.ndarray workspace,
    int64_t memory,
    cnp.ndarray losses,
    cnp.ndarray d_hidden,
    cnp.ndarray d_weight,
    cnp.ndarray d_bias,
    cnp.ndarray rounded_d_weight,
):
    """Return the loss, and the first row with a bad target or -1. It computes in the wider operand's type."""
    cdef fp_dtype dtype = dtype_of(hidden if hidden.itemsize > weight.itemsize else weight)
    cdef int64_t ignored = ignored_label or 0
    cdef fp_loss_result result
    cdef fp_head_job job
    memset(&job, 0, sizeof(job))
    job.loss.rows, job.loss.classes, job.width = hidden.shape[0], weight.shape[0], weight.shape[1]
    job.loss.labels = <int64_t *>data(target) if cnp.PyArray_ISINTEGER(target) else NULL
    job.loss.targets, job.loss.targets_dtype = data(target), dtype_of(target)
    job.loss.weights = <double *>data(weights)
    job.loss.ignored_label = NULL if ignored_label is None else &ignored
    job.loss.smoothing, job.loss.mean = smoothing, mean
    job.loss.losses, job.loss.result = data(losses), &result
    job.hidden, job.weight, job.bias = operand_of(hidden), operand_of(weight), data(bias)
    job.workspace, job.memory = data(workspace), memory
    job.d_hidden, job.d_weight, job.d_bias = data(d_hidden), data(d_weight), data(d_bias)
    job.d_hidden_dtype = dtype if d_hidden is None else dtype_of(d_hidden)
    job.rounded_d_weight = data(rounded_d_weight)
    with nogil:
        status = fp_linear_cross_entropy(dtype, &job)
    check(status)
    if result.weights_overflow:
        raise ValueError("sample_weight sums to more than float64 holds. Divide it by its largest value.")
    return result.loss, result.bad_row
