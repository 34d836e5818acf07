// With FASTPROB_EMULATE_AVX512, this comes before the VNNI copies of a source. SIMDe stands in for vpdpbusd.
#pragma once

#include <simde/x86/avx512/dpbusd.h>

#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
