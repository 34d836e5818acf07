// A 64-bit hash of each row of a matrix, to find equal rows without comparing them.
#pragma once

#include "data/matrix.h"

// Equal rows get equal hashes whatever their float type, dense or CSR. -0 equals 0, and NaN equals NaN.
// `multipliers` has a random odd number for each column.
fp_status fp_hash_rows(const fp_matrix *X, const uint64_t *multipliers, uint64_t *hashes);
