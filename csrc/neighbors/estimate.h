// The float tile: estimates of keys, each with a proven error, for a few rows against a packet of queries.
//
// Rows and queries are first moved to y = (x - mean of the batch's queries) * scale, so that an offset that
// they share costs no digits. The estimate is |q|^2 + |x|^2 - 2 q.x, or sum |q - x| for manhattan.
//
// The error. Columns are summed in chunks, and then the chunks, so column j passes through m_j roundings: the
// rest of its chunk and the rest of the chunks. With 2 |q_j x_j| <= q_j^2 + x_j^2, the dot product is off by
// at most u sum m_j (q_j^2 + x_j^2). Rounding y, the products, the norms and the last sums add under 8 to
// each m_j. So the error splits into a `doubt` for the query and one for the row; the same holds for
// manhattan with |y_j| for y_j^2. Where that argument fails (overflow, a zero row under cosine) the doubt is
// NaN, which no test rejects.
#pragma once

#include "neighbors/bounds.h"
#include "simd/tile.h"

enum { ESTIMATE_CHUNK = 32, ESTIMATE_ROWS = 6, PANELS_PER_PACKET = PACKET / TILE_COLUMNS };

typedef struct {
    real square, doubt;
} point_terms;

// TILE_COLUMNS queries, column by column.
typedef struct {
    vreal square[TILE_VECTORS], doubt[TILE_VECTORS];
    real columns[];
} panel;

// Panels and rows are moved when first needed: most never are, where the cheaper bounds work.
typedef struct {
    const batch *batch;
    double scale;
    double *origin, *error_weights;
    char *panels;
    bool *has_panel, has_origin;
    real *rows;
    const int32_t *leaf_rows;
    bool has_row[FP_SWEEP_LEAF];
    point_terms row_terms[FP_SWEEP_LEAF];
} estimator;

INLINE int64_t panel_bytes(int64_t d) {
    return round_up((int64_t)sizeof(panel) + d * TILE_COLUMNS * (int64_t)sizeof(real), CACHE_LINE);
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
    e->leaf_rows = e->batch->search->leaves.order + e->batch->search->leaves.starts[leaf];
    memset(e->has_row, 0, sizeof e->has_row);
}

// Writes TILE_VECTORS estimates for each of `count` members of the leaf, against the batch's panel `index`,
// and fills their `row_terms`. It may write on to the next multiple of ESTIMATE_ROWS.
#define estimate_rows FP_VARIANT(fp_estimate_rows)
const panel *estimate_rows(estimator *e, int64_t index, const uint8_t *members, int count, vreal *estimates);

enum { MAX_ESTIMATES = (FP_SWEEP_LEAF + ESTIMATE_ROWS) * TILE_VECTORS };
