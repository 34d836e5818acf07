// The cross-entropy of a *chunk* of rows whose logits come a *block* of classes at a time. A block is stored
// transposed, a class after another, so each row has a SIMD lane. ops/softmax/cross_entropy.h has the
// formulas.
#pragma once

#include "blas/block_sizes.h"
#include "ops/head/head.h"

// Each is the k of one product and the m or n of the other two, so both are at most KC. A block is whole
// tiles and an even number of classes, and takes a quarter of a 1 MB cache.
enum { CHUNK_ROWS = 1024 / sizeof(real), BLOCK_CLASSES = 240 };

// Lanes past the chunk's last row may be read and written, and mean nothing.
typedef real per_lane[CHUNK_ROWS];

typedef struct {
    int64_t first, classes;
    real *values; // classes x chunk.stride
} class_block;

// What a block says of each row. The *dense* part of a target is a soft target and the smoothing.
typedef struct {
    per_lane max, rest;
    per_lane unmasked, unmasked_gap; // the number of logits above -inf, and their sum of (max - logit)
    per_lane mass, mass_gap;         // the sums of the soft target t, and of t (max - logit)
} block_summary;

// The same for all blocks so far, and for one row.
typedef struct {
    double max, rest, unmasked, unmasked_gap, mass, mass_gap;
} row_summary;

typedef struct {
    const fp_head_job *job;
    int64_t rows, stride;       // the stride is `rows` padded to whole panels
    int64_t source[CHUNK_ROWS]; // each row's number in the job; rows of weight 0 join no chunk
    int64_t labels[CHUNK_ROWS];
    per_lane weight, label_logit;
    row_summary summaries[CHUNK_ROWS];
    // The gradient is weight * (exp(logit - max) * scale - target), and `label_gradient` at the label.
    per_lane max, scale, spread, label_gradient;
} chunk;

// Adds the bias to a block's logits.
#define add_bias FP_VARIANT(fp_head_add_bias)
void add_bias(const chunk *c, class_block block);

// Also notes the logits of the labels that lie in this block.
#define summarize_block FP_VARIANT(fp_head_summarize_block)
void summarize_block(chunk *c, class_block block, block_summary *summary);

// Adds `count` blocks, in order, to the summary of one row.
#define merge_summaries FP_VARIANT(fp_head_merge_summaries)
void merge_summaries(chunk *c, int64_t row, const block_summary *blocks, int64_t count);

// Once all blocks are merged: returns the row's weighted loss, and sets the terms of its gradient.
#define finish_row FP_VARIANT(fp_head_finish_row)
double finish_row(chunk *c, int64_t row);

// Writes the gradient for a block's logits in their layout, and adds it to d_bias if that is wanted.
#define block_gradient FP_VARIANT(fp_head_block_gradient)
void block_gradient(const chunk *c, class_block block, real *gradient);
