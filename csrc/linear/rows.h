// Reading stored rows of any float type, dense or sparse, as `real`.
#pragma once

#include "linear/linear.h"
#include "runtime/float_mode.h"
#include "runtime/lookahead.h"
#include "simd/vector.h"

INLINE int64_t stored_row(const fp_features *X, int64_t row) { return X->selected ? X->selected[row] : row; }
INLINE int64_t value_bytes(const fp_features *X) { return dtype_bytes(X->dtype); }
INLINE fp_dtype frame_dtype(const fp_features *X) { return FP_BITS == 32 ? X->dtype : FP_FLOAT64; }

// Flushing would also read a subnormal float32 of X as 0, so float64 arithmetic on float32 rows does without.
INLINE void flush_unless_widening(const fp_features *X) {
    if (FP_BITS == 32 || X->dtype == FP_FLOAT64) flush_subnormals();
}

INLINE int64_t index_at(const fp_features *X, const void *indices, int64_t i) {
    return integer_at(indices, X->wide_indices, i);
}

// A sparse entry times the scale of `feature`.
INLINE real sparse_entry(const fp_features *X, int64_t entry, int64_t feature) {
    double value = number_at(X->values, X->dtype, entry);
    return (real)(X->scale ? value * number_at(X->scale, frame_dtype(X), feature) : value);
}

// These loops are left to the compiler, since their vectors change width. A row is centred before it is
// narrowed, so a column far from 0 loses nothing.
#define DEFINE_UNPACK(name, stored_type, frame_type)                                                         \
    INLINE void name(const fp_features *X, int64_t stored, real *restrict z) {                               \
        const stored_type *restrict x = (const stored_type *)X->values + stored * X->n_columns;              \
        const frame_type *restrict center = X->center, *restrict scale = X->scale;                           \
        if (center)                                                                                          \
            for (int64_t j = 0; j < X->n_columns; j++) z[j] = (real)((x[j] - center[j]) * scale[j]);         \
        else                                                                                                 \
            for (int64_t j = 0; j < X->n_columns; j++) z[j] = (real)x[j];                                    \
    }
DEFINE_UNPACK(unpack_floats, float, real)
DEFINE_UNPACK(unpack_doubles, double, double)

INLINE void unpack_sparse(const fp_features *X, int64_t stored, real *z) {
    memset(z, 0, (size_t)X->n_columns * sizeof(real));
    for (int64_t i = index_at(X, X->starts, stored); i < index_at(X, X->starts, stored + 1); i++) {
        int64_t column = index_at(X, X->columns, i);
        z[column] = sparse_entry(X, i, column);
    }
}

// Writes z, its bias, and zeros up to a whole vector.
INLINE void unpack_row(const fp_features *X, int64_t row, real *z) {
    v_store(z + (X->n_columns & -LANES), v_splat(0));
    if (X->starts)
        unpack_sparse(X, stored_row(X, row), z);
    else if (X->dtype == FP_FLOAT32)
        unpack_floats(X, stored_row(X, row), z);
    else
        unpack_doubles(X, stored_row(X, row), z);
    z[X->n_columns] = (real)X->bias;
}

INLINE lookahead look_at_rows(const fp_features *X, int64_t first, int64_t end) {
    return (lookahead){X->values, X->n_columns * value_bytes(X), X->selected, first, .end = end};
}

// The share that class k has in the labels of the vector of rows from `row`.
INLINE vreal label_of(const fp_shard *shard, int64_t k, int64_t row) {
    return shard->labels ? v_keep(v_load((const real *)shard->labels + row) == (real)k, v_splat(1))
                         : v_load((const real *)shard->soft_labels + k * shard->stride + row);
}

// The weighted curvature p (1 - p) of score k, for a model that takes each score by itself. Among many
// classes, a badly predicted row pulls hard yet has no curvature, and the step is far too long. So such a row
// gets some, which fades fast as its error does.
INLINE vreal curvature_of(const fp_shard *shard, int64_t k, int64_t row) {
    vreal p = v_load((const real *)shard->probabilities + k * shard->stride + row), curvature = p * (1 - p);
    if (shard->n_scores > 1) {
        vreal error = v_abs(label_of(shard, k, row) - p);
        curvature = v_fma(error * error, error * (real)0.5, curvature);
    }
    return curvature * v_load((const real *)shard->weights + row);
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
