// The training rows as bytes, with exclusive feature bundling (Ke et al., 2017): columns of which no row has
// two outside bin 0, such as one-hot columns, share one byte. Nothing is lost, since conflicts are not
// allowed.
#pragma once

#include "boosting/boosting.h"

// The values of a bundle's byte are its *slots* in a histogram. A column alone has a slot for each bin. In a
// shared bundle, slot 0 stands for bin 0 of all the columns, and none of them has a missing value.
typedef struct {
    int32_t column, bundle;
    int32_t offset; // bin b > 0 is the byte offset + b
    int32_t n_bins; // without that of NaN
    bool is_shared;
} feature;

typedef struct {
    int64_t n_bundles;
    feature *features;                   // in the order of their bundles
    int64_t *first_feature, *first_slot; // for each bundle, and one past the last
    const uint8_t *by_row;               // (n_padded, n_bundles)
    uint8_t *by_bundle;                  // the transpose, kept only if the bundles are few
} bundled_rows;

// Where a column begins in a histogram without bundles, in which each has all its bins, and that of NaN.
INLINE int64_t column_slot(const fp_binning *binning, int64_t column) {
    return binning->starts[column] + 2 * column;
}

fp_status fp_bundle_rows(const fp_boosting *problem, bundled_rows *rows);
void fp_free_bundled_rows(bundled_rows *rows);
