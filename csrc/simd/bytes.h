// Conversion of 32-bit lanes to bytes, for *.tier.c files.
#pragma once

#include "simd/vector.h"

// The low byte of each lane, for lanes from 0 to 255.
INLINE void bytes_store(uint8_t *to, vint x) {
#if defined(__AVX2__) && VECTOR_BYTES == 32
    __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128((x86_int)x), _mm256_extracti128_si256((x86_int)x, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(words, words));
#else
    typedef uint8_t vbytes __attribute__((vector_size(LANES)));
    vbytes bytes = __builtin_convertvector(x, vbytes);
    memcpy(to, &bytes, sizeof bytes);
#endif
}
