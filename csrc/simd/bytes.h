// Integer dot products of bytes, for *.tier.c files. A 32-bit lane holds four bytes, or two 16-bit sums.
#pragma once

#include "simd/vector.h"

typedef uint16_t vpairs __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vsigned_pairs __attribute__((vector_size(VECTOR_BYTES)));

// The four bytes at `from` in every lane.
INLINE vpairs bytes_splat(const uint8_t *from) {
    int32_t four;
    memcpy(&four, from, sizeof four);
    return (vpairs)((vint){0} + four);
}

// sums + u0 s0 + u1 s1 modulo 2^16, for each pair of unsigned bytes u and signed bytes s with |s| <= 64.
// That limit keeps x86's instruction from saturating.
INLINE vpairs bytes_multiply_add(vpairs sums, vpairs u, vpairs s) {
#if defined(__AVX2__)
    sums += (vpairs)X86(maddubs_epi16)((x86_int)u, (x86_int)s);
#ifndef __clang__
    __asm__("" : "+v"(sums)); // or GCC reorders an unrolled loop's additions, and spills their terms
#endif
    return sums;
#else
    vpairs low = (vpairs)((vsigned_pairs)(s << 8) >> 8), high = (vpairs)((vsigned_pairs)s >> 8);
    return sums + (u & 255) * low + (u >> 8) * high;
#endif
}

// Each lane's two sums, read as signed, added in 32 bits.
INLINE vint bytes_widen(vpairs sums) {
#if defined(__x86_64__)
    return (vint)X86(madd_epi16)((x86_int)sums, (x86_int)((vpairs){0} + 1));
#else
    return (vint)vpaddlq_s16((int16x8_t)sums);
#endif
}

// The low byte of each lane, for lanes from 0 to 255.
INLINE void bytes_store(uint8_t *to, vint x) {
#if defined(__AVX2__) && VECTOR_BYTES == 32
    __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128((x86_int)x), _mm256_extracti128_si256((x86_int)x, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(words, words));
#else
    typedef uint8_t vbytes __attribute__((vector_size(LANES)));
    vbytes narrow = __builtin_convertvector(x, vbytes);
    memcpy(to, &narrow, sizeof narrow);
#endif
}
