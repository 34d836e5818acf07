// A step of training is two parallel loops. The first (train.tier.c) takes *slices* of the batch's rows
// forward and back. The second (update.tier.c) takes blocks of the weights: it sums a block's gradient over
// the batch, and applies it while it is in cache. No two tasks add to the same sum, so threads change no bit.
#pragma once

#include "mlp/layers.h"

// A CSR batch by columns: a linked list of entries for each feature. Entry 0 ends a list.
typedef struct {
    int64_t next;
    int32_t row;
    float value;
} batch_entry;

typedef struct {
    batch_entry *entries;
    int64_t *heads, *last_steps;   // by feature: its first entry, and the last step that updated it
    int64_t *features, n_features; // those in the batch, the bias among them
} batch_columns;

typedef struct {
    const fp_train_job *job;
    layer layers[FP_MAX_LAYERS];
    float *deltas[FP_MAX_LAYERS];     // d loss / d out, before the ReLU; laid out as `out`
    float *transposed[FP_MAX_LAYERS]; // n_out x in_stride: the weights without the biases, from layer 1 on
    batch_columns *columns;
    bool is_small; // too little work in a step to share out
    // The batch:
    const int64_t *rows;
    int64_t n_rows, n_next_rows, step; // steps count from 1
} training;

#define update_weights FP_VARIANT(fp_update_weights)
fp_status update_weights(const training *state);

// Copies a block of layer l's weights to `transposed`, the B of backpropagation's GEMM.
INLINE void transpose_weights(const training *state, int64_t l, int64_t first_in, int64_t end_in,
                              int64_t first_out, int64_t end_out) {
    const layer *at = &state->layers[l];
    for (int64_t j = first_out; j < end_out; j++)
        for (int64_t i = first_in; i < min_i64(end_in, at->n_in); i++)
            state->transposed[l][j * at->in_stride + i] = at->weights[i * at->weight_stride + j];
}
