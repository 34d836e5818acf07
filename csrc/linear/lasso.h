// Logistic regression with an L1 penalty, a column at a time. A kernel's dtype is that of its arithmetic and
// of each `void *` array.
#pragma once

#include "linear/linear.h"

// Writes the transpose of a dense Z, without the bias: n_columns x stride, with zeros in the padding.
typedef struct {
    fp_design rows;
    int64_t stride;
    void *out;
} fp_transpose_job;
FP_KERNEL(fp_transpose_design, fp_transpose_job)

// out[k][j] = vectors[k] . columns[j], for dense columns. `out` has rows of columns.n_rows values.
typedef struct {
    fp_matrix columns;
    const void *vectors;
    int64_t n_vectors;
    void *out;
} fp_column_products_job;
FP_KERNEL(fp_column_products, fp_column_products_job)

typedef struct {
    int64_t n_steps, n_sweeps; // Newton steps, and sweeps of coordinate descent
    double value, gap;         // the objective, and an estimate of its height above the minimum
    double typical, mass; // the mean size of a coefficient that is not 0, and the least curvature of a bias
} fp_lasso_result;

// Minimises the weighted cross-entropy + sum(lasso |w| + ridge w^2 / 2) over a *working set* of parameters.
// The others are 0. Arrays over the rows have the padded length `stride`.
typedef struct {
    fp_matrix columns;           // the transpose of Z, of the kernel's dtype. If sparse, with int32 indices
    int64_t n_scores, stride;    // one score: two classes
    const void *weights;         // they sum to 1
    const void *targets;         // n_scores x stride
    const double *lasso, *ridge; // for each column, and then 0 for the bias
    bool has_bias;
    // Ascending positions in `parameters`. With a bias, they include each score's last.
    const int64_t *working_set;
    int64_t n_working;
    double tol; // the gap at which to stop, as a share of the objective
    int64_t max_steps, max_sweeps;
    double *parameters; // n_scores x (n_columns + 1): the start, and the result
    void *residuals;    // n_scores x stride: weight * (probability - target) at the result
    fp_lasso_result *result;
} fp_lasso_job;
FP_KERNEL(fp_lasso_descent, fp_lasso_job)
