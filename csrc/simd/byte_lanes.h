// Vectors with a byte in each lane, for *.tier.c files. A comparison gives a mask, each lane 255 or 0.
#pragma once

#include "simd/vector.h"

typedef uint8_t vbyte __attribute__((vector_size(VECTOR_BYTES)));

INLINE vbyte b_load(const uint8_t *from) {
    vbyte x;
    memcpy(&x, from, sizeof x);
    return x;
}
INLINE void b_store(uint8_t *to, vbyte x) { memcpy(to, &x, sizeof x); }
INLINE vbyte b_splat(uint8_t x) { return x - (vbyte){0}; }

#if defined(__aarch64__)
INLINE vbyte b_max(vbyte a, vbyte b) { return (vbyte)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b); }

// Bit i is lane i.
INLINE uint64_t b_mask_bits(vbyte mask) {
    uint8x16_t bits = (uint8x16_t)(mask & (vbyte){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128});
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

// table[index], for indices under 16.
INLINE vbyte b_look_up(const uint8_t *table, vbyte index) {
    return (vbyte)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)index);
}
#else
INLINE vbyte b_max(vbyte a, vbyte b) { return (vbyte)X86(max_epu8)((x86_int)a, (x86_int)b); }

INLINE uint64_t b_mask_bits(vbyte mask) {
#if VECTOR_BYTES == 64
    return _mm512_movepi8_mask((x86_int)mask);
#else
    return (uint32_t)X86(movemask_epi8)((x86_int)mask);
#endif
}

INLINE vbyte b_look_up(const uint8_t *table, vbyte index) {
#if VECTOR_BYTES == 16 // SSE2 has no byte shuffle
    for (int lane = 0; lane < VECTOR_BYTES; lane++) index[lane] = table[index[lane]];
    return index;
#else
    return (vbyte)X86(shuffle_epi8)((x86_int)v_load_parts((const real *)table, 0), (x86_int)index);
#endif
}
#endif

// The mask of the lanes whose bit is set among the 256 of `set`.
INLINE vbyte b_in_set(const uint8_t *set, vbyte x) {
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128};
    vbyte upper = (vbyte)(x > 127), position = x >> 3 & 15;
    vbyte byte = (b_look_up(set, position) & ~upper) | (b_look_up(set + 16, position) & upper);
    return (vbyte)((byte & b_look_up(bits, x & 7)) != 0);
}
