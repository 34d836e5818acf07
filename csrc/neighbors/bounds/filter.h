// Filters a leaf by the cheap lower bounds, for a query block: two vectors of queries, one query a SIMD lane.
// The bounds are float32 whatever the precision of their caller.
#pragma once

#include "neighbors/batch.h"
#include "neighbors/distance.h"
#include "neighbors/topk_buffer.h"

enum { QUERY_BLOCK = 2 * VECTOR_BYTES / 4 };
typedef uint32_t lane_set; // a bit for each query of a block

// The rows of one leaf that no bound has ruled out yet: members[i] is a row's place in the leaf, and lanes[i]
// the queries that it may still be near. `pairs` counts all their bits. The 16 are padding for whole vectors.
typedef struct {
    int count, pairs;
    uint8_t members[FP_SCAN_LEAF + 16];
    lane_set lanes[FP_SCAN_LEAF + 16];
} survivors;

// Lists the rows that any of `lanes` wants, and returns how many there are. `sets`, unless it is NULL, gets
// which of `lanes` want each. Both have room for a leaf, and may be the arrays of `rows`.
#define list_wanted PER_TIER(fp_list_wanted)
int list_wanted(const survivors *rows, lane_set lanes, uint8_t *members, lane_set *sets);

typedef struct block_bounds block_bounds;

#define bounds_bytes PER_TIER(fp_bounds_bytes)
size_t bounds_bytes(const fp_transform *transform);

// Fills `bounds` for the batch's slots from `first` on.
#define prepare_bounds PER_TIER(fp_prepare_bounds)
void prepare_bounds(block_bounds *bounds, const batch *b, int64_t first);

// Lists at least those allowed rows of the leaf that lie within radii[lane] of a query, after the transform.
#define filter_leaf PER_TIER(fp_filter_leaf)
void filter_leaf(block_bounds *bounds, int64_t leaf, const float *radii, survivors *out);

// The leaves for the batch's part, those nearest to its queries first, so that radii shrink early.
// Writes each as the row of a neighbor, and returns how many there are.
#define order_leaves PER_TIER(fp_order_leaves)
int64_t order_leaves(const batch *b, neighbor *leaves);
