// Offers one row to one query's shortlist. For *.tier.c files.
#pragma once

#include "neighbors/key.h"
#include "neighbors/shortlist.h"

enum { ROUGH_VECTORS = 4, FEWEST_ROUGH_COLUMNS = 2 * LANES };

INLINE vreal add_rough_terms(vreal sum, vreal q, vreal x, fp_metric metric) {
    return metric == FP_COSINE      ? v_fma(q, x, sum)
           : metric == FP_MANHATTAN ? sum + v_abs(q - x)
                                    : v_fma(q - x, q - x, sum);
}

// A lower bound on the key of two float32 rows from float32 arithmetic, at a fifth of the cost; or NaN. No
// term passes through more than d / 16 + 16 roundings, and those that underflow add up to less than 2^-110.
// For cosine the terms' sizes add up to at most the product of the norms.
INLINE double rough_bound(const fp_search *search, int64_t query, int64_t row, fp_metric metric) {
    int64_t d = search->rows.d, j = 0;
    const float *q = (const float *)search->queries.values + query * d,
                *x = (const float *)search->rows.values + row * d;
    vreal sums[ROUGH_VECTORS] = {0};
    for (; j + ROUGH_VECTORS * LANES <= d; j += ROUGH_VECTORS * LANES) {
        UNROLL
        for (int v = 0; v < ROUGH_VECTORS; v++)
            sums[v] = add_rough_terms(sums[v], v_load(q + j + v * LANES), v_load(x + j + v * LANES), metric);
    }
    for (; j + LANES <= d; j += LANES)
        sums[0] = add_rough_terms(sums[0], v_load(q + j), v_load(x + j), metric);
    if (j < d)
        sums[1] =
            add_rough_terms(sums[1], v_load_first(q + j, d - j, 0), v_load_first(x + j, d - j, 0), metric);
    double sum = v_sum((sums[0] + sums[1]) + (sums[2] + sums[3])), error = 0x1p-23 * (double)(d / 16 + 16);
    sum += 0 * sum; // NaN after an overflow
    if (metric != FP_COSINE) return sum * (1 - error) - 0x1p-110;
    return 2 -
           2 * ((sum + 0x1p-110) / (search->queries.lengths[query].norm * search->rows.lengths[row].norm) +
                error);
}

// Returns whether the list's worst changed.
INLINE bool offer_pair(const fp_search *search, key_function *key, shortlist *list, int64_t query,
                       int64_t row) {
    if (search->queries.dtype == FP_FLOAT32 && search->rows.d >= FEWEST_ROUGH_COLUMNS &&
        list->count >= list->k &&
        WITH_CONSTANT_METRIC(search->rows.metric, rough_bound, search, query, row) > key_of(list->worst))
        return false;
    return shortlist_offer(list, key(search, query, row), row);
}
