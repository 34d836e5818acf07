#include "mlp/products.h"

// A chunk of the depth has a bit in a mask for each step, and its strip of B stays in the L1 cache.
enum { DENSE_DEPTH = 208, CHUNK_DEPTH = 64, CHUNK_ROWS = 128, STRIP_VECTORS = 13 };
enum { SAMPLE_ROWS = 4, MOST_NONZERO_PERCENT = 65 };

INLINE product depth_range(product p, int64_t start, int64_t depth) {
    p.a += start * p.a_depth_step;
    p.b += start * p.b_step;
    p.depth = min_i64(depth, p.depth - start);
    p.accumulate |= start > 0;
    return p;
}

INLINE product row_range(product p, int64_t start, int64_t rows) {
    p.a += start * p.a_row_step;
    p.c += start * p.c_step;
    p.rows = min_i64(rows, p.rows - start);
    return p;
}

INLINE int64_t even_step(int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); }

void multiply_deep(product p) {
    for (int64_t start = 0, step = even_step(p.depth, DENSE_DEPTH); start < p.depth; start += step) {
        product part = depth_range(p, start, step);
        multiply(&part);
    }
}

INLINE void multiply_masked_strip(product p, int vectors, const uint64_t *masks, lookahead *ahead) {
    for (int64_t i = 0; i < p.rows; i++, p.a += p.a_row_step, p.c += p.c_step) {
        vreal sums[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) sums[v] = p.accumulate ? v_load(p.c + v * LANES) : v_splat(0);
        if (ahead) fetch_ahead(ahead, 3);
        for (uint64_t mask = masks[i]; mask; mask &= mask - 1) {
            int64_t step = __builtin_ctzll(mask);
            const float *b = p.b + step * p.b_step;
            vreal factor = v_splat(p.a[step * p.a_depth_step]);
            UNROLL
            for (int v = 0; v < vectors; v++) sums[v] = v_fma(factor, v_load(b + v * LANES), sums[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++) v_store(p.c + v * LANES, sums[v]);
    }
}

// Bit k of masks[i] says whether to take step k of the depth in row i.
static void multiply_masked(product p, const uint64_t *masks, lookahead *ahead) {
    for (int64_t left = p.columns / LANES, vectors; left; left -= vectors) {
        vectors = even_step(left, STRIP_VECTORS);
        UNROLL
        for (int constant = 1; constant <= STRIP_VECTORS; constant++)
            if (vectors == constant) multiply_masked_strip(p, constant, masks, ahead);
        p.b += vectors * LANES;
        p.c += vectors * LANES;
    }
}

INLINE uint64_t nonzero_mask(const float *values, int64_t n) {
    uint64_t mask = 0;
    for (int64_t k = 0; k < n; k += LANES) mask |= (uint64_t)v_mask_bits(v_load(values + k) != 0) << k;
    return mask & UINT64_MAX >> (64 - n);
}

static bool skipping_pays(const product *p) {
    if (p->rows < SAMPLE_ROWS) return true; // A tile of so few rows would wait on its own sums.
    if (p->columns < LEAST_SKIPPING_COLUMNS) return false;
    int64_t n_nonzero = 0;
    for (int64_t i = 0; i < SAMPLE_ROWS; i++)
        for (int64_t k = 0; k < p->depth; k += CHUNK_DEPTH)
            n_nonzero += __builtin_popcountll(
                nonzero_mask(p->a + i * p->a_row_step + k, min_i64(CHUNK_DEPTH, p->depth - k)));
    return 100 * n_nonzero <= MOST_NONZERO_PERCENT * SAMPLE_ROWS * p->depth;
}

void multiply_rows(product p) {
    if (!skipping_pays(&p)) {
        multiply_deep(p);
        return;
    }
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.rows; row += CHUNK_ROWS) {
        for (int64_t start = 0; start < p.depth; start += CHUNK_DEPTH) {
            product chunk = depth_range(row_range(p, row, CHUNK_ROWS), start, CHUNK_DEPTH);
            for (int64_t i = 0; i < chunk.rows; i++)
                masks[i] = nonzero_mask(chunk.a + i * chunk.a_row_step, chunk.depth);
            multiply_masked(chunk, masks, NULL);
        }
    }
}

// Each lane shifts in the bits of its own row, last step first. A true comparison is -1.
static void find_transposed_masks(const product *p, uint64_t *masks) {
    for (int64_t i = 0; i < p->rows; i += LANES) {
        vuint halves[2] = {0};
        for (int half = 0; half < 2; half++)
            for (int64_t k = min_i64(p->depth, 32 * half + 32) - 1; k >= 32 * half; k--)
                halves[half] += halves[half] - (vuint)(v_load(p->a + k * p->a_depth_step + i) != 0);
        for (int lane = 0; lane < LANES; lane++)
            masks[i + lane] = (uint64_t)halves[1][lane] << 32 | halves[0][lane];
    }
}

void multiply_transposed(product p, lookahead *ahead) {
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.rows; row += CHUNK_ROWS) {
        for (int64_t start = 0, step = even_step(p.depth, CHUNK_DEPTH); start < p.depth; start += step) {
            product chunk = depth_range(row_range(p, row, CHUNK_ROWS), start, step);
            find_transposed_masks(&chunk, masks);
            multiply_masked(chunk, masks, ahead);
        }
    }
}
