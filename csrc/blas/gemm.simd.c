// Packed, cache-blocked GEMM, after Goto and van de Geijn, "Anatomy of High-Performance Matrix
// Multiplication" (2008), with the roles of A and B exchanged because C is stored by rows:
//
//     for each MC rows of A and C
//         for each KC values of k           packed A, MC x KC, lies in the L3 cache
//             for each NC columns of B      packed B, KC x NC, lies in the L2 cache
//                 for each MR rows          their panel of A lies in the L1 cache    } the macro-kernel
//                     for each NR columns   the tile of C lies in registers          }
#include "blas/gemm.h"

#include "blas/microkernel.h"
#include "runtime/pool.h"

// Packing an operand pays only if enough tiles then read it: more than this many. Nor does it pay for a B so
// small that it stays in the L1 cache as it is.
enum { FEW_TILES = 2, CACHED_B_BYTES = 32 << 10 };
// A task has at least this many multiply-adds, some 20 microseconds, to repay handing it to another thread.
enum { LEAST_TASK_WORK = 1 << 20 };
// The micro-kernel runs this many values of k between two prefetches of A and C: all at once they would stall
// it.
enum { PREFETCH_INTERVAL = 16, PER_LINE = CACHE_LINE / sizeof(real) };

// B streams from the L2 cache, and the hardware alone fetches it too late: asking for it this many rows
// ahead made large products a fifth faster on a Skylake server.
enum { B_ROWS_AHEAD = 8 };

// A whole MR x NR tile from packed operands. Meanwhile it prefetches the tile `next_c`, and MR lines
// `next_a`.
static void multiply_packed_tile(int64_t k, const real *a, const real *b, real *c, int64_t c_stride,
                                 bool accumulate, const real *next_a, const real *next_c) {
    vreal sums[MR * NR_VECTORS];
    UNROLL
    for (int i = 0; i < MR * NR_VECTORS; i++)
        sums[i] = accumulate ? v_load(c + i / NR_VECTORS * c_stride + i % NR_VECTORS * LANES) : v_splat(0);
    const real *rows[MR];
    int64_t p = 0;
    for (int row = 0; p + PREFETCH_INTERVAL <= k; row++, p += PREFETCH_INTERVAL) {
        if (row < MR) {
            UNROLL
            for (int j = 0; j < NR; j += PER_LINE) __builtin_prefetch(next_c + row * c_stride + j, 0, 2);
            __builtin_prefetch(next_c + row * c_stride + NR - 1, 0, 2);
            __builtin_prefetch(next_a + row * PER_LINE, 0, 2);
        }
#pragma GCC unroll 4
        for (int64_t q = p; q < p + PREFETCH_INTERVAL; q++) {
            UNROLL
            for (int j = 0; j < NR; j += PER_LINE) __builtin_prefetch(b + (q + B_ROWS_AHEAD) * NR + j);
            UNROLL
            for (int i = 0; i < MR; i++) rows[i] = a + i * PACKED_A_STRIDE + q;
            microkernel(sums, MR, NR_VECTORS, 1, rows, 1, b + q * NR, NR);
        }
    }
    UNROLL
    for (int i = 0; i < MR; i++) rows[i] = a + i * PACKED_A_STRIDE + p;
    microkernel(sums, MR, NR_VECTORS, k - p, rows, 1, b + p * NR, NR);
    UNROLL
    for (int i = 0; i < MR * NR_VECTORS; i++)
        v_store(c + i / NR_VECTORS * c_stride + i % NR_VECTORS * LANES, sums[i]);
}

void macrokernel(const gemm_args *args) {
    bool a_is_packed = args->a_row_stride == PACKED_A_STRIDE && args->a_column_stride == 1;
    for (int64_t i = 0; i < args->m; i += MR) {
        gemm_args tile = m_block(*args, i, MR);
        const real *next_a = tile.a + MR * PACKED_A_STRIDE;
        for (int64_t j = 0; j < args->n; j += NR, next_a += MR * PER_LINE) {
            tile.n = min_i64(NR, args->n - j);
            tile.b = args->b + j * args->k;
            tile.c = args->c + i * args->c_row_stride + j;
            const real *next_c = tile.c + (j + NR < args->n ? NR : MR * args->c_row_stride - j);
            if (a_is_packed && tile.m == MR && tile.n == NR)
                multiply_packed_tile(tile.k, tile.a, tile.b, tile.c, tile.c_row_stride, tile.accumulate,
                                     next_a, next_c);
            else
                gemm_direct(&tile);
        }
    }
}

// Which operands are packed, and where to. `a` or `b` is meaningless for one that is not.
typedef struct {
    bool packs_a, packs_b;
    real *a, *b;
} packing;

static packing plan_packing(const fp_gemm_job *job, arena *memory) {
    bool b_is_readable = job->b.dtype == REAL_DTYPE && job->b.column_stride == 1;
    bool b_is_cached = job->k * job->n * (int64_t)sizeof(real) <= CACHED_B_BYTES;
    packing plan;
    plan.packs_a =
        job->a.dtype != REAL_DTYPE || (job->n > FEW_TILES * NR && job->m > FEW_TILES * MR && !b_is_cached);
    plan.packs_b = !b_is_readable || (job->m > FEW_TILES * MR && !b_is_cached);
    // With one block of B, packed rows of A are used once, and the next take their place.
    int64_t a_rows = min_i64(job->m, job->n > NC ? MC : PACKING_ROWS);
    int64_t b_values = min_i64(job->k, KC) * round_up(min_i64(job->n, NC), NR);
    plan.a = arena_take(memory, plan.packs_a ? a_rows * PACKED_A_STRIDE : 0, sizeof(real));
    plan.b = arena_take(memory, plan.packs_b ? b_values : 0, sizeof(real));
    return plan;
}

size_t gemm_scratch_bytes(const fp_gemm_job *job) {
    arena needed = {0};
    plan_packing(job, &needed);
    return needed.used;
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

// For m <= MC: multiplies k values of k from `first`, and the n columns of B from `column`.
static void multiply_block(const fp_gemm_job *job, packing plan, int64_t first, int64_t k, int64_t column,
                           int64_t n) {
    fp_operand a = operand_from(job->a, 0, first), b = operand_from(job->b, first, column);
    gemm_args block = {job->m,
                       n,
                       k,
                       a.values,
                       a.row_stride,
                       a.column_stride,
                       b.values,
                       b.row_stride,
                       (real *)job->c + column,
                       job->c_row_stride,
                       job->accumulate || first > 0};
    if (plan.packs_b) {
        pack_b(b, k, n, plan.b);
        block.b = plan.b, block.b_row_stride = NR;
    }
    for (int64_t row = 0; row < job->m; row += PACKING_ROWS) {
        gemm_args rows = m_block(block, row, PACKING_ROWS);
        if (plan.packs_a) {
            real *packed = plan.a + (job->n > NC ? row * PACKED_A_STRIDE : 0);
            if (column == 0) pack_a(operand_from(a, row, 0), rows.m, k, packed);
            rows.a = packed, rows.a_row_stride = PACKED_A_STRIDE, rows.a_column_stride = 1;
        }
        (plan.packs_b ? macrokernel : gemm_direct)(&rows);
    }
}

fp_status gemm(const fp_gemm_job *job, void *scratch) {
    if (!job->m || !job->n) return FP_OK;
    packing plan = plan_packing(job, &(arena){.block = scratch});
    // k = 0 still takes one block, which clears C.
    int64_t mc = round_up(even_block(job->m, MC), MR), kc = even_block(max_i64(job->k, 1), KC);
    int64_t nc = round_up(even_block(job->n, NC), NR);
    for (int64_t row = 0; row < job->m; row += mc) {
        fp_gemm_job rows = part_of(*job, row, mc, 0, job->n);
        for (int64_t first = 0; first < max_i64(job->k, 1); first += kc) {
            for (int64_t column = 0; column < job->n; column += nc) {
                multiply_block(&rows, plan, first, min_i64(kc, job->k - first), column,
                               min_i64(nc, job->n - column));
                TRY(fp_checkpoint());
            }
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
