// A bit mask marks the nonzero values in a block of a row of A. For each set bit, the matching row of B is
// added to a *strip* of that row of C, which stays in registers.
#include "blas/zero_skipping.h"

// A mask covers MASK_BITS values of k, and the masks of CHUNK_ROWS rows lie on the stack. A strip's sums and
// a broadcast value fit in 16 registers. Each row prefetches a few lines, too few to stall it.
enum { MASK_BITS = 64, CHUNK_ROWS = 128, STRIP_VECTORS = 13, PREFETCH_LINES = 3 };
// Skipping loads a vector of B for every multiply-add, so with more nonzeros than this, dense tiles win.
enum { SAMPLE_ROWS = 4, MAX_NONZERO_PERCENT = 65 };

INLINE void multiply_masked_strip(gemm_args p, int vectors, const uint64_t *masks, lookahead *ahead) {
    for (int64_t i = 0; i < p.m; i++, p.a += p.a_row_stride, p.c += p.c_row_stride) {
        vreal sums[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) sums[v] = p.accumulate ? v_load(p.c + v * LANES) : v_splat(0);
        if (ahead) fetch_ahead(ahead, PREFETCH_LINES);
        for (uint64_t mask = masks[i]; mask; mask &= mask - 1) {
            int64_t k = __builtin_ctzll(mask);
            const float *b = p.b + k * p.b_row_stride;
            vreal factor = v_splat(p.a[k * p.a_column_stride]);
            UNROLL
            for (int v = 0; v < vectors; v++) sums[v] = v_fma(factor, v_load(b + v * LANES), sums[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++) v_store(p.c + v * LANES, sums[v]);
    }
}

// Bit k of masks[i] says whether A[i][k] is nonzero.
static void multiply_masked(gemm_args p, const uint64_t *masks, lookahead *ahead) {
    for (int64_t left = p.n / LANES, vectors; left; left -= vectors) {
        vectors = even_block(left, STRIP_VECTORS);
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
    if (p->n < MIN_SKIPPING_COLUMNS) return false;
    int64_t n_nonzero = 0;
    for (int64_t i = 0; i < SAMPLE_ROWS; i++)
        for (int64_t k = 0; k < p->k; k += MASK_BITS)
            n_nonzero += __builtin_popcountll(
                nonzero_mask(p->a + i * p->a_row_stride + k, min_i64(MASK_BITS, p->k - k)));
    return 100 * n_nonzero <= MAX_NONZERO_PERCENT * SAMPLE_ROWS * p->k;
}

void gemm_skipping_zeros(gemm_args p) {
    if (!skipping_pays(&p)) {
        gemm_direct(&p);
        return;
    }
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.m; row += CHUNK_ROWS) {
        for (int64_t start = 0; start < p.k; start += MASK_BITS) {
            gemm_args chunk = k_block(m_block(p, row, CHUNK_ROWS), start, MASK_BITS);
            for (int64_t i = 0; i < chunk.m; i++)
                masks[i] = nonzero_mask(chunk.a + i * chunk.a_row_stride, chunk.k);
            multiply_masked(chunk, masks, NULL);
        }
    }
}

// Each lane shifts in the bits of its own row, highest k first. A true comparison is -1.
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

void gemm_skipping_zeros_transposed(gemm_args p, lookahead *ahead) {
    uint64_t masks[CHUNK_ROWS];
    for (int64_t row = 0; row < p.m; row += CHUNK_ROWS) {
        for (int64_t start = 0, kc = even_block(p.k, MASK_BITS); start < p.k; start += kc) {
            gemm_args chunk = k_block(m_block(p, row, CHUNK_ROWS), start, kc);
            find_transposed_masks(&chunk, masks);
            multiply_masked(chunk, masks, ahead);
        }
    }
}
