// A dense design matrix stored by columns: making it, and its products with the residuals.
#include "linear/columns.h"

#include "blas/transpose.h"
#include "data/scaled.h"
#include "linear/lasso.h"
#include "runtime/pool.h"

// A task transposes a tile whose result fits the L2 cache, or multiplies columns of TASK_VALUES values.
enum { TILE_COLUMNS = 128, TILE_ROWS = 1024, TASK_VALUES = 1 << 17 };

// The types are constants at the call, so that the compiler vectorizes the loop. See `fp_design`.
INLINE void standardize_part(const fp_design *Z, int64_t row, int64_t first, int64_t count, fp_dtype stored,
                             real *restrict z) {
    int64_t start = dense_entry(&Z->X, row, first);
    if (stored == FP_FLOAT32) {
        const real *center = (const real *)Z->center + first, *scale = (const real *)Z->scale + first;
        for (int64_t j = 0; j < count; j++)
            z[j] = (((const float *)Z->X.values)[start + j] - center[j]) * scale[j];
    } else {
        const double *center = (const double *)Z->center + first, *scale = (const double *)Z->scale + first;
        for (int64_t j = 0; j < count; j++)
            z[j] = (real)((((const double *)Z->X.values)[start + j] - center[j]) * scale[j]);
    }
}

static fp_status transpose_tile(const void *context, int64_t task, void *scratch) {
    const fp_transpose_job *job = context;
    const fp_design Z = job->rows;
    int64_t across = ceil_div(Z.X.n_columns, TILE_COLUMNS), first = task % across * TILE_COLUMNS;
    int64_t count = min_i64(TILE_COLUMNS, Z.X.n_columns - first), top = task / across * TILE_ROWS;
    real *z = memset(scratch, 0, LANES * TILE_COLUMNS * sizeof(real)), *turned = z + LANES * TILE_COLUMNS;
    flush_unless_widening(&Z.X);
    for (int64_t row = top; row < min_i64(top + TILE_ROWS, job->stride); row += LANES) {
        for (int64_t i = 0; i < LANES; i++) {
            if (row + i < Z.X.n_rows)
                standardize_part(&Z, row + i, first, count, Z.X.dtype, z + i * TILE_COLUMNS);
            else
                memset(z + i * TILE_COLUMNS, 0, TILE_COLUMNS * sizeof(real));
        }
        transpose_rows(z, TILE_COLUMNS, count, turned, LANES);
        for (int64_t j = 0; j < count; j++)
            v_store((real *)job->out + (first + j) * job->stride + row, v_load(turned + j * LANES));
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_transpose_design)(const fp_transpose_job *job) {
    int64_t n_tiles = ceil_div(job->rows.X.n_columns, TILE_COLUMNS) * ceil_div(job->stride, TILE_ROWS);
    return fp_parallel_for(n_tiles, 2 * LANES * TILE_COLUMNS * sizeof(real), transpose_tile, job);
}

static int64_t columns_per_task(const fp_column_products_job *job) {
    return ceil_div(TASK_VALUES, job->columns.n_columns);
}

static fp_status multiply_columns(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_column_products_job *job = context;
    int64_t d = job->columns.n_rows, first = task * columns_per_task(job);
    flush_subnormals();
    for (int64_t j = first; j < min_i64(first + columns_per_task(job), d); j++) {
        design_column z = column_at(&job->columns, j);
        for (int64_t k = 0; k < job->n_vectors; k++)
            ((real *)job->out)[k * d + j] =
                dot(z.values, (const real *)job->vectors + k * z.length, z.length);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_column_products)(const fp_column_products_job *job) {
    return fp_parallel_for(ceil_div(job->columns.n_rows, columns_per_task(job)), 0, multiply_columns, job);
}
