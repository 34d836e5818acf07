// Sums over one column of the design matrix, and adding it to a vector. The matrix is stored transposed.
#pragma once

#include "blas/level1.h"
#include "data/matrix.h"

typedef struct {
    const real *values;
    const int32_t *rows; // NULL: dense and padded
    int64_t length;
} design_column;

INLINE design_column column_at(const fp_matrix *columns, int64_t j) {
    const real *values = columns->values;
    if (!columns->indptr) return (design_column){values + j * columns->n_columns, NULL, columns->n_columns};
    const int32_t *starts = columns->indptr;
    return (design_column){values + starts[j], (const int32_t *)columns->indices + starts[j],
                           starts[j + 1] - starts[j]};
}

// The sum of z a, times b if that is not NULL, and times z again if `squared`. Both are constants at the
// call.
INLINE real column_sum(design_column z, const real *a, const real *b, bool squared) {
    int64_t i = 0;
    if (z.rows) {
#define TERM(i) (z.values[i] * a[z.rows[i]] * (b ? b[z.rows[i]] : squared ? z.values[i] : 1))
        real even = 0, odd = 0;
        for (; i + 2 <= z.length; i += 2) even += TERM(i), odd += TERM(i + 1);
        return even + odd + (i < z.length ? TERM(i) : 0);
#undef TERM
    }
#define ADD(sum, i)                                                                                          \
    sum = v_fma(v_load(z.values + (i)),                                                                      \
                b || squared ? v_load(a + (i)) * v_load((b ? b : z.values) + (i)) : v_load(a + (i)), sum)
    vreal sums[4] = {0};
    for (; i + 4 * LANES <= z.length; i += 4 * LANES) {
        UNROLL
        for (int j = 0; j < 4; j++) ADD(sums[j], i + j * LANES);
    }
    for (; i < z.length; i += LANES) ADD(sums[0], i);
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
#undef ADD
}

INLINE void add_column(design_column z, real factor, real *restrict to) {
    if (z.rows)
        for (int64_t i = 0; i < z.length; i++) to[z.rows[i]] += factor * z.values[i];
    else
        axpy(to, factor, z.values, 0, z.length);
}
