// Into the span of a few long rows, and back out of it. Both go through the columns a chunk at a time.
#include <stdlib.h>

#include "blas/gemm.h"
#include "linear/rows.h"
#include "runtime/pool.h"

enum { PANEL = FP_LINEAR_PADDING, DEPTH = 128, GRAM_DEPTH = 8 * DEPTH, PANELS_PER_TASK = 3 };

// Writes `depth` columns of z for one row, `step` apart.
INLINE void unpack_columns(const fp_features *X, int64_t row, int64_t column, int64_t depth, real *z,
                           int64_t step) {
    const double *center = (const double *)X->center + column, *scale = (const double *)X->scale + column;
    int64_t start = row * X->n_columns + column;
    for (int64_t j = 0; j < depth; j++)
        z[j * step] = (real)((number_at(X->values, X->dtype, start + j) - center[j]) * scale[j]);
}

// Some columns of the PANEL rows from `first`, column by column. Missing rows are 0.
static void pack_panel(const fp_features *X, int64_t first, int64_t column, int64_t depth, real *panel) {
    int64_t count = min_i64(PANEL, X->n_rows - first);
    if (count < PANEL) memset(panel, 0, (size_t)(depth * PANEL) * sizeof(real));
    for (int64_t i = 0; i < count; i++) unpack_columns(X, first + i, column, depth, panel + i, PANEL);
}

typedef struct {
    const fp_gram_job *job;
    int64_t column, depth;
    real *panels; // each GRAM_DEPTH x PANEL
} gram_chunk;

static fp_status pack_chunk(const void *context, int64_t panel, void *scratch) {
    (void)scratch;
    const gram_chunk *chunk = context;
    for (int64_t at = 0; at < chunk->depth; at += DEPTH)
        pack_panel(&chunk->job->rows, panel * PANEL, chunk->column + at, min_i64(DEPTH, chunk->depth - at),
                   chunk->panels + (panel * GRAM_DEPTH + at) * PANEL);
    return FP_OK;
}

static fp_status multiply_chunk(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const gram_chunk *chunk = context;
    int64_t size = chunk->job->size, first = task * PANELS_PER_TASK * PANEL;
    for (int64_t at = 0; at < chunk->depth; at += DEPTH)
        for (int64_t j = first; j < size; j += PANEL)
            for (int64_t i = first; i <= j && i < first + PANELS_PER_TASK * PANEL; i += PANEL)
                gemm_direct(&(gemm_args){.m = PANEL,
                                         .n = PANEL,
                                         .k = min_i64(DEPTH, chunk->depth - at),
                                         .a = chunk->panels + i * GRAM_DEPTH + at * PANEL,
                                         .a_row_stride = 1,
                                         .a_column_stride = PANEL,
                                         .b = chunk->panels + j * GRAM_DEPTH + at * PANEL,
                                         .b_row_stride = PANEL,
                                         .c = (real *)chunk->job->gram + i * size + j,
                                         .c_row_stride = size,
                                         .accumulate = true});
    return FP_OK;
}

static fp_status add_chunks(gram_chunk *chunk) {
    int64_t d = chunk->job->rows.n_columns, n_panels = chunk->job->size / PANEL;
    for (; chunk->column < d; chunk->column += GRAM_DEPTH) {
        chunk->depth = min_i64(GRAM_DEPTH, d - chunk->column);
        TRY(fp_parallel_for(n_panels, 0, pack_chunk, chunk));
        TRY(fp_parallel_for(ceil_div(n_panels, PANELS_PER_TASK), 0, multiply_chunk, chunk));
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_row_gram)(const fp_gram_job *job) {
    char *block = malloc((size_t)(job->size * GRAM_DEPTH) * sizeof(real) + CACHE_LINE);
    if (!block) return FP_NO_MEMORY;
    fp_status status =
        add_chunks(&(gram_chunk){job, .panels = (real *)(block + -(uintptr_t)block % CACHE_LINE)});
    free(block);
    return status;
}

static fp_status mix_columns(const void *context, int64_t task, void *scratch) {
    const fp_mix_job *job = context;
    const fp_features *X = &job->rows;
    int64_t column = task * DEPTH, depth = min_i64(DEPTH, X->n_columns - column);
    real *z = scratch;
    for (int64_t first = 0; first < X->n_rows; first += PANEL) {
        int64_t count = min_i64(PANEL, X->n_rows - first);
        for (int64_t i = 0; i < count; i++) unpack_columns(X, first + i, column, depth, z + i * DEPTH, 1);
        gemm_direct(&(gemm_args){.m = job->count,
                                 .n = depth,
                                 .k = count,
                                 .a = (const real *)job->factors + first,
                                 .a_row_stride = X->n_rows,
                                 .a_column_stride = 1,
                                 .b = z,
                                 .b_row_stride = DEPTH,
                                 .c = (real *)job->out + column,
                                 .c_row_stride = X->n_columns,
                                 .accumulate = first > 0});
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_mix_rows)(const fp_mix_job *job) {
    return fp_parallel_for(ceil_div(job->rows.n_columns, DEPTH), PANEL * DEPTH * sizeof(real), mix_columns,
                           job);
}
