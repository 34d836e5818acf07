// A 64-bit hash of each row of a matrix, to find equal rows without comparing them.
#pragma once

#include "runtime/common.h"

// Equal rows get equal hashes whatever their float type, dense or CSR. -0 equals 0, and NaN equals NaN.
typedef struct {
    const void *values, *indices, *indptr; // dense and C-contiguous, unless `indptr` is set
    fp_dtype dtype;
    bool wide_indices; // int64, not int32
    int64_t n_rows, n_columns;
    const uint64_t *multipliers; // a random odd number for each column
    uint64_t *hashes;
} fp_row_hash_job;

fp_status fp_hash_rows(const fp_row_hash_job *job);
