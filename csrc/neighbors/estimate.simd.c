#include "neighbors/estimate.h"

#include "neighbors/place.h"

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
    const double widest = BY_TYPE(0x1p30, 0x1p300);
    e->has_rough_keys = b->search->rows.dtype == REAL_DTYPE && b->search->queries.dtype == REAL_DTYPE &&
                        scale < widest && scale > 1 / widest;
    memset(e->has_panel, 0, (size_t)count_panels(b->search));
}

INLINE void add_to_origin(estimator *e, int64_t query, fp_dtype dtype, fp_metric metric) {
    const fp_rows *queries = &e->batch->search->queries;
    const void *x = row_at(queries, query);
    row_factors by = factors_of(queries, query, metric);
    double *origin = e->origin, share = by.second / (double)e->batch->size;
    for (int64_t j = 0, d = queries->d; j < d; j++) origin[j] += number_at(x, dtype, j) * by.first * share;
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
    row_sums sums = place_row(rows, i, e->origin, e->scale, e->error_weights, y, dtype, metric);
    double doubt = sums.weighted_sizes + BY_TYPE(0x1p-100, 0x1p-900); // for underflow
    // Normalising moves each row by under 2^-46, and a chord is at most 2.
    if (metric == FP_COSINE) doubt += rows->lengths[i].norm > 0 ? 0x1p-44 * e->scale * e->scale : NAN;
    if (!(sums.sizes < largest_estimate(metric))) doubt = NAN;
    return metric == FP_MANHATTAN ? (point_terms){(real)sums.values, (real)(2 * doubt)}
                                  : (point_terms){(real)sums.sizes, (real)doubt};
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
    for (int slot = 0; slot < NR; slot++) {
        point_terms terms = move(e, &search->queries, query_in(e->batch, index * NR + slot), y);
        p->square[slot / LANES][slot % LANES] = terms.square;
        p->doubt[slot / LANES][slot % LANES] = terms.doubt;
        for (int64_t j = 0; j < d; j++) p->columns[j * NR + slot] = y[j];
    }
    e->has_panel[index] = true;
    return p;
}

// With FMA this is twice the sum: as an FMA, the addition leaves the adders to the minimum.
INLINE void accumulate_minima(vreal *sums, int n_rows, int vectors, int64_t depth, const real *const *rows,
                              const real *columns) {
    for (int64_t j = 0; j < depth; j++) {
        UNROLL
        for (int i = 0; i < n_rows * vectors; i++) {
            vreal least =
                v_min(v_splat(rows[i / vectors][j]), v_load(columns + j * NR + i % vectors * LANES));
            sums[i] = HAS_FMA ? v_fma(least, v_splat(2), sums[i]) : sums[i] + least;
        }
    }
}

// Rows that the next tile will have to move. This one fetches them, a chunk at a time, as it computes.
typedef struct {
    int count;
    int64_t item_size;
    const char *rows[MOST_TILE_ROWS];
} upcoming;

INLINE void fetch_chunk(const upcoming *next, int64_t start) {
    for (int i = 0; i < next->count; i++)
        for (int64_t at = 0; at < ESTIMATE_CHUNK * next->item_size; at += CACHE_LINE)
            __builtin_prefetch(next->rows[i] + start * next->item_size + at, 0, 2);
}

// Fills the values `at` to `at + n_rows` of out[0 .. vectors), which are the panel's vectors from `first` on.
INLINE void estimate_tile(const estimator *e, const panel *p, const upcoming *next, estimates *out, int at,
                          int first, int n_rows, int vectors, bool manhattan) {
    int64_t d = e->batch->search->rows.d;
    const real *rows[MOST_TILE_ROWS];
    UNROLL
    for (int i = 0; i < n_rows; i++) rows[i] = e->rows + out->members[at + i] * moved_row_step(d);
    for (int64_t start = 0;; start += ESTIMATE_CHUNK) {
        vreal sums[MOST_TILE_ROWS * NR_VECTORS];
        const real *columns = p->columns + start * NR + first * LANES;
        int64_t depth = min_i64(ESTIMATE_CHUNK, d - start);
        fetch_chunk(next, start);
        tile_clear(sums, n_rows * vectors);
        if (manhattan)
            accumulate_minima(sums, n_rows, vectors, depth, rows, columns);
        else if (depth == ESTIMATE_CHUNK) // a constant, for a loop without a remainder
            microkernel(sums, n_rows, vectors, ESTIMATE_CHUNK, rows, 1, columns, NR);
        else
            microkernel(sums, n_rows, vectors, depth, rows, 1, columns, NR);
        if (start) {
            UNROLL
            for (int i = 0; i < n_rows * vectors; i++) sums[i] += out[i % vectors].values[at + i / vectors];
        }
        if (start + depth == d) {
            UNROLL
            for (int i = 0; i < n_rows * vectors; i++) {
                vreal squares =
                    p->square[first + i % vectors] + e->row_terms[out->members[at + i / vectors]].square;
                sums[i] = v_fma(sums[i], v_splat(manhattan && HAS_FMA ? -1 : -2), squares);
            }
        }
        UNROLL
        for (int i = 0; i < n_rows * vectors; i++) out[i % vectors].values[at + i / vectors] = sums[i];
        if (start + depth == d) return;
        UNROLL
        for (int i = 0; i < n_rows; i++) rows[i] += ESTIMATE_CHUNK;
    }
}

static void move_rows(estimator *e, const uint8_t *members, int count, int n_next, upcoming *next) {
    const fp_rows *rows = &e->batch->search->rows;
    for (int i = 0; i < count; i++) {
        int member = members[i];
        if (e->has_row[member]) continue;
        e->row_terms[member] =
            move(e, rows, e->leaf_rows[member], e->rows + member * moved_row_step(rows->d));
        e->has_row[member] = true;
        e->n_moved++;
    }
    next->count = 0;
    for (int i = count; i < count + n_next; i++) {
        if (!e->has_row[members[i]]) next->rows[next->count++] = row_at(rows, e->leaf_rows[members[i]]);
    }
}

INLINE void estimate_all(estimator *e, const panel *p, estimates *out, int first, int n_rows, int vectors,
                         bool manhattan) {
    const fp_rows *rows = &e->batch->search->rows;
    upcoming next = {.item_size = dtype_bytes(rows->dtype)};
    memset(out->members + out->count, out->members[0], MOST_TILE_ROWS);
    for (int at = 0; at < out->count; at += n_rows) {
        next.count = 0;
        if (e->n_moved < e->leaf_size)
            move_rows(e, out->members + at, n_rows, (int)min_i64(n_rows, out->count - at - n_rows), &next);
        estimate_tile(e, p, &next, out, at, first, n_rows, vectors, manhattan);
    }
}

static void list_members(const survivors *rows, lane_set lanes, estimates *out) {
    if (rows->pairs == rows->count * PACKET) {
        memcpy(out->members, rows->members, FP_SWEEP_LEAF);
        out->count = rows->count;
        return;
    }
    out->count = find_wanted(rows, lanes, out->members);
    for (int i = 0, count = out->count; i < count; i++) out->members[i] = rows->members[out->members[i]];
}

// Cycles for a row, roughly. The vectors of a batch share the moving of rows, as far as they want the same.
static bool pairs_beat_tiles(const estimator *e, int64_t pairs, int64_t n_rows) {
    int64_t d = e->batch->search->rows.d, sharers = min_i64(8, ceil_div(e->batch->size, LANES));
    int64_t by_tiles = (n_rows + MOST_TILE_ROWS / 2) * (d * 9 / 16 + 8 + (d + 40) / sharers);
    return e->has_rough_keys && (n_rows + pairs) * (d * 3 / (4 * LANES) + 20) < by_tiles;
}

void estimate_survivors(estimator *e, int64_t slot, const survivors *rows, void (*use)(void *, estimates *),
                        void *state) {
    const lane_set one_vector = (1u << LANES) - 1;
    const bool manhattan = e->batch->search->rows.metric == FP_MANHATTAN;
    estimates out[NR_VECTORS];
    for (int at = 0; at < PACKET; at += NR) {
        for (int v = 0; v < NR_VECTORS; v++) list_members(rows, one_vector << (at + v * LANES), &out[v]);
        if (!out[0].count && !out[1].count) continue;
        for (int v = 0; v < NR_VECTORS; v++) out[v].slot = slot + at + v * LANES;
        if (pairs_beat_tiles(e, rows->pairs / PANELS_PER_PACKET, out[0].count + out[1].count)) {
            for (int v = 0; v < NR_VECTORS; v++) {
                if (!out[v].count) continue;
                estimate_pairs(e, rows, at + v * LANES, &out[v]);
                use(state, &out[v]);
            }
            continue;
        }
        const panel *p = panel_of(e, (slot + at) / NR);
        // A tile of two vectors is a little quicker than two of one, if nearly every row is wanted by both.
        bool together = 8 * (out[0].count + out[1].count) > 14 * rows->count;
        if (together) {
            for (int v = 0; v < NR_VECTORS; v++)
                memcpy(out[v].members, rows->members, FP_SWEEP_LEAF), out[v].count = rows->count;
            // Manhattan needs two registers more.
            if (manhattan)
                estimate_all(e, p, out, 0, 5, NR_VECTORS, true);
            else
                estimate_all(e, p, out, 0, 6, NR_VECTORS, false);
        }
        for (int v = 0; v < NR_VECTORS; v++) {
            if (!out[v].count) continue;
            if (!together && manhattan) estimate_all(e, p, &out[v], v, MOST_TILE_ROWS, 1, true);
            if (!together && !manhattan) estimate_all(e, p, &out[v], v, MOST_TILE_ROWS, 1, false);
            for (int i = 0; i < out[v].count; i++)
                out[v].doubts[i] = p->doubt[v] + e->row_terms[out[v].members[i]].doubt;
            use(state, &out[v]);
        }
    }
}
