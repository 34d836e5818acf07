// GEMM on operands where they lie. C is cut into *strips* of NR columns, and each strip into tiles of MR
// rows. A strip's k x NR values of B stay in the L1 cache for all its tiles. Smaller tiles cover the edges.
#include "blas/gemm.h"

#include "blas/microkernel.h"

// `rows` x `vectors` of C from `row`; only `last_lanes` lanes of the last vector exist in C.
INLINE void multiply_tile(const gemm_args *p, int64_t row, int rows, int vectors, int64_t last_lanes) {
    vreal sums[MR * NR_VECTORS];
    const real *a[MR];
    real *c = p->c + row * p->c_row_stride;
    int64_t c_stride = p->c_row_stride;
    tile_clear(sums, rows * vectors);
    UNROLL
    for (int i = 0; i < rows; i++) a[i] = p->a + (row + i) * p->a_row_stride;
    if (p->accumulate) {
        UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            const real *from = c + i / vectors * c_stride + i % vectors * LANES;
            bool whole = i % vectors < vectors - 1 || last_lanes == LANES;
            sums[i] = whole ? v_load(from) : v_load_first(from, last_lanes, 0);
        }
    }
    microkernel(sums, rows, vectors, p->k, a, p->a_column_stride, p->b, p->b_row_stride);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        real *to = c + i / vectors * c_stride + i % vectors * LANES;
        if (i % vectors < vectors - 1 || last_lanes == LANES)
            v_store(to, sums[i]);
        else
            v_store_first(to, sums[i], last_lanes);
    }
}

INLINE void multiply_strip(const gemm_args *p, int vectors, int64_t last_lanes) {
    int64_t row = 0;
    // Two tiles of four rows keep the FMA units busier than one of six and one of two.
    for (; p->m - row >= MR && p->m - row != 8; row += MR) multiply_tile(p, row, MR, vectors, last_lanes);
    for (; p->m - row >= 4; row += 4) multiply_tile(p, row, 4, vectors, last_lanes);
    for (; p->m - row >= 2; row += 2) multiply_tile(p, row, 2, vectors, last_lanes);
    if (row < p->m) multiply_tile(p, row, 1, vectors, last_lanes);
}

static void multiply_whole_strip(const gemm_args *p) { multiply_strip(p, NR_VECTORS, LANES); }

// A strip of one vector has too few sums to keep the FMA units busy, so it joins the strip before it.
static void multiply_wide_strip(const gemm_args *p) {
    int64_t row = 0;
    for (; p->m - row >= 4; row += 4) multiply_tile(p, row, 4, NR_VECTORS + 1, LANES);
    for (; p->m - row >= 2; row += 2) multiply_tile(p, row, 2, NR_VECTORS + 1, LANES);
    if (row < p->m) multiply_tile(p, row, 1, NR_VECTORS + 1, LANES);
}

static void multiply_partial_strip(const gemm_args *p) {
    if (p->n > LANES)
        multiply_strip(p, 2, p->n - LANES);
    else
        multiply_strip(p, 1, p->n);
}

// The last columns end inside a vector, so they are copied to where a whole vector may be read.
static void multiply_ragged_strip(const gemm_args *p) {
    _Alignas(CACHE_LINE) real padded[KC * NR];
    for (int64_t i = 0; i < p->k; i++)
        for (int64_t j = 0; j < p->n; j += LANES)
            v_store(padded + i * NR + j,
                    v_load_first(p->b + i * p->b_row_stride + j, min_i64(LANES, p->n - j), 0));
    gemm_args strip = *p;
    strip.b = padded;
    strip.b_row_stride = NR;
    multiply_partial_strip(&strip);
}

// For k <= KC.
INLINE void multiply_strips(const gemm_args *p) {
    for (int64_t column = 0; column < p->n; column += NR) {
        gemm_args strip = *p;
        strip.b += column;
        strip.c += column;
        if (p->n - column == NR + LANES) {
            multiply_wide_strip(&strip);
            return;
        }
        strip.n = min_i64(NR, p->n - column);
        if (strip.n == NR)
            multiply_whole_strip(&strip);
        else if (strip.n == LANES)
            multiply_partial_strip(&strip);
        else
            multiply_ragged_strip(&strip);
    }
}

void gemm_direct(const gemm_args *p) {
    if (p->k <= KC) {
        multiply_strips(p);
        return;
    }
    for (int64_t first = 0, kc = even_block(p->k, KC); first < p->k; first += kc) {
        gemm_args block = k_block(*p, first, kc);
        multiply_strips(&block);
    }
}
