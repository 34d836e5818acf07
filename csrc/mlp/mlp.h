// ReLU networks in float32: training with Adam, and prediction.
#pragma once

#include "runtime/dispatch.h"

enum { FP_MAX_LAYERS = 64 };

// Rows of a matrix start an odd number of cache lines apart, so that a column spreads over the cache's sets.
INLINE int64_t fp_padded_width(int64_t width) { return (ceil_div(width, 16) | 1) * 16; }

// Layer l is a matrix of sizes[l] + 1 rows, the last of them the biases, and sizes[l + 1] columns that zeros
// pad to fp_padded_width. `parameters` holds the layers end to end.
typedef struct {
    int64_t n_layers;
    const int64_t *sizes;
    float *parameters;
} fp_network;

// C-contiguous rows, or with `indptr` CSR rows. The network sees z = (value - center) * factor, and beyond
// the knee sign(z) * (knee + log1p(log(|z| / knee))). An entry that a CSR row does not store is z = 0.
typedef struct {
    const void *values, *indices, *indptr;
    fp_dtype dtype;
    bool wide_indices; // int64, not int32
    const double *centers, *factors;
    double knee; // may be infinite
} fp_inputs;

// Writes n_rows x classes logits: for `rows`, or without them for the first n_rows.
typedef struct {
    fp_network network;
    fp_inputs inputs;
    const int64_t *rows;
    int64_t n_rows;
    double *logits;
} fp_logits_job;
FP_TIER_KERNEL(fp_network_logits, fp_logits_job)

// Takes a step for each batch of `rows`.
typedef struct {
    fp_network network;
    fp_inputs inputs;
    const int64_t *labels;
    const float *targets; // distributions, if `labels` is NULL
    const float *weights; // NULL: all 1
    const int64_t *rows;
    int64_t n_rows, batch_size;
    int64_t batch_entries; // for CSR inputs, the most that a batch may have
    int64_t steps_before;
    double learning_rate, lam;
    float *means, *squares; // Adam's moments, laid out as the parameters
    // Cache-aligned and zeroed before the first call, and then left alone. If it is NULL, the call only
    // reports the bytes that it needs.
    void *workspace;
    int64_t *workspace_bytes;
    double *loss; // gets the sum of weight * loss, each batch before its step
} fp_train_job;
FP_TIER_KERNEL(fp_train_network, fp_train_job)

// Writes n_parts x 4 x n_columns. For each part of the rows: the sums of x - x0 and of its square, where x0
// is the first row of all, then the least x and the greatest.
typedef struct {
    const void *values;
    int64_t n_rows, n_columns, n_parts;
    double *summaries;
} fp_summary_job;
FP_KERNEL(fp_summarize_columns, fp_summary_job)
