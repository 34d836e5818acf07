// Logistic regression: the passes over the rows. docs/logistic.md says how the solver uses them.
//
// The kernels see each row as z = (x - center) * scale, followed by the constant `bias`. The parameters are
// (n_columns + 1) x n_scores. A kernel's dtype is that of its arithmetic and of each `void *` array unless
// stated; the stored rows may have the other.
#pragma once

#include "runtime/dispatch.h"

// Padded lengths are multiples of this, which whole vectors fill on every tier.
enum { FP_LINEAR_PADDING = 16 };

typedef struct {
    int64_t n_rows, n_columns;
    const void *values;
    int64_t n_values;
    fp_dtype dtype;
    const void *columns, *starts; // compressed sparse rows, or NULL for dense ones
    bool wide_indices;            // int64 rather than int32
    const int64_t *selected;      // the stored position of each row; NULL: the first n_rows
    // float32 if both the values and the arithmetic are, else float64. NULL: the rows as stored.
    // Sparse rows are not centred.
    const void *center, *scale;
    double bias;
} fp_features;

// Arrays over the rows have the padded length `stride`. Those with a value for each score are
// n_scores x stride, so that a vector holds one score of several rows.
typedef struct {
    fp_features rows;
    int64_t n_scores, stride; // one score: two classes
    const void *weights;      // 0 in the padding
    const void *labels;       // class numbers as floats, or NULL
    const void *soft_labels;  // without `labels`: n_classes x stride
    void *probabilities;      // n_scores x stride; for one score, that of the less likely class
    void *leverage;           // 1 + |z|^2
} fp_shard;

// Writes factor * (the weighted sums below), and the shard's probabilities. A row's target is
// (1 - sum(prior)) * label + prior. Dense rows give `gradient`. Sparse rows give its last row, and the
// `residuals` whose product with the transposed rows is the rest.
typedef struct {
    fp_shard shard;
    const void *parameters; // NULL: only the moments
    const void *prior;      // n_classes
    double factor;
    double *loss;
    void *gradient;  // NULL: only the loss
    void *residuals; // stored rows x n_scores, without the factor
    void *moments;   // for dense rows, or NULL: of z and z^2, (n_columns + 1) x 2. Also writes the leverage.
} fp_linear_loss_job;
FP_KERNEL(fp_linear_loss, fp_linear_loss_job)

// Sums of z and z^2 under each score's curvature: (n_columns + 1) x 2 x n_scores. Sparse rows give only the
// n_scores sums of the bias, and their curvatures as `residuals` above.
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

// out = factor * Z table for sparse rows without the bias, or with each entry of Z squared.
typedef struct {
    fp_features rows;
    bool transposed; // `rows` holds the columns of X, so `scale` has an entry for each of its rows
    bool squared;
    const void *table;
    int64_t width;
    double factor;
    void *out;
} fp_sparse_job;
FP_KERNEL(fp_sparse_product, fp_sparse_job)

// These two take all the stored rows, dense and without the bias, and a float64 center and scale.

// Adds Z Z' to the upper triangle of `gram`, which is size x size and padded.
typedef struct {
    fp_features rows;
    void *gram;
    int64_t size;
} fp_gram_job;
FP_KERNEL(fp_row_gram, fp_gram_job)

// out = factors Z, for count x n_rows factors.
typedef struct {
    fp_features rows;
    const void *factors;
    int64_t count;
    void *out;
} fp_mix_job;
FP_KERNEL(fp_mix_rows, fp_mix_job)

// The scores of the rows as stored, or their log-probabilities: n_rows x n_outputs.
typedef struct {
    fp_features rows;
    const void *coefficients, *intercepts; // n_columns x n_scores, and n_scores
    int64_t n_scores, n_outputs;           // one score may give the log-probabilities of two classes
    bool normalize;
    void *out;
} fp_predict_job;
FP_KERNEL(fp_linear_predict, fp_predict_job)
