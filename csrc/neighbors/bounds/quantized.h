// The lower bound from quantized vectors (fp_quantized_terms in neighbors.h), for a query block.
#pragma once

#include "neighbors/bounds/filter.h"

enum { BLOCK_VECTORS = QUERY_BLOCK / LANES };

typedef struct quantized_block quantized_block;

#define quantized_block_bytes PER_TIER(fp_quantized_block_bytes)
size_t quantized_block_bytes(int64_t width);

// Fills `quantized` for the batch's slots from `first` on, at a level that the transform has.
#define prepare_quantized PER_TIER(fp_prepare_quantized)
void prepare_quantized(quantized_block *quantized, const batch *b, int64_t first, int level);

// Drops pairs whose images are surely farther apart than their query's `image_radius`.
// `wanted` is the union of the rows' lanes.
#define filter_by_quantized PER_TIER(fp_filter_by_quantized)
void filter_by_quantized(quantized_block *quantized, int64_t leaf_start, const vreal *image_radius,
                         lane_set wanted, survivors *rows);
