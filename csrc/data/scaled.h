// Reading a matrix's values as `real`, each times the scale of its feature.
#pragma once

#include "data/matrix.h"
#include "runtime/float_mode.h"
#include "simd/vector.h"

// Flushing would also read a subnormal float32 of X as 0, so float64 arithmetic on float32 rows does without.
INLINE void flush_unless_widening(const fp_matrix *X) {
    if (FP_BITS == 32 || X->dtype == FP_FLOAT64) flush_subnormals();
}

// `scale` is float32 if both the values and the arithmetic are, and otherwise float64. NULL: all 1.
INLINE real scaled_entry(const fp_matrix *X, const void *scale, int64_t entry, int64_t feature) {
    double value = matrix_value(X, entry);
    return (real)(scale ? value * number_at(scale, BY_TYPE(X->dtype, FP_FLOAT64), feature) : value);
}
