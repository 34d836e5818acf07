// Why a sketch gives lower bounds, and the limits and rounding errors that building and testing it agree on.
//
// Let y be a row after the exact transform. Its projected coordinates, and the points that are quantized, are
// images of y under maps that never stretch a distance, so the distance between two images is a lower bound:
//   - y itself;
//   - its coordinates P y along orthonormal axes (for L1: signed sums over disjoint sets of columns);
//   - any rotation of (P y, |y - P^T P y|), by the triangle inequality on the part that the axes miss.
#pragma once

#include "blas/gemm_int8.h"
#include "neighbors/neighbors.h"
#include "simd/vector.h"

// A row with |y| above this is sketched as 0, so no sum of squares overflows. That loses nothing: a query
// tests sketches only while |y| + radius is below half of it, and then no such row is within the radius.
#define SKETCH_RANGE 0x1p40f

// Rows are A in the int8 GEMM, and queries B. blas/gemm_int8.h gives the limits that keep its sums exact.
enum { ROW_BYTE_LIMIT = 127 };

INLINE int64_t quantized_bytes(int64_t width) { return width + (int64_t)sizeof(fp_quantized_terms); }

// A computed image is within this times |y| of the exact one. Rounding y costs one unit. Each coordinate
// along an axis is a sum of d rounded products, off by at most d units of |y|. The 16 more cover rounding the
// axes and y, and the rotation.
INLINE float image_error(const fp_transform *transform, int64_t d) {
    return 0x1p-24f * (transform->n_axes ? 1.25f * sqrtf((float)transform->n_axes) * (float)(d + 16) : 2);
}

// The image radius is radius * growth + slack: the farthest that the computed image of a row within `radius`
// can be from the query's, before quantization. The query's image is off by error * |y|, and the row's by at
// most error * (|y| + radius). The 2^-15 covers the rounding of the tests themselves, and 2^-50 their
// underflow.
typedef struct {
    float growth, slack, largest_radius;
} radius_margin;

INLINE radius_margin margin_of(const fp_search *search, int64_t query) {
    float error = image_error(&search->transform, search->rows.matrix.n_columns),
          norm = search->query_sketch.norms[query];
    return (radius_margin){(1 + error) * (1 + 0x1p-15f), 2.125f * error * norm + 0x1p-50f,
                           SKETCH_RANGE / 2 - norm};
}
