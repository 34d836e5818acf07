// The cheap lower bounds of a sweep, for a *packet* of queries, one query a lane. They work in float32
// whatever the precision of their caller.
#pragma once

#include "neighbors/batch.h"
#include "neighbors/key.h"
#include "neighbors/shortlist.h"

enum { PACKET = 2 * VECTOR_BYTES / 4 };
typedef uint32_t lane_set;

// Rows of one leaf, by their place in it, each with the queries that may still want it.
typedef struct {
    int count, pairs;
    uint8_t members[FP_SWEEP_LEAF + 16];
    lane_set lanes[FP_SWEEP_LEAF + 16];
} survivors;

// Lists the places of the rows that any of `lanes` wants, and returns how many there are.
#define find_wanted PER_TIER(fp_find_wanted)
int find_wanted(const survivors *rows, lane_set lanes, uint8_t *places);

typedef struct packet_bounds packet_bounds;

#define bounds_bytes PER_TIER(fp_bounds_bytes)
size_t bounds_bytes(const fp_frame *frame);

// Fills `bounds` for the batch's slots from `first` on.
#define prepare_bounds PER_TIER(fp_prepare_bounds)
void prepare_bounds(packet_bounds *bounds, const batch *b, int64_t first);

// Lists at least those rows of the leaf that lie within radii[lane] of a query, in the frame.
#define filter_leaf PER_TIER(fp_filter_leaf)
void filter_leaf(packet_bounds *bounds, int64_t leaf, const float *radii, survivors *out);

// The leaves for the batch's part, those nearest to its queries first, so that radii shrink early.
// Writes each as the row of a neighbor, and returns how many there are.
#define order_leaves PER_TIER(fp_order_leaves)
int64_t order_leaves(const batch *b, neighbor *leaves);
