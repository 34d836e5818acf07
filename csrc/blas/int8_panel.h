// What the int8 GEMM and its packing share: the layout of a panel, and byte products with 16-bit sums.
#pragma once

#include "blas/gemm_int8.h"
#include "simd/vector.h"

enum { PANEL_VECTORS = 2, PANEL_ROWS = PANEL_VECTORS * LANES };

// A panel holds B as signed bytes, twice. A's bytes are multiplied as they are stored, unsigned, which adds
// FP_INT8_ZERO_POINT * sum(b) to a dot product. A sum that starts from a correction cancels that.
typedef struct {
    vint *correction;          // [PANEL_VECTORS], in 32 bits, for all k columns
    vint *segment_corrections; // [segments][PANEL_VECTORS], in 16 bits
    vint *interleaved;         // [k / 4][PANEL_VECTORS]: a lane holds 4 adjacent columns of its row
    int8_t *rows;              // [PANEL_ROWS][row_stride], padded with zeros
    int64_t row_stride;
} int8_panel;

INLINE int8_panel open_panel(const void *memory, int64_t k) {
    vint *correction = (vint *)memory, *segments = correction + PANEL_VECTORS;
    vint *interleaved = segments + ceil_div(k, FP_INT8_SEGMENT) * PANEL_VECTORS;
    return (int8_panel){correction, segments, interleaved, (int8_t *)(interleaved + k / 4 * PANEL_VECTORS),
                        round_up(k, VECTOR_BYTES)};
}

typedef uint16_t vuint16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vint16 __attribute__((vector_size(VECTOR_BYTES)));

// sums + a0 b0 + a1 b1 modulo 2^16 in each 16-bit lane, for its unsigned bytes a and signed bytes b.
INLINE vuint16 multiply_add_16(vuint16 sums, vint a, vint b) {
#if defined(__AVX2__)
    sums += (vuint16)X86(maddubs_epi16)((x86_int)a, (x86_int)b);
#ifndef __clang__
    __asm__("" : "+v"(sums)); // or GCC reorders an unrolled loop's additions, and spills their terms
#endif
    return sums;
#else
    vuint16 low = (vuint16)((vint16)((vuint16)b << 8) >> 8), high = (vuint16)((vint16)b >> 8);
    return sums + ((vuint16)a & 255) * low + ((vuint16)a >> 8) * high;
#endif
}

// Each 32-bit lane's two 16-bit sums, read as signed, added in 32 bits.
INLINE vint widen_16(vuint16 sums) {
#if defined(__x86_64__)
    return (vint)X86(madd_epi16)((x86_int)sums, (x86_int)((vuint16){0} + 1));
#else
    return (vint)vpaddlq_s16((int16x8_t)sums);
#endif
}

#if defined(FP_FEATURE_COPY)
// sums + a0 b0 + ... + a3 b3 in each 32-bit lane, for its signed bytes b. x86 reads a as unsigned, and NEON
// as signed.
INLINE vint multiply_add_32(vint sums, vint a, vint b) {
#if defined(__aarch64__)
    return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b);
#elif VECTOR_BYTES == 64 && defined(__AVX512VNNI__) && !defined(__clang__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b)); // GCC copies the sums around the intrinsic
    return sums;
#elif VECTOR_BYTES == 64
    return (vint)_mm512_dpbusd_epi32((x86_int)sums, (x86_int)a, (x86_int)b);
#else
    return (vint)_mm256_dpbusd_avx_epi32((x86_int)sums, (x86_int)a, (x86_int)b);
#endif
}
#endif
