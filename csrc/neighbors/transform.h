// Transforms a row to y = (x - origin) * scale, after normalising it for cosine. The arithmetic is float64.
#pragma once

#include "neighbors/distance.h"

// What a row is multiplied by before it is centred: two factors, since their product may be out of range.
typedef struct {
    double first, second;
} row_factors;

INLINE row_factors factors_of(const fp_rows *rows, int64_t i, fp_metric metric) {
    if (!has_unit_rows(metric)) return (row_factors){1, 1};
    fp_length length = rows->lengths[i];
    return (row_factors){length.shrink, length.norm > 0 ? 1 / shrunk_norm(length) : 0};
}

// Sums over the columns. A column's size is y^2, or |y| for manhattan. Those not used are not computed.
typedef struct {
    double values, sizes, weighted_sizes;
} row_sums;

// Returns where column j of the row is, as float32 if the row is narrow. Columns are asked for in order.
INLINE const void *column_at(const fp_rows *rows, const void *x, int64_t j, float *run, fp_dtype dtype) {
    if (!is_narrow(dtype)) return address_at(x, dtype, j);
    if (j % WIDENED_RUN == 0)
        widen_columns(run, x, rows->matrix.dtype, j, min_i64(WIDENED_RUN, rows->matrix.n_columns - j));
    return run + j % WIDENED_RUN;
}

INLINE row_sums transform_row(const fp_rows *rows, int64_t i, const double *origin, double scale,
                              const double *weights, real *y, fp_dtype dtype, fp_metric metric) {
    const void *x = row_at(rows, i);
    row_factors by = factors_of(rows, i, metric);
    int64_t d = rows->matrix.n_columns, j = 0;
    float run[WIDENED_RUN];
    fp_dtype read_as = is_narrow(dtype) ? FP_FLOAT32 : dtype;
    vwide values = {0}, sizes = {0}, weighted = {0};
    for (; j + WIDE_LANES <= d; j += WIDE_LANES) {
        vwide stored = wide_load(column_at(rows, x, j, run, dtype), read_as, 0);
        vwide value = (stored * by.first * by.second - wide_load(origin, FP_FLOAT64, j)) * scale;
        vwide size = is_l1(metric) ? wide_abs(value) : value * value;
        values += value, sizes += size;
        if (weights) weighted += size * wide_load(weights, FP_FLOAT64, j);
        wide_store(y + j, value);
    }
    row_sums sums = {wide_sum(values), wide_sum(sizes), wide_sum(weighted)};
    for (int left = WIDE_LANES - 1; left > 0 && j < d; left--, j++) {
        double stored = number_at(column_at(rows, x, j, run, dtype), read_as, 0);
        double value = (stored * by.first * by.second - origin[j]) * scale;
        double size = is_l1(metric) ? fabs(value) : value * value;
        sums.values += value, sums.sizes += size;
        if (weights) sums.weighted_sizes += size * weights[j];
        y[j] = (real)value;
    }
    return sums;
}
