// With FASTPROB_EMULATE_AVX512, this comes before the feature copies of a source. SIMDe stands in for
// vpdpbusd.
#pragma once

#include <simde/x86/avx512/dpbusd.h>

#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

// vdpbf16ps, as Intel's manual defines it: the upper halves' product is added first, each addition rounds to
// nearest, and subnormal inputs and results count as 0.
typedef float emulated_floats __attribute__((vector_size(64)));
typedef uint32_t emulated_pairs __attribute__((vector_size(64)));

static inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 * x : x; }

static inline emulated_floats emulated_dpbf16(emulated_floats sum, emulated_pairs a, emulated_pairs b) {
    for (int shift = 0; shift <= 16; shift += 16) {
        emulated_floats x = (emulated_floats)(a << shift & 0xffff0000),
                        y = (emulated_floats)(b << shift & 0xffff0000);
        for (int lane = 0; lane < 16; lane++)
            sum[lane] = flushed(__builtin_fmaf(flushed(x[lane]), flushed(y[lane]), flushed(sum[lane])));
    }
    return sum;
}
#define __m512bh emulated_pairs
#define _mm512_dpbf16_ps emulated_dpbf16
