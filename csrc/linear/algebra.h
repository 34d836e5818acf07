// The logistic solver's work on parameter vectors and Hessians. blas/blas.h has the general linear algebra.
#pragma once

#include "blas/blas.h"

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

// Solves H out = vector for a Hessian that is diagonal once each score's features are centred on their own
// `means`: out[j] = (vector[j] - means[j] * vector[last]) / diagonal[j], and then out[last] -= means . out.
// All arrays are n_rows x width, with the intercepts last; their means are 0.
typedef struct {
    const void *means, *inverse_diagonal, *vector;
    int64_t n_rows, width;
    bool sum_to_zero; // subtract each row's mean from the result
    void *out;
} fp_diagonal_job;
FP_KERNEL(fp_solve_diagonal, fp_diagonal_job)

// Cyclic coordinate descent on a quadratic plus sum(lasso * |point|), for one Hessian filled on both sides.
// It moves `point`, and keeps `slope` the gradient of the quadratic there. Arrays are padded.
typedef struct {
    fp_blocks hessian;
    const void *lasso;
    int64_t n_sweeps;
    void *point, *slope;
} fp_descent_job;
FP_KERNEL(fp_coordinate_descent, fp_descent_job)
