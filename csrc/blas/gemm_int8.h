// The int8 GEMM: C = A B^T in exact 32-bit integers, for some rows of A and one packed panel of B. A fused
// epilogue dequantizes each entry and compares it with a threshold, so C never leaves the registers.
//
// A and B hold rows of k bytes, where k is a multiple of 16. A byte stands for its value minus
// FP_INT8_ZERO_POINT. CPUs without a byte dot product add in 16 bits, which sets two limits:
//   - |b| <= FP_INT8_B_LIMIT, so that x86's pmaddubsw (a0 b0 + a1 b1, a unsigned) cannot saturate;
//   - in each segment of FP_INT8_SEGMENT columns, one 16-bit sum covers columns 0 and 1 of every four, and
//     another columns 2 and 3. Over either half, every row must have a norm of at most FP_INT8_HALF_NORM.
//     By Cauchy-Schwarz the sum is then within 181^2 < 2^15, and wrapping on the way to it does no harm.
// Within these limits every tier and CPU feature gives the same integers.
#pragma once

#include "runtime/dispatch.h"

enum { FP_INT8_ZERO_POINT = 128, FP_INT8_B_LIMIT = 64, FP_INT8_SEGMENT = 128, FP_INT8_HALF_NORM = 181 };
enum { FP_INT8_MAX_TILE_ROWS = 8 };

// A panel holds n rows of B, a row to each 32-bit lane of two vectors: n is 8, 16 or 32, as the tier has it.
// int8_panel.h gives the layout.
INLINE int64_t fp_int8_panel_bytes(int64_t n, int64_t k) {
    return round_up(n * (4 + 4 * ceil_div(k, FP_INT8_SEGMENT) + k + round_up(k, 2 * n)), CACHE_LINE);
}

typedef struct {
    const uint8_t *const *b; // the n rows
    int64_t k;
    void *panel; // aligned to a cache line
} fp_pack_int8_job;
FP_TIER_KERNEL(fp_pack_int8, fp_pack_int8_job)

// These follow the k bytes of each row of A.
typedef struct {
    float scale, v, u, bias;
} fp_int8_row_terms;

enum { FP_INT8_SCALE, FP_INT8_U, FP_INT8_V, FP_INT8_THRESHOLD, FP_INT8_N_TERMS };

// Bit j of wanted[i] asks for the entry c of row i of A and row j of B. With their terms a and b, it stays
// set if
//
//     c a.scale b.scale + a.u b.u + a.v b.v + a.bias >= b.threshold
//
// FP_INT8_MAX_TILE_ROWS rows past the last may be read, and so many masks past the last may be changed.
typedef struct {
    int64_t m, k; // m >= 1
    const uint8_t *a;
    int64_t a_stride;    // in bytes, a multiple of 4
    const uint8_t *rows; // the m rows of A to multiply, ascending
    uint32_t *wanted;
    uint32_t any_wanted; // the union of `wanted`
    int64_t n_wanted;    // the number of bits set in `wanted`
    const void *panel;
    const float *b_terms; // (FP_INT8_N_TERMS, n)
    bool is_streamed;     // A is read once, from memory: so its rows are prefetched even if they have no gaps
} fp_gemm_int8_job;
FP_TIER_KERNEL(fp_gemm_int8, fp_gemm_int8_job)
