// Kahan's compensated summation, whose error does not grow with the number of terms. `excess` is the rounding
// error of the last addition, which is taken off the next term.
#pragma once

#include "simd/vector.h"

typedef struct {
    vreal value, excess;
} kahan_vector;

// For terms whose sum stays finite, or NaN.
INLINE void kahan_add_finite(kahan_vector *sum, vreal term) {
    vreal corrected = term - sum->excess, next = sum->value + corrected;
    sum->excess = (next - sum->value) - corrected;
    sum->value = next;
}

// For terms whose sum may reach +inf, where the excess would be NaN.
INLINE void kahan_add_unbounded(kahan_vector *sum, vreal term) {
    kahan_add_finite(sum, term);
    sum->excess = v_keep(sum->value <= REAL_MAX, sum->excess);
}

typedef struct {
    double value, excess;
} kahan_sum;

INLINE void kahan_add(kahan_sum *sum, double term) {
    double corrected = term - sum->excess, next = sum->value + corrected;
    sum->excess = isfinite(next) ? (next - sum->value) - corrected : 0;
    sum->value = next;
}

// Adds a few whole vectors. In double, so that large float terms do not overflow.
INLINE void kahan_add_vectors(kahan_sum *sum, const real *terms, int64_t count) {
    double lanes[LANES] = {0};
    for (int64_t i = 0; i < count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += terms[i + lane];
    UNROLL
    for (int lane = LANES - 1; lane > 0; lane--) lanes[(lane - 1) / 2] += lanes[lane];
    kahan_add(sum, lanes[0]);
}
