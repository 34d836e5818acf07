// With FASTPROB_EMULATE_AVX512, this comes before each source of the AVX-512 tier. SIMDe then stands in for
// the 64-byte intrinsics, so that the tier's own source runs on a CPU with AVX2.
#pragma once

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What Debian's SIMDe lacks or misspells.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(x, half) ((__m256)simde_mm512_extracti64x4_epi64((simde__m512i)(x), half))
#undef _mm512_stream_ps
#define _mm512_stream_ps simde_mm512_storeu_ps
#undef _mm512_stream_pd
#define _mm512_stream_pd simde_mm512_storeu_pd

typedef uint8_t emulated_u8 __attribute__((vector_size(16)));
typedef uint16_t emulated_u16 __attribute__((vector_size(32)));
typedef uint32_t emulated_u32 __attribute__((vector_size(64)));
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(x) ((simde__m512i) __builtin_convertvector((emulated_u8)(x), emulated_u32))
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(x) ((__m128i) __builtin_convertvector((emulated_u32)(x), emulated_u8))
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(x) __builtin_convertvector((emulated_u16)(x), emulated_u32)
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16(x) __builtin_convertvector((emulated_u32)(x), emulated_u16)
#undef _mm512_cvtps_pd
#define _mm512_cvtps_pd(x) __builtin_convertvector(x, simde__m512d)
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(x)                                                                                   \
    __builtin_shufflevector(_mm256_cvtph_ps(_mm256_castsi256_si128(x)),                                      \
                            _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9,   \
                            10, 11, 12, 13, 14, 15)
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, rounding)                                                                         \
    _mm256_set_m128i(_mm256_cvtps_ph(_mm512_extractf32x8_ps(x, 1), rounding),                                \
                     _mm256_cvtps_ph(_mm512_extractf32x8_ps(x, 0), rounding))

static inline simde__m512i compressed_lanes(unsigned mask, simde__m512i x) {
    emulated_u32 lanes = {0};
    for (int i = 0; mask; mask &= mask - 1) lanes[i++] = ((emulated_u32)x)[__builtin_ctz(mask)];
    return (simde__m512i)lanes;
}
#undef _mm512_maskz_compress_epi32
#define _mm512_maskz_compress_epi32 compressed_lanes

// These must not touch the memory of the lanes that are masked out.
#define DEFINE_MASKED_MEMORY(suffix, vector, scalar)                                                         \
    static inline vector masked_load_##suffix(unsigned mask, const scalar *from) {                           \
        scalar lanes[64 / sizeof(scalar)] = {0};                                                             \
        for (; mask; mask &= mask - 1) lanes[__builtin_ctz(mask)] = from[__builtin_ctz(mask)];               \
        return simde_mm512_loadu_##suffix(lanes);                                                            \
    }                                                                                                        \
    static inline void masked_store_##suffix(scalar *to, unsigned mask, vector x) {                          \
        for (; mask; mask &= mask - 1) to[__builtin_ctz(mask)] = x[__builtin_ctz(mask)];                     \
    }
DEFINE_MASKED_MEMORY(ps, simde__m512, float)
DEFINE_MASKED_MEMORY(pd, simde__m512d, double)
#define _mm512_maskz_loadu_ps masked_load_ps
#define _mm512_maskz_loadu_pd masked_load_pd
#define _mm512_mask_storeu_ps masked_store_ps
#define _mm512_mask_storeu_pd masked_store_pd

#define __AVX512F__ 1
