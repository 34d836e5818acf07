// The key of a pair: the float64 number that defines the order of neighbours.
//
//     euclidean   sum (q - x)^2
//     manhattan   sum |q - x|
//     cosine      2 (1 - cos), which is the euclidean key of the normalised rows; 2 if either is zero
//
// A cosine key is computed from reduced rows (fp_length). Those of positive multiples of one vector differ by
// a power of two, which changes no rounding, so multiples tie exactly. Multiples that were themselves rounded
// to float64 come within a chord of 2^-47 of each other, and a key that small is 0.
//
// Sums are pairwise, in the order that docs/neighbors.md gives, without FMA: the same bits on every tier.
#pragma once

#include "neighbors/neighbors.h"
#include "simd/wide.h"

// For a function that is compiled per tier, and called from kernels of either float type.
#define PER_TIER(name) FP_EXPAND_(name, FP_TIER, 32)

INLINE int64_t row_bytes(const fp_rows *rows) { return rows->d * dtype_bytes(rows->dtype); }
INLINE const void *row_at(const fp_rows *rows, int64_t i) {
    return (const char *)rows->values + i * row_bytes(rows);
}

// The hardware takes over once it sees the first lines of a long row being read.
INLINE void prefetch_row(const fp_rows *rows, int64_t i) {
    const char *row = row_at(rows, i);
    for (int64_t at = 0; at < min_i64(row_bytes(rows), 8 * CACHE_LINE); at += CACHE_LINE)
        __builtin_prefetch(row + at);
}

typedef double key_function(const fp_search *search, int64_t query, int64_t row);
#define choose_key PER_TIER(fp_choose_key)
key_function *choose_key(const fp_search *search);

// A distance in the frame that no row with a key up to `key` exceeds in exact arithmetic. A key is within
// 2^-45 of its true value, relatively, apart from squares that underflow (under 2^-1040 in all). For cosine,
// the normalised rows are off by under 2^-46 each, a key of 0 by 2^-47 more, and a key from the dot product
// by 2^-35 relatively.
INLINE float key_to_radius(const fp_search *search, double key) {
    fp_metric metric = search->rows.metric;
    double distance = metric == FP_MANHATTAN ? key : sqrt(key) + (metric == FP_COSINE ? 0x1p-44 : 0x1p-520);
    return (float)(distance * search->frame.scale * (1 + 0x1p-22) + 0x1p-60);
}

// Calls an inline `function(..., dtype, metric)` with those two of `rows` as constants,
// so that it is compiled for each.
#define WITH_CONSTANT_KIND(rows, function, ...)                                                              \
    ((rows)->dtype == FP_FLOAT32 ? WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT32)   \
                                 : WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT64))
#define WITH_CONSTANT_METRIC(metric, function, ...)                                                          \
    ((metric) == FP_EUCLIDEAN ? function(__VA_ARGS__, FP_EUCLIDEAN)                                          \
     : (metric) == FP_COSINE  ? function(__VA_ARGS__, FP_COSINE)                                             \
                              : function(__VA_ARGS__, FP_MANHATTAN))
