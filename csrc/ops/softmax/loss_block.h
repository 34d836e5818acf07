// Cross-entropy and its gradient on the calling thread, for use inside a task. Nothing is checked.
// Both return the sum of weight * loss, and write scale * weight * d loss / d logits to `gradient`.
// A row of weight 0 has zero loss and gradient, whatever it holds.
#pragma once

#include "simd/vector.h"

// Strides count the values from one row to the next. What lies between two rows is neither read nor written.
typedef struct {
    int64_t rows, classes;
    const void *logits;
    int64_t logits_stride;
    real *gradient; // may be NULL, or `logits`
    int64_t gradient_stride;
    const int64_t *labels; // a label outside 0 .. classes - 1 counts as weight 0
    const void *targets;   // distributions, if `labels` is NULL
    int64_t targets_stride;
    const real *weights; // NULL: all 1
    real scale;
    double smoothing;
    real *losses; // if not NULL, gets each row's weight * loss
} loss_block;

#define cross_entropy_block FP_VARIANT(fp_cross_entropy_block)
double cross_entropy_block(const loss_block *block);

// For a block with half-precision arrays, whose rows have no gaps between them.
typedef struct {
    fp_dtype logits, targets;
    // A gradient of the logits' type, or NULL. With one, the block's `gradient` is scratch memory for
    // BATCH_VALUES, or for one row if that is more.
    void *rounded;
} loss_storage;

#define stored_cross_entropy_block FP_VARIANT(fp_stored_cross_entropy_block)
double stored_cross_entropy_block(const loss_block *block, loss_storage storage);

// One score a row, and a target in [0, 1]. All arrays are contiguous.
typedef struct {
    int64_t rows;
    const void *logits, *targets;
    real *gradient;      // may be NULL, or `logits`
    const real *weights; // NULL: all 1
    real scale;
    real *losses; // if not NULL, gets each row's weight * loss
} binary_loss_block;

#define binary_cross_entropy_block FP_VARIANT(fp_binary_cross_entropy_block)
double binary_cross_entropy_block(const binary_loss_block *block, loss_storage storage);
