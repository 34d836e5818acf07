// Column moments. Parts of the rows, cut by the shape alone, each get their own, and are merged in order.
#include "data/moments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/pool.h"

// A part has enough values to repay a task, and enough rows to repay merging it. ROWS_ABREAST rows share one
// load and store of the sums.
enum { MAX_PARTS = 32, PART_VALUES = 1 << 16, PART_ROWS = 128, ROWS_ABREAST = 4, CHECKPOINT_ROWS = 1024 };

typedef struct {
    const fp_moments_job *job;
    int64_t n_parts;
    double *parts; // each laid out as `out`
} partition;

// `count` and `dtype` are constants at the call, so that the compiler vectorizes the loop over the columns.
INLINE void add_rows(const fp_moments_job *job, int64_t first, int count, fp_dtype dtype,
                     double *restrict sums, double *restrict squares, double *restrict least,
                     double *restrict greatest) {
    int64_t starts[ROWS_ABREAST];
    double weights[ROWS_ABREAST];
    for (int i = 0; i < count; i++) {
        starts[i] = dense_entry(&job->X, first + i, 0);
        weights[i] = job->weights ? job->weights[first + i] : 1;
    }
    for (int64_t j = 0; j < job->X.n_columns; j++) {
        UNROLL
        for (int i = 0; i < count; i++) {
            double x = number_at(job->X.values, dtype, starts[i] + j),
                   z = (x - job->center[j]) * job->scale[j];
            sums[j] += weights[i] * z;
            squares[j] += weights[i] * (z * z);
            least[j] = least[j] < x ? least[j] : x;
            greatest[j] = greatest[j] > x ? greatest[j] : x;
        }
    }
}

INLINE fp_status add_part(const partition *cut, int64_t part, fp_dtype dtype, double *out) {
    const fp_moments_job job = *cut->job;
    int64_t d = job.X.n_columns, row = job.X.n_rows * part / cut->n_parts;
    int64_t end = job.X.n_rows * (part + 1) / cut->n_parts;
    for (int64_t j = 0; j < d; j++)
        out[j] = out[d + j] = 0, out[2 * d + j] = INFINITY, out[3 * d + j] = -INFINITY;
    for (; row + ROWS_ABREAST <= end; row += ROWS_ABREAST) {
        add_rows(&job, row, ROWS_ABREAST, dtype, out, out + d, out + 2 * d, out + 3 * d);
        if (row % CHECKPOINT_ROWS < ROWS_ABREAST) TRY(fp_checkpoint());
    }
    for (; row < end; row++) add_rows(&job, row, 1, dtype, out, out + d, out + 2 * d, out + 3 * d);
    return FP_OK;
}

// It sums in scratch, since neighbouring parts share cache lines.
static fp_status run_part(const void *context, int64_t part, void *scratch) {
    const partition *cut = context;
    int64_t size = 4 * cut->job->X.n_columns;
    TRY(cut->job->X.dtype == FP_FLOAT32 ? add_part(cut, part, FP_FLOAT32, scratch)
                                        : add_part(cut, part, FP_FLOAT64, scratch));
    memcpy(cut->parts + part * size, scratch, (size_t)size * sizeof(double));
    return FP_OK;
}

fp_status FP_VARIANT(fp_column_moments)(const fp_moments_job *job) {
    int64_t n = job->X.n_rows, d = job->X.n_columns;
    size_t bytes = 4 * (size_t)d * sizeof(double);
    partition cut = {job, .n_parts = min_i64(MAX_PARTS, 1 + min_i64(n * d / PART_VALUES, n / PART_ROWS))};
    if (!(cut.parts = malloc((size_t)cut.n_parts * bytes))) return FP_NO_MEMORY;
    fp_status status = fp_parallel_for(cut.n_parts, bytes, run_part, &cut);
    double *out = memcpy(job->out, cut.parts, bytes);
    for (int64_t part = 1; part < cut.n_parts && status == FP_OK; part++) {
        const double *more = cut.parts + part * 4 * d;
        for (int64_t j = 0; j < 2 * d; j++) out[j] += more[j];
        for (int64_t j = 2 * d; j < 3 * d; j++) out[j] = out[j] < more[j] ? out[j] : more[j];
        for (int64_t j = 3 * d; j < 4 * d; j++) out[j] = out[j] > more[j] ? out[j] : more[j];
    }
    free(cut.parts);
    return status;
}
