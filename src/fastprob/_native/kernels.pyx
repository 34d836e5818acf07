"""Softmax, the losses, the elementwise functions, top-k and sampling. Arrays are C-contiguous.

Logits, scores and soft targets may be float16 or bfloat16. Results are then float32, but a softmax or a
gradient may also be of the input's type.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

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
        fp_dtype x_dtype
        bint rounds
        double temperature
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
        fp_dtype logits_dtype, targets_dtype
        bint rounds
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
        fp_dtype scores_dtype
    fp_status fp_top_k(fp_dtype dtype, const fp_top_k_job *job)

cdef extern from "ops/softmax/entropy.h" nogil:
    ctypedef struct fp_softmax_entropy_job:
        const void *logits
        fp_dtype logits_dtype
        int64_t rows, classes
        double temperature
        void *entropies
    fp_status fp_softmax_entropy(fp_dtype dtype, const fp_softmax_entropy_job *job)

cdef extern from "ops/sample.h" nogil:
    enum:
        FP_ROW_HAS_NAN
    ctypedef struct fp_sample_job:
        const void *logits
        fp_dtype logits_dtype
        int64_t rows, classes
        double temperature
        int64_t top_k
        double top_p, min_p
        const uint64_t *seeds
        int64_t *drawn
    fp_status fp_sample(fp_dtype dtype, const fp_sample_job *job)


SOFTMAX, LOG_SOFTMAX, LOGSUMEXP = FP_SOFTMAX, FP_LOG_SOFTMAX, FP_LOGSUMEXP
SIGMOID, LOG_SIGMOID, LOGIT, EXP, LOG, LOG1P = FP_SIGMOID, FP_LOG_SIGMOID, FP_LOGIT, FP_EXP, FP_LOG, FP_LOG1P
ROW_HAS_NAN = FP_ROW_HAS_NAN

cdef enum:
    LARGEST_SMALL_CALL = 1 << 20  # elements. Past them the checks take under a hundredth of the time.


cdef int64_t size_of_axes(cnp.ndarray array, int start, int stop) noexcept:
    return cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(array) + start, stop - start)


cdef bint is_half(cnp.ndarray array) noexcept:
    return array is not None and cnp.PyArray_ITEMSIZE(array) == 2


def overlap_in_part(cnp.ndarray a, cnp.ndarray b):
    """Tell whether two arrays of the same size share memory without being the same."""
    return 0 < abs(<char *>data(a) - <char *>data(b)) < cnp.PyArray_NBYTES(a)


cpdef normalize(
    fp_softmax_kind kind, cnp.ndarray x, cnp.ndarray out, int start, int stop, double temperature=1
):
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
        x_dtype=dtype,
        rounds=is_half(out),
        temperature=temperature,
    )
    with nogil:
        status = fp_softmax(dtype, &job)
    check(status)


def normalize_if_plain(fp_softmax_kind kind, x, axis, out, temperature):
    """Return the result of a small call with the default arguments on a plain float array, and else None.

    In Python, the checks would take about as long as the kernel.
    """
    if not (cnp.PyArray_CheckExact(x) and out is None and type(axis) is int and type(temperature) is float):
        return None
    cdef int ndim = cnp.PyArray_NDIM(x), number = cnp.PyArray_TYPE(x)
    if not (ndim and <double>temperature == 1 and (axis == -1 or axis == ndim - 1)):
        return None
    if not (number in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) and cnp.PyArray_ISCARRAY_RO(x)):
        return None
    if not 0 < cnp.PyArray_SIZE(x) <= LARGEST_SMALL_CALL:
        return None
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(ndim, cnp.PyArray_DIMS(x), number, 0)
    normalize(kind, x, result, ndim - 1, ndim)
    return result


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
        logits_dtype=dtype,
        targets_dtype=dtype_of(target),
        rounds=is_half(gradient),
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
        scores_dtype=dtype,
    )
    with nogil:
        status = fp_top_k(dtype, &job)
    check(status)


def softmax_entropy(cnp.ndarray logits, double temperature, cnp.ndarray entropies):
    cdef fp_dtype dtype = dtype_of(logits)
    cdef fp_softmax_entropy_job job = fp_softmax_entropy_job(
        logits=data(logits),
        logits_dtype=dtype,
        rows=cnp.PyArray_SIZE(entropies),
        classes=cnp.PyArray_DIM(logits, cnp.PyArray_NDIM(logits) - 1),
        temperature=temperature,
        entropies=data(entropies),
    )
    with nogil:
        status = fp_softmax_entropy(dtype, &job)
    check(status)


def sample(
    cnp.ndarray logits,
    double temperature,
    int64_t top_k,
    double top_p,
    double min_p,
    cnp.ndarray seeds,
    cnp.ndarray drawn,
):
    """Return the first row that has no class to draw, or -1. `seeds` has any 8 bytes for each row."""
    cdef fp_dtype dtype = dtype_of(logits)
    cdef fp_sample_job job = fp_sample_job(
        logits=data(logits),
        logits_dtype=dtype,
        rows=cnp.PyArray_SIZE(drawn),
        classes=cnp.PyArray_DIM(logits, cnp.PyArray_NDIM(logits) - 1),
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        seeds=<uint64_t *>data(seeds),
        drawn=<int64_t *>data(drawn),
    )
    with nogil:
        status = fp_sample(dtype, &job)
    check(status)
    cdef int64_t row
    for row in range(job.rows):
        if job.drawn[row] < 0:
            return row
    return -1
