// Reading stored rows of any float type, dense or sparse, as `real`.
#pragma once

#include "linear/linear.h"
#include "simd/vector.h"

typedef float vfloats __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
typedef double vdoubles __attribute__((vector_size(LANES * sizeof(double)), aligned(sizeof(double))));

INLINE int64_t stored_row(const fp_rows *X, int64_t row) { return X->selected ? X->selected[row] : row; }
INLINE int64_t value_bytes(const fp_rows *X) { return X->dtype == FP_FLOAT32 ? 4 : 8; }
INLINE bool has_narrow_frame(const fp_rows *X) { return FP_BITS == 32 && X->dtype == FP_FLOAT32; }

INLINE double number_at(const void *numbers, bool narrow, int64_t i) {
    return narrow ? ((const float *)numbers)[i] : ((const double *)numbers)[i];
}

INLINE int64_t index_at(const fp_rows *X, const void *indices, int64_t i) {
    return X->wide_indices ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

// A sparse entry times the scale of `feature`.
INLINE real sparse_entry(const fp_rows *X, int64_t entry, int64_t feature) {
    double value = number_at(X->values, X->dtype == FP_FLOAT32, entry);
    return (real)(X->scale ? value * number_at(X->scale, has_narrow_frame(X), feature) : value);
}

// One vector of z. It is centred before it is narrowed, so a column far from 0 loses nothing.
INLINE vreal load_features(const void *values, bool narrow, const void *center, const void *scale,
                           int64_t column) {
    if (narrow) {
        vreal x = __builtin_convertvector(*(const vfloats *)values, vreal);
        return center ? (x - v_load((const real *)center + column)) * v_load((const real *)scale + column)
                      : x;
    }
    vdoubles x = *(const vdoubles *)values;
    if (center)
        x = (x - *(const vdoubles *)((const double *)center + column)) *
            *(const vdoubles *)((const double *)scale + column);
    return __builtin_convertvector(x, vreal);
}

INLINE void unpack_dense_row(const fp_rows *X, int64_t row, bool narrow, real *z) {
    int64_t d = X->n_columns, start = stored_row(X, row) * d, whole = d - d % LANES, size = narrow ? 4 : 8;
    const char *x = (const char *)X->values + start * size;
    const void *center = X->center, *scale = X->scale;
    for (int64_t j = 0; j < whole; j += LANES)
        v_store(z + j, load_features(x + j * size, narrow, center, scale, j));
    // The last vector reaches into the next row, unless there is none.
    const char *tail = x + whole * size;
    double spare[LANES];
    if (UNLIKELY(start + whole + LANES > X->n_values)) {
        memset(spare, 0, sizeof spare);
        tail = memcpy(spare, tail, (size_t)((d - whole) * size));
    }
    vreal bias = v_keep(v_lane_numbers() == (real_int)(d - whole), v_splat((real)X->bias));
    v_store(z + whole,
            v_select(v_first_lanes(d - whole), load_features(tail, narrow, center, scale, whole), bias));
}

// Writes z, its bias, and zeros up to a whole vector.
INLINE void unpack_row(const fp_rows *X, int64_t row, real *z) {
    if (X->starts) {
        int64_t stored = stored_row(X, row);
        memset(z, 0, (size_t)round_up(X->n_columns + 1, LANES) * sizeof(real));
        for (int64_t i = index_at(X, X->starts, stored); i < index_at(X, X->starts, stored + 1); i++) {
            int64_t column = index_at(X, X->columns, i);
            z[column] = sparse_entry(X, i, column);
        }
        z[X->n_columns] = (real)X->bias;
    } else if (X->dtype == FP_FLOAT32) {
        unpack_dense_row(X, row, true, z);
    } else {
        unpack_dense_row(X, row, false, z);
    }
}

// Walks through dense rows that will soon be read. A few lines asked for between two pieces of arithmetic
// let the memory work meanwhile; all at once they would stall.
typedef struct {
    const fp_rows *X;
    int64_t row, end;
    uintptr_t line, row_end;
} lookahead;

INLINE void fetch_ahead(lookahead *ahead, int64_t n_lines) {
    while (n_lines > 0) {
        if (ahead->line >= ahead->row_end) {
            if (ahead->row >= ahead->end) return;
            uintptr_t bytes = (uintptr_t)(ahead->X->n_columns * value_bytes(ahead->X));
            ahead->line = (uintptr_t)ahead->X->values + (uintptr_t)stored_row(ahead->X, ahead->row++) * bytes;
            ahead->row_end = ahead->line + bytes;
        }
        uintptr_t line = ahead->line, end = ahead->row_end;
        for (; n_lines > 0 && line < end; n_lines--, line += CACHE_LINE)
            __builtin_prefetch((void *)line, 0, 2);
        ahead->line = line;
    }
}

// The share that class k has in the labels of the vector of rows from `row`.
INLINE vreal label_of(const fp_shard *shard, int64_t k, int64_t row) {
    return shard->labels ? v_keep(v_load((const real *)shard->labels + row) == (real)k, v_splat(1))
                         : v_load((const real *)shard->soft_labels + k * shard->stride + row);
}

// The weighted curvature p (1 - p) of score k, for a model that takes each score by itself. Among many
// classes, a row's own can have so small a p that its pull meets no curvature, and the step is far too long.
// So such a row gets some, which fades as the model comes to predict it.
INLINE vreal curvature_of(const fp_shard *shard, int64_t k, int64_t row) {
    vreal p = v_load((const real *)shard->probabilities + k * shard->stride + row), q = 1 - p;
    if (shard->n_scores > 1) p = v_fma(label_of(shard, k, row), q * q * (real)0.5, p);
    return p * q * v_load((const real *)shard->weights + row);
}

// One row of fp_sparse_product.
#define multiply_sparse_row FP_VARIANT(fp_multiply_sparse_row)
void multiply_sparse_row(const fp_sparse_job *job, int64_t row, real *out);

// Sums in `real` run over at most this many rows before they join a larger one, which bounds their drift.
enum { SUM_ROWS = 1024 };
enum { MOST_PARTS = 64 };

// Into how many parts to cut rows, when each part needs an array of its own for its sums.
INLINE int64_t count_parts(int64_t n_rows, int64_t row_work, int64_t part_bytes) {
    int64_t by_work = n_rows * row_work / 200000, by_rows = max_i64(n_rows / 512, min_i64(n_rows / 32, 4));
    int64_t by_memory = max_i64((16 << 20) / part_bytes, 2), parts = 1;
    // A power of two divides evenly among the usual numbers of threads.
    while (2 * parts <= min_i64(min_i64(by_work, MOST_PARTS), min_i64(by_rows, by_memory))) parts *= 2;
    return parts;
}
