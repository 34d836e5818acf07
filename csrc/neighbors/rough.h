// The rough key of a pair: its sum in `real` and in any order, at a fraction of the key's cost. For cosine it
// is minus the dot product over the row's norm, which orders one query's rows as their keys do.
#pragma once

#include "neighbors/key.h"

INLINE vreal add_rough_terms(vreal sum, vreal q, vreal x, fp_metric metric) {
    return metric == FP_COSINE      ? v_fma(q, x, sum)
           : metric == FP_MANHATTAN ? sum + v_abs(q - x)
                                    : v_fma(q - x, q - x, sum);
}

// Where a dot product might leave the range of `real` this is NaN, which no test rejects.
INLINE real rough_norm(const fp_rows *rows, int64_t i) {
    const double limit = BY_TYPE(0x1p30, 0x1p300);
    fp_length length = rows->lengths[i];
    double norm = shrunk_norm(length);
    return length.shrink == 1 && norm > 1 / limit && norm < limit ? (real)norm : NAN;
}

// A row whose rough key is above this has a key above `key`. No term passes through more than d / LANES + 16
// roundings, each counted twice here, and the key has its own error (key.h). For cosine, the terms' sizes add
// up to at most the product of the norms. A sum that overflows is rightly above any finite bar.
INLINE real rough_bar(const fp_search *search, int64_t query, double key) {
    double error = 2 * UNIT_ROUNDOFF * (double)(search->rows.d / LANES + 16) + 0x1p-34;
    if (search->rows.metric == FP_COSINE)
        return (real)(key / 2 - 1 + error) * rough_norm(&search->queries, query);
    return (real)(key * (1 + error) + BY_TYPE(0x1p-110, 0x1p-1000)); // for terms that underflow
}

enum { ROUGH_CHUNK = 8, MOST_ROUGH_QUERIES = 4 };

// How many roundings a term of `rough_keys` passes through, with 6 for its making and its final scaling.
INLINE int64_t count_roundings(int64_t d) {
    return ROUGH_CHUNK + d / (ROUGH_CHUNK * LANES) + __builtin_ctz(LANES) + 6;
}

// For one row and a constant count of queries, all stored as `real`. It fetches the row `ahead` meanwhile.
INLINE void rough_keys(const fp_search *search, const int64_t *queries, int count, int64_t row, int64_t ahead,
                       real *keys, fp_metric metric) {
    int64_t d = search->rows.d, j = 0;
    const real *x = (const real *)search->rows.values + row * d, *q[MOST_ROUGH_QUERIES];
    vreal totals[MOST_ROUGH_QUERIES] = {0}, rest[MOST_ROUGH_QUERIES] = {0};
    UNROLL
    for (int i = 0; i < count; i++) q[i] = (const real *)search->queries.values + queries[i] * d;
    for (; j + ROUGH_CHUNK * LANES <= d; j += ROUGH_CHUNK * LANES) {
        vreal sums[MOST_ROUGH_QUERIES] = {0};
        UNROLL
        for (int at = 0; at < ROUGH_CHUNK * LANES; at += LANES) {
            vreal values = v_load(x + j + at);
            if (at * sizeof(real) % CACHE_LINE == 0) __builtin_prefetch(x + (ahead - row) * d + j + at, 0, 2);
            UNROLL
            for (int i = 0; i < count; i++)
                sums[i] = add_rough_terms(sums[i], v_load(q[i] + j + at), values, metric);
        }
        UNROLL
        for (int i = 0; i < count; i++) totals[i] += sums[i];
    }
    for (; j < d; j += LANES) {
        vreal values = v_load_some(x + j, d - j, 0);
        __builtin_prefetch(x + (ahead - row) * d + j, 0, 2);
        UNROLL
        for (int i = 0; i < count; i++)
            rest[i] = add_rough_terms(rest[i], v_load_some(q[i] + j, d - j, 0), values, metric);
    }
    real factor = metric == FP_COSINE ? -1 / rough_norm(&search->rows, row) : 1;
    UNROLL
    for (int i = 0; i < count; i++) keys[i] = v_sum(totals[i] + rest[i]) * factor;
}
