// The one view of a feature matrix: dense or compressed sparse rows (CSR), whole or a selection of its rows.
// `dtype` is the type that the values are stored in. A kernel converts them to the type that it computes in.
// `matrix_of` in _native/common.pxd makes the view of a NumPy or SciPy array.
#pragma once

#include "runtime/common.h"

typedef struct {
    const void *values; // dense: C-contiguous
    fp_dtype dtype;
    int64_t n_rows, n_columns;    // n_rows counts the selected rows
    const int64_t *selected;      // the stored position of each row. NULL: row i is stored row i
    int64_t n_values;             // stored, selected or not
    const void *indices, *indptr; // as SciPy names them. NULL for a dense matrix
    bool int64_indices;           // otherwise int32
} fp_matrix;

INLINE int64_t stored_row(const fp_matrix *X, int64_t row) { return X->selected ? X->selected[row] : row; }

// An *entry* is a position in `values`.
INLINE double matrix_value(const fp_matrix *X, int64_t entry) {
    return number_at(X->values, X->dtype, entry);
}

INLINE int64_t dense_entry(const fp_matrix *X, int64_t row, int64_t column) {
    return stored_row(X, row) * X->n_columns + column;
}

// A stored CSR row has the entries from csr_start(stored) up to csr_start(stored + 1).
INLINE int64_t csr_start(const fp_matrix *X, int64_t stored) {
    return integer_at(X->indptr, X->int64_indices, stored);
}

INLINE int64_t csr_column(const fp_matrix *X, int64_t entry) {
    return integer_at(X->indices, X->int64_indices, entry);
}

// The row stride, in values, for a scratch matrix with `width` values of `size` bytes in a row. It is an odd
// number of cache lines, so a column spreads over all sets of the cache; a power of two would hit only a few.
INLINE int64_t odd_line_stride(int64_t width, size_t size) {
    int64_t per_line = CACHE_LINE / (int64_t)size;
    return (ceil_div(width, per_line) | 1) * per_line;
}
