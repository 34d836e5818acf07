// The moments and extremes of the columns of a dense matrix, in one pass and in float64.
#pragma once

#include "data/matrix.h"
#include "runtime/dispatch.h"

// Writes 4 x n_columns: the weighted sums of z and of z^2, where z = (x - center) * scale, then the least x
// and the greatest. With a center near the mean, the variance from these sums does not cancel.
typedef struct {
    fp_matrix X; // at least one row
    const double *center, *scale;
    const double *weights; // of the selected rows. NULL: all 1
    double *out;
} fp_moments_job;
FP_TIER_KERNEL(fp_column_moments, fp_moments_job)
