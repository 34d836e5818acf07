// The symmetric rank-k update (SYRK) on the calling thread: C += A' A in the upper triangle of C.
// The caller packs A itself, since it standardizes or weights the values on the way.
#pragma once

#include "blas/gemm.h"

// A is k x order, with k <= SYRK_KC, packed in panels of SYRK_PANEL columns. A panel serves as both factors.
// It is as wide as C's padding. SYRK_ROWS rows of C are updated together, so that their three panels and the
// one that they meet share the L1 cache.
enum { SYRK_PANEL = FP_PADDING, SYRK_KC = KC / 2, SYRK_ROWS = 3 * SYRK_PANEL };

// Where the packed A holds its entry (p, j).
INLINE int64_t syrk_position(int64_t p, int64_t j) {
    return (j / SYRK_PANEL * SYRK_KC + p) * SYRK_PANEL + j % SYRK_PANEL;
}

// Updates the SYRK_ROWS rows of C from `first`, a multiple of that. C is padded to `size` x `size`. Entries
// below the diagonal change too, within a panel of it.
INLINE void syrk_rows(const real *a, int64_t k, int64_t order, int64_t first, real *c, int64_t size) {
    int64_t width = round_up(order, LANES);
    for (int64_t j = first; j < width; j += SYRK_PANEL)
        for (int64_t i = first; i <= j && i < first + SYRK_ROWS; i += SYRK_PANEL)
            gemm_direct(&(gemm_args){.m = min_i64(SYRK_PANEL, order - i),
                                     .n = min_i64(SYRK_PANEL, width - j),
                                     .k = k,
                                     .a = a + i * SYRK_KC,
                                     .a_row_stride = 1,
                                     .a_column_stride = SYRK_PANEL,
                                     .b = a + j * SYRK_KC,
                                     .b_row_stride = SYRK_PANEL,
                                     .c = c + i * size + j,
                                     .c_row_stride = size,
                                     .accumulate = true});
}
