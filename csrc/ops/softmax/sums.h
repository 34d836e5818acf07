// Kahan sums, whose error does not grow with the number of terms.
#pragma once

#include "simd/vector.h"

typedef struct {
    vreal value, excess;
} lane_sum;

// For terms whose sum stays finite, or NaN.
INLINE void add_finite(lane_sum *sum, vreal term) {
    vreal corrected = term - sum->excess, next = sum->value + corrected;
    sum->excess = (next - sum->value) - corrected;
    sum->value = next;
}

INLINE void add_unbounded(lane_sum *sum, vreal term) {
    add_finite(sum, term);
    sum->excess = v_keep(sum->value <= REAL_MAX, sum->excess);
}

typedef struct {
    double value, excess;
} total;

INLINE void add_to_total(total *sum, double term) {
    double corrected = term - sum->excess, next = sum->value + corrected;
    sum->excess = isfinite(next) ? (next - sum->value) - corrected : 0;
    sum->value = next;
}

// Adds a few whole vectors. In double, so that large float terms do not overflow.
INLINE void add_vectors_to_total(total *sum, const real *terms, int64_t count) {
    double lanes[LANES] = {0};
    for (int64_t i = 0; i < count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += terms[i + lane];
    UNROLL
    for (int lane = LANES - 1; lane > 0; lane--) lanes[(lane - 1) / 2] += lanes[lane];
    add_to_total(sum, lanes[0]);
}
