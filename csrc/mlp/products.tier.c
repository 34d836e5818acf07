#include "mlp/products.h"

// A chunk of the depth has a bit in a mask for each step, and its strip of B stays in the L1 cache.
enum { DENSE_DEPTH = 208, CHUNK_DEPTH = 64, CHUNK_ROWS = 128, STRIP_VECTORS = 13 };
enum { SAMPLE_ROWS = 4, MOST_NONZERO_PERCENT = 65 };

INLINE gemm_args depth_range(gemm_args p, int64_t start, int64_t depth) {
    p.a += start * p.a_column_stride;
    p.b += start * p.b_row_stride;
    p.k = min_i64(depth, p.k - start);
    p.accumulate |= start > 0;
    return p;
}

INLINE gemm_args row_range(gemm_args p, int64_t start, int64_t rows) {
    p.a += start * p.a_row_stride;
    p.c += start * p.c_row_stride;
    p.m = min_i64(rows, p.m - start);
    return p;
}

INLINE int64_t even_step(int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); }

void multiply_deep(gemm_args p) {
    for (int64_t start = 0, step = even_step(p.k, DENSE_DEPTH); start < p.k; start += step) {
        gemm_args part = depth_range(p, start, step);
        gemm_direct(&part);
    }
}

INLINE void multiply_masked_strip(gemm_args p, int vectors, const uint64_t *masks, lookahead *ahead) {
    for (int64_t i = 0; i < p.m; i++, p.a += p.a_row_stride, p.c += p.c_row_stride) {
        vreal sums[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) sums[v] = p.accumulate ? v_load(p.c + v * LANES) : v_splat(0);
        if (ahead) fetch_ahead(ahead, 3);
        for (uint64_t mask = masks[i]; mask; mask &= mask - 1) {
            int64_t step = __builtin_ctzll(mask);
            const float *b = p.b + step * p.b_row_stride;
            vreal factor = v_splat(p.a[step * p.a_column_stride]);
            UNROLL
            for (int v = 0; v < vectors; v++) sums[v] = v_fma(factor, v_load(b + v * LANES), sums[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++) v_store(p.c + v * LANES, sums[v]);
    }
}

// Bit k of masks[i] says whether to take step k of the depth in row i.
static void multiply_masked(gemm_args p, const uint64_t *masks, lookahead *ahead) {
    for (int64_t left = p.n / LANES, vectors; left; left -= vectors) {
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

static bool skipping_pays(const gemm_args *p) {
    if (p->m < SAMPLE_ROWS) return true; // A tile of so few rows would wait on its own sums.
    if (p->n < LEAST_SKIPPING_COLUMNS) return false;
    int64_t n_nonzero = 0;
    for (int64_t i = 0; i < SAMPLE_ROWS; i++)
        for (int64_t k = 0; k < p->k; k += CHUNK_DEPTH)
            n_nonzero += __builtin_popcountll(
                nonzero_mask(p->a + i * p->a_row_stride + k, min_i64(CHUNK_DEPTH, p->k - k)));
    return 100 * n_nonzero <= MOST_NONZERO_PERCENT * SAMPLE_ROWS * p->k;
}

void multiply_rows(gemm_args p) {
    if (!skipping_pays(&p)) {
        multiply_deep(p);
        return;
    }
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.m; row += CHUNK_ROWS) {
        for (int64_t start = 0; start < p.k; start += CHUNK_DEPTH) {
            gemm_args chunk = depth_range(row_range(p, row, CHUNK_ROWS), start, CHUNK_DEPTH);
            for (int64_t i = 0; i < chunk.m; i++)
                masks[i] = nonzero_mask(chunk.a + i * chunk.a_row_stride, chunk.k);
            multiply_masked(chunk, masks, NULL);
        }
    }
}

// Each lane shifts in the bits of its own row, last step first. A true comparison is -1.
static void find_transposed_masks(const gemm_args *p, uint64_t *masks) {
    for (int64_t i = 0; i < p->m; i += LANES) {
        vuint halves[2] = {0};
        for (int half = 0; half < 2; half++)
            for (int64_t k = min_i64(p->k, 32 * half + 32) - 1; k >= 32 * half; k--)
                halves[half] += halves[half] - (vuint)(v_load(p->a + k * p->a_column_stride + i) != 0);
        for (int lane = 0; lane < LANES; lane++)
            masks[i + lane] = (uint64_t)halves[1][lane] << 32 | halves[0][lane];
    }
}

void multiply_transposed(gemm_args p, lookahead *ahead) {
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.m; row += CHUNK_ROWS) {
        for (int64_t start = 0, step = even_step(p.k, CHUNK_DEPTH); start < p.k; start += step) {
            gemm_args chunk = depth_range(row_range(p, row, CHUNK_ROWS), start, step);
            find_transposed_masks(&chunk, masks);
            multiply_masked(chunk, masks, ahead);
        }
    }
}
