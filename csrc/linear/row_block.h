// A block of rows that stays in cache from its scores to its share of the gradient. Scores are stored by
// class, so each lane works on a row of its own, and no lane is idle for any number of classes.
#pragma once

#include "linear/rows.h"

typedef struct {
    const fp_design *Z;
    int64_t n_scores;
    int64_t capacity;      // in rows
    int64_t first, n_rows; // the rows that it holds
    int64_t z_stride;
    real *z;       // capacity x z_stride, for dense rows
    real *scores;  // n_scores x capacity
    real *scratch; // a panel of transposed rows, or n_scores vectors
    lookahead ahead;
    int64_t lines_per_row; // cache lines of a stored row, or 0 if the next rows are not prefetched
} row_block;

// Lays out an empty block in `memory`.
#define allocate_block FP_VARIANT(fp_allocate_block)
row_block allocate_block(const fp_design *Z, int64_t n_scores, arena *memory);

// Takes the next rows from `first`, and starts to prefetch those that follow, up to `end`.
#define load_block FP_VARIANT(fp_load_block)
void load_block(row_block *block, int64_t first, int64_t end);

// The scores of the rows, up to a whole vector of them.
#define score_block FP_VARIANT(fp_score_block)
void score_block(row_block *block, const real *coefficients, const real *intercepts);

// sums += factors z, for `count` rows of factors laid out like the scores. `sums` is count x z_stride.
#define add_weighted_rows FP_VARIANT(fp_add_weighted_rows)
void add_weighted_rows(row_block *block, const real *factors, int64_t count, real *sums);
