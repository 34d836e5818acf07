// Applies a split to one row's bin, or to a vector of them.
#pragma once

#include "boosting/boosting.h"
#include "simd/byte_lanes.h"

INLINE bool goes_right(const fp_split *split, uint8_t bin) {
    if (split->is_categorical) return split->set[bin / 8] >> bin % 8 & 1;
    return (uint8_t)(bin - split->first) <= (uint8_t)(split->last - split->first);
}

// `is_categorical` is the split's own. It comes apart so that a caller can take the branch out of its loop.
INLINE vbyte going_right(const fp_split *split, bool is_categorical, vbyte bins) {
    if (is_categorical) return b_in_set(split->set, bins);
    return (vbyte)(bins - split->first <= (uint8_t)(split->last - split->first));
}

// A new leaf's number is above all the others, so a maximum does the work of a select.
INLINE vbyte move_rows(vbyte leaves, vbyte moving, uint8_t new_leaf) {
    return b_max(leaves, moving & b_splat(new_leaf));
}
