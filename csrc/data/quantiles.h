// Quantile binning into bytes. A column is cut at rising *edges*, and a value's bin is the number of edges
// below it. NaN has the bin after the last, n_edges + 1.
#pragma once

#include "data/matrix.h"
#include "runtime/dispatch.h"
#include "runtime/random.h"

enum { MAX_EDGES = 254, TILE_ROWS = 256 };

typedef struct {
    int64_t n_columns;
    const int64_t *columns; // the column of X behind each
    const int64_t *starts;  // column j has the edges from starts[j] up to starts[j + 1]
    const double *edges;
} fp_binning;

INLINE int edge_count(const fp_binning *binning, int64_t column) {
    return (int)(binning->starts[column + 1] - binning->starts[column]);
}

// Row i of a stratified sample: one random row from each of n_sampled equal runs.
INLINE int64_t sampled_row(int64_t n_rows, int64_t n_sampled, int64_t i) {
    int64_t start = n_rows * i / n_sampled, end = n_rows * (i + 1) / n_sampled;
    return start + random_below(mix_bits((uint64_t)i), end - start);
}

// Writes each column's edges to its row of MAX_EDGES in `edges`. They lie midway between values, and give
// the bins about equal weight, or each value a bin if there are few. They come from n_sampled rows and the
// columns' extremes. `weights` may be NULL.
fp_status fp_quantile_edges(const fp_matrix *X, const double *weights, int64_t n_sampled, double *edges,
                            int64_t *n_edges);

// Bins n_rows <= stride rows of a dense X, from `first` on. Column j goes to tile + j * stride, padded with
// 0.
void fp_bin_few_rows(const fp_binning *binning, const fp_matrix *X, int64_t first, int64_t n_rows,
                     int64_t stride, uint8_t *tile);

// The same with a stride of TILE_ROWS, and quicker for more than a few rows. Call it with the dtype of X.
typedef struct {
    const fp_binning *binning;
    const fp_matrix *X;
    int64_t first, n_rows;
    uint8_t *tile;
} fp_tile_job;
FP_KERNEL(fp_bin_tile, fp_tile_job)
