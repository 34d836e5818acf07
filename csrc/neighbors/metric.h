// The metrics, and all that the bounds and searches know of them. Each is the L1 or the L2 distance between
// the rows as they are, or scaled to unit length. A new one takes a name and its traits here, and its exact
// formula in distance.tier.c. A norm other than L1 or L2 would need bounds of its own.
#pragma once

#include "runtime/dispatch.h"

typedef enum { FP_EUCLIDEAN, FP_COSINE, FP_MANHATTAN } fp_metric; // METRICS in _index/structs.py

INLINE bool is_l1(fp_metric metric) { return metric == FP_MANHATTAN; }
INLINE bool has_unit_rows(fp_metric metric) { return metric == FP_COSINE; }

// A distance, scalar or vector, as a reduced distance.
#define TO_REDUCED(distance, l1) ((l1) ? (distance) : (distance) * (distance))

// Calls an inline `function(..., dtype, metric)` with those two of `rows` as constants,
// so that it is compiled for each.
#define WITH_CONSTANT_KIND(rows, function, ...)                                                              \
    ((rows)->dtype == FP_FLOAT32 ? WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT32)   \
                                 : WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT64))
#define WITH_CONSTANT_METRIC(metric, function, ...)                                                          \
    ((metric) == FP_EUCLIDEAN ? function(__VA_ARGS__, FP_EUCLIDEAN)                                          \
     : (metric) == FP_COSINE  ? function(__VA_ARGS__, FP_COSINE)                                             \
                              : function(__VA_ARGS__, FP_MANHATTAN))
