// Logistic regression: the passes over the rows. docs/logistic.md says how the solver uses them.
//
// The kernels see each row as z = (x - center) * scale, followed by the constant `bias`. The parameters are
// (n_columns + 1) x n_scores. A kernel's dtype is that of its arithmetic and of each `void *` array unless
// stated; the stored rows may have the other.
#pragma once

#include "blas/blas.h"

// The design matrix Z, whose rows z are made from those of X as they are read.
typedef struct {
    fp_matrix X;
    // float32 if both the values and the arithmetic are, else float64. NULL: the rows as stored.
    // Sparse rows are not centred.
    const void *center, *scale;
    double bias;
} fp_design;

// A *shard*: training rows, their labels, and what the passes keep for each. Arrays over the rows have the
// padded length `stride`. Those with a value for each score are n_scores x stride, so that a vector holds one
// score of several rows.
typedef struct {
    fp_design rows;
    int64_t n_scores, stride; // one score: two classes
    const void *weights;      // 0 in the padding
    const void *labels;       // class numbers as floats, or NULL
    const void *soft_labels;  // without `labels`: n_classes x stride
    void *probabilities;      // n_scores x stride; for one score, that of the less likely class
    void *leverage;           // 1 + |z|^2: how strongly a row can act on the Hessian
} fp_shard;

// The weighted cross-entropy and its gradient, summed over the rows and times `factor`. It also writes the
// shard's probabilities. A row's smoothed target is (1 - sum(prior)) * label + prior, and its *residuals* are
// weight * (probabilities - target). The gradient is Z' residuals. Sparse rows give only its last row, and
// the residuals, from which fp_sparse_product makes the rest.
typedef struct {
    fp_shard shard;
    const void *parameters;
    const void *prior; // n_classes
    double factor;
    double *loss;
    void *gradient;  // NULL: only the loss
    void *residuals; // stored rows x n_scores, without the factor
    // For dense rows and with `gradient`, or NULL: the weighted sums of z and z^2, (n_columns + 1) x 2, and
    // the shard's leverage. They cost little while the rows are in cache, and spare a fit a pass of its own.
    void *moments;
} fp_linear_loss_job;
FP_KERNEL(fp_linear_loss, fp_linear_loss_job)

// Sums of z and z^2, weighted by each score's curvature: (n_columns + 1) x 2 x n_scores. Sparse rows give
// only the n_scores sums of the bias, and their curvatures as `residuals` above.
typedef struct {
    fp_shard shard;
    double factor;
    void *sums, *curvatures;
} fp_curvature_job;
FP_KERNEL(fp_curvature_sums, fp_curvature_job)

// Estimates the Hessian from about `n_samples` rows; it is exact if those are all. The result is one matrix
// over all parameters if `coupled`, else the upper triangle of a diagonal block for each score.
typedef struct {
    fp_shard shard;
    int64_t n_samples;
    bool coupled;
    double factor;
    void *blocks; // each size x size
    int64_t size; // padded
} fp_hessian_job;
FP_KERNEL(fp_sampled_hessian, fp_hessian_job)

// These two take all the stored rows, dense and without the bias, and a float64 center and scale.

// Adds the Gram matrix Z Z' to the upper triangle of `gram`, which is size x size and padded.
typedef struct {
    fp_design rows;
    void *gram;
    int64_t size;
} fp_gram_job;
FP_KERNEL(fp_row_gram, fp_gram_job)

// out = factors Z, for count x n_rows factors.
typedef struct {
    fp_design rows;
    const void *factors;
    int64_t count;
    void *out;
} fp_mix_job;
FP_KERNEL(fp_mix_rows, fp_mix_job)

// The scores of the rows as stored, or their log-probabilities: n_rows x n_outputs.
typedef struct {
    fp_design rows;
    const void *coefficients, *intercepts; // n_columns x n_scores, and n_scores
    int64_t n_scores, n_outputs;           // one score may give the log-probabilities of two classes
    bool normalize;
    void *out;
} fp_predict_job;
FP_KERNEL(fp_linear_predict, fp_predict_job)
