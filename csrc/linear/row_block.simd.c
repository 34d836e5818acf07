// The two products of a block of rows: its scores, coefficients' Z', and its share of a gradient, factors Z.
// Each of three phases (standardizing and the two products) prefetches about a third of the next block.
#include "linear/row_block.h"

#include "blas/gemm.h"
#include "blas/microkernel.h"
#include "blas/sparse.h"
#include "blas/transpose.h"

// A block has MAX_ROWS rows if they fit in BLOCK_BYTES, so that it shares the L2 cache with the prefetched
// next one, and otherwise MIN_ROWS. A matrix under CACHED_BYTES stays in cache, and needs no prefetching.
enum { BLOCK_BYTES = 200 << 10, MAX_ROWS = 64, MIN_ROWS = 32, CACHED_BYTES = 2 << 20 };

row_block allocate_block(const fp_design *Z, int64_t n_scores, arena *memory) {
    int64_t z_stride = odd_line_stride(Z->X.n_columns + 1, sizeof(real));
    bool fits = Z->X.indptr || MAX_ROWS * z_stride * (int64_t)sizeof(real) <= BLOCK_BYTES;
    int64_t capacity = min_i64(fits ? MAX_ROWS : MIN_ROWS, round_up(Z->X.n_rows, LANES));
    int64_t panel = Z->X.indptr ? 0 : min_i64(KC, z_stride) * NR;
    row_block block = {.Z = Z, .n_scores = n_scores, .capacity = capacity, .z_stride = z_stride};
    block.z = arena_take(memory, Z->X.indptr ? 0 : capacity * z_stride, sizeof(real));
    block.scores = arena_take(memory, n_scores * capacity, sizeof(real));
    block.scratch = arena_take(memory, max_i64(panel, n_scores * LANES), sizeof(real));
    if (fits && !Z->X.indptr && Z->X.n_values * dtype_bytes(Z->X.dtype) > CACHED_BYTES)
        block.lines_per_row = ceil_div(Z->X.n_columns * dtype_bytes(Z->X.dtype), CACHE_LINE);
    return block;
}

void load_block(row_block *block, int64_t first, int64_t end) {
    const fp_design Z = *block->Z;
    block->first = first;
    block->n_rows = min_i64(block->capacity, end - first);
    if (Z.X.indptr) return;
    int64_t next = first + block->n_rows;
    block->ahead = look_at_rows(&Z, next, block->lines_per_row ? min_i64(end, next + block->capacity) : 0);
    for (int64_t i = 0; i < block->n_rows; i++) {
        standardize_row(&Z, first + i, block->z + i * block->z_stride);
        fetch_ahead(&block->ahead, block->lines_per_row / 3);
    }
    int64_t n_missing = round_up(block->n_rows, LANES) - block->n_rows;
    memset(block->z + block->n_rows * block->z_stride, 0,
           (size_t)(n_missing * block->z_stride) * sizeof(real));
}

// GEMM with the transposed rows as B, packed a panel at a time.
static void add_dense_scores(row_block *block, const real *coefficients) {
    int64_t d = block->Z->X.n_columns, n_rows = round_up(block->n_rows, LANES), K = block->n_scores;
    for (int64_t column = 0; column < d; column += KC) {
        int64_t k = min_i64(KC, d - column);
        int64_t lines = k * LANES * dtype_bytes(block->Z->X.dtype) / (3 * CACHE_LINE);
        for (int64_t row = 0; row < n_rows; row += NR) {
            int64_t width = min_i64(NR, n_rows - row);
            for (int64_t i = 0; i < width; i += LANES) {
                transpose_rows(block->z + (row + i) * block->z_stride + column, block->z_stride, k,
                               block->scratch + i, NR);
                fetch_ahead(&block->ahead, lines);
            }
            gemm_direct(&(gemm_args){.m = K,
                                     .n = width,
                                     .k = k,
                                     .a = coefficients + column * K,
                                     .a_row_stride = 1,
                                     .a_column_stride = K,
                                     .b = block->scratch,
                                     .b_row_stride = NR,
                                     .c = block->scores + row,
                                     .c_row_stride = block->capacity,
                                     .accumulate = true});
        }
    }
}

// One score would not repay the transposition.
static void add_dot_products(row_block *block, const real *coefficients) {
    enum { ROWS = LANES < 4 ? LANES : 4 };
    int64_t d = block->Z->X.n_columns, whole = d - d % LANES;
    vreal last = v_load_first(coefficients + whole, d - whole, 0);
    for (int64_t row = 0; row < block->n_rows; row += ROWS) {
        const real *z = block->z + row * block->z_stride;
        vreal sums[ROWS];
        fetch_ahead(&block->ahead, block->lines_per_row * ROWS / 3);
        UNROLL
        for (int i = 0; i < ROWS; i++) sums[i] = v_load(z + i * block->z_stride + whole) * last;
        for (int64_t j = 0; j < whole; j += LANES) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                sums[i] = v_fma(v_load(z + i * block->z_stride + j), v_load(coefficients + j), sums[i]);
        }
        UNROLL
        for (int i = 0; i < ROWS; i++) block->scores[row + i] += v_sum(sums[i]);
    }
}

static void add_sparse_scores(row_block *block, const real *coefficients) {
    fp_sparse_job job = {block->Z->X, block->Z->scale, .b = coefficients, .n = block->n_scores, .factor = 1};
    for (int64_t i = 0; i < block->n_rows; i++) {
        multiply_sparse_row(&job, block->first + i, block->scratch);
        for (int64_t k = 0; k < block->n_scores; k++)
            block->scores[k * block->capacity + i] += block->scratch[k];
    }
}

void score_block(row_block *block, const real *coefficients, const real *intercepts) {
    for (int64_t k = 0; k < block->n_scores; k++)
        for (int64_t i = 0; i < block->n_rows; i += LANES)
            v_store(block->scores + k * block->capacity + i, v_splat(intercepts[k] * (real)block->Z->bias));
    if (block->Z->X.indptr)
        add_sparse_scores(block, coefficients);
    else if (block->n_scores == 1 && block->Z->X.n_columns >= 2 * LANES)
        add_dot_products(block, coefficients);
    else
        add_dense_scores(block, coefficients);
}

// A tile of 1 x NR has too few sums to hide the latency of a multiply-add, so this one is four vectors wide.
static void add_one_weighted_row(row_block *block, const real *factors, int64_t column, real *sums) {
    vreal tile[4];
    tile_clear(tile, 4);
    microkernel(tile, 1, 4, block->n_rows, &factors, 1, block->z + column, block->z_stride);
    UNROLL
    for (int j = 0; j < 4; j++) v_store(sums + j * LANES, v_load(sums + j * LANES) + tile[j]);
}

void add_weighted_rows(row_block *block, const real *factors, int64_t count, real *sums) {
    int64_t width = round_up(block->Z->X.n_columns + 1, LANES), columns;
    for (int64_t column = 0; column < width; column += columns) {
        columns = count == 1 && width - column >= 4 * LANES ? 4 * LANES : min_i64(NR, width - column);
        fetch_ahead(&block->ahead,
                    block->n_rows * columns * dtype_bytes(block->Z->X.dtype) * 2 / (5 * CACHE_LINE));
        if (columns > NR)
            add_one_weighted_row(block, factors, column, sums + column);
        else
            gemm_direct(&(gemm_args){.m = count,
                                     .n = columns,
                                     .k = block->n_rows,
                                     .a = factors,
                                     .a_row_stride = block->capacity,
                                     .a_column_stride = 1,
                                     .b = block->z + column,
                                     .b_row_stride = block->z_stride,
                                     .c = sums + column,
                                     .c_row_stride = block->z_stride,
                                     .accumulate = true});
    }
}
