// Lossless binning. Each distinct value of a column gets a bin of its own, in rising order, with NaN last.
// Coarse bins, between quantiles, serve to rule out most thresholds of a long column without sorting it.
#pragma once

#include "data/matrix.h"
#include "data/sort.h"

// Binned columns come in groups of GROUP, whose bins for a row lie together: one load fetches them all.
enum { MAX_BINS = 2048, GROUP = 4 };
// With the first, which is empty, and the last, for NaN. A power of two.
enum { COARSE_BINS = 512 };

// A column with few distinct values is binned. Any other is presorted, since its histograms would be empty.
typedef struct {
    int32_t feature;
    uint32_t n_bins;
    uint32_t missing_bin; // n_bins where nothing is missing
    uint16_t *bins;       // binned: each row's bin, GROUP apart
    double *bin_values;   // binned exactly: each bin's value
    uint64_t *edges;      // binned coarsely: each bin's least sort key
    entry *sorted;        // presorted: (bin, row) for all rows, in order
} column;

INLINE uint32_t bin_at(const column *source, int64_t row) { return source->bins[row * GROUP]; }

// Whether a bin of a coarse column can hold two different values.
INLINE bool is_wide_bin(const column *source, int64_t bin) {
    return bin < source->missing_bin && source->edges[bin + 1] - source->edges[bin] > 1;
}

INLINE uint64_t key_at(const fp_matrix *X, const column *source, int64_t row) {
    return ordered_key(matrix_value(X, dense_entry(X, row, source->feature)));
}

INLINE int64_t column_capacity(const fp_matrix *X) { return 3 * round_up(X->n_columns, GROUP); }

typedef struct {
    const fp_matrix *X;
    int64_t min_bins; // a column with no more distinct values than this is binned, however short it is
    // Whether to put off sorting. Each presorted column then has a coarse twin, and its `sorted` is only
    // room, in which NaN is to get the bin UINT32_MAX.
    bool coarse;
    uint16_t *bins;  // n_rows for twice the columns, rounded up to groups
    column *columns; // zeroed, of column_capacity
} fp_binning_job;

typedef struct {
    int64_t exact, coarse, presorted;
} column_counts;

// Fills `columns` with the three kinds in the order of `counts`. Constant columns are left out, or fill up
// groups. n_bins rises within a group, and from one exact group's last to the next's. The caller frees
// `bin_values`, `edges` and `sorted` over the whole capacity, also after a failure.
fp_status fp_bin_columns(const fp_binning_job *job, column_counts *counts);

// Writes a coarse twin of each of n columns, after any constant ones that fill up the first group.
fp_status fp_bin_coarsely(const fp_matrix *X, const column *originals, int64_t n, uint16_t *bins,
                          column *twins);
