// Packing for GEMM: copies part of an operand into the layout that the micro-kernel reads. Only this file
// reads an operand's storage type. The micro-kernel takes k a *word* at a time: one `real`, or two bfloat16.
#pragma once

#include "blas/gemm.h"
#include "blas/microkernel.h"
#include "blas/transpose.h"
#include "simd/half.h"

INLINE bool has_vector_loads(fp_dtype dtype) { return dtype == REAL_DTYPE || is_half(dtype); }

INLINE fp_operand transposed(fp_operand x) {
    return (fp_operand){x.values, x.dtype, x.column_stride, x.row_stride};
}

// Up to LANES of the n >= 1 entries from (row, column) on, and then zeros, in any type and layout.
static vreal gather_entries(fp_operand x, int64_t row, int64_t column, int64_t n) {
    vreal entries = {0};
    for (int64_t lane = 0; lane < min_i64(n, LANES); lane++) {
        int64_t at = row * x.row_stride + (column + lane) * x.column_stride;
        entries[lane] =
            is_half(x.dtype) ? load_as(x.values, x.dtype, at) : (real)number_at(x.values, x.dtype, at);
    }
    return entries;
}

// The same. `contiguous` says that x has contiguous rows of the type `dtype`, and both are constants.
INLINE vreal load_entries(fp_operand x, int64_t row, int64_t column, int64_t n, bool contiguous,
                          fp_dtype dtype) {
    return contiguous ? v_load_some_as(x.values, dtype, row * x.row_stride + column, n, 0)
                      : gather_entries(x, row, column, n);
}

// Calls an inline `function(..., contiguous, dtype)` with the constants that describe x.
#define WITH_CONSTANT_STORAGE(x, function, ...)                                                              \
    ((x).column_stride == 1 && has_vector_loads((x).dtype)                                                   \
         ? WITH_CONSTANT_DTYPE((x).dtype, function, __VA_ARGS__, true)                                       \
         : function(__VA_ARGS__, false, REAL_DTYPE))

// The words that start in row `row` of a matrix of k rows. An odd k ends in half a word of zeros.
INLINE vreal load_words(fp_operand x, int64_t row, int64_t k, int64_t column, int64_t n, bool contiguous,
                        fp_dtype dtype) {
    vreal first = load_entries(x, row, column, n, contiguous, dtype);
#ifdef FP_FEATURE_COPY
    vreal second = row + 1 < k ? load_entries(x, row + 1, column, n, contiguous, dtype) : v_splat(0);
    if (dtype == FP_BFLOAT16) return (vreal)((vuint)first >> 16 | (vuint)second);
    return (vreal)(v_round_to_bfloat16(first) >> 16 | (v_round_to_bfloat16(second) & 0xffff0000));
#else
    return (void)k, first;
#endif
}

// The rows `first` to `end` of a panel that is `width` wide and has k rows. Of x's columns, n >= 1 exist.
INLINE void pack_panel(fp_operand x, int64_t first, int64_t end, int64_t k, int64_t n, real *panel, int width,
                       bool contiguous, fp_dtype dtype) {
    for (int64_t row = first; row < end; row += PER_WORD) {
        UNROLL
        for (int j = 0; j < width; j += LANES)
            v_store(panel + row / PER_WORD * width + j,
                    j < n ? load_words(x, row, k, j, n - j, contiguous, dtype) : v_splat(0));
    }
}

// Copies m x k entries as words along each row, into rows `stride` words apart with room for whole vectors.
INLINE void pack_rows(fp_operand x, int64_t m, int64_t k, real *rows, int64_t stride, bool contiguous,
                      fp_dtype dtype) {
    for (int64_t i = 0; i < m; i++, rows += stride) {
        int64_t j = 0;
        if (PER_WORD == 2 && dtype == FP_BFLOAT16) {
            for (const uint16_t *row = (const uint16_t *)x.values + i * x.row_stride; j + 2 * LANES <= k;
                 j += 2 * LANES)
                memcpy(rows + j / 2, row + j, VECTOR_BYTES);
        }
        for (; j + LANES <= k; j += LANES)
            v_store_as(rows, WORD_DTYPE, j, load_entries(x, i, j, LANES, contiguous, dtype));
        if (j < k) v_store_as(rows, WORD_DTYPE, j, load_entries(x, i, j, k - j, contiguous, dtype));
    }
}
