// Estimates of reduced distances, each with an error bound, for some rows of a leaf against a query block.
// They come from a register tile of the GEMM micro-kernel or, where most of its lanes would be wasted, from
// approximate.h pair by pair.
//
// For the tile, rows and queries are first centred: y = (x - mean of the batch's queries) * scale, so that an
// offset that they share costs no digits. The estimate is |q|^2 + |x|^2 - 2 q.x. For L1 it has the same form:
// sum q + sum x - 2 sum min(q, x).
//
// The error bound is the usual one for blocked summation (Higham, "Accuracy and Stability of Numerical
// Algorithms", chapters 3 and 4). Columns are summed in chunks, and then the chunks, so column j passes
// through m_j roundings: the rest of its chunk and the rest of the chunks. With the unit roundoff u and 2
// |q_j x_j| <= q_j^2 + x_j^2, the dot product is off by at most u sum m_j (q_j^2 + x_j^2). Rounding y, the
// products, the norms and the last sums add under 8 to each m_j. So the bound is a term for the query plus a
// term for the row; the same holds for L1 with 2 |y_j| for y_j^2. Where that argument fails (overflow, a zero
// row under cosine) the bound is NaN, which no test rejects.
#pragma once

#include "blas/microkernel.h"
#include "data/matrix.h"
#include "neighbors/bounds/filter.h"

enum { ESTIMATE_CHUNK = 32, MOST_TILE_ROWS = 10, PANELS_PER_BLOCK = QUERY_BLOCK / NR };

typedef struct {
    real square, error_bound;
} point_terms;

// Beyond this, a square might overflow.
INLINE real largest_estimate(fp_metric metric) {
    return is_l1(metric) ? BY_TYPE(0x1p50f, 0x1p450) : BY_TYPE(0x1p100f, 0x1p900);
}

// NR queries, column by column.
typedef struct {
    vreal square[NR_VECTORS], error_bound[NR_VECTORS];
    real columns[];
} panel;

// Panels and rows are centred when first needed: most never are, where the cheaper bounds work.
typedef struct {
    const batch *batch;
    double scale;
    double *origin, *error_weights;
    char *panels;
    bool *has_panel, has_origin, has_approx_rdists;
    real *rows;
    const int32_t *leaf_rows;
    int leaf_size, n_centred;
    bool has_row[FP_SCAN_LEAF];
    point_terms row_terms[FP_SCAN_LEAF];
} estimator;

INLINE int64_t panel_bytes(int64_t d) {
    return round_up((int64_t)sizeof(panel) + d * NR * (int64_t)sizeof(real), CACHE_LINE);
}

INLINE int64_t centred_row_stride(int64_t d) { return odd_line_stride(d, sizeof(real)); }

#define allocate_estimator FP_VARIANT(fp_allocate_estimator)
void allocate_estimator(estimator *e, arena *from, const fp_search *search);

#define start_estimates FP_VARIANT(fp_start_estimates)
void start_estimates(estimator *e, const batch *b, double scale);

INLINE void enter_leaf(estimator *e, int64_t leaf) {
    const fp_leaves *leaves = &e->batch->search->leaves;
    e->leaf_rows = leaves->order + leaves->starts[leaf];
    e->leaf_size = leaves->starts[leaf + 1] - leaves->starts[leaf];
    e->n_centred = 0;
    memset(e->has_row, 0, sizeof e->has_row);
}

// One vector of queries against some members of the leaf. A value is finite unless its error bound is NaN,
// but a pair that was not asked for may have infinity, and no error bound.
typedef struct {
    int64_t slot; // of the first query
    int count;
    uint8_t members[FP_SCAN_LEAF + MOST_TILE_ROWS];
    vreal values[FP_SCAN_LEAF + MOST_TILE_ROWS], error_bounds[FP_SCAN_LEAF + MOST_TILE_ROWS];
} estimates;

// Fills `out` from approximate distances, for the vector that starts at lane `first` of the query block.
#define estimate_pairs FP_VARIANT(fp_estimate_pairs)
void estimate_pairs(const estimator *e, const survivors *rows, int first, estimates *out);

// Estimates at least the pairs that `rows` lists for the query block at `slot`, and hands them to `use`.
#define estimate_survivors FP_VARIANT(fp_estimate_survivors)
void estimate_survivors(estimator *e, int64_t slot, const survivors *rows, void (*use)(void *, estimates *),
                        void *state);
