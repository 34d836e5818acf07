// What the making of sketches and the tests on them agree on.
//
// Let y be a row's exact place in the frame. Its guides, and the points that its codes approximate, are
// images of y under maps that never stretch a distance. So the distance between two images is a lower bound:
//   - y itself;
//   - its coordinates P y along orthonormal axes (for manhattan: signed sums over disjoint sets of columns);
//   - any rotation of (P y, |y - P^T P y|), by the triangle inequality on the part that the axes miss.
#pragma once

#include "neighbors/neighbors.h"
#include "simd/vector.h"

// A row with |y| above this is sketched as 0, so no sum of squares overflows. That loses nothing: a query
// tests sketches only while |y| + radius is below half of it, and then no such row is within the radius.
#define SKETCH_RANGE 0x1p40f

// Each 16-bit sum of a code product covers half the columns of a segment: 0 and 1, or 2 and 3, of every four.
// Both codes have a norm of at most 181 there, so by Cauchy-Schwarz the sum is within 181^2 < 2^15, and the
// wrapping on the way to it does no harm.
enum {
    CODE_SEGMENT = 128,
    CODE_HALF_NORM = 181,
    CODE_OFFSET = 128,
    ROW_CODE_LIMIT = 127,
    QUERY_CODE_LIMIT = 64
};

INLINE int64_t code_bytes(int64_t width) { return width + (int64_t)sizeof(fp_code_terms); }

// A computed image is within this times |y| of the exact one. Rounding y costs one unit. Each coordinate
// along an axis is a sum of d rounded products, off by at most d units of |y|. The 16 more cover rounding the
// axes and y, and the rotation.
INLINE float image_error(const fp_frame *frame, int64_t d) {
    return 0x1p-24f * (frame->n_axes ? 1.25f * sqrtf((float)frame->n_axes) * (float)(d + 16) : 2);
}

// The largest distance between computed images that a row within `radius` of a query can have, apart from the
// codes' residuals, is radius * growth + slack: the query's image is off by error * |y|, and the row's by at
// most error * (|y| + radius).
// The 2^-15 covers the rounding of the tests themselves, and 2^-50 their underflow.
typedef struct {
    float growth, slack, largest_radius;
} reach_terms;

INLINE reach_terms reach_of(const fp_search *search, int64_t query) {
    float error = image_error(&search->frame, search->rows.d), norm = search->query_sketch.norms[query];
    return (reach_terms){(1 + error) * (1 + 0x1p-15f), 2.125f * error * norm + 0x1p-50f,
                         SKETCH_RANGE / 2 - norm};
}
