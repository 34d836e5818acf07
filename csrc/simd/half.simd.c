// Conversions of whole runs. The last vector of a run overlaps the one before.
#include "simd/half.h"

INLINE void convert(void *to, fp_dtype to_dtype, const void *from, fp_dtype from_dtype, int64_t count) {
    int64_t last = count - LANES;
    if (last < 0) {
        if (count) v_store_some_as(to, to_dtype, 0, v_load_some_as(from, from_dtype, 0, count, 0), count);
        return;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < last; i += LANES) v_store_as(to, to_dtype, i, v_load_as(from, from_dtype, i));
    v_store_as(to, to_dtype, last, v_load_as(from, from_dtype, last));
}

INLINE void widen(real *to, const void *from, int64_t count, fp_dtype dtype) {
    convert(to, REAL_DTYPE, from, dtype, count);
}

INLINE void narrow(void *to, const real *from, int64_t count, fp_dtype dtype) {
    convert(to, dtype, from, REAL_DTYPE, count);
}

void widen_values(real *to, const void *from, fp_dtype dtype, int64_t count) {
    WITH_CONSTANT_DTYPE(dtype, widen, to, from, count);
}

void narrow_values(void *to, fp_dtype dtype, const real *from, int64_t count) {
    WITH_CONSTANT_DTYPE(dtype, narrow, to, from, count);
}
