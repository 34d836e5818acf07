// Linear algebra on the thread pool. A BLAS library would do most of it, but its idle threads spin against
// the pool's, and its results vary with their number. A kernel's dtype is the type that it computes in, and
// that of each `void *` array unless stated.
#pragma once

#include "data/matrix.h"
#include "runtime/dispatch.h"

// *Padded* lengths are multiples of this, which whole vectors fill on every tier.
enum { FP_PADDING = 16 };

// A dense matrix stored as `dtype`. Entry (i, j) is values[i * row_stride + j * column_stride], so swapping
// the strides transposes it. Only a kernel that computes in float32 reads half precision.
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

// out = factor * A B, where A is the CSR matrix X with each feature times its `scale` (see data/scaled.h).
// B and `out` have contiguous rows of n values.
typedef struct {
    fp_matrix X;
    const void *scale;
    bool transposed; // the features are the rows of X, not its columns
    bool squared;    // each entry of A is squared
    const void *b;
    int64_t n;
    double factor;
    void *out;
} fp_sparse_job;
FP_KERNEL(fp_sparse_product, fp_sparse_job)

// `count` symmetric matrices of `order` rows, each in the upper triangle of a padded size x size array.
typedef struct {
    void *values;
    int64_t count, order, size;
} fp_blocks;

// Replaces each block A by its Cholesky factor U, U' U = A + diag(ridge), with U's diagonal inverted. The
// diagonal is first raised by the share `damping` of itself, so that a singular block has a factor too.
typedef struct {
    fp_blocks blocks;
    const void *ridge;
    double damping;
    double *least_pivots; // for each block, as a share of its diagonal entry
} fp_cholesky_job;
FP_KERNEL(fp_cholesky, fp_cholesky_job)

// Solves U' U x = b for each factor U. Column i of the order x count `vector` is the b of factor i.
typedef struct {
    fp_blocks factors;
    const void *vector;
    void *out;
} fp_solve_job;
FP_KERNEL(fp_solve_blocks, fp_solve_job)
