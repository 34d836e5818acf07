// ReLU networks in float32: training with Adam, and prediction.
#pragma once

#include <stdatomic.h>

#include "data/matrix.h"
#include "runtime/dispatch.h"

enum { FP_MAX_LAYERS = 64 };

// The row stride of every matrix of a network.
INLINE int64_t fp_padded_width(int64_t width) { return odd_line_stride(width, sizeof(float)); }

// Layer l is a matrix of sizes[l] + 1 rows, the last of them the biases, and sizes[l + 1] columns that zeros
// pad to fp_padded_width. `parameters` holds the layers end to end.
typedef struct {
    int64_t n_layers;
    const int64_t *sizes;
    float *parameters;
} fp_network;

// The network sees z = (value - center) * factor. An outlier, with |z| beyond the *knee*, is compressed to
// sign(z) * (knee + log1p(log(|z| / knee))). An entry that a CSR row does not store is z = 0.
typedef struct {
    fp_matrix X;
    const double *centers, *factors;
    double knee; // may be infinite
} fp_inputs;

// Writes n_rows x classes logits.
typedef struct {
    fp_network network;
    fp_inputs inputs;
    double *logits;
    atomic_bool *finite; // cleared if a dense row has a z that is NaN or beyond float32
} fp_logits_job;
FP_TIER_KERNEL(fp_network_logits, fp_logits_job)

// Takes a step for each batch of X.selected, in that order. Labels, targets and weights go by stored row.
typedef struct {
    fp_network network;
    fp_inputs inputs;
    const int64_t *labels;
    const float *targets; // distributions, if `labels` is NULL
    const float *weights; // NULL: all 1
    int64_t batch_size;
    int64_t batch_entries; // for CSR inputs, the most that a batch may have
    int64_t steps_before;
    double learning_rate, lam;
    float *means, *squares; // Adam's first and second moments, laid out as the parameters
    // Cache-aligned and zeroed before the first call, and then left alone. If it is NULL, the call only
    // reports the bytes that it needs.
    void *workspace;
    int64_t *workspace_bytes;
    double *loss; // gets the sum of weight * loss, each batch before its step
} fp_train_job;
FP_TIER_KERNEL(fp_train_network, fp_train_job)
