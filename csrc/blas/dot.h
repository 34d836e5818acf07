// The dot product, in four independent sums so that no multiply-add waits for the one before.
#pragma once

#include "simd/vector.h"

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
