// Vectors of doubles, whatever `real` is: for float64 arithmetic on rows of either type.
#pragma once

#include "simd/vector.h"

enum { WIDE_LANES = VECTOR_BYTES / 8 };
typedef double vwide __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vwide_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef float vwide_as_floats __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vwide wide_load(const void *values, fp_dtype dtype, int64_t i) {
    vwide wide;
    vwide_as_floats floats;
    if (dtype == FP_FLOAT64) {
        memcpy(&wide, (const double *)values + i, sizeof wide);
        return wide;
    }
    memcpy(&floats, (const float *)values + i, sizeof floats);
#if defined(__AVX2__) && VECTOR_BYTES == 32
    return _mm256_cvtps_pd(floats); // GCC would convert in two halves
#elif defined(__AVX512F__)
    return _mm512_cvtps_pd(floats);
#else
    return __builtin_convertvector(floats, vwide);
#endif
}

INLINE void wide_store(real *to, vwide x) {
    BY_TYPE(vwide_as_floats, vwide) rounded = BY_TYPE(__builtin_convertvector(x, vwide_as_floats), x);
    memcpy(to, &rounded, sizeof rounded);
}

INLINE vwide wide_abs(vwide x) { return (vwide)((vwide_bits)x & INT64_MAX); }

INLINE double wide_sum(vwide x) {
    double sum = x[0];
    UNROLL
    for (int lane = 1; lane < WIDE_LANES; lane++) sum += x[lane];
    return sum;
}
