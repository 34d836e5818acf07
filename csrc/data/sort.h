// Radix sorts of entries. An entry is a bin index in the high half and a row or position in the low half.
#pragma once

#include <string.h>

#include "runtime/common.h"

typedef uint64_t entry;

INLINE entry make_entry(uint64_t bin, int64_t index) { return bin << 32 | (uint64_t)index; }
INLINE uint32_t bin_of(entry item) { return (uint32_t)(item >> 32); }
INLINE uint32_t index_of(entry item) { return (uint32_t)item; }

// Sort keys order as the values do. Both zeros have one key, and every NaN the last.
INLINE uint64_t ordered_key(double value) {
    uint64_t pattern;
    value += 0.0;
    memcpy(&pattern, &value, sizeof pattern);
    return value != value ? UINT64_MAX : pattern ^ (-(pattern >> 63) | 1ull << 63);
}

// Stable, for bins up to `largest`. The indices must ascend. `spare` has room for n entries.
void fp_sort_by_bin(entry *entries, int64_t n, uint32_t largest, entry *spare);

// Fills `entries` with the indices 0 .. n - 1 in the order of their keys, each with the rank of its key among
// the distinct keys as its bin.
fp_status fp_rank_keys(const uint64_t *keys, int64_t n, entry *entries, entry *spare);
