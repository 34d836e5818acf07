"""The kernels of logistic regression. The C headers describe each array."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprob._native.common cimport (
    FP_FLOAT64, check, data, dtype_of, fp_dtype, fp_matrix, fp_status, matrix_of,
)

cnp.import_array()


cdef extern from "blas/blas.h" nogil:
    enum: FP_PADDING
    ctypedef struct fp_sparse_job:
        fp_matrix X
        const void *scale
        bint transposed, squared
        const void *b
        int64_t n
        double factor
        void *out
    ctypedef struct fp_blocks:
        void *values
        int64_t count, order, size
    ctypedef struct fp_cholesky_job:
        fp_blocks blocks
        const void *ridge
        double damping
        double *least_pivots
    ctypedef struct fp_solve_job:
        fp_blocks factors
        const void *vector
        void *out
    fp_status fp_sparse_product(fp_dtype dtype, const fp_sparse_job *job)
    fp_status fp_cholesky(fp_dtype dtype, const fp_cholesky_job *job)
    fp_status fp_solve_blocks(fp_dtype dtype, const fp_solve_job *job)

cdef extern from "linear/linear.h" nogil:
    ctypedef struct fp_design:
        fp_matrix X
        const void *center
        const void *scale
        double bias
    ctypedef struct fp_shard:
        fp_design rows
        int64_t n_scores, stride
        const void *weights
        const void *labels
        const void *soft_labels
        void *probabilities
        void *leverage
    ctypedef struct fp_linear_loss_job:
        fp_shard shard
        const void *parameters
        const void *prior
        double factor
        double *loss
        void *gradient
        void *residuals
        void *moments
    ctypedef struct fp_curvature_job:
        fp_shard shard
        double factor
        void *sums
        void *curvatures
    ctypedef struct fp_hessian_job:
        fp_shard shard
        int64_t n_samples
        bint coupled
        double factor
        void *blocks
        int64_t size
    ctypedef struct fp_gram_job:
        fp_design rows
        void *gram
        int64_t size
    ctypedef struct fp_mix_job:
        fp_design rows
        const void *factors
        int64_t count
        void *out
    ctypedef struct fp_predict_job:
        fp_design rows
        const void *coefficients
        const void *intercepts
        int64_t n_scores, n_outputs
        bint normalize
        void *out
    fp_status fp_linear_loss(fp_dtype dtype, const fp_linear_loss_job *job)
    fp_status fp_curvature_sums(fp_dtype dtype, const fp_curvature_job *job)
    fp_status fp_sampled_hessian(fp_dtype dtype, const fp_hessian_job *job)
    fp_status fp_row_gram(fp_dtype dtype, const fp_gram_job *job)
    fp_status fp_mix_rows(fp_dtype dtype, const fp_mix_job *job)
    fp_status fp_linear_predict(fp_dtype dtype, const fp_predict_job *job)

cdef extern from "linear/algebra.h" nogil:
    ctypedef struct fp_dots_job:
        const void **left
        const void **right
        int64_t n_left, n_right, length
        double *products
    ctypedef struct fp_combine_job:
        const void **vectors
        const double *factors
        int64_t n_vectors, length
        void *out
    ctypedef struct fp_ridge_job:
        const void *parameters
        const void *ridge
        int64_t n_rows, width
        void *gradient
        double *value
    ctypedef struct fp_diagonal_job:
        const void *means
        const void *inverse_diagonal
        const void *vector
        int64_t n_rows, width
        bint sum_to_zero
        void *out
    ctypedef struct fp_descent_job:
        fp_blocks hessian
        const void *lasso
        int64_t n_sweeps
        void *point
        void *slope
    fp_status fp_dots(fp_dtype dtype, const fp_dots_job *job)
    fp_status fp_combine(fp_dtype dtype, const fp_combine_job *job)
    fp_status fp_add_ridge(fp_dtype dtype, const fp_ridge_job *job)
    fp_status fp_solve_diagonal(fp_dtype dtype, const fp_diagonal_job *job)
    fp_status fp_coordinate_descent(fp_dtype dtype, const fp_descent_job *job)

cdef extern from "linear/lasso.h" nogil:
    ctypedef struct fp_transpose_job:
        fp_design rows
        int64_t stride
        void *out
    ctypedef struct fp_column_products_job:
        fp_matrix columns
        const void *vectors
        int64_t n_vectors
        void *out
    ctypedef struct fp_lasso_result:
        int64_t n_steps, n_sweeps
        double value, gap, typical, mass
    ctypedef struct fp_lasso_job:
        fp_matrix columns
        int64_t n_scores, stride
        const void *weights
        const void *targets
        const double *lasso
        const double *ridge
        bint has_bias
        const int64_t *working_set
        int64_t n_working
        double tol
        int64_t max_steps, max_sweeps
        double *parameters
        void *residuals
        fp_lasso_result *result
    fp_status fp_transpose_design(fp_dtype dtype, const fp_transpose_job *job)
    fp_status fp_column_products(fp_dtype dtype, const fp_column_products_job *job)
    fp_status fp_lasso_descent(fp_dtype dtype, const fp_lasso_job *job)

cdef enum:
    MAX_VECTORS = 64

PADDING = FP_PADDING


cdef class BoundRows:
    """Holds the arrays of an `fp_shard`."""

    cdef fp_shard shard
    cdef fp_dtype dtype
    cdef tuple arrays

    def __init__(
        self, X, selected, center, scale, bias, weights, labels, soft_labels, probabilities, leverage
    ):
        self.arrays = X, selected, center, scale, weights, labels, soft_labels, probabilities, leverage
        self.dtype = dtype_of(weights)
        self.shard = fp_shard(
            rows=fp_design(matrix_of(X, selected), data(center), data(scale), bias),
            n_scores=len(probabilities),
            stride=len(weights),
            weights=data(weights),
            labels=data(labels),
            soft_labels=data(soft_labels),
            probabilities=data(probabilities),
            leverage=data(leverage),
        )

    def loss(self, parameters, prior, double factor, gradient=None, residuals=None, moments=None):
        cdef double loss = 0
        cdef fp_linear_loss_job job = fp_linear_loss_job(
            self.shard, data(parameters), data(prior), factor, &loss, data(gradient), data(residuals),
            data(moments),
        )
        with nogil:
            status = fp_linear_loss(self.dtype, &job)
        check(status)
        return loss

    def curvature_sums(self, double factor, sums, curvatures):
        cdef fp_curvature_job job = fp_curvature_job(self.shard, factor, data(sums), data(curvatures))
        with nogil:
            status = fp_curvature_sums(self.dtype, &job)
        check(status)

    def sampled_hessian(self, int64_t n_samples, bint coupled, double factor, cnp.ndarray blocks):
        cdef fp_hessian_job job = fp_hessian_job(
            self.shard, n_samples, coupled, factor, data(blocks), blocks.shape[1]
        )
        with nogil:
            status = fp_sampled_hessian(self.dtype, &job)
        check(status)


def sparse_product(X, scale, cnp.ndarray table, double factor, out, bint transposed, bint squared):
    cdef fp_dtype dtype = dtype_of(table)
    cdef fp_sparse_job job = fp_sparse_job(
        matrix_of(X), data(scale), transposed, squared, data(table), table.shape[1], factor, data(out)
    )
    with nogil:
        status = fp_sparse_product(dtype, &job)
    check(status)


def row_gram(X, center, scale, cnp.ndarray gram):
    cdef fp_gram_job job = fp_gram_job(
        fp_design(matrix_of(X), data(center), data(scale), 0), data(gram), gram.shape[1]
    )
    with nogil:
        status = fp_row_gram(FP_FLOAT64, &job)
    check(status)


def mix_rows(X, center, scale, factors, out):
    cdef fp_mix_job job = fp_mix_job(
        fp_design(matrix_of(X), data(center), data(scale), 0), data(factors), len(factors), data(out)
    )
    with nogil:
        status = fp_mix_rows(FP_FLOAT64, &job)
    check(status)


def predict(X, coef, intercept, int64_t n_outputs, bint normalize):
    """Users may assign to the model's `coef` and `intercept`, so those are converted and checked here."""
    cdef cnp.ndarray weights = cnp.PyArray_FROMANY(coef, cnp.NPY_FLOAT64, 2, 2, cnp.NPY_ARRAY_FARRAY_RO)
    cdef cnp.ndarray offsets = cnp.PyArray_FROMANY(intercept, cnp.NPY_FLOAT64, 1, 1, cnp.NPY_ARRAY_CARRAY_RO)
    cdef fp_matrix rows = matrix_of(X)
    cdef int64_t n_scores = 1 if n_outputs == 2 else n_outputs
    if weights.shape[0] != n_scores or weights.shape[1] != rows.n_columns or offsets.shape[0] != n_scores:
        raise ValueError(f"coef_ must have shape {(n_scores, rows.n_columns)}, and intercept_ {(n_scores,)}.")
    cdef cnp.npy_intp[2] shape = [rows.n_rows, n_outputs if normalize else n_scores]
    out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    cdef fp_predict_job job = fp_predict_job(
        fp_design(rows, NULL, NULL, 1), data(weights), data(offsets), n_scores, shape[1], normalize, data(out)
    )
    with nogil:
        status = fp_linear_predict(FP_FLOAT64, &job)
    check(status)
    return out


cdef int64_t collect(list arrays, const void **pointers) except -1:
    assert 0 < len(arrays) <= MAX_VECTORS
    for i in range(len(arrays)):
        pointers[i] = data(arrays[i])
    return len(arrays)


def dots(list left, list right):
    cdef const void *left_data[MAX_VECTORS]
    cdef const void *right_data[MAX_VECTORS]
    cdef cnp.npy_intp[2] shape = [collect(left, left_data), collect(right, right_data)]
    cdef fp_dtype dtype = dtype_of(left[0])
    products = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    cdef fp_dots_job job = fp_dots_job(
        &left_data[0], &right_data[0], shape[0], shape[1], cnp.PyArray_SIZE(left[0]), <double *>data(products)
    )
    with nogil:
        status = fp_dots(dtype, &job)
    check(status)
    return products


def combine(list factors, list vectors):
    cdef const void *pointers[MAX_VECTORS]
    cdef double[MAX_VECTORS] numbers
    cdef int64_t count = collect(vectors, pointers)
    cdef cnp.ndarray first = vectors[0]
    cdef fp_dtype dtype = dtype_of(first)
    for i in range(count):
        numbers[i] = factors[i]
    out = cnp.PyArray_EMPTY(first.ndim, first.shape, cnp.PyArray_TYPE(first), False)
    cdef fp_combine_job job = fp_combine_job(
        &pointers[0], &numbers[0], count, cnp.PyArray_SIZE(first), data(out)
    )
    with nogil:
        status = fp_combine(dtype, &job)
    check(status)
    return out


def add_ridge(cnp.ndarray parameters, ridge, gradient):
    cdef double value = 0
    cdef fp_dtype dtype = dtype_of(parameters)
    cdef fp_ridge_job job = fp_ridge_job(
        data(parameters), data(ridge), parameters.shape[0], parameters.shape[1], data(gradient), &value
    )
    with nogil:
        status = fp_add_ridge(dtype, &job)
    check(status)
    return value


def solve_diagonal(means, inverse_diagonal, cnp.ndarray vector, bint sum_to_zero, out):
    cdef fp_dtype dtype = dtype_of(vector)
    cdef fp_diagonal_job job = fp_diagonal_job(
        data(means), data(inverse_diagonal), data(vector), vector.shape[0], vector.shape[1], sum_to_zero,
        data(out),
    )
    with nogil:
        status = fp_solve_diagonal(dtype, &job)
    check(status)


cdef fp_blocks blocks_of(cnp.ndarray blocks, int64_t order) noexcept:
    return fp_blocks(data(blocks), blocks.shape[0], order, blocks.shape[1])


def cholesky(blocks, ridge, double damping, least_pivots):
    cdef fp_dtype dtype = dtype_of(blocks)
    cdef fp_cholesky_job job = fp_cholesky_job(
        blocks_of(blocks, len(ridge)), data(ridge), damping, <double *>data(least_pivots)
    )
    with nogil:
        status = fp_cholesky(dtype, &job)
    check(status)


def solve_blocks(factors, int64_t order, vector, out):
    cdef fp_dtype dtype = dtype_of(factors)
    cdef fp_solve_job job = fp_solve_job(blocks_of(factors, order), data(vector), data(out))
    with nogil:
        status = fp_solve_blocks(dtype, &job)
    check(status)


def coordinate_descent(hessian, lasso, int64_t n_sweeps, point, slope):
    cdef fp_dtype dtype = dtype_of(hessian)
    cdef fp_descent_job job = fp_descent_job(
        blocks_of(hessian, len(lasso)), data(lasso), n_sweeps, data(point), data(slope)
    )
    with nogil:
        status = fp_coordinate_descent(dtype, &job)
    check(status)


def transpose_design(X, selected, center, scale, cnp.ndarray out):
    cdef fp_dtype dtype = dtype_of(out)
    cdef fp_transpose_job job = fp_transpose_job(
        fp_design(matrix_of(X, selected), data(center), data(scale), 0), out.shape[1], data(out)
    )
    with nogil:
        status = fp_transpose_design(dtype, &job)
    check(status)


def column_products(columns, vectors, out):
    cdef fp_dtype dtype = dtype_of(out)
    cdef fp_column_products_job job = fp_column_products_job(
        matrix_of(columns), data(vectors), len(vectors), data(out)
    )
    with nogil:
        status = fp_column_products(dtype, &job)
    check(status)


def lasso_descent(
    columns, weights, targets, lasso, ridge, bint has_bias, working_set, double tol, int64_t max_steps,
    int64_t max_sweeps, parameters, residuals,
):
    cdef fp_dtype dtype = dtype_of(weights)
    cdef fp_lasso_result result
    cdef fp_lasso_job job = fp_lasso_job(
        matrix_of(columns), len(targets), len(weights), data(weights), data(targets), <double *>data(lasso),
        <double *>data(ridge), has_bias, <int64_t *>data(working_set), len(working_set), tol, max_steps,
        max_sweeps, <double *>data(parameters), data(residuals), &result,
    )
    with nogil:
        status = fp_lasso_descent(dtype, &job)
    check(status)
    return result
