// What the passes of logistic regression share: reading a row of the design matrix, a row's label and
// curvature, and the cut of the rows into parts.
#pragma once

#include "blas/block_sizes.h"
#include "data/scaled.h"
#include "linear/linear.h"
#include "runtime/lookahead.h"

// These loops are left to the compiler, since their vectors change width. A row is centred before it is
// rounded to float32, so a column far from 0 loses nothing.
#define DEFINE_STANDARDIZE(name, stored_type, center_type)                                                   \
    INLINE void name(const fp_design *Z, int64_t stored, real *restrict z) {                                 \
        const stored_type *restrict x = (const stored_type *)Z->X.values + stored * Z->X.n_columns;          \
        const center_type *restrict center = Z->center, *restrict scale = Z->scale;                          \
        if (center)                                                                                          \
            for (int64_t j = 0; j < Z->X.n_columns; j++) z[j] = (real)((x[j] - center[j]) * scale[j]);       \
        else                                                                                                 \
            for (int64_t j = 0; j < Z->X.n_columns; j++) z[j] = (real)x[j];                                  \
    }
DEFINE_STANDARDIZE(standardize_floats, float, real)
DEFINE_STANDARDIZE(standardize_doubles, double, double)

INLINE void standardize_sparse(const fp_design *Z, int64_t stored, real *z) {
    memset(z, 0, (size_t)Z->X.n_columns * sizeof(real));
    for (int64_t i = csr_start(&Z->X, stored); i < csr_start(&Z->X, stored + 1); i++) {
        int64_t column = csr_column(&Z->X, i);
        z[column] = scaled_entry(&Z->X, Z->scale, i, column);
    }
}

// Writes z, its bias, and zeros up to a whole vector.
INLINE void standardize_row(const fp_design *Z, int64_t row, real *z) {
    v_store(z + (Z->X.n_columns & -LANES), v_splat(0));
    if (Z->X.indptr)
        standardize_sparse(Z, stored_row(&Z->X, row), z);
    else if (Z->X.dtype == FP_FLOAT32)
        standardize_floats(Z, stored_row(&Z->X, row), z);
    else
        standardize_doubles(Z, stored_row(&Z->X, row), z);
    z[Z->X.n_columns] = (real)Z->bias;
}

INLINE lookahead look_at_rows(const fp_design *Z, int64_t first, int64_t end) {
    return (lookahead){Z->X.values, Z->X.n_columns * dtype_bytes(Z->X.dtype), Z->X.selected, first,
                       .end = end};
}

// The share that class k has in the labels of the vector of rows from `row`.
INLINE vreal label_of(const fp_shard *shard, int64_t k, int64_t row) {
    return shard->labels ? v_keep(v_load((const real *)shard->labels + row) == (real)k, v_splat(1))
                         : v_load((const real *)shard->soft_labels + k * shard->stride + row);
}

// The weighted curvature p (1 - p) of score k, for a Hessian without terms between classes. Among many
// classes, a badly predicted row has a large gradient and no curvature, so Newton's step would be far too
// long. Adding |label - p|^3 / 2 damps the step, and vanishes quickly as the row's error does.
INLINE vreal curvature_of(const fp_shard *shard, int64_t k, int64_t row) {
    vreal p = v_load((const real *)shard->probabilities + k * shard->stride + row), curvature = p * (1 - p);
    if (shard->n_scores > 1) {
        vreal error = v_abs(label_of(shard, k, row) - p);
        curvature = v_fma(error * error, error * (real)0.5, curvature);
    }
    return curvature * v_load((const real *)shard->weights + row);
}

// Rows are cut into *parts*, each with sums of its own, which are then added in order. The cut depends on the
// shape alone. More parts balance the threads better, but each must repay its task (PART_WORK multiply-adds)
// and the clearing and adding of its sums (PART_ROWS rows, or SHORT_PART_ROWS for the first FEW_PARTS).
enum { MAX_PARTS = 64, PART_WORK = 200000, PART_ROWS = 512, SHORT_PART_ROWS = 32, FEW_PARTS = 4 };
enum { ALL_PARTS_BYTES = 16 << 20 }; // the memory for their sums, unless two parts need more

INLINE int64_t count_parts(int64_t n_rows, int64_t row_work, int64_t part_bytes) {
    int64_t by_work = n_rows * row_work / PART_WORK, by_memory = max_i64(ALL_PARTS_BYTES / part_bytes, 2);
    int64_t by_rows = max_i64(n_rows / PART_ROWS, min_i64(n_rows / SHORT_PART_ROWS, FEW_PARTS)), parts = 1;
    // A power of two divides evenly among the usual numbers of threads.
    while (2 * parts <= min_i64(min_i64(by_work, MAX_PARTS), min_i64(by_rows, by_memory))) parts *= 2;
    return parts;
}
