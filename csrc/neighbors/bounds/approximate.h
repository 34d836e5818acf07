// The approximate distance of a pair: its reduced distance summed in `real` and in any order, at a fraction
// of the exact one's cost. For cosine it is -q.x / |x|, which puts one query's rows in the same order. For
// inner products it is -q.x less its error bound, approx_error * |q| |x|.
#pragma once

#include "neighbors/distance.h"

INLINE vreal add_approx_terms(vreal sum, vreal q, vreal x, fp_metric metric) {
    return has_unit_rows(metric) || is_product(metric) ? v_fma(q, x, sum)
                                                       : add_gap(sum, q - x, is_l1(metric));
}

// Where a dot product might leave the range of `real` this is NaN, which no test rejects.
INLINE real approx_norm(const fp_rows *rows, int64_t i) {
    const double limit = BY_TYPE(0x1p30, 0x1p300);
    fp_length length = rows->lengths[i];
    double norm = shrunk_norm(length);
    return length.shrink == 1 && norm > 1 / limit && norm < limit ? (real)norm : NAN;
}

// From the sum of a pair's terms to its approximate distance.
INLINE real approx_factor(const fp_rows *rows, int64_t row, fp_metric metric) {
    return has_unit_rows(metric) ? -1 / approx_norm(rows, row) : 1;
}

INLINE double approx_error(int64_t d) { return 2 * UNIT_ROUNDOFF * (double)(d / LANES + 16) + 0x1p-34; }

// A row whose approximate distance is above this threshold has a reduced distance above `rdist`. No term
// passes through more than d / LANES + 16 roundings, each counted twice here, and 2^-34 covers the error of
// `rdist` (distance.h). For cosine, the terms' magnitudes add up to at most the product of the norms. A sum
// that overflows is rightly above any finite threshold.
INLINE real approx_threshold(const fp_search *search, int64_t query, double rdist) {
    double error = approx_error(search->rows.matrix.n_columns);
    if (is_product(search->rows.metric)) return (real)rdist;
    if (has_unit_rows(search->rows.metric))
        return (real)(rdist / 2 - 1 + error) * approx_norm(&search->queries, query);
    return (real)(rdist * (1 + error) + BY_TYPE(0x1p-110, 0x1p-1000)); // for terms that underflow
}

enum { APPROX_CHUNK = 8, MOST_APPROX_QUERIES = 4 };

// How many roundings a term of `approx_rdists` passes through, with 6 for its making and its final scaling.
INLINE int64_t count_roundings(int64_t d) {
    return APPROX_CHUNK + d / (APPROX_CHUNK * LANES) + __builtin_ctz(LANES) + 6;
}

// For one row and a constant count of queries, all stored as `real`. It fetches the row `ahead` meanwhile.
INLINE void approx_rdists(const fp_search *search, const int64_t *queries, int count, int64_t row,
                          int64_t ahead, real *rdists, fp_metric metric) {
    int64_t d = search->rows.matrix.n_columns, j = 0;
    const real *x = (const real *)search->rows.matrix.values + row * d, *q[MOST_APPROX_QUERIES];
    vreal totals[MOST_APPROX_QUERIES] = {0}, rest[MOST_APPROX_QUERIES] = {0};
    UNROLL
    for (int i = 0; i < count; i++) q[i] = (const real *)search->queries.matrix.values + queries[i] * d;
    for (; j + APPROX_CHUNK * LANES <= d; j += APPROX_CHUNK * LANES) {
        vreal sums[MOST_APPROX_QUERIES] = {0};
        UNROLL
        for (int at = 0; at < APPROX_CHUNK * LANES; at += LANES) {
            vreal values = v_load(x + j + at);
            if (at * sizeof(real) % CACHE_LINE == 0) __builtin_prefetch(x + (ahead - row) * d + j + at, 0, 2);
            UNROLL
            for (int i = 0; i < count; i++)
                sums[i] = add_approx_terms(sums[i], v_load(q[i] + j + at), values, metric);
        }
        UNROLL
        for (int i = 0; i < count; i++) totals[i] += sums[i];
    }
    for (; j < d; j += LANES) {
        vreal values = v_load_some(x + j, d - j, 0);
        __builtin_prefetch(x + (ahead - row) * d + j, 0, 2);
        UNROLL
        for (int i = 0; i < count; i++)
            rest[i] = add_approx_terms(rest[i], v_load_some(q[i] + j, d - j, 0), values, metric);
    }
    real factor = approx_factor(&search->rows, row, metric);
    UNROLL
    for (int i = 0; i < count; i++) rdists[i] = v_sum(totals[i] + rest[i]) * factor;
}
