// Loads and stores of arrays whose type may be narrower than `real`: float16 (IEEE binary16) and bfloat16
// (the upper half of a float). Widening is exact. Narrowing rounds to nearest, ties to even, and keeps
// subnormals, infinities and NaN. Any other `dtype` stands for `real`, as does every one where that is
// double.
//
// With a constant `dtype` these compile to the one conversion, and otherwise to a branch between them.
#pragma once

#include "simd/vector.h"

INLINE bool is_half(fp_dtype dtype) { return FP_BITS == 32 && (dtype == FP_FLOAT16 || dtype == FP_BFLOAT16); }
INLINE fp_dtype storage_type(fp_dtype dtype) { return is_half(dtype) ? dtype : REAL_DTYPE; }

#if FP_BITS == 32
typedef uint16_t vhalf __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vuint v_zero_extend(vhalf x) {
#if VECTOR_BYTES == 64
    return (vuint)_mm512_cvtepu16_epi32((__m256i)x);
#elif VECTOR_BYTES == 32
    return (vuint)_mm256_cvtepu16_epi32((__m128i)x);
#else
    return __builtin_convertvector(x, vuint);
#endif
}

INLINE vhalf v_upper_halves(vuint x) {
#if VECTOR_BYTES == 64
    return (vhalf)_mm512_cvtepi32_epi16((x86_int)(x >> 16));
#elif VECTOR_BYTES == 32
    x86_int words = (x86_int)(x >> 16);
    return (vhalf)_mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
#else
    return __builtin_convertvector(x >> 16, vhalf);
#endif
}

INLINE vreal v_from_bfloat16(vhalf x) { return (vreal)(v_zero_extend(x) << 16); }

// Leaves the bfloat16 in the upper half of each lane. The carry would turn some NaNs into other values.
INLINE vuint v_round_to_bfloat16(vreal x) {
    vuint bits = (vuint)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (vuint)v_select(x == x, (vreal)rounded, v_splat(NAN));
}

INLINE vhalf v_to_bfloat16(vreal x) { return v_upper_halves(v_round_to_bfloat16(x)); }

#if defined(__aarch64__)
INLINE vreal v_from_float16(vhalf x) { return (vreal)vcvt_f32_f16((float16x4_t)x); }
INLINE vhalf v_to_float16(vreal x) { return (vhalf)vcvt_f16_f32((float32x4_t)x); }
#elif VECTOR_BYTES == 64
INLINE vreal v_from_float16(vhalf x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE vhalf v_to_float16(vreal x) { return (vhalf)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif VECTOR_BYTES == 32
INLINE vreal v_from_float16(vhalf x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE vhalf v_to_float16(vreal x) { return (vhalf)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#else
// SSE2 has no such instructions. A float has 13 more mantissa bits, and its exponent's bias is 112 more.
enum { EXTRA_BITS = 13, EXTRA_BIAS = 112 << MANTISSA_BITS, FLOAT16_INFINITY = 0x7c00, FLOAT16_NAN = 0x7e00 };

INLINE vreal v_from_float16(vhalf x) {
    vuint bits = v_zero_extend(x);
    vint magnitude = (vint)bits & 0x7fff;
    vint normal = (magnitude << EXTRA_BITS) + EXTRA_BIAS + ((magnitude >= FLOAT16_INFINITY) & EXTRA_BIAS);
    vreal subnormal = __builtin_convertvector(magnitude, vreal) * 0x1p-24f;
    return (vreal)((vuint)v_select(magnitude < 0x400, subnormal, (vreal)normal) | (bits & 0x8000) << 16);
}

INLINE vhalf v_to_float16(vreal x) {
    vreal size = v_min(v_abs(x), v_splat(0x1p16f)); // which becomes infinity
    vuint bits = (vuint)size;
    vuint normal = (bits - EXTRA_BIAS + 0xfff + (bits >> EXTRA_BITS & 1)) >> EXTRA_BITS;
    // The last place of 0.5 is that of a subnormal float16, so the addition rounds.
    vuint subnormal = (vuint)(size + 0.5f) - (vuint)v_splat(0.5f);
    vuint magnitude = (vuint)v_select(size < 0x1p-14f, (vreal)subnormal, (vreal)normal);
    return v_upper_halves((magnitude | ((vuint)(x != x) & FLOAT16_NAN)) << 16 | ((vuint)x & 0x80000000));
}
#endif
#endif

// The LANES values from number i on.
INLINE vreal v_load_as(const void *values, fp_dtype dtype, int64_t i) {
#if FP_BITS == 32
    if (is_half(dtype)) {
        vhalf x;
        memcpy(&x, (const uint16_t *)values + i, sizeof x);
        return dtype == FP_FLOAT16 ? v_from_float16(x) : v_from_bfloat16(x);
    }
#endif
    return (void)dtype, v_load((const real *)values + i);
}

INLINE void v_store_as(void *values, fp_dtype dtype, int64_t i, vreal x) {
#if FP_BITS == 32
    if (is_half(dtype)) {
        vhalf rounded = dtype == FP_FLOAT16 ? v_to_float16(x) : v_to_bfloat16(x);
        memcpy((uint16_t *)values + i, &rounded, sizeof rounded);
        return;
    }
#endif
    (void)dtype, v_store((real *)values + i, x);
}

// The same for the first n >= 1 values, as v_load_some and v_store_some.
INLINE vreal v_load_some_as(const void *values, fp_dtype dtype, int64_t i, int64_t n, real fill) {
    if (!is_half(dtype)) return v_load_some((const real *)values + i, n, fill);
    if (n >= LANES) return v_load_as(values, dtype, i);
    uint16_t few[LANES] = {0};
    memcpy(few, (const uint16_t *)values + i, (size_t)n * sizeof *few);
    return v_select(v_first_lanes(n), v_load_as(few, dtype, 0), v_splat(fill));
}

INLINE void v_store_some_as(void *values, fp_dtype dtype, int64_t i, vreal x, int64_t n) {
    if (!is_half(dtype)) {
        v_store_some((real *)values + i, x, n);
    } else if (n >= LANES) {
        v_store_as(values, dtype, i, x);
    } else {
        uint16_t few[LANES];
        v_store_as(few, dtype, 0, x);
        memcpy((uint16_t *)values + i, few, (size_t)n * sizeof *few);
    }
}

INLINE real load_as(const void *values, fp_dtype dtype, int64_t i) {
#if FP_BITS == 32
    if (is_half(dtype)) {
        vhalf x = {((const uint16_t *)values)[i]};
        return (dtype == FP_FLOAT16 ? v_from_float16(x) : v_from_bfloat16(x))[0];
    }
#endif
    return (void)dtype, ((const real *)values)[i];
}

// Runs of any length. The two arrays do not overlap.
#define widen_values FP_VARIANT(fp_widen_values)
void widen_values(real *to, const void *from, fp_dtype dtype, int64_t count);

#define narrow_values FP_VARIANT(fp_narrow_values)
void narrow_values(void *to, fp_dtype dtype, const real *from, int64_t count);

// Calls an inline `function(..., dtype)` with a constant, so that its loops have no tests.
#define WITH_CONSTANT_DTYPE(dtype, function, ...)                                                            \
    (!is_half(dtype)         ? function(__VA_ARGS__, REAL_DTYPE)                                             \
     : (dtype) == FP_FLOAT16 ? function(__VA_ARGS__, FP_FLOAT16)                                             \
                             : function(__VA_ARGS__, FP_BFLOAT16))
