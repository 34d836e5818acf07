// The reduced distance (`rdist`) of a query and a row: a float64 that rises with their distance and is
// cheaper to compute. It defines the order of neighbours.
//
//     euclidean   sum (q - x)^2
//     manhattan   sum |q - x|
//     cosine      2 (1 - cos), which is sum (q - x)^2 of the normalised rows; 2 if either is zero
//     product     -sum q x; infinity if that overflows both ways
//
// Cosine uses primitive rows (fp_length). Those of positive multiples of one vector differ by a power of two,
// which changes no rounding, so multiples tie exactly. Multiples that were themselves rounded to float64 come
// within a chord of 2^-47 of each other, and a distance that small counts as 0.
//
// Sums are pairwise, in the order that docs/neighbors.md gives, without FMA: the same bits on every tier.
#pragma once

#include "neighbors/rows.h"
#include "simd/wide.h"

// Adds one coordinate's difference to a reduced distance.
INLINE vreal add_gap(vreal sum, vreal gap, bool l1) { return l1 ? sum + v_abs(gap) : v_fma(gap, gap, sum); }

typedef double rdist_function(const fp_search *search, int64_t query, int64_t row);
#define choose_rdist PER_TIER(fp_choose_rdist)
rdist_function *choose_rdist(const fp_search *search);

// Returns a radius, in transformed units, that surely holds every row with a computed reduced distance up to
// `rdist`. That is within 2^-45 of its true value, relatively, apart from squares that underflow (under
// 2^-1040 in all). For cosine, each normalised row is off by under 2^-46, a result of 0 by 2^-47 more, and
// one from the dot product by 2^-35 relatively.
INLINE float rdist_to_radius(const fp_search *search, double rdist) {
    fp_metric metric = search->rows.metric;
    double distance = is_l1(metric) ? rdist : sqrt(rdist) + (has_unit_rows(metric) ? 0x1p-44 : 0x1p-520);
    return (float)(distance * search->transform.scale * (1 + 0x1p-22) + 0x1p-60);
}

// The same for inner products, where `squares` is at least |q|^2 + |x|^2: |q - x|^2 = |q|^2 + |x|^2 - 2 q.x.
// The computed product and squares are within 2^-44 of that sum, apart from terms that underflow.
INLINE float product_to_radius(const fp_search *search, double rdist, double squares) {
    double square = squares * (1 + 0x1p-42) + 2 * rdist + 0x1p-1000;
    return squares < 0x1p1000 ? rdist_to_radius(search, square > 0 ? square : 0) : INFINITY;
}
