// General matrix multiplication (GEMM) on the calling thread, for use inside a task: C = A B or C += A B,
// where A is m x k, B is k x n and C is m x n. `fp_gemm` in blas.h shares the same work among the pool.
// Each entry of C is one chain of multiply-adds in the order of k, so every route gives the same bits.
#pragma once

#include "blas/blas.h"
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

// Reads the operands where they lie, for any k. It is the quickest route while they are in cache.
#define gemm_direct FP_VARIANT(fp_gemm_direct)
void gemm_direct(const gemm_args *args);

// For operands of any size, layout and storage type. It packs them, where that pays, into cache-aligned
// `scratch` of gemm_scratch_bytes(job). It fails only if it is interrupted.
#define gemm FP_VARIANT(fp_gemm_serial)
fp_status gemm(const fp_gemm_job *job, void *scratch);
#define gemm_scratch_bytes FP_VARIANT(fp_gemm_scratch_bytes)
size_t gemm_scratch_bytes(const fp_gemm_job *job);

// The part of a matrix from entry (row, column) on.
INLINE fp_operand operand_from(fp_operand x, int64_t row, int64_t column) {
    x.values =
        (const char *)x.values + (row * x.row_stride + column * x.column_stride) * dtype_bytes(x.dtype);
    return x;
}

// The part of a product that takes at most `count` values of k from `first`. It adds to the parts before it.
INLINE gemm_args k_block(gemm_args p, int64_t first, int64_t count) {
    p.a += first * p.a_column_stride;
    p.b += first * p.b_row_stride;
    p.k = min_i64(count, p.k - first);
    p.accumulate |= first > 0;
    return p;
}

// The part of a product that gives at most `count` rows of C from `first`.
INLINE gemm_args m_block(gemm_args p, int64_t first, int64_t count) {
    p.a += first * p.a_row_stride;
    p.c += first * p.c_row_stride;
    p.m = min_i64(count, p.m - first);
    return p;
}
