// The estimates of estimate.h from register tiles, and the choice between tiles and single pairs.
#include "neighbors/bounds/estimate.h"

#include "neighbors/transform.h"

static int64_t count_panels(const fp_search *search) {
    return ceil_div(search->batch, QUERY_BLOCK) * PANELS_PER_BLOCK;
}

void allocate_estimator(estimator *e, arena *from, const fp_search *search) {
    int64_t d = search->rows.matrix.n_columns;
    e->origin = arena_take(from, d, sizeof(double));
    e->error_weights = arena_take(from, d, sizeof(double));
    e->panels = arena_take(from, count_panels(search), (size_t)panel_bytes(d));
    e->has_panel = arena_take(from, count_panels(search), sizeof(bool));
    e->rows = arena_take(
        from, (min_i64(search->rows.matrix.n_rows, FP_SCAN_LEAF) + 1) * centred_row_stride(d), sizeof(real));
}

void start_estimates(estimator *e, const batch *b, double scale) {
    e->batch = b;
    e->scale = scale;
    e->has_origin = false;
    const double widest = BY_TYPE(0x1p30, 0x1p300);
    e->has_approx_rdists = b->search->rows.matrix.dtype == REAL_DTYPE &&
                           b->search->queries.matrix.dtype == REAL_DTYPE && scale < widest &&
                           scale > 1 / widest;
    memset(e->has_panel, 0, (size_t)count_panels(b->search));
}

INLINE void add_to_origin(estimator *e, int64_t query, fp_dtype dtype, fp_metric metric) {
    const fp_rows *queries = &e->batch->search->queries;
    const void *x = row_at(queries, query);
    row_factors by = factors_of(queries, query, metric);
    double *origin = e->origin, share = by.second / (double)e->batch->size;
    for (int64_t j = 0, d = queries->matrix.n_columns; j < d; j++)
        origin[j] += number_at(x, dtype, j) * by.first * share;
}

static void find_origin(estimator *e) {
    const fp_rows *queries = &e->batch->search->queries;
    int64_t d = queries->matrix.n_columns;
    for (int64_t j = 0; j < d; j++) {
        int64_t roundings = min_i64(ESTIMATE_CHUNK - j % ESTIMATE_CHUNK, d - j) + (d - 1) / ESTIMATE_CHUNK -
                            j / ESTIMATE_CHUNK + 1;
        // The second term is for the float64 sums of the norms, and of the reduced distance itself.
        e->error_weights[j] = UNIT_ROUNDOFF * (double)(roundings + 8) + 0x1p-53 * (double)(d + 64);
        e->origin[j] = 0;
    }
    for (int64_t slot = 0; slot < e->batch->size; slot++)
        WITH_CONSTANT_KIND(queries, add_to_origin, e, query_in(e->batch, slot));
    e->has_origin = true;
}

INLINE point_terms centre_as(const estimator *e, const fp_rows *rows, int64_t i, real *y, fp_dtype dtype,
                             fp_metric metric) {
    row_sums sums = transform_row(rows, i, e->origin, e->scale, e->error_weights, y, dtype, metric);
    double error_bound = sums.weighted_sizes + BY_TYPE(0x1p-100, 0x1p-900); // for underflow
    // Normalising moves each row by under 2^-46, and a chord is at most 2.
    if (has_unit_rows(metric)) error_bound += rows->lengths[i].norm > 0 ? 0x1p-44 * e->scale * e->scale : NAN;
    if (!(sums.sizes < largest_estimate(metric))) error_bound = NAN;
    return is_l1(metric) ? (point_terms){(real)sums.values, (real)(2 * error_bound)}
                         : (point_terms){(real)sums.sizes, (real)error_bound};
}

static point_terms centre_row(const estimator *e, const fp_rows *rows, int64_t i, real *y) {
    return WITH_CONSTANT_KIND(rows, centre_as, e, rows, i, y);
}

static const panel *panel_of(estimator *e, int64_t index) {
    const fp_search *search = e->batch->search;
    int64_t d = search->rows.matrix.n_columns;
    panel *p = (panel *)(e->panels + index * panel_bytes(d));
    if (e->has_panel[index]) return p;
    if (!e->has_origin) find_origin(e);
    real *y = e->rows + min_i64(search->rows.matrix.n_rows, FP_SCAN_LEAF) * centred_row_stride(d);
    for (int slot = 0; slot < NR; slot++) {
        point_terms terms = centre_row(e, &search->queries, query_in(e->batch, index * NR + slot), y);
        p->square[slot / LANES][slot % LANES] = terms.square;
        p->error_bound[slot / LANES][slot % LANES] = terms.error_bound;
        for (int64_t j = 0; j < d; j++) p->columns[j * NR + slot] = y[j];
    }
    e->has_panel[index] = true;
    return p;
}

// The micro-kernel for L1: sums min(q, x). With FMA it gives twice the sum, since an addition done as an FMA
// leaves the adders free for the minimum.
INLINE void accumulate_minima(vreal *sums, int n_rows, int vectors, int64_t k, const real *const *rows,
                              const real *columns) {
    for (int64_t j = 0; j < k; j++) {
        UNROLL
        for (int i = 0; i < n_rows * vectors; i++) {
            vreal least =
                v_min(v_splat(rows[i / vectors][j]), v_load(columns + j * NR + i % vectors * LANES));
            sums[i] = HAS_FMA ? v_fma(least, v_splat(2), sums[i]) : sums[i] + least;
        }
    }
}

// Rows that the next tile will have to centre. This one fetches them, a chunk at a time, as it computes.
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

// Fills the estimates `at` to `at + n_rows` of out[0 .. vectors), which are the panel's vectors from `first`
// on.
INLINE void estimate_tile(const estimator *e, const panel *p, const upcoming *next, estimates *out, int at,
                          int first, int n_rows, int vectors, bool l1) {
    int64_t d = e->batch->search->rows.matrix.n_columns;
    const uint8_t *members = out->members + at;
    const real *rows[MOST_TILE_ROWS];
    UNROLL
    for (int i = 0; i < n_rows; i++) rows[i] = e->rows + members[i] * centred_row_stride(d);
    for (int64_t start = 0;; start += ESTIMATE_CHUNK) {
        vreal sums[MOST_TILE_ROWS * NR_VECTORS];
        const real *columns = p->columns + start * NR + first * LANES;
        int64_t k = min_i64(ESTIMATE_CHUNK, d - start);
        fetch_chunk(next, start);
        tile_clear(sums, n_rows * vectors);
        if (l1)
            accumulate_minima(sums, n_rows, vectors, k, rows, columns);
        else if (k == ESTIMATE_CHUNK) // a constant, for a loop without a remainder
            microkernel(sums, n_rows, vectors, ESTIMATE_CHUNK, rows, 1, columns, NR);
        else
            microkernel(sums, n_rows, vectors, k, rows, 1, columns, NR);
        if (start) {
            UNROLL
            for (int i = 0; i < n_rows * vectors; i++) sums[i] += out[i % vectors].values[at + i / vectors];
        }
        if (start + k == d) {
            UNROLL
            for (int i = 0; i < n_rows * vectors; i++) {
                point_terms row = e->row_terms[members[i / vectors]];
                int v = first + i % vectors;
                sums[i] = v_fma(sums[i], v_splat(l1 && HAS_FMA ? -1 : -2), p->square[v] + row.square);
                out[i % vectors].error_bounds[at + i / vectors] = p->error_bound[v] + row.error_bound;
            }
        }
        UNROLL
        for (int i = 0; i < n_rows * vectors; i++) out[i % vectors].values[at + i / vectors] = sums[i];
        if (start + k == d) return;
        UNROLL
        for (int i = 0; i < n_rows; i++) rows[i] += ESTIMATE_CHUNK;
    }
}

static void centre_rows(estimator *e, const uint8_t *members, int count, int n_next, upcoming *next) {
    const fp_rows *rows = &e->batch->search->rows;
    for (int i = 0; i < count; i++) {
        int member = members[i];
        if (e->has_row[member]) continue;
        e->row_terms[member] = centre_row(e, rows, e->leaf_rows[member],
                                          e->rows + member * centred_row_stride(rows->matrix.n_columns));
        e->has_row[member] = true;
        e->n_centred++;
    }
    next->count = 0;
    for (int i = count; i < count + n_next; i++) {
        if (!e->has_row[members[i]]) next->rows[next->count++] = row_at(rows, e->leaf_rows[members[i]]);
    }
}

// Longer rows are centred a tile at a time, while the next tile's are fetched. These, all before the first.
INLINE bool has_short_rows(const estimator *e) {
    return e->batch->search->rows.matrix.n_columns <= ESTIMATE_CHUNK;
}

INLINE void estimate_all(estimator *e, const panel *p, estimates *out, int first, int n_rows, int vectors,
                         bool l1) {
    const fp_rows *rows = &e->batch->search->rows;
    upcoming next = {.item_size = dtype_bytes(rows->matrix.dtype)};
    memset(out->members + out->count, out->members[0], MOST_TILE_ROWS);
    for (int at = 0; at < out->count; at += n_rows) {
        next.count = 0;
        if (!has_short_rows(e) && e->n_centred < e->leaf_size)
            centre_rows(e, out->members + at, n_rows, (int)min_i64(n_rows, out->count - at - n_rows), &next);
        estimate_tile(e, p, &next, out, at, first, n_rows, vectors, l1);
    }
}

static void list_members(const survivors *rows, lane_set lanes, estimates *out) {
    if (rows->pairs == rows->count * QUERY_BLOCK) {
        memcpy(out->members, rows->members, FP_SCAN_LEAF);
        out->count = rows->count;
        return;
    }
    out->count = list_wanted(rows, lanes, out->members, NULL);
}

// Rough costs, in cycles on the CPU that the planner was tuned on: a part for each column, in sixteenths,
// and one for the row. Pair by pair, a row is paid for once to load it and once for each query.
enum {
    TILE_COLUMN_SIXTEENTHS = 9,
    TILE_ROW_CYCLES = 8,
    CENTRING_ROW_CYCLES = 40, // beside one for each column
    CENTRING_SHARERS = 8,     // at most this many vectors of a batch share the centring of a row
    PAIR_VECTOR_SIXTEENTHS = 12,
    PAIR_CYCLES = 20
};

static bool pairs_beat_tiles(const estimator *e, int64_t pairs, int64_t n_rows) {
    int64_t d = e->batch->search->rows.matrix.n_columns,
            sharers = min_i64(CENTRING_SHARERS, ceil_div(e->batch->size, LANES));
    int64_t tile_row =
        d * TILE_COLUMN_SIXTEENTHS / 16 + TILE_ROW_CYCLES + (d + CENTRING_ROW_CYCLES) / sharers;
    int64_t pair = d * PAIR_VECTOR_SIXTEENTHS / (16 * LANES) + PAIR_CYCLES;
    // On average, half of the last tile is empty.
    return e->has_approx_rdists && (n_rows + pairs) * pair < (n_rows + MOST_TILE_ROWS / 2) * tile_row;
}

void estimate_survivors(estimator *e, int64_t slot, const survivors *rows, void (*use)(void *, estimates *),
                        void *state) {
    const lane_set one_vector = (1u << LANES) - 1;
    const bool l1 = is_l1(e->batch->search->rows.metric);
    estimates out[NR_VECTORS];
    bool is_centred = !has_short_rows(e) || e->n_centred == e->leaf_size;
    for (int at = 0; at < QUERY_BLOCK; at += NR) {
        for (int v = 0; v < NR_VECTORS; v++) list_members(rows, one_vector << (at + v * LANES), &out[v]);
        if (!out[0].count && !out[1].count) continue;
        for (int v = 0; v < NR_VECTORS; v++) out[v].slot = slot + at + v * LANES;
        if (pairs_beat_tiles(e, rows->pairs / PANELS_PER_BLOCK, out[0].count + out[1].count)) {
            for (int v = 0; v < NR_VECTORS; v++) {
                if (!out[v].count) continue;
                estimate_pairs(e, rows, at + v * LANES, &out[v]);
                use(state, &out[v]);
            }
            continue;
        }
        const panel *p = panel_of(e, (slot + at) / NR);
        if (!is_centred) centre_rows(e, rows->members, rows->count, 0, &(upcoming){0}), is_centred = true;
        // A tile of two vectors is a little quicker than two of one, if nearly every row is wanted by both.
        bool together = 8 * (out[0].count + out[1].count) > 14 * rows->count;
        if (together) {
            for (int v = 0; v < NR_VECTORS; v++)
                memcpy(out[v].members, rows->members, FP_SCAN_LEAF), out[v].count = rows->count;
            // Manhattan needs two registers more.
            if (l1)
                estimate_all(e, p, out, 0, 5, NR_VECTORS, true);
            else
                estimate_all(e, p, out, 0, REGISTERS == 32 ? MOST_TILE_ROWS : 6, NR_VECTORS, false);
        }
        for (int v = 0; v < NR_VECTORS; v++) {
            if (!out[v].count) continue;
            if (!together && l1) estimate_all(e, p, &out[v], v, MOST_TILE_ROWS, 1, true);
            if (!together && !l1) estimate_all(e, p, &out[v], v, MOST_TILE_ROWS, 1, false);
            use(state, &out[v]);
        }
    }
}
