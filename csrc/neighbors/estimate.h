// Estimates of keys, each with a proven error, for a few rows against a packet of queries: from a float tile,
// or from rough keys where most of its lanes would be wasted.
//
// For the tile, rows and queries are first moved to y = (x - mean of the batch's queries) * scale, so that an
// offset that they share costs no digits. The estimate is |q|^2 + |x|^2 - 2 q.x. For manhattan it has the
// same form: sum q + sum x - 2 sum min(q, x).
//
// The error. Columns are summed in chunks, and then the chunks, so column j passes through m_j roundings: the
// rest of its chunk and the rest of the chunks. With 2 |q_j x_j| <= q_j^2 + x_j^2, the dot product is off by
// at most u sum m_j (q_j^2 + x_j^2). Rounding y, the products, the norms and the last sums add under 8 to
// each m_j. So the error splits into a `doubt` for the query and one for the row; the same holds for
// manhattan with 2 |y_j| for y_j^2. Where that argument fails (overflow, a zero row under cosine) the doubt
// is NaN, which no test rejects.
#pragma once

#include "blas/microkernel.h"
#include "neighbors/bounds.h"

enum { ESTIMATE_CHUNK = 32, MOST_TILE_ROWS = 10, PANELS_PER_PACKET = PACKET / NR };

typedef struct {
    real square, doubt;
} point_terms;

// Beyond this, a square might overflow.
INLINE real largest_estimate(fp_metric metric) {
    return metric == FP_MANHATTAN ? BY_TYPE(0x1p50f, 0x1p450) : BY_TYPE(0x1p100f, 0x1p900);
}

// NR queries, column by column.
typedef struct {
    vreal square[NR_VECTORS], doubt[NR_VECTORS];
    real columns[];
} panel;

// Panels and rows are moved when first needed: most never are, where the cheaper bounds work.
typedef struct {
    const batch *batch;
    double scale;
    double *origin, *error_weights;
    char *panels;
    bool *has_panel, has_origin, has_rough_keys;
    real *rows;
    const int32_t *leaf_rows;
    int leaf_size, n_moved;
    bool has_row[FP_SWEEP_LEAF];
    point_terms row_terms[FP_SWEEP_LEAF];
} estimator;

INLINE int64_t panel_bytes(int64_t d) {
    return round_up((int64_t)sizeof(panel) + d * NR * (int64_t)sizeof(real), CACHE_LINE);
}

// An odd number of cache lines, so that a tile's rows do not compete for one cache set.
INLINE int64_t moved_row_step(int64_t d) {
    int64_t line = CACHE_LINE / sizeof(real);
    return (ceil_div(d, line) | 1) * line;
}

#define carve_estimator FP_VARIANT(fp_carve_estimator)
void carve_estimator(estimator *e, arena *from, const fp_search *search);

#define start_estimates FP_VARIANT(fp_start_estimates)
void start_estimates(estimator *e, const batch *b, double scale);

INLINE void enter_leaf(estimator *e, int64_t leaf) {
    const fp_leaves *leaves = &e->batch->search->leaves;
    e->leaf_rows = leaves->order + leaves->starts[leaf];
    e->leaf_size = leaves->starts[leaf + 1] - leaves->starts[leaf];
    e->n_moved = 0;
    memset(e->has_row, 0, sizeof e->has_row);
}

// One vector of queries against some members of the leaf. A value is finite unless its doubt is NaN, but a
// pair that was not asked for may have infinity, and no doubt.
typedef struct {
    int64_t slot; // of the first query
    int count;
    uint8_t members[FP_SWEEP_LEAF + MOST_TILE_ROWS];
    vreal values[FP_SWEEP_LEAF + MOST_TILE_ROWS], doubts[FP_SWEEP_LEAF];
} estimates;

// Fills `out` from rough keys, for the vector that starts at lane `first` of the packet.
#define estimate_pairs FP_VARIANT(fp_estimate_pairs)
void estimate_pairs(const estimator *e, const survivors *rows, int first, estimates *out);

// Estimates at least the pairs that `rows` lists for the packet at `slot`, and hands them to `use`.
#define estimate_survivors FP_VARIANT(fp_estimate_survivors)
void estimate_survivors(estimator *e, int64_t slot, const survivors *rows, void (*use)(void *, estimates *),
                        void *state);
