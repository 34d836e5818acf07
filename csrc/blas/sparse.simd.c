// A CSR matrix times a dense one. A row of the result is the sum of the rows of B that the sparse row's
// entries name, each times its entry. A *strip* of its columns stays in registers for that sum.
#include "blas/sparse.h"

#include "data/scaled.h"
#include "runtime/pool.h"

// A strip has up to MAX_VECTORS sums, enough to hide the latency of a multiply-add. The rows of B come in no
// order that the CPU could foresee, so the one ENTRIES_AHEAD entries on is prefetched. A task has about
// TASK_WORK multiply-adds, to repay handing it to a thread.
enum { MAX_VECTORS = 8, ENTRIES_AHEAD = 8, TASK_WORK = 1 << 18 };

INLINE real entry_of(const fp_sparse_job *job, int64_t entry, int64_t row, int64_t column) {
    real z = scaled_entry(&job->X, job->scale, entry, job->transposed ? row : column);
    return job->squared ? z * z : z;
}

// Adds the entries from `first` to `last` into `vectors` vectors of the result, from the column `offset`.
INLINE void add_strip(const fp_sparse_job *job, int64_t row, int64_t first, int64_t last, int64_t offset,
                      int vectors, real *out) {
    int64_t last_lanes = min_i64(LANES, job->n - offset - (vectors - 1) * LANES);
    vreal sums[MAX_VECTORS] = {{0}};
    for (int64_t i = first; i < last; i++) {
        int64_t column = csr_column(&job->X, i);
        const real *from = (const real *)job->b + column * job->n + offset;
        vreal z = v_splat(entry_of(job, i, row, column));
        int64_t later = csr_column(&job->X, min_i64(i + ENTRIES_AHEAD, job->X.n_values - 1));
        UNROLL
        for (int j = 0; j < vectors * VECTOR_BYTES; j += CACHE_LINE)
            __builtin_prefetch((const char *)(from + (later - column) * job->n) + j);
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
        if (first != csr_start(&job->X, row)) sum += v_load_first(to, lanes, 0);
        if (lanes == LANES)
            v_store(to, sum);
        else
            v_store_first(to, sum, lanes);
    }
}

INLINE void add_entries(const fp_sparse_job *job, int64_t row, int64_t first, int64_t last, real *out) {
    int64_t n_vectors = ceil_div(job->n, LANES), done = 0;
    for (; n_vectors - done >= 8; done += 8) add_strip(job, row, first, last, done * LANES, 8, out);
    for (; n_vectors - done >= 4; done += 4) add_strip(job, row, first, last, done * LANES, 4, out);
    for (; n_vectors - done >= 2; done += 2) add_strip(job, row, first, last, done * LANES, 2, out);
    if (done < n_vectors) add_strip(job, row, first, last, done * LANES, 1, out);
}

void multiply_sparse_row(const fp_sparse_job *shared, int64_t row, real *out) {
    const fp_sparse_job job = *shared; // A local copy, which `out` cannot alias.
    int64_t stored = stored_row(&job.X, row);
    int64_t first = csr_start(&job.X, stored);
    int64_t last = csr_start(&job.X, stored + 1);
    if (job.n == 1) {
        double sum = 0;
        for (int64_t i = first; i < last; i++) {
            int64_t column = csr_column(&job.X, i);
            sum += entry_of(&job, i, stored, column) * ((const real *)job.b)[column];
        }
        *out = (real)(sum * job.factor);
        return;
    }
    do add_entries(&job, stored, first, min_i64(first + PARTIAL_SUM_TERMS, last), out);
    while ((first += PARTIAL_SUM_TERMS) < last);
}

// The 2 and the 8 stand for the fixed costs of a row and of an entry.
static int64_t rows_per_task(const fp_sparse_job *job) {
    int64_t entries = job->X.n_values / max_i64(job->X.n_rows, 1) + 2;
    return max_i64(1, TASK_WORK / (entries * (job->n + 8)));
}

static fp_status multiply_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_sparse_job *job = context;
    int64_t count = rows_per_task(job), end = min_i64((task + 1) * count, job->X.n_rows);
    flush_unless_widening(&job->X);
    for (int64_t row = task * count; row < end; row++)
        multiply_sparse_row(job, row, (real *)job->out + row * job->n);
    return FP_OK;
}

fp_status FP_VARIANT(fp_sparse_product)(const fp_sparse_job *job) {
    return fp_parallel_for(ceil_div(job->X.n_rows, rows_per_task(job)), 0, multiply_rows, job);
}
