// Lossless binning. Each distinct value of a column gets a bin of its own, in rising order, with NaN last.
#pragma once

#include "data/matrix.h"
#include "data/sort.h"

// Binned columns come in groups of GROUP, whose bins for a row lie together: one load fetches them all.
enum { MAX_BINS = 2048, GROUP = 4 };

// A column with few distinct values is binned. Any other is presorted, since its histograms would be empty.
typedef struct {
    int32_t feature;
    uint32_t n_bins;
    uint32_t missing_bin; // n_bins where nothing is missing
    uint16_t *bins;       // binned: each row's bin, GROUP apart
    double *bin_values;   // binned: each bin's value
    entry *sorted;        // presorted: (bin, row) for all rows, in order
} column;

INLINE uint32_t bin_at(const column *source, int64_t row) { return source->bins[row * GROUP]; }

INLINE int64_t column_capacity(const fp_matrix *X) { return 2 * round_up(X->n_columns, GROUP); }

// Fills the zeroed `columns` with the binned ones and then the presorted ones, and counts both. Constant
// columns are left out, or fill up groups. n_bins rises within a group, and from one group's last to the
// next's. The caller frees `bin_values` and `sorted` over the whole capacity, also after a failure.
fp_status fp_bin_columns(const fp_matrix *X, uint16_t *bins, column *columns, int64_t *n_binned,
                         int64_t *n_presorted);
