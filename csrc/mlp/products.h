// Products whose left factor has many zeros: idle ReLU units, their errors, and the blanks in the inputs.
// Skipping a zero changes no bit of a sum, so each function is free to choose.
#pragma once

#include "blas/gemm.h"
#include "runtime/lookahead.h"

// Skipping pays once a row of C fills enough registers to keep the FMA units busy.
enum { LEAST_SKIPPING_COLUMNS = 6 * LANES };

// In all of these, `columns` is a multiple of LANES, and so is the padded length of A's contiguous axis.

// `multiply` for any depth.
#define multiply_deep FP_VARIANT(fp_multiply_deep)
void multiply_deep(gemm_args p);

// For a_depth_step = 1. It skips zeros if a sample shows enough of them.
#define multiply_rows FP_VARIANT(fp_multiply_rows)
void multiply_rows(gemm_args p);

// For a_row_step = 1. It always skips zeros, and meanwhile fetches `ahead`.
#define multiply_transposed FP_VARIANT(fp_multiply_transposed)
void multiply_transposed(gemm_args p, lookahead *ahead);
