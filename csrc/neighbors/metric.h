// The metrics, and all that the bounds and searches know of them. Each is the L1 or the L2 distance between
// the rows as they are, or scaled to unit length. A new one takes a name and its traits here, and its exact
// formula in distance.tier.c. A norm other than L1 or L2 would need bounds of its own.
//
// The inner product is no distance, but is bounded through the L2 distance (product_to_radius in distance.h).
// So to sketches and estimates it is FP_EUCLIDEAN.
#pragma once

#include "runtime/dispatch.h"

// INDEX_METRICS in _index/structs.py
typedef enum { FP_EUCLIDEAN, FP_COSINE, FP_MANHATTAN, FP_INNER_PRODUCT } fp_metric;

INLINE bool is_l1(fp_metric metric) { return metric == FP_MANHATTAN; }
INLINE bool has_unit_rows(fp_metric metric) { return metric == FP_COSINE; }
INLINE bool is_product(fp_metric metric) { return metric == FP_INNER_PRODUCT; }

// A distance, scalar or vector, as a reduced distance.
#define TO_REDUCED(distance, l1) ((l1) ? (distance) : (distance) * (distance))

// Calls an inline `function(..., metric)` with the metric of the bounds as a constant.
#define WITH_CONSTANT_METRIC(metric, function, ...)                                                          \
    ((metric) == FP_MANHATTAN ? function(__VA_ARGS__, FP_MANHATTAN)                                          \
     : (metric) == FP_COSINE  ? function(__VA_ARGS__, FP_COSINE)                                             \
                              : function(__VA_ARGS__, FP_EUCLIDEAN))
