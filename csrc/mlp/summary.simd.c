#include "mlp/mlp.h"
#include "runtime/pool.h"
#include "simd/vector.h"

enum { CHECKPOINT_ROWS = 1024 };

static void add_row(const real *restrict row, const real *restrict origin, int64_t n, double *restrict sums,
                    double *restrict squares, double *restrict least, double *restrict greatest) {
    for (int64_t j = 0; j < n; j++) {
        double value = row[j], shifted = value - origin[j];
        sums[j] += shifted;
        squares[j] += shifted * shifted;
        least[j] = least[j] < value ? least[j] : value;
        greatest[j] = greatest[j] > value ? greatest[j] : value;
    }
}

static fp_status summarize_part(const void *context, int64_t part, void *scratch) {
    const fp_summary_job *job = context;
    const real *x = job->values;
    int64_t n = job->n_columns;
    double *summary = scratch;
    for (int64_t j = 0; j < 4 * n; j++) summary[j] = j < 2 * n ? 0 : x[j % n];
    for (int64_t i = job->n_rows * part / job->n_parts; i < job->n_rows * (part + 1) / job->n_parts; i++) {
        add_row(x + i * n, x, n, summary, summary + n, summary + 2 * n, summary + 3 * n);
        if (i % CHECKPOINT_ROWS == 0) TRY(fp_checkpoint());
    }
    memcpy(job->summaries + part * 4 * n, summary, 4 * (size_t)n * sizeof *summary);
    return FP_OK;
}

fp_status FP_VARIANT(fp_summarize_columns)(const fp_summary_job *job) {
    return fp_parallel_for(job->n_parts, 4 * (size_t)job->n_columns * sizeof(double), summarize_part, job);
}
