// The GEMM micro-kernel: a tile of C stays in registers while values of A are broadcast against vectors of B.
#pragma once

#include "blas/block_sizes.h"

// sums[i * vectors + j] += sum over p < k of a[i][p * a_stride] * (vector j of b + p * b_stride).
// `rows` and `vectors` must be constants at the call, and `sums` a local array, for it to stay in registers.
INLINE void microkernel(vreal *sums, int rows, int vectors, int64_t k, const real *const *a, int64_t a_stride,
                        const real *b, int64_t b_stride) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < k; p++) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            vreal scalar = v_splat(a[i][p * a_stride]);
            UNROLL
            for (int j = 0; j < vectors; j++)
                sums[i * vectors + j] =
                    v_fma(scalar, v_load(b + p * b_stride + j * LANES), sums[i * vectors + j]);
        }
    }
}

INLINE void tile_clear(vreal *sums, int count) {
    UNROLL
    for (int i = 0; i < count; i++) sums[i] = v_splat(0);
}
