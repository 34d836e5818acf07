// General matrix multiplication (GEMM): C = A B or C += A B, where A is m x k, B is k x n and C is m x n.
// Each entry of C is one chain of multiply-adds in the order of k, so no blocking changes a bit of it.
#pragma once

#include "blas/block_sizes.h"

// Strides count values. A has any strides, so its transpose is free. The rows of B and C are contiguous.
typedef struct {
    int64_t m, n, k;
    const real *a;
    int64_t a_row_stride, a_column_stride;
    const real *b;
    int64_t b_row_stride;
    real *c;
    int64_t c_row_stride;
    bool accumulate;
} gemm_args;

// Runs on the calling thread and reads the operands where they lie: for a task whose operands are in cache.
#define gemm_direct FP_VARIANT(fp_gemm_direct)
void gemm_direct(const gemm_args *args);
