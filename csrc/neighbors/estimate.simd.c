#include "neighbors/estimate.h"

static int64_t count_panels(const fp_search *search) {
    return ceil_div(search->batch, PACKET) * PANELS_PER_PACKET;
}

void carve_estimator(estimator *e, arena *from, const fp_search *search) {
    int64_t d = search->rows.d;
    e->origin = arena_take(from, d, sizeof(double));
    e->error_weights = arena_take(from, d, sizeof(double));
    e->panels = arena_take(from, count_panels(search), (size_t)panel_bytes(d));
    e->has_panel = arena_take(from, count_panels(search), sizeof(bool));
    e->rows =
        arena_take(from, (min_i64(search->rows.n, FP_SWEEP_LEAF) + 1) * moved_row_step(d), sizeof(real));
}

void start_estimates(estimator *e, const batch *b, double scale) {
    e->batch = b;
    e->scale = scale;
    e->has_origin = false;
    memset(e->has_panel, 0, (size_t)count_panels(b->search));
}

INLINE void add_to_origin(estimator *e, int64_t query, fp_dtype dtype, fp_metric metric) {
    const fp_rows *queries = &e->batch->search->queries;
    const void *x = row_at(queries, query);
    row_factors by = metric == FP_COSINE ? factors_of(queries, query) : (row_factors){1, 1};
    double *origin = e->origin, share = by.second / (double)e->batch->size;
    for (int64_t j = 0, d = queries->d; j < d; j++) origin[j] += wide_at(x, dtype, j) * by.first * share;
}

static void find_origin(estimator *e) {
    const fp_rows *queries = &e->batch->search->queries;
    int64_t d = queries->d;
    for (int64_t j = 0; j < d; j++) {
        int64_t roundings = min_i64(ESTIMATE_CHUNK - j % ESTIMATE_CHUNK, d - j) + (d - 1) / ESTIMATE_CHUNK -
                            j / ESTIMATE_CHUNK + 1;
        // The second term is for the float64 sums of the norms, and of the key itself.
        e->error_weights[j] = UNIT_ROUNDOFF * (double)(roundings + 8) + 0x1p-53 * (double)(d + 64);
        e->origin[j] = 0;
    }
    for (int64_t slot = 0; slot < e->batch->size; slot++)
        WITH_CONSTANT_KIND(queries, add_to_origin, e, query_in(e->batch, slot));
    e->has_origin = true;
}

INLINE point_terms move_as(const estimator *e, const fp_rows *rows, int64_t i, real *y, fp_dtype dtype,
                           fp_metric metric) {
    const void *x = row_at(rows, i);
    const double *origin = e->origin, *weights = e->error_weights, scale = e->scale;
    row_factors by = metric == FP_COSINE ? factors_of(rows, i) : (row_factors){1, 1};
    int64_t d = rows->d, j = 0;
    vwide sums = {0}, doubts = {0};
    for (; j + WIDE_LANES <= d; j += WIDE_LANES) {
        vwide value =
            (wide_load(x, dtype, j) * by.first * by.second - wide_load(origin, FP_FLOAT64, j)) * scale;
        vwide size = metric == FP_MANHATTAN ? wide_abs(value) : value * value;
        sums += size;
        doubts += size * wide_load(weights, FP_FLOAT64, j);
        wide_store(y + j, value);
    }
    double sum = wide_sum(sums), doubt = wide_sum(doubts) + BY_TYPE(0x1p-100, 0x1p-900); // for underflow
    for (int left = WIDE_LANES - 1; left > 0 && j < d; left--, j++) {
        double value = (wide_at(x, dtype, j) * by.first * by.second - origin[j]) * scale;
        double size = metric == FP_MANHATTAN ? fabs(value) : value * value;
        sum += size;
        doubt += size * weights[j];
        y[j] = (real)value;
    }
    // Normalising moves each row by under 2^-46, and a chord is at most 2.
    if (metric == FP_COSINE) doubt += by.second > 0 ? 0x1p-44 * scale * scale : NAN;
    double square = metric == FP_MANHATTAN ? sum * sum : sum;
    return (point_terms){(real)sum, square < BY_TYPE(0x1p100, 0x1p900) ? (real)doubt : NAN};
}

static point_terms move(const estimator *e, const fp_rows *rows, int64_t i, real *y) {
    return WITH_CONSTANT_KIND(rows, move_as, e, rows, i, y);
}

static const panel *panel_of(estimator *e, int64_t index) {
    const fp_search *search = e->batch->search;
    int64_t d = search->rows.d;
    panel *p = (panel *)(e->panels + index * panel_bytes(d));
    if (e->has_panel[index]) return p;
    if (!e->has_origin) find_origin(e);
    real *y = e->rows + min_i64(search->rows.n, FP_SWEEP_LEAF) * moved_row_step(d);
    for (int slot = 0; slot < TILE_COLUMNS; slot++) {
        point_terms terms = move(e, &search->queries, query_in(e->batch, index * TILE_COLUMNS + slot), y);
        p->square[slot / LANES][slot % LANES] = terms.square;
        p->doubt[slot / LANES][slot % LANES] = terms.doubt;
        for (int64_t j = 0; j < d; j++) p->columns[j * TILE_COLUMNS + slot] = y[j];
    }
    e->has_panel[index] = true;
    return p;
}

static void move_rows(estimator *e, const uint8_t *members, int count) {
    const fp_rows *rows = &e->batch->search->rows;
    for (int i = 0; i < count; i++) {
        int member = members[i];
        if (e->has_row[member]) continue;
        if (i + 2 < count) prefetch_row(rows, e->leaf_rows[members[i + 2]]);
        e->row_terms[member] =
            move(e, rows, e->leaf_rows[member], e->rows + member * moved_row_step(rows->d));
        e->has_row[member] = true;
    }
}

INLINE void accumulate_differences(vreal *sums, int64_t depth, const real *const *rows, const real *columns) {
    for (int64_t j = 0; j < depth; j++) {
        UNROLL
        for (int i = 0; i < ESTIMATE_ROWS * TILE_VECTORS; i++)
            sums[i] += v_abs(rows[i / TILE_VECTORS][j] -
                             v_load(columns + j * TILE_COLUMNS + i % TILE_VECTORS * LANES));
    }
}

INLINE void estimate_tile(const estimator *e, const panel *p, const uint8_t *members, int count,
                          vreal *estimates, bool manhattan) {
    int64_t d = e->batch->search->rows.d;
    const real *rows[ESTIMATE_ROWS];
    real squares[ESTIMATE_ROWS];
    UNROLL
    for (int i = 0; i < ESTIMATE_ROWS; i++) {
        int member = members[i < count ? i : 0];
        rows[i] = e->rows + member * moved_row_step(d);
        squares[i] = e->row_terms[member].square;
    }
    for (int64_t start = 0;; start += ESTIMATE_CHUNK) {
        vreal sums[ESTIMATE_ROWS * TILE_VECTORS];
        int64_t depth = min_i64(ESTIMATE_CHUNK, d - start);
        tile_clear(sums, ESTIMATE_ROWS * TILE_VECTORS);
        if (manhattan)
            accumulate_differences(sums, depth, rows, p->columns + start * TILE_COLUMNS);
        else
            tile_accumulate(sums, ESTIMATE_ROWS, TILE_VECTORS, depth, rows, 1,
                            p->columns + start * TILE_COLUMNS, TILE_COLUMNS);
        bool is_last = start + depth == d;
        UNROLL
        for (int i = 0; i < ESTIMATE_ROWS * TILE_VECTORS; i++) {
            if (start) sums[i] += estimates[i];
            if (is_last && !manhattan)
                sums[i] =
                    v_fma(sums[i], v_splat(-2), p->square[i % TILE_VECTORS] + squares[i / TILE_VECTORS]);
            estimates[i] = sums[i];
        }
        if (is_last) return;
        UNROLL
        for (int i = 0; i < ESTIMATE_ROWS; i++) rows[i] += ESTIMATE_CHUNK;
    }
}

const panel *estimate_rows(estimator *e, int64_t index, const uint8_t *members, int count, vreal *estimates) {
    const panel *p = panel_of(e, index);
    move_rows(e, members, count);
    for (int i = 0; i < count; i += ESTIMATE_ROWS) {
        if (e->batch->search->rows.metric == FP_MANHATTAN)
            estimate_tile(e, p, members + i, count - i, estimates + i * TILE_VECTORS, true);
        else
            estimate_tile(e, p, members + i, count - i, estimates + i * TILE_VECTORS, false);
    }
    return p;
}
