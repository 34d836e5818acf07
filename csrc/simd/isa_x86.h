// SSE2, AVX2 and AVX-512 for simd/vector.h.
#pragma once

#include <immintrin.h>

#if VECTOR_BYTES == 64
#define X86(name) _mm512_##name
typedef __m512i x86_int;
#elif VECTOR_BYTES == 32
#define X86(name) _mm256_##name
typedef __m256i x86_int;
#else
#define X86(name) _mm_##name
typedef __m128i x86_int;
#endif
#define X86_REAL(name) BY_TYPE(X86(name##_ps), X86(name##_pd))

INLINE vreal v_max(vreal a, vreal b) { return X86_REAL(max)(a, b); }
INLINE vreal v_min(vreal a, vreal b) { return X86_REAL(min)(a, b); }
// As operators, GCC turns these two into blends, and version 12 crashes on some of those for SSE2.
INLINE vreal v_keep(vint mask, vreal x) { return X86_REAL (and)((vreal)mask, x); }
INLINE vreal v_drop(vint mask, vreal x) { return X86_REAL(andnot)((vreal)mask, x); }
INLINE vreal v_sqrt(vreal x) { return X86_REAL(sqrt)(x); }

#if VECTOR_BYTES == 16
INLINE vreal v_fma(vreal a, vreal b, vreal c) { return a * b + c; }
#else
INLINE vreal v_fma(vreal a, vreal b, vreal c) { return X86_REAL(fmadd)(a, b, c); }
#endif

#if VECTOR_BYTES == 32
INLINE vreal v_select(vint mask, vreal yes, vreal no) { return X86_REAL(blendv)(no, yes, (vreal)mask); }
#else
INLINE vreal v_select(vint mask, vreal yes, vreal no) {
    return (vreal)((mask & (vint)yes) | (~mask & (vint)no));
}
#endif

#if VECTOR_BYTES == 64
INLINE unsigned v_mask_bits(vint mask) {
    return BY_TYPE(X86(movepi32_mask), X86(movepi64_mask))((x86_int)mask);
}
#else
INLINE unsigned v_mask_bits(vint mask) { return (unsigned)X86_REAL(movemask)((vreal)mask); }
#endif
INLINE bool v_any(vint mask) { return v_mask_bits(mask) != 0; }

INLINE vreal v_zip_low(vreal a, vreal b) { return X86_REAL(unpacklo)(a, b); }
INLINE vreal v_zip_high(vreal a, vreal b) { return X86_REAL(unpackhi)(a, b); }

#if VECTOR_BYTES == 16
INLINE vreal v_load_parts(const real *from, int64_t stride) { return (void)stride, v_load(from); }
INLINE void v_store_parts(real *to, int64_t stride, vreal x) { (void)stride, v_store(to, x); }
#else
INLINE __m256 x86_load_two_parts(const real *from, int64_t stride) {
    return _mm256_loadu2_m128((const float *)(from + stride), (const float *)from);
}
INLINE void x86_store_two_parts(real *to, int64_t stride, __m256 x) {
    _mm256_storeu2_m128((float *)(to + stride), (float *)to, x);
}
#endif
#if VECTOR_BYTES == 32
INLINE vreal v_load_parts(const real *from, int64_t stride) {
    return (vreal)x86_load_two_parts(from, stride);
}
INLINE void v_store_parts(real *to, int64_t stride, vreal x) { x86_store_two_parts(to, stride, (__m256)x); }
#elif VECTOR_BYTES == 64
INLINE vreal v_load_parts(const real *from, int64_t stride) {
    __m512 low = _mm512_castps256_ps512(x86_load_two_parts(from, stride));
    return (vreal)_mm512_insertf32x8(low, x86_load_two_parts(from + 2 * stride, stride), 1);
}
INLINE void v_store_parts(real *to, int64_t stride, vreal x) {
    x86_store_two_parts(to, stride, _mm512_castps512_ps256((__m512)x));
    x86_store_two_parts(to + 2 * stride, stride, _mm512_extractf32x8_ps((__m512)x, 1));
}
#endif

#if VECTOR_BYTES == 64
#define HAS_MASKED_MEMORY
INLINE vreal v_load_masked(const real *from, int64_t n) { return X86_REAL(maskz_loadu)((1u << n) - 1, from); }
INLINE void v_store_masked(real *to, vreal x, int64_t n) { X86_REAL(mask_storeu)(to, (1u << n) - 1, x); }
#elif VECTOR_BYTES == 32
#define HAS_MASKED_MEMORY
INLINE vreal v_load_masked(const real *from, int64_t n) {
    return X86_REAL(maskload)(from, (x86_int)v_first_lanes(n));
}

// AMD's masked store is microcoded, and several times slower than these pieces.
INLINE void v_store_masked(real *to, vreal x, int64_t n) {
    int64_t n_bytes = n * (int64_t)sizeof(real);
    char *bytes = (char *)to;
    __m128i part = _mm256_castsi256_si128((x86_int)x);
    if (n == LANES) {
        v_store(to, x);
        return;
    }
    if (n_bytes & 16) {
        memcpy(bytes, &part, 16);
        part = _mm256_extracti128_si256((x86_int)x, 1);
    }
    if (n_bytes & 8) {
        memcpy(bytes + (n_bytes & 16), &part, 8);
        part = _mm_srli_si128(part, 8);
    }
    if (n_bytes & 4) memcpy(bytes + (n_bytes & 24), &part, 4);
}
#endif
