// For data with more columns than rows, which the solver fits in the span of the rows: the Gram matrix Z Z'
// leads into that span, and a weighted sum of the rows leads back. Both standardize a chunk of columns at a
// time.
#include <stdlib.h>

#include "blas/syrk.h"
#include "linear/rows.h"
#include "runtime/pool.h"

// The Gram matrix packs GRAM_COLUMNS columns between two waits for all threads. A task of the weighted sum
// takes MIX_COLUMNS columns, MIX_ROWS rows at a time, which stay in the L1 cache.
enum { GRAM_COLUMNS = 8 * SYRK_KC, MIX_COLUMNS = 128, MIX_ROWS = 16 };

// Writes `width` columns of z for one row, `stride` apart.
INLINE void standardize_columns(const fp_design *Z, int64_t row, int64_t column, int64_t width, real *z,
                                int64_t stride) {
    const double *center = (const double *)Z->center + column, *scale = (const double *)Z->scale + column;
    int64_t start = row * Z->X.n_columns + column;
    for (int64_t j = 0; j < width; j++)
        z[j * stride] = (real)((matrix_value(&Z->X, start + j) - center[j]) * scale[j]);
}

// The k columns from `column`, packed as the A = Z' of one SYRK for each SYRK_KC of them.
typedef struct {
    const fp_gram_job *job;
    int64_t column, k;
    real *packed;
} gram_chunk;

// Packs SYRK_PANEL rows of Z. Those past the last are 0.
static fp_status pack_chunk(const void *context, int64_t panel, void *scratch) {
    (void)scratch;
    const gram_chunk *chunk = context;
    const fp_design *Z = &chunk->job->rows;
    int64_t first = panel * SYRK_PANEL, count = min_i64(SYRK_PANEL, Z->X.n_rows - first);
    for (int64_t at = 0; at < chunk->k; at += SYRK_KC) {
        int64_t k = min_i64(SYRK_KC, chunk->k - at);
        real *to = chunk->packed + at * chunk->job->size + syrk_position(0, first);
        if (count < SYRK_PANEL) memset(to, 0, (size_t)(k * SYRK_PANEL) * sizeof(real));
        for (int64_t i = 0; i < count; i++)
            standardize_columns(Z, first + i, chunk->column + at, k, to + i, SYRK_PANEL);
    }
    return FP_OK;
}

static fp_status multiply_chunk(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const gram_chunk *chunk = context;
    int64_t size = chunk->job->size;
    for (int64_t at = 0; at < chunk->k; at += SYRK_KC)
        syrk_rows(chunk->packed + at * size, min_i64(SYRK_KC, chunk->k - at), size, task * SYRK_ROWS,
                  chunk->job->gram, size);
    return FP_OK;
}

static fp_status add_chunks(gram_chunk *chunk) {
    int64_t d = chunk->job->rows.X.n_columns, size = chunk->job->size;
    for (; chunk->column < d; chunk->column += GRAM_COLUMNS) {
        chunk->k = min_i64(GRAM_COLUMNS, d - chunk->column);
        TRY(fp_parallel_for(size / SYRK_PANEL, 0, pack_chunk, chunk));
        TRY(fp_parallel_for(ceil_div(size, SYRK_ROWS), 0, multiply_chunk, chunk));
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_row_gram)(const fp_gram_job *job) {
    char *block = malloc((size_t)(job->size * GRAM_COLUMNS) * sizeof(real) + CACHE_LINE);
    if (!block) return FP_NO_MEMORY;
    fp_status status =
        add_chunks(&(gram_chunk){job, .packed = (real *)(block + -(uintptr_t)block % CACHE_LINE)});
    free(block);
    return status;
}

static fp_status mix_columns(const void *context, int64_t task, void *scratch) {
    const fp_mix_job *job = context;
    const fp_design *Z = &job->rows;
    int64_t column = task * MIX_COLUMNS, width = min_i64(MIX_COLUMNS, Z->X.n_columns - column);
    real *z = scratch;
    for (int64_t first = 0; first < Z->X.n_rows; first += MIX_ROWS) {
        int64_t count = min_i64(MIX_ROWS, Z->X.n_rows - first);
        for (int64_t i = 0; i < count; i++)
            standardize_columns(Z, first + i, column, width, z + i * MIX_COLUMNS, 1);
        gemm_direct(&(gemm_args){.m = job->count,
                                 .n = width,
                                 .k = count,
                                 .a = (const real *)job->factors + first,
                                 .a_row_stride = Z->X.n_rows,
                                 .a_column_stride = 1,
                                 .b = z,
                                 .b_row_stride = MIX_COLUMNS,
                                 .c = (real *)job->out + column,
                                 .c_row_stride = Z->X.n_columns,
                                 .accumulate = first > 0});
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_mix_rows)(const fp_mix_job *job) {
    return fp_parallel_for(ceil_div(job->rows.X.n_columns, MIX_COLUMNS),
                           MIX_ROWS * MIX_COLUMNS * sizeof(real), mix_columns, job);
}
