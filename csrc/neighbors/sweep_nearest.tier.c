// Search in many dimensions: a sweep whose radius is each query's k-th distance so far.
#include "neighbors/sweep.h"

typedef struct {
    sweep sweep;
    shortlist *lists;
    neighbor *entries;
    float *radii;
    const fp_nearest_job *job;
} nearest_sweep;

static void carve(nearest_sweep *s, arena *from, const fp_nearest_job *job) {
    carve_sweep(&s->sweep, from, &job->search);
    s->lists = arena_take(from, job->search.batch, sizeof(shortlist));
    s->entries = arena_take(from, job->search.batch * shortlist_capacity(job->k), sizeof(neighbor));
    s->radii = arena_take(from, count_slots(&job->search), sizeof(float));
    s->job = job;
}

INLINE void offer_row(nearest_sweep *s, int64_t first_slot, lane_set lanes, int64_t row) {
    const fp_search *search = &s->job->search;
    for (; lanes; lanes &= lanes - 1) {
        int64_t slot = first_slot + __builtin_ctz(lanes);
        shortlist *list = &s->lists[slot];
        if (shortlist_offer(list, s->sweep.key(search, query_in(&s->sweep.batch, slot), row), row))
            s->radii[slot] = key_to_radius(search, key_of(list->worst));
    }
}

// Lowers each lane's bar to the k-th smallest upper bound among the rows: k rows are surely within it. So a
// query's first leaf costs about k keys, and not one for every row that is among the nearest for a while.
static void lower_bars(const nearest_sweep *s, const panel *p, const survivors *rows, const vreal *estimates,
                       vreal *bars) {
    int64_t k = s->job->k;
    for (int v = 0; v < TILE_VECTORS; v++) {
        vreal smallest[SORTED_LIST_LIMIT];
        for (int64_t j = 0; j < k; j++) smallest[j] = bars[v];
        for (int i = 0; i < rows->count; i++) {
            vreal upper = estimates[i * TILE_VECTORS + v] +
                          (p->doubt[v] + s->sweep.estimator.row_terms[rows->members[i]].doubt);
            upper = v_min(upper, v_splat(INFINITY));
            for (int64_t j = 0; j < k; j++) {
                vreal larger = v_max(upper, smallest[j]);
                smallest[j] = v_min(upper, smallest[j]);
                upper = larger;
            }
        }
        bars[v] = smallest[k - 1];
    }
}

// Narrows the survivors' lanes with the float tile.
static void filter_by_estimates(nearest_sweep *s, int64_t slot, survivors *rows) {
    const fp_search *search = &s->job->search;
    vreal estimates[MAX_ESTIMATES], bars[TILE_VECTORS];
    const panel *p = estimate_rows(&s->sweep.estimator, slot / PACKET, rows->members, rows->count, estimates);
    bool is_first_leaf = s->lists[slot].count == 0;
    for (int v = 0; v < TILE_VECTORS; v++) {
        vreal radius = v_load(s->radii + slot + v * LANES);
        bars[v] = search->rows.metric == FP_MANHATTAN ? radius : radius * radius;
    }
    if (is_first_leaf && s->job->k <= SORTED_LIST_LIMIT) {
        // Keys that underflow or overflow tie, and then a farther row may win by its number.
        vreal tied = v_splat(key_to_radius(search, 0x1p-1000));
        if (search->frame.scale > 0x1p-400) lower_bars(s, p, rows, estimates, bars);
        for (int v = 0; v < TILE_VECTORS; v++)
            bars[v] =
                v_max(bars[v] * (1 + 0x1p-20f), search->rows.metric == FP_MANHATTAN ? tied : tied * tied);
    }
    int count = 0;
    for (int i = 0; i < rows->count; i++) {
        real row_doubt = s->sweep.estimator.row_terms[rows->members[i]].doubt;
        lane_set lanes = rows->lanes[i];
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            lanes &= ~(v_mask_bits(estimates[i * TILE_VECTORS + v] - (p->doubt[v] + row_doubt) > bars[v])
                       << v * LANES);
        rows->members[count] = rows->members[i];
        rows->lanes[count] = lanes;
        count += lanes != 0;
    }
    rows->count = count;
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    nearest_sweep *s = state;
    const fp_search *search = &s->job->search;
    const int32_t *leaf_rows = s->sweep.estimator.leaf_rows;
    survivors rows;
    filter_leaf(bounds_at(&s->sweep, slot), leaf, s->radii + slot, &rows);
    int pairs = 0;
    for (int i = 0; i < rows.count; i++) pairs += __builtin_popcount(rows.lanes[i]);
    // A tile's row costs about as much as three keys.
    if (pairs > 3 * round_up(rows.count, ESTIMATE_ROWS)) filter_by_estimates(s, slot, &rows);
    for (int i = 0; i < min_i64(2, rows.count); i++) prefetch_row(&search->rows, leaf_rows[rows.members[i]]);
    for (int i = 0; i < rows.count; i++) {
        if (i + 2 < rows.count) prefetch_row(&search->rows, leaf_rows[rows.members[i + 2]]);
        offer_row(s, slot, rows.lanes[i], leaf_rows[rows.members[i]]);
    }
}

static fp_status sweep_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    nearest_sweep s;
    carve(&s, &(arena){.block = scratch}, job);
    start_sweep(&s.sweep, &job->search, task, job->search.frame.scale);
    const batch *b = &s.sweep.batch;
    for (int64_t slot = 0; slot < count_slots(&job->search); slot++) s.radii[slot] = INFINITY;
    for (int64_t slot = 0; slot < b->size; slot++)
        s.lists[slot] = empty_shortlist(s.entries + slot * shortlist_capacity(job->k), job->k);
    TRY(run_sweep(&s.sweep, visit, &s));
    for (int64_t slot = 0; slot < b->size; slot++)
        shortlist_report(&s.lists[slot], job, b->part, query_in(b, slot));
    return FP_OK;
}

fp_status FP_VARIANT(fp_sweep_nearest)(const fp_nearest_job *job) {
    arena sizing = {0};
    carve(&(nearest_sweep){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, sweep_batch, job);
}
