// The GEMM micro-kernel: a tile of C stays in registers while values of A are broadcast against vectors of B.
#pragma once

#include "blas/block_sizes.h"

// A *word* is what one lane of a multiply-add takes from each operand: one `real`, or in the copy for AVX-512
// BF16 two neighbours along k, as bfloat16. Words are moved about as `real`.
#ifdef FP_FEATURE_COPY
enum { PER_WORD = 2 };
#define WORD_DTYPE FP_BFLOAT16
INLINE vreal multiply_add(const real *a, vreal b, vreal sum) {
    uint32_t word;
    memcpy(&word, a, sizeof word);
    return _mm512_dpbf16_ps(sum, (__m512bh)((vuint){0} + word), (__m512bh)b);
}
#else
enum { PER_WORD = 1 };
#define WORD_DTYPE REAL_DTYPE
INLINE vreal multiply_add(const real *a, vreal b, vreal sum) { return v_fma(v_splat(*a), b, sum); }
#endif

// sums[i * vectors + j] += sum over p < k of a[i][p * a_stride] * (vector j of b + p * b_stride).
// `rows` and `vectors` must be constants at the call, and `sums` a local array, for it to stay in registers.
INLINE void microkernel(vreal *sums, int rows, int vectors, int64_t k, const real *const *a, int64_t a_stride,
                        const real *b, int64_t b_stride) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < k; p++) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                sums[i * vectors + j] = multiply_add(
                    a[i] + p * a_stride, v_load(b + p * b_stride + j * LANES), sums[i * vectors + j]);
        }
    }
}

INLINE void tile_clear(vreal *sums, int count) {
    UNROLL
    for (int i = 0; i < count; i++) sums[i] = v_splat(0);
}
