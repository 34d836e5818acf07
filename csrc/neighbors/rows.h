// Reading rows of any type. Narrow rows (float16, bfloat16, int8, uint8) are widened to float32, exactly, a
// run of columns at a time, and so give the results of their float32 copy.
#pragma once

#include "neighbors/neighbors.h"

// For a function that is compiled per tier, and called from kernels of either float type.
#define PER_TIER(name) FP_EXPAND_(name, FP_TIER, 32)

// As a constant `dtype` argument, this stands for whichever narrow type the rows have.
#define ANY_NARROW FP_FLOAT16
enum { WIDENED_RUN = 128 };

INLINE bool is_narrow(fp_dtype dtype) { return dtype != FP_FLOAT32 && dtype != FP_FLOAT64; }

// Calls an inline `function(..., dtype, metric)` with those two of `rows` as constants,
// so that it is compiled for each.
#define WITH_CONSTANT_KIND(rows, function, ...)                                                              \
    ((rows)->matrix.dtype == FP_FLOAT32                                                                      \
         ? WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT32)                           \
     : (rows)->matrix.dtype == FP_FLOAT64                                                                    \
         ? WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, FP_FLOAT64)                           \
         : WITH_CONSTANT_METRIC((rows)->metric, function, __VA_ARGS__, ANY_NARROW))

INLINE int64_t row_bytes(const fp_rows *rows) {
    return rows->matrix.n_columns * dtype_bytes(rows->matrix.dtype);
}
INLINE const void *row_at(const fp_rows *rows, int64_t i) {
    return (const char *)rows->matrix.values + i * row_bytes(rows);
}

// The hardware takes over once it sees the first lines of a long row being read.
INLINE void prefetch_row(const fp_rows *rows, int64_t i) {
    const char *row = row_at(rows, i);
    for (int64_t at = 0; at < min_i64(row_bytes(rows), 8 * CACHE_LINE); at += CACHE_LINE)
        __builtin_prefetch(row + at);
}

// Writes `count` values of a row, from column `first` on. The type is narrow.
#define widen_columns PER_TIER(fp_widen_columns)
void widen_columns(float *to, const void *row, fp_dtype dtype, int64_t first, int64_t count);
