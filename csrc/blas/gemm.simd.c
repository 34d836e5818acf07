// Packed, cache-blocked GEMM, after Goto and van de Geijn, "Anatomy of High-Performance Matrix
// Multiplication" (2008), with the roles of A and B exchanged because C is stored by rows:
//
//     for each NC columns of B and C
//         for each KC values of k       packed B, KC x NC, lies in the L2 cache
//             for each MR rows          their packed strip of A lies in the L1 cache   } the macro-kernel
//                 for each NR columns   the tile of C lies in registers                }
#include "blas/gemm.h"

#include "blas/macrokernel.h"
#include "runtime/pool.h"

// Packing B pays only if more than this many rows then read it. Nor does it pay for a B so small that it
// stays in the L1 cache as it is.
enum { FEW_ROWS = 8, CACHED_B_BYTES = 32 << 10 };
// A wide B that is not packed, and outgrows the L2 cache, is read in flat blocks: the hardware prefetcher can
// follow so few rows. That doubled the speed of an 8 x 2048 x 512 product in double.
enum { STREAMED_KC = 16, STREAMED_NC = 8 * NC };
// A task has at least this many multiply-adds, some 20 microseconds, to repay handing it to another thread.
enum { LEAST_TASK_WORK = 1 << 20 };
// The macro-kernel takes this many rows, some milliseconds, between two looks for an interrupt.
enum { ROWS_PER_CHECKPOINT = 4080 };

static bool packs(const fp_gemm_job *job) {
    if (job->a.dtype != REAL_DTYPE || job->b.dtype != REAL_DTYPE || job->b.column_stride != 1) return true;
    return job->m > FEW_ROWS && job->k * job->n * (int64_t)sizeof(real) > CACHED_B_BYTES;
}

size_t gemm_scratch_bytes(const fp_gemm_job *job) {
    return packs(job) ? (size_t)(min_i64(job->k, KC) * round_up(min_i64(job->n, NC), NR)) * sizeof(real) : 0;
}

// The part of a job that gives at most m x n entries of C from (row, column).
static fp_gemm_job part_of(fp_gemm_job job, int64_t row, int64_t m, int64_t column, int64_t n) {
    job.m = min_i64(m, job.m - row);
    job.n = min_i64(n, job.n - column);
    job.a = operand_from(job.a, row, 0);
    job.b = operand_from(job.b, 0, column);
    job.c = (real *)job.c + row * job.c_row_stride + column;
    return job;
}

// A job with k <= KC and n <= NC. It packs B into `packed`, unless that is NULL.
static fp_status multiply_block(const fp_gemm_job *block, void *packed) {
    if (packed) FP_VARIANT(fp_pack_b)(&(fp_pack_job){block->k, block->n, block->b, .packed = packed});
    for (int64_t row = 0; row < block->m; row += ROWS_PER_CHECKPOINT) {
        fp_gemm_job p = part_of(*block, row, ROWS_PER_CHECKPOINT, 0, block->n);
        if (packed)
            FP_VARIANT(fp_macrokernel)(
                &(fp_macrokernel_job){p.m, p.n, p.k, p.a, packed, .c = p.c, .c_row_stride = p.c_row_stride,
                                      .update = p.accumulate ? FP_CONTINUE : FP_OVERWRITE});
        else
            gemm_direct(&(gemm_args){p.m, p.n, p.k, p.a.values, p.a.row_stride, p.a.column_stride, p.b.values,
                                     p.b.row_stride, p.c, p.c_row_stride, p.accumulate});
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

fp_status gemm(const fp_gemm_job *job, void *scratch) {
    if (!job->m || !job->n) return FP_OK;
    bool streams = !packs(job) && job->n > NC / 2 && job->k * job->n > KC * NC;
    // k = 0 still takes one block, which clears C.
    int64_t kc = even_block(max_i64(job->k, 1), streams ? STREAMED_KC : KC);
    int64_t nc = round_up(even_block(job->n, streams ? STREAMED_NC : NC), NR);
    for (int64_t column = 0; column < job->n; column += nc) {
        for (int64_t first = 0; first < max_i64(job->k, 1); first += kc) {
            fp_gemm_job block = part_of(*job, 0, job->m, column, nc);
            block.k = min_i64(kc, job->k - first);
            block.a = operand_from(block.a, 0, first);
            block.b = operand_from(block.b, first, 0);
            block.accumulate |= first > 0;
            TRY(multiply_block(&block, job->k && packs(job) ? scratch : NULL));
        }
    }
    return FP_OK;
}

// On the pool, C is cut into a grid of m x n parts, and each is a GEMM of its own.
typedef struct {
    const fp_gemm_job *job;
    int64_t m, n;
} grid;

static fp_gemm_job grid_part(const grid *parts, int64_t task) {
    int64_t across = ceil_div(parts->job->n, parts->n);
    return part_of(*parts->job, task / across * parts->m, parts->m, task % across * parts->n, parts->n);
}

static fp_status multiply_part(const void *context, int64_t task, void *scratch) {
    fp_gemm_job part = grid_part(context, task);
    return gemm(&part, scratch);
}

// Each part packs its operands anew, so there are about as many as threads, and they are near square.
fp_status FP_VARIANT(fp_gemm)(const fp_gemm_job *job) {
    if (!job->m || !job->n) return FP_OK;
    int64_t left = min_i64(fp_get_num_threads(), job->m * job->n * job->k / LEAST_TASK_WORK);
    grid parts = {job, job->m, job->n};
    for (int64_t factor = 2; left > 1; left /= factor) {
        while (left % factor) factor++;
        if (parts.m >= parts.n)
            parts.m = round_up(ceil_div(parts.m, factor), MR);
        else
            parts.n = round_up(ceil_div(parts.n, factor), NR);
    }
    // The first part is the largest, and a smaller one never packs more.
    fp_gemm_job largest = grid_part(&parts, 0);
    int64_t n_parts = ceil_div(job->m, parts.m) * ceil_div(job->n, parts.n);
    return fp_parallel_for(n_parts, gemm_scratch_bytes(&largest), multiply_part, &parts);
}
