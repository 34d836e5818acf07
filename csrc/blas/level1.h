// Operations on two vectors: BLAS level 1.
#pragma once

#include "simd/vector.h"

// Four independent sums keep a multiply-add from waiting for the one before.
INLINE real dot(const real *a, const real *b, int64_t length) {
    vreal sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES) {
        UNROLL
        for (int j = 0; j < 4; j++)
            sums[j] = v_fma(v_load(a + i + j * LANES), v_load(b + i + j * LANES), sums[j]);
    }
    for (; i < length; i += LANES)
        sums[0] = v_fma(v_load_some(a + i, length - i, 0), v_load_some(b + i, length - i, 0), sums[0]);
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// y += factor * x, over the whole vectors that cover the entries from `first` to `end`. Both are padded.
INLINE void axpy(real *y, real factor, const real *x, int64_t first, int64_t end) {
    for (int64_t j = first - first % LANES; j < end; j += LANES)
        v_store(y + j, v_fma(v_splat(factor), v_load(x + j), v_load(y + j)));
}
