// A small matrix product on the calling thread, for use inside a task, where BLAS must not run.
#pragma once

#include "simd/vector.h"

// C = A B, or C += A B. A is rows x depth with any strides, so a transpose is free; the rows of B and C are
// contiguous. Nothing is packed: keep depth near 256, so that a strip of B stays in the L1 cache.
// Each entry of C is summed in the order of depth, whatever the other sizes.
typedef struct {
    int64_t rows, columns, depth;
    const real *a;
    int64_t a_row_step, a_depth_step;
    const real *b;
    int64_t b_step;
    real *c;
    int64_t c_step;
    bool accumulate;
} product;

#define multiply FP_VARIANT(fp_multiply)
void multiply(const product *p);
