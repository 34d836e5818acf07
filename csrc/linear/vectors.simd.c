// The solver's operations on parameter vectors: dot products, linear combinations, the ridge term and the
// diagonal preconditioner. algebra.h has the formulas. The tasks' sums are added in task order, so a result
// does not depend on the number of threads.
#include <stdlib.h>

#include "blas/block_sizes.h"
#include "blas/level1.h"
#include "linear/algebra.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A task covers CHUNK values, enough to repay handing it to a thread. UNROLLED sums at a time hide the
// latency of a multiply-add.
enum { CHUNK = 1 << 14, UNROLLED = 4 };

// A job whose tasks each give `n_sums` numbers.
typedef struct {
    const void *job;
    int64_t n_sums;
    double *sums;
} reduction;

static fp_status parallel_reduce(const void *job, int64_t n_tasks, fp_task run, int64_t n_sums,
                                 double *totals) {
    // One more element, so that the size is never 0 and NULL means failure.
    reduction work = {job, n_sums, calloc((size_t)(n_tasks * n_sums + 1), sizeof(double))};
    if (!work.sums) return FP_NO_MEMORY;
    fp_status status = fp_parallel_for(n_tasks, 0, run, &work);
    memset(totals, 0, (size_t)n_sums * sizeof(double));
    for (int64_t task = 0; task < n_tasks; task++)
        for (int64_t i = 0; i < n_sums; i++) totals[i] += work.sums[task * n_sums + i];
    free(work.sums);
    return status;
}

static fp_status dot_chunk(const void *context, int64_t chunk, void *scratch) {
    (void)scratch;
    const reduction *work = context;
    const fp_dots_job *job = work->job;
    int64_t end = min_i64((chunk + 1) * CHUNK, job->length);
    double *sums = work->sums + chunk * work->n_sums;
    flush_subnormals();
    for (int64_t i = 0; i < job->n_left; i++) {
        for (int64_t j = 0; j < job->n_right; j++) {
            const real *left = job->left[i], *right = job->right[j];
            double total = 0;
            for (int64_t at = chunk * CHUNK; at < end; at += PARTIAL_SUM_TERMS)
                total += dot(left + at, right + at, min_i64(PARTIAL_SUM_TERMS, end - at));
            sums[i * job->n_right + j] = total;
        }
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_dots)(const fp_dots_job *job) {
    return parallel_reduce(job, ceil_div(job->length, CHUNK), dot_chunk, job->n_left * job->n_right,
                           job->products);
}

static fp_status combine_chunk(const void *context, int64_t chunk, void *scratch) {
    (void)scratch;
    const fp_combine_job job = *(const fp_combine_job *)context;
    int64_t at = chunk * CHUNK, end = min_i64(at + CHUNK, job.length);
    real *out = job.out;
    flush_subnormals();
    for (; at + UNROLLED * LANES <= end; at += UNROLLED * LANES) {
        vreal sums[UNROLLED] = {{0}};
        for (int64_t i = 0; i < job.n_vectors; i++) {
            vreal factor = v_splat((real)job.factors[i]);
            UNROLL
            for (int j = 0; j < UNROLLED; j++)
                sums[j] = v_fma(factor, v_load((const real *)job.vectors[i] + at + j * LANES), sums[j]);
        }
        UNROLL
        for (int j = 0; j < UNROLLED; j++) v_store(out + at + j * LANES, sums[j]);
    }
    for (; at < end; at++) {
        real sum = 0;
        for (int64_t i = 0; i < job.n_vectors; i++)
            sum += (real)job.factors[i] * ((const real *)job.vectors[i])[at];
        out[at] = sum;
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_combine)(const fp_combine_job *job) {
    return fp_parallel_for(ceil_div(job->length, CHUNK), 0, combine_chunk, job);
}

static int64_t rows_per_task(int64_t width) { return ceil_div(CHUNK, width); }

static fp_status add_ridge_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const reduction *work = context;
    const fp_ridge_job *job = work->job;
    int64_t width = job->width, count = rows_per_task(width);
    double total = 0;
    flush_subnormals();
    for (int64_t row = task * count; row < min_i64((task + 1) * count, job->n_rows); row++) {
        const real *restrict parameters = (const real *)job->parameters + row * width;
        real *restrict gradient = (real *)job->gradient + row * width;
        real ridge = ((const real *)job->ridge)[row];
        for (int64_t k = 0; k < width; k++) gradient[k] += ridge * parameters[k];
        total += ridge * (width == 1 ? *parameters * *parameters : dot(parameters, parameters, width));
    }
    work->sums[task] = total / 2;
    return FP_OK;
}

fp_status FP_VARIANT(fp_add_ridge)(const fp_ridge_job *job) {
    return parallel_reduce(job, ceil_div(job->n_rows, rows_per_task(job->width)), add_ridge_rows, 1,
                           job->value);
}

INLINE void subtract_mean(real *x, int64_t length) {
    vreal total = v_splat(0);
    for (int64_t i = 0; i < length; i += LANES) total += v_load_first(x + i, min_i64(LANES, length - i), 0);
    real mean = v_sum(total) / (real)length;
    for (int64_t i = 0; i < length; i++) x[i] -= mean;
}

// out[j] = (vector[j] - means[j] * vector[last]) / diagonal[j], where the last row holds the intercepts. Also
// sums means[j] * out[j], which the caller subtracts from those to undo the centring.
static fp_status solve_diagonal_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const reduction *work = context;
    const fp_diagonal_job *job = work->job;
    int64_t width = job->width, count = rows_per_task(width);
    const real *restrict last = (const real *)job->vector + (job->n_rows - 1) * width;
    double *restrict corrections = work->sums + task * width;
    flush_subnormals();
    for (int64_t row = task * count; row < min_i64((task + 1) * count, job->n_rows); row++) {
        const real *restrict means = (const real *)job->means + row * width;
        const real *restrict inverse = (const real *)job->inverse_diagonal + row * width;
        const real *restrict vector = (const real *)job->vector + row * width;
        real *restrict out = (real *)job->out + row * width;
        for (int64_t k = 0; k < width; k++) {
            out[k] = inverse[k] * (vector[k] - means[k] * last[k]);
            corrections[k] += means[k] * out[k];
        }
        if (job->sum_to_zero) subtract_mean(out, width);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_solve_diagonal)(const fp_diagonal_job *job) {
    int64_t width = job->width, n_tasks = ceil_div(job->n_rows, rows_per_task(width));
    real *intercepts = (real *)job->out + (job->n_rows - 1) * width;
    double *corrections = malloc((size_t)width * sizeof(double));
    fp_status status =
        corrections ? parallel_reduce(job, n_tasks, solve_diagonal_rows, width, corrections) : FP_NO_MEMORY;
    for (int64_t k = 0; k < width && status == FP_OK; k++) intercepts[k] -= (real)corrections[k];
    if (status == FP_OK && job->sum_to_zero) subtract_mean(intercepts, width);
    free(corrections);
    return status;
}
