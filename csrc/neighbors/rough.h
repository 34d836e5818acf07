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
    return length.shrink == 1 && length.norm > 1 / limit && length.norm < limit ? (real)length.norm : NAN;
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

// For a query and a row that are both stored as `real`.
INLINE real rough_key(const fp_search *search, int64_t query, int64_t row, fp_metric metric) {
    enum { VECTORS = 4 };
    int64_t d = search->rows.d, j = 0;
    const real *q = (const real *)search->queries.values + query * d,
               *x = (const real *)search->rows.values + row * d;
    vreal sums[VECTORS] = {0};
    for (; j + VECTORS * LANES <= d; j += VECTORS * LANES) {
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            sums[v] = add_rough_terms(sums[v], v_load(q + j + v * LANES), v_load(x + j + v * LANES), metric);
    }
    for (; j < d; j += LANES)
        sums[0] =
            add_rough_terms(sums[0], v_load_some(q + j, d - j, 0), v_load_some(x + j, d - j, 0), metric);
    real sum = v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    return metric == FP_COSINE ? -sum / rough_norm(&search->rows, row) : sum;
}
