// The register tile under every matrix product: scalars of A are broadcast against vectors of B.
#pragma once

#include "simd/vector.h"

// The largest tile whose sums, one row of B and one broadcast all stay in registers.
enum { TILE_ROWS = REGISTERS == 32 ? 12 : 6, TILE_VECTORS = 2, TILE_COLUMNS = TILE_VECTORS * LANES };

// sums[i * vectors + j] += sum over p < depth of a[i][p * a_step] * (vector j of b + p * b_step).
// `rows` and `vectors` must be constants at the call, and `sums` a local array, for it to stay in registers.
INLINE void tile_accumulate(vreal *sums, int rows, int vectors, int64_t depth, const real *const *a,
                            int64_t a_step, const real *b, int64_t b_step) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < depth; p++) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            vreal scalar = v_splat(a[i][p * a_step]);
            UNROLL
            for (int j = 0; j < vectors; j++)
                sums[i * vectors + j] =
                    v_fma(scalar, v_load(b + p * b_step + j * LANES), sums[i * vectors + j]);
        }
    }
}

INLINE void tile_clear(vreal *sums, int count) {
    UNROLL
    for (int i = 0; i < count; i++) sums[i] = v_splat(0);
}
