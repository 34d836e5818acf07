// Division by a temperature. It applies to x - max, so that large logits neither overflow nor lose digits.
#pragma once

#include "simd/vector.h"

// 1 / temperature as two factors, since it need not lie in the range of `real`. All zeros stands for 1.
typedef struct {
    real first, second;
} inverse_temperature;

INLINE double clamp_to_normal(double x) { return x < REAL_MIN ? REAL_MIN : x > REAL_MAX ? REAL_MAX : x; }

// A temperature of 0, which a job has unless it is given one, counts as 1.
INLINE inverse_temperature inverse_of(double temperature) {
    if (temperature == 0 || temperature == 1) return (inverse_temperature){0};
    double inverse = 1 / temperature, first = clamp_to_normal(inverse);
    double second = first == inverse ? 1 : clamp_to_normal(1 / (first * temperature));
    return (inverse_temperature){(real)first, (real)second};
}

INLINE vreal tempered(vreal shifted, inverse_temperature by) {
    return by.first ? shifted * by.first * by.second : shifted;
}
