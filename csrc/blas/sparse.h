// A row of a sparse product on the calling thread, for use inside a task.
#pragma once

#include "blas/blas.h"
#include "blas/block_sizes.h"

// Writes row `row` of fp_sparse_product to `out`.
#define multiply_sparse_row FP_VARIANT(fp_multiply_sparse_row)
void multiply_sparse_row(const fp_sparse_job *job, int64_t row, real *out);
