// Linear algebra on the thread pool. A BLAS library would do most of it, but its idle threads spin against
// the pool's, and its results vary with their number. A kernel's dtype is the type that it computes in, and
// that of each `void *` array unless stated.
#pragma once

#include "runtime/dispatch.h"

// A dense matrix stored as `dtype`. Entry (i, j) is values[i * row_stride + j * column_stride], so swapping
// the strides transposes it.
typedef struct {
    const void *values;
    fp_dtype dtype;
    int64_t row_stride, column_stride;
} fp_operand;

// C = A B, or C += A B. A is m x k, B is k x n, and C is m x n with contiguous rows.
typedef struct {
    int64_t m, n, k;
    fp_operand a, b;
    void *c;
    int64_t c_row_stride;
    bool accumulate;
} fp_gemm_job;
FP_KERNEL(fp_gemm, fp_gemm_job)
