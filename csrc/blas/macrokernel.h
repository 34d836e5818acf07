// The two steps of a packed GEMM, for a caller that multiplies by the same block of B many times. They run on
// the calling thread, and need no scratch. In both, k <= KC.
//
// With `bfloat16`, a CPU that has AVX-512 BF16 rounds both operands to that type and multiplies them with its
// dot instruction, which sums in float32 and takes subnormals as 0. Other CPUs ignore the flag. A block must
// be packed and multiplied with the same flag.
#pragma once

#include "blas/blas.h"

// Copies k x n values into ceil(n / NR) *panels* of k x NR, one after the other.
typedef struct {
    int64_t k, n;
    fp_operand b;
    bool bfloat16;
    void *packed; // room for k x n values of the type computed in, with n padded to whole panels
} fp_pack_job;
FP_KERNEL(fp_pack_b, fp_pack_job)

typedef enum {
    FP_OVERWRITE, // C = A B
    FP_CONTINUE,  // C += A B, each sum going on from the entry of C, so that cutting k changes no bit
    FP_ADD,       // C += A B, each sum starting at 0, so that a long k gathers less rounding error
} fp_update;

// A is m x k, B is k x n, and C is m x n with contiguous rows. It is quickest with n <= NC.
typedef struct {
    int64_t m, n, k;
    fp_operand a;
    const void *packed_b;
    bool bfloat16;
    void *c;
    int64_t c_row_stride;
    fp_update update;
    // Hints for prefetching, or NULL: where the next call's A and packed B start, if they are shaped like
    // these.
    const void *next_a, *next_b;
} fp_macrokernel_job;
FP_KERNEL(fp_macrokernel, fp_macrokernel_job)
