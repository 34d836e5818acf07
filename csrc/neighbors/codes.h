// The lower bound from byte codes, for a packet of queries. sketch.h says what a code is.
#pragma once

#include "neighbors/bounds.h"

enum { PACKET_VECTORS = PACKET / LANES };

typedef struct packet_codes packet_codes;

#define codes_bytes PER_TIER(fp_codes_bytes)
size_t codes_bytes(int64_t width);

// Fills `codes` for the batch's slots from `first` on, at a level that the frame has.
#define prepare_codes PER_TIER(fp_prepare_codes)
void prepare_codes(packet_codes *codes, const batch *b, int64_t first, int level);

// Drops pairs whose images are surely farther apart than their query's `reach`.
// `wanted` is the union of the rows' lanes.
#define filter_by_codes PER_TIER(fp_filter_by_codes)
void filter_by_codes(packet_codes *codes, int64_t leaf_start, const vreal *reach, lane_set wanted,
                     survivors *rows);
