// Vector exp, log and log1p. docs/kernels.md gives their measured errors, which the tests hold.
#pragma once

#include "simd/coefficients.h"
#include "simd/vector.h"

// ln 2 in two parts, for Cody and Waite's range reduction. The high one ends in enough zeros that its product
// with any exponent is exact.
#define LN2_HIGH BY_TYPE(0x1.62e4p-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33)
// Adding this rounds to an integer, and leaves that integer in the low bits of the sum.
#define ROUNDER BY_TYPE(0x1.8p23f, 0x1.8p52)
// The log of the smallest normal number, rounded up.
#define EXP_UNDERFLOW BY_TYPE(-87.33654f, -708.396418532264)

// Horner's rule, highest power first.
INLINE vreal v_polynomial(vreal x, const real *coefficients, int count) {
    vreal sum = v_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++) sum = v_fma(sum, x, v_splat(coefficients[i]));
    return sum;
}

enum { EXP_BATCH = 4 }; // independent chains that hide an FMA's latency and still fit 16 registers

// Replaces a constant count <= EXP_BATCH of vectors by their exp, for -EXPONENT_BIAS ln 2 <= x <= 88 (float)
// or 709 (double); the lower end gives 0. With x = k ln 2 + r and |r| <= ln 2 / 2, exp(x) = 2^k exp(r). Each
// step waits for the last, so the vectors are interleaved.
INLINE void v_exp_in_range(vreal *x, int count) {
    static const real series[] = {BY_TYPE(EXP_F32, EXP_F64)};
    vreal rounder = v_splat(ROUNDER + EXPONENT_BIAS), r[EXP_BATCH], two_to_k[EXP_BATCH];
    UNROLL
    for (int i = 0; i < count; i++) {
        vreal biased_k = v_fma(x[i], v_splat((real)1.4426950408889634), rounder), k = biased_k - rounder;
        r[i] = v_fma(k, v_splat(-LN2_LOW), v_fma(k, v_splat(-LN2_HIGH), x[i]));
        two_to_k[i] = (vreal)((vuint)biased_k << MANTISSA_BITS);
        x[i] = v_splat(series[0]);
    }
    UNROLL
    for (size_t power = 1; power < sizeof series / sizeof(real); power++) {
        UNROLL
        for (int i = 0; i < count; i++) x[i] = v_fma(x[i], r[i], v_splat(series[power]));
    }
    UNROLL
    for (int i = 0; i < count; i++) x[i] *= two_to_k[i];
}

// The same for the softmax's inner loop, which has few registers to spare and may be off by a few ulp:
// exp(x) = result * *power. For float the polynomial is one term shorter, and ln 2 comes in one part, which
// costs |k| / 30 ulp. For double the polynomial goes two terms a step, which halves the wait.
INLINE vreal v_quick_exp(vreal x, vreal *power) {
    static const real series[] = {BY_TYPE(QUICK_EXP_F32, EXP_F64)};
    vreal rounder = v_splat(ROUNDER + EXPONENT_BIAS);
    vreal biased_k = v_fma(x, v_splat((real)1.4426950408889634), rounder), k = biased_k - rounder;
    *power = (vreal)((vuint)biased_k << MANTISSA_BITS);
    if (FP_BITS == 32 && HAS_FMA)
        return v_polynomial(v_fma(k, v_splat(-LN2_HIGH - LN2_LOW), x), series, sizeof series / sizeof(real));
    vreal r = v_fma(k, v_splat(-LN2_LOW), v_fma(k, v_splat(-LN2_HIGH), x)), square = r * r;
    vreal sum = v_fma(r, v_splat(series[0]), v_splat(series[1]));
    UNROLL
    for (size_t term = 2; term < sizeof series / sizeof(real); term += 2)
        sum = v_fma(sum, square, v_fma(r, v_splat(series[term]), v_splat(series[term + 1])));
    return sum;
}

// Brings x into the range above, and keeps a NaN.
INLINE vreal v_exp_clamp(vreal x) { return v_max(v_splat((real)(-EXPONENT_BIAS * 0.6931471805599453)), x); }

// exp(x) for x <= 88 (float) or 709 (double), and NaN for NaN. A result below the smallest normal number is
// 0.
INLINE vreal v_exp(vreal x) {
    vreal result = x;
    v_exp_in_range(&result, 1);
    return v_drop(x < EXP_UNDERFLOW, result);
}

// log(x) + correction + extra_k ln 2, for a positive normal x. With x = 2^k (1 + f) and 1 + f between
// sqrt(1/2) and sqrt(2), log(1 + f) = 2 atanh(s) for s = f / (2 + f). Since 2 s = f - s f, the exact term f
// leads and the rounding of s only touches the small rest.
INLINE vreal v_log_normal(vreal x, vreal correction, vreal extra_k) {
    static const real series[] = {BY_TYPE(ATANH_F32, ATANH_F64)};
    vuint one = (vuint)v_splat(1), root_half = (vuint)v_splat((real)0.7071067811865476);
    vuint biased_k = ((vuint)x + (one - root_half)) >> MANTISSA_BITS;
    vreal k = (vreal)(biased_k | (vuint)v_splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS) + extra_k;
    vreal f = (vreal)((vuint)x - (biased_k << MANTISSA_BITS) + one) - 1;
    vreal s = f / (2 + f), z = s * s;
    vreal rest = v_fma(z, v_polynomial(z, series, sizeof series / sizeof(real)), -f);
    return v_fma(k, v_splat(LN2_HIGH), f + v_fma(s, rest, v_fma(k, v_splat(LN2_LOW), correction)));
}

// `result` where x is positive and finite, and elsewhere what log(x) is there.
INLINE vreal v_log_specials(vreal x, vreal result) {
    vreal special = v_select(x == 0, v_splat(-INFINITY), v_select(x < 0, v_splat(NAN), x));
    return v_select((x > 0) & (x <= REAL_MAX), result, special);
}

INLINE vreal v_log(vreal x) {
    vint subnormal = x < REAL_MIN;
    vreal normal = v_select(subnormal, x * (real)0x1p60, x);
    return v_log_specials(x, v_log_normal(normal, v_splat(0), v_keep(subnormal, v_splat(-60))));
}

// For a finite x > -1, or NaN. With u = 1 + x as rounded, log1p(x) = log(u) + (x - (u - 1)) / u to first
// order.
INLINE vreal v_log1p_in_range(vreal x) {
    vreal u = 1 + x;
    return v_log_normal(u, (x - (u - 1)) / u, v_splat(0));
}

INLINE vreal v_log1p(vreal x) { return v_log_specials(1 + x, v_log1p_in_range(x)); }
