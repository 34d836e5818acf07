// The solver's work on parameter vectors and Hessians. BLAS would do most of it, but its idle threads spin
// against the pool, and its results vary with their number.
#pragma once

#include "runtime/dispatch.h"

// products[i][j] = left[i] . right[j]
typedef struct {
    const void **left, **right;
    int64_t n_left, n_right, length;
    double *products;
} fp_dots_job;
FP_KERNEL(fp_dots, fp_dots_job)

// out = the sum of factors[i] * vectors[i]
typedef struct {
    const void **vectors;
    const double *factors;
    int64_t n_vectors, length;
    void *out;
} fp_combine_job;
FP_KERNEL(fp_combine, fp_combine_job)

// Adds the gradient of sum(ridge[row] * parameters[row]^2) / 2, and gives its value.
typedef struct {
    const void *parameters, *ridge;
    int64_t n_rows, width;
    void *gradient;
    double *value;
} fp_ridge_job;
FP_KERNEL(fp_add_ridge, fp_ridge_job)

// Solves for a Hessian that is diagonal once each score's features are centred on their own `means`.
// All arrays are n_rows x width, with the intercepts last; their means are 0.
typedef struct {
    const void *means, *inverse_diagonal, *vector;
    int64_t n_rows, width;
    bool sum_to_zero; // subtract each row's mean from the result
    void *out;
} fp_diagonal_job;
FP_KERNEL(fp_solve_diagonal, fp_diagonal_job)

// Symmetric matrices of `order` rows, each in the upper triangle of a padded size x size array.
typedef struct {
    void *values;
    int64_t count, order, size;
} fp_blocks;

// Replaces each block A by U, where U' U = A + diag(ridge), and U's diagonal by its reciprocal. The
// diagonal is first raised by the share `damping` of itself, so that a singular block has a factor too.
typedef struct {
    fp_blocks blocks;
    const void *ridge;
    double damping;
    double *least_pivots; // for each block, as a share of its diagonal entry
} fp_cholesky_job;
FP_KERNEL(fp_cholesky, fp_cholesky_job)

// Solves column i of the order x count `vector` with factor i.
typedef struct {
    fp_blocks factors;
    const void *vector;
    void *out;
} fp_solve_job;
FP_KERNEL(fp_solve_blocks, fp_solve_job)

// Sweeps of coordinate descent on a quadratic plus sum(lasso * |point|), for one block filled on both sides.
// It moves `point`, and keeps `slope` the gradient of the quadratic there. Arrays are padded.
typedef struct {
    fp_blocks hessian;
    const void *lasso;
    int64_t n_sweeps;
    void *point, *slope;
} fp_descent_job;
FP_KERNEL(fp_coordinate_descent, fp_descent_job)
