// The lower bound from 4-bit codes. Its kernel is in codes.tier.c.
//
// Take a query q and a row x in the list of centroid c, with points q', x' and tails q", x". The code stands
// for an offset o, with x' - c = o + e. The query is rounded to bytes that stand for p, with q' = p + f. Then
//
//     |q - x|^2 = |q - c|^2 + (|x - c|^2 + 2 c.o) - 2 p.o  -  2 ((q' - c).e + f.o + q".x")
//                 list score          bias
//
// The first three terms are the *estimate*. Cauchy-Schwarz bounds the rest by the *error*
//
//     2 (|q - c| |e| + |f| radius + |q"| |x"|),
//
// since least squares makes o a projection of x' - c, and so no longer than the list's radius.
//
// For the inner product the query is not centred, but scaled to the norm R of the longest row. Its score
// 2 R^2 - 2 q.x is never negative, and the same holds with the list score 2 R^2 - 2 q.c, no bias, and |q| in
// place of |q - c|.
#pragma once

#include "neighbors/inverted.h"
#include "simd/vector.h"

// Eight pairs of products of a code and a byte stay under 2^15, which sets FP_CODE_STRIP.
enum { QUERY_BYTE_LIMIT = 127 };
enum { PREFETCH_BYTES = 4096 }; // about the memory's latency times its bandwidth, twice over
#define MIDDLE_CODE 7.5f

// An upper bound on |x"|. Its square is |x|^2 - |x'|^2, and the computed x' is off by `error` |x|.
INLINE float tail_norm(const fp_points *points, float square, float point_square) {
    if (!points->has_tails) return 0;
    return sqrtf(fmaxf(square - point_square, 0) + (2.25f + points->error) * points->error * square);
}

// Bounds all rounding in a score, where `reach` is at least |q| + max(|c|, |x|). The errors of the two points
// move 2 q'.x' by about 4 error |q| |x|, and each of the few sums over the columns is off by `width` units.
INLINE float rounding_slack(const fp_points *points, float reach) {
    float share = (1.25f + points->error) * points->error + 0x1p-21f * (float)(points->width + 16);
    return share * reach * reach + 0x1p-100f;
}

typedef struct {
    const int8_t *bytes;
    float step, byte_sum, residual; // p = step * bytes, and |f|
    float norm, tail;
} coded_query;

INLINE coded_query encode_query(const fp_points *points, int64_t i, int8_t *bytes) {
    const float *point = points->values + i * points->width;
    vreal largest = v_splat(0x1p-60f), squares = {0}, misses = {0}, sums = {0}, rounder = v_splat(0x1.8p23f);
    for (int64_t j = 0; j < points->width; j += LANES) largest = v_max(v_abs(v_load(point + j)), largest);
    float step = v_largest(largest) / QUERY_BYTE_LIMIT, norm = points->norms[i];
    for (int64_t j = 0; j < points->width; j += LANES) {
        vreal exact = v_load(point + j), shifted = exact / step + rounder, whole = shifted - rounder;
        vreal miss = exact - whole * step;
        squares = v_fma(exact, exact, squares), misses = v_fma(miss, miss, misses), sums += whole;
        for (int lane = 0; lane < LANES; lane++) bytes[j + lane] = (int8_t)((vint)shifted)[lane];
    }
    float tail = tail_norm(points, norm * norm, v_sum(squares));
    return (coded_query){bytes, step, v_sum(sums), sqrtf(v_sum(misses)), norm, tail};
}

// The estimate less `code_share` of the first two terms of the error, `tail_share` of the last, and `slack`.
INLINE fp_list_terms terms_of(const coded_query *q, float list_score, float lever, float radius,
                              float code_share, float tail_share, float slack) {
    return (fp_list_terms){q->bytes,
                           list_score - slack - 2 * code_share * q->residual * radius,
                           -2 * q->step,
                           MIDDLE_CODE * q->byte_sum,
                           -2 * code_share * lever,
                           -2 * tail_share * q->tail};
}
