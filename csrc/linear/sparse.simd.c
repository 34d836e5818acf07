#include "linear/rows.h"
#include "runtime/pool.h"

enum { MOST_VECTORS = 8, ENTRIES_AHEAD = 8, TASK_WORK = 1 << 18 };

INLINE real entry_of(const fp_sparse_job *job, int64_t entry, int64_t row, int64_t column) {
    real z = sparse_entry(&job->rows, entry, job->transposed ? row : column);
    return job->squared ? z * z : z;
}

// Adds the entries from `first` to `last` into `vectors` vectors of the result, from the column `offset`.
INLINE void add_strip(const fp_sparse_job *job, int64_t row, int64_t first, int64_t last, int64_t offset,
                      int vectors, real *out) {
    int64_t last_lanes = min_i64(LANES, job->width - offset - (vectors - 1) * LANES);
    vreal sums[MOST_VECTORS] = {{0}};
    for (int64_t i = first; i < last; i++) {
        int64_t column = index_at(&job->rows, job->rows.columns, i);
        const real *from = (const real *)job->table + column * job->width + offset;
        vreal z = v_splat(entry_of(job, i, row, column));
        int64_t later =
            index_at(&job->rows, job->rows.columns, min_i64(i + ENTRIES_AHEAD, job->rows.n_values - 1));
        UNROLL
        for (int j = 0; j < vectors * VECTOR_BYTES; j += CACHE_LINE)
            __builtin_prefetch((const char *)(from + (later - column) * job->width) + j);
        UNROLL
        for (int j = 0; j < vectors; j++) {
            vreal values =
                j < vectors - 1 ? v_load(from + j * LANES) : v_load_first(from + j * LANES, last_lanes, 0);
            sums[j] = v_fma(z, values, sums[j]);
        }
    }
    UNROLL
    for (int j = 0; j < vectors; j++) {
        real *to = out + offset + j * LANES;
        int64_t lanes = j < vectors - 1 ? LANES : last_lanes;
        vreal sum = sums[j] * (real)job->factor;
        if (first != index_at(&job->rows, job->rows.starts, row)) sum += v_load_first(to, lanes, 0);
        if (lanes == LANES)
            v_store(to, sum);
        else
            v_store_first(to, sum, lanes);
    }
}

INLINE void add_entries(const fp_sparse_job *job, int64_t row, int64_t first, int64_t last, real *out) {
    int64_t n_vectors = ceil_div(job->width, LANES), done = 0;
    for (; n_vectors - done >= 8; done += 8) add_strip(job, row, first, last, done * LANES, 8, out);
    for (; n_vectors - done >= 4; done += 4) add_strip(job, row, first, last, done * LANES, 4, out);
    for (; n_vectors - done >= 2; done += 2) add_strip(job, row, first, last, done * LANES, 2, out);
    if (done < n_vectors) add_strip(job, row, first, last, done * LANES, 1, out);
}

void multiply_sparse_row(const fp_sparse_job *shared, int64_t row, real *out) {
    const fp_sparse_job job = *shared; // A local copy, which `out` cannot alias.
    int64_t stored = stored_row(&job.rows, row);
    int64_t first = index_at(&job.rows, job.rows.starts, stored);
    int64_t last = index_at(&job.rows, job.rows.starts, stored + 1);
    if (job.width == 1) {
        double sum = 0;
        for (int64_t i = first; i < last; i++) {
            int64_t column = index_at(&job.rows, job.rows.columns, i);
            sum += entry_of(&job, i, stored, column) * ((const real *)job.table)[column];
        }
        *out = (real)(sum * job.factor);
        return;
    }
    do add_entries(&job, stored, first, min_i64(first + SUM_ROWS, last), out);
    while ((first += SUM_ROWS) < last);
}

static int64_t rows_per_task(const fp_sparse_job *job) {
    int64_t entries = job->rows.n_values / max_i64(job->rows.n_rows, 1) + 2;
    return max_i64(1, TASK_WORK / (entries * (job->width + 8)));
}

static fp_status multiply_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_sparse_job *job = context;
    int64_t count = rows_per_task(job), end = min_i64((task + 1) * count, job->rows.n_rows);
    flush_unless_widening(&job->rows);
    for (int64_t row = task * count; row < end; row++)
        multiply_sparse_row(job, row, (real *)job->out + row * job->width);
    return FP_OK;
}

fp_status FP_VARIANT(fp_sparse_product)(const fp_sparse_job *job) {
    return fp_parallel_for(ceil_div(job->rows.n_rows, rows_per_task(job)), 0, multiply_rows, job);
}
