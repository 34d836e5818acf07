"""Softmax, the losses, the elementwise functions and top-k. Arrays are C-contiguous."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport check, data, dtype_of, fp_dtype, fp_status

cnp.import_array()


cdef extern from "ops/softmax/softmax.h" nogil:
    ctypedef enum fp_softmax_kind:
        FP_SOFTMAX
        FP_LOG_SOFTMAX
        FP_LOGSUMEXP
    ctypedef struct fp_softmax_job:
        fp_softmax_kind kind
        const void *x
        void *out
        int64_t outer, width, inner
    fp_status fp_softmax(fp_dtype dtype, const fp_softmax_job *job)

cdef extern from "ops/softmax/loss.h" nogil:
    ctypedef struct fp_loss_result:
        double loss
        int64_t bad_row
        bint weights_overflow
    ctypedef struct fp_loss_job:
        const void *logits
        int64_t rows, classes
        const int64_t *labels
        const void *targets
        bint binary
        const double *weights
        const int64_t *ignored_label
        double smoothing
        bint mean
        void *losses
        void *gradient
        fp_loss_result *result
    fp_status fp_cross_entropy(fp_dtype dtype, const fp_loss_job *job)

cdef extern from "ops/elementwise.h" nogil:
    ctypedef enum fp_function:
        FP_SIGMOID
        FP_LOG_SIGMOID
        FP_LOGIT
        FP_EXP
        FP_LOG
        FP_LOG1P
    ctypedef struct fp_elementwise_job:
        fp_function function
        const void *x
        void *out
        int64_t size
    fp_status fp_elementwise(fp_dtype dtype, const fp_elementwise_job *job)

cdef extern from "ops/cast.h" nogil:
    ctypedef struct fp_cast_job:
        const void *x
        void *out
        fp_dtype x_dtype, out_dtype
        int64_t size
    fp_status fp_cast(const fp_cast_job *job)

cdef extern from "ops/top_k.h" nogil:
    ctypedef struct fp_top_k_job:
        const void *scores
        int64_t rows, width, k
        void *values
        int64_t *indices
    fp_status fp_top_k(fp_dtype dtype, const fp_top_k_job *job)


SOFTMAX, LOG_SOFTMAX, LOGSUMEXP = FP_SOFTMAX, FP_LOG_SOFTMAX, FP_LOGSUMEXP
SIGMOID, LOG_SIGMOID, LOGIT, EXP, LOG, LOG1P = FP_SIGMOID, FP_LOG_SIGMOID, FP_LOGIT, FP_EXP, FP_LOG, FP_LOG1P


cdef int64_t size_of_axes(cnp.ndarray array, int start, int stop) noexcept:
    return cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(array) + start, stop - start)


def overlap_in_part(cnp.ndarray a, cnp.ndarray b):
    """Tell whether two arrays of the same size share memory without being the same."""
    return 0 < abs(<char *>data(a) - <char *>data(b)) < cnp.PyArray_NBYTES(a)


def normalize(fp_softmax_kind kind, cnp.ndarray x, cnp.ndarray out, int start, int stop):
    """Work over the axes from start to stop - 1."""
    if cnp.PyArray_SIZE(x) == 0:
        return
    cdef fp_dtype dtype = dtype_of(x)
    cdef fp_softmax_job job = fp_softmax_job(
        kind=kind,
        x=data(x),
        out=data(out),
        outer=size_of_axes(x, 0, start),
        width=size_of_axes(x, start, stop),
        inner=size_of_axes(x, stop, cnp.PyArray_NDIM(x)),
    )
    with nogil:
        status = fp_softmax(dtype, &job)
    check(status)


def cross_entropy(
    cnp.ndarray logits,
    cnp.ndarray target,
    bint binary,
    cnp.ndarray weights,
    ignored_label,
    double smoothing,
    bint mean,
    cnp.ndarray losses,
    cnp.ndarray gradient,
):
    """Return the loss, and the first row with a bad target or -1."""
    cdef int row_axes = cnp.PyArray_NDIM(logits) - (not binary)
    cdef void *labels = data(target) if cnp.PyArray_ISINTEGER(target) else NULL
    cdef int64_t ignored = ignored_label or 0
    cdef int64_t *ignored_or_null = NULL if ignored_label is None else &ignored
    cdef fp_dtype dtype = dtype_of(logits)
    cdef fp_loss_result result
    cdef fp_loss_job job = fp_loss_job(
        logits=data(logits),
        rows=size_of_axes(logits, 0, row_axes),
        classes=size_of_axes(logits, row_axes, cnp.PyArray_NDIM(logits)),
        labels=<int64_t *>labels,
        targets=data(target),
        binary=binary,
        weights=<double *>data(weights),
        ignored_label=ignored_or_null,
        smoothing=smoothing,
        mean=mean,
        losses=data(losses),
        gradient=data(gradient),
        result=&result,
    )
    with nogil:
        status = fp_cross_entropy(dtype, &job)
    check(status)
    if result.weights_overflow:
        raise ValueError("sample_weight sums to more than float64 holds. Divide it by its largest value.")
    return result.loss, result.bad_row


def elementwise(fp_function function, cnp.ndarray x, cnp.ndarray out):
    cdef fp_dtype dtype = dtype_of(x)
    cdef fp_elementwise_job job = fp_elementwise_job(
        function=function, x=data(x), out=data(out), size=cnp.PyArray_SIZE(x)
    )
    with nogil:
        status = fp_elementwise(dtype, &job)
    check(status)


def cast(cnp.ndarray x, cnp.ndarray out):
    """Convert from float32 to a half-precision type, or back."""
    cdef fp_cast_job job = fp_cast_job(
        x=data(x), out=data(out), x_dtype=dtype_of(x), out_dtype=dtype_of(out), size=cnp.PyArray_SIZE(x)
    )
    with nogil:
        status = fp_cast(&job)
    check(status)


def top_k(cnp.ndarray scores, cnp.ndarray values, cnp.ndarray indices):
    cdef int last = cnp.PyArray_NDIM(scores) - 1
    cdef fp_dtype dtype = dtype_of(scores)
    cdef fp_top_k_job job = fp_top_k_job(
        scores=data(scores),
        rows=size_of_axes(scores, 0, last),
        width=cnp.PyArray_DIM(scores, last),
        k=cnp.PyArray_DIM(values, last),
        values=data(values),
        indices=<int64_t *>data(indices),
    )
    with nogil:
        status = fp_top_k(dtype, &job)
    check(status)
