// GEMM for a dense A with many zeros: inactive ReLU units, their deltas, and the blanks in the inputs.
// With a finite B, skipping a zero changes no bit of a sum, so each function is free to choose.
// In both, n is a multiple of LANES, and so is the padded length of A's contiguous axis.
#pragma once

#include "blas/gemm.h"
#include "runtime/lookahead.h"

// Skipping takes one row of C at a time. It pays once that fills enough registers to keep the FMA units busy.
enum { MIN_SKIPPING_COLUMNS = 6 * LANES };

// For a_column_stride = 1. It skips zeros if a sample of rows shows enough of them.
#define gemm_skipping_zeros FP_VARIANT(fp_gemm_skipping_zeros)
void gemm_skipping_zeros(gemm_args p);

// For a_row_stride = 1. It always skips zeros, and meanwhile prefetches `ahead`.
#define gemm_skipping_zeros_transposed FP_VARIANT(fp_gemm_skipping_zeros_transposed)
void gemm_skipping_zeros_transposed(gemm_args p, lookahead *ahead);
