#include "linear/block.h"

#include "blas/gemm.h"
#include "blas/microkernel.h"
#include "blas/transpose.h"

// A block of BLOCK_BYTES and the rows fetched for the next one share the L2 cache.
enum { BLOCK_BYTES = 200 << 10, MOST_ROWS = 64, LEAST_ROWS = 32, STRIP_DEPTH = 256, CACHED_BYTES = 2 << 20 };

row_block carve_block(const fp_features *X, int64_t n_scores, arena *memory) {
    // An odd number of cache lines from row to row spreads a column over all sets of the cache.
    int64_t line = CACHE_LINE / sizeof(real), z_step = (ceil_div(X->n_columns + 1, line) | 1) * line;
    bool roomy = X->starts || MOST_ROWS * z_step * (int64_t)sizeof(real) <= BLOCK_BYTES;
    int64_t capacity = min_i64(roomy ? MOST_ROWS : LEAST_ROWS, round_up(X->n_rows, LANES));
    int64_t strip = X->starts ? 0 : min_i64(STRIP_DEPTH, z_step) * NR;
    row_block block = {.X = X, .n_scores = n_scores, .capacity = capacity, .z_step = z_step};
    block.z = arena_take(memory, X->starts ? 0 : capacity * z_step, sizeof(real));
    block.scores = arena_take(memory, n_scores * capacity, sizeof(real));
    block.spare = arena_take(memory, max_i64(strip, n_scores * LANES), sizeof(real));
    if (roomy && !X->starts && X->n_values * value_bytes(X) > CACHED_BYTES)
        block.lines_per_row = ceil_div(X->n_columns * value_bytes(X), CACHE_LINE);
    return block;
}

void load_block(row_block *block, int64_t first, int64_t end) {
    const fp_features X = *block->X;
    block->first = first;
    block->n_rows = min_i64(block->capacity, end - first);
    if (X.starts) return;
    int64_t next = first + block->n_rows;
    block->ahead = look_at_rows(&X, next, block->lines_per_row ? min_i64(end, next + block->capacity) : 0);
    for (int64_t i = 0; i < block->n_rows; i++) {
        unpack_row(&X, first + i, block->z + i * block->z_step);
        fetch_ahead(&block->ahead, block->lines_per_row / 3);
    }
    int64_t n_missing = round_up(block->n_rows, LANES) - block->n_rows;
    memset(block->z + block->n_rows * block->z_step, 0, (size_t)(n_missing * block->z_step) * sizeof(real));
}

static void add_dense_scores(row_block *block, const real *coefficients) {
    int64_t d = block->X->n_columns, n_rows = round_up(block->n_rows, LANES), K = block->n_scores;
    for (int64_t column = 0; column < d; column += STRIP_DEPTH) {
        int64_t depth = min_i64(STRIP_DEPTH, d - column);
        int64_t lines = depth * LANES * value_bytes(block->X) / (3 * CACHE_LINE);
        for (int64_t row = 0; row < n_rows; row += NR) {
            int64_t width = min_i64(NR, n_rows - row);
            for (int64_t i = 0; i < width; i += LANES) {
                transpose_rows(block->z + (row + i) * block->z_step + column, block->z_step, depth,
                               block->spare + i, NR);
                fetch_ahead(&block->ahead, lines);
            }
            gemm_direct(&(gemm_args){.m = K,
                                     .n = width,
                                     .k = depth,
                                     .a = coefficients + column * K,
                                     .a_row_stride = 1,
                                     .a_column_stride = K,
                                     .b = block->spare,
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
    int64_t d = block->X->n_columns, whole = d - d % LANES;
    vreal last = v_load_first(coefficients + whole, d - whole, 0);
    for (int64_t row = 0; row < block->n_rows; row += ROWS) {
        const real *z = block->z + row * block->z_step;
        vreal sums[ROWS];
        fetch_ahead(&block->ahead, block->lines_per_row * ROWS / 3);
        UNROLL
        for (int i = 0; i < ROWS; i++) sums[i] = v_load(z + i * block->z_step + whole) * last;
        for (int64_t j = 0; j < whole; j += LANES) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                sums[i] = v_fma(v_load(z + i * block->z_step + j), v_load(coefficients + j), sums[i]);
        }
        UNROLL
        for (int i = 0; i < ROWS; i++) block->scores[row + i] += v_sum(sums[i]);
    }
}

static void add_sparse_scores(row_block *block, const real *coefficients) {
    fp_sparse_job job = {.rows = *block->X, .table = coefficients, .width = block->n_scores, .factor = 1};
    for (int64_t i = 0; i < block->n_rows; i++) {
        multiply_sparse_row(&job, block->first + i, block->spare);
        for (int64_t k = 0; k < block->n_scores; k++)
            block->scores[k * block->capacity + i] += block->spare[k];
    }
}

void score_block(row_block *block, const real *coefficients, const real *intercepts) {
    for (int64_t k = 0; k < block->n_scores; k++)
        for (int64_t i = 0; i < block->n_rows; i += LANES)
            v_store(block->scores + k * block->capacity + i, v_splat(intercepts[k] * (real)block->X->bias));
    if (block->X->starts)
        add_sparse_scores(block, coefficients);
    else if (block->n_scores == 1 && block->X->n_columns >= 2 * LANES)
        add_dot_products(block, coefficients);
    else
        add_dense_scores(block, coefficients);
}

// A tile of one row would wait for its own sums, so this one is wider.
static void add_one_weighted_row(row_block *block, const real *factors, int64_t column, real *sums) {
    vreal tile[4];
    tile_clear(tile, 4);
    microkernel(tile, 1, 4, block->n_rows, &factors, 1, block->z + column, block->z_step);
    UNROLL
    for (int j = 0; j < 4; j++) v_store(sums + j * LANES, v_load(sums + j * LANES) + tile[j]);
}

void add_weighted_rows(row_block *block, const real *factors, int64_t count, real *sums) {
    int64_t width = round_up(block->X->n_columns + 1, LANES), columns;
    for (int64_t column = 0; column < width; column += columns) {
        columns = count == 1 && width - column >= 4 * LANES ? 4 * LANES : min_i64(NR, width - column);
        fetch_ahead(&block->ahead, block->n_rows * columns * value_bytes(block->X) * 2 / (5 * CACHE_LINE));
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
                                     .b_row_stride = block->z_step,
                                     .c = sums + column,
                                     .c_row_stride = block->z_step,
                                     .accumulate = true});
    }
}
