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

INLINE void follow_worst(nearest_sweep *s, int64_t slot) {
    s->radii[slot] = key_to_radius(&s->job->search, key_of(s->lists[slot].worst));
}

INLINE void offer_pair(nearest_sweep *s, int64_t slot, int64_t row) {
    double key = s->sweep.key(&s->job->search, query_in(&s->sweep.batch, slot), row);
    if (shortlist_offer(&s->lists[slot], key, row)) follow_worst(s, slot);
}

// The k-th smallest upper bound among the rows, if below `bar`: k rows are surely within it. So a query's
// first leaf costs about k keys, and not one for every row that is among the nearest for a while.
static vreal lower_bar(const nearest_sweep *s, const estimates *some, vreal bar) {
    const fp_search *search = &s->job->search;
    int64_t k = s->job->k;
    // Keys that overflow or underflow tie, and then a farther row may win by its number.
    if (k > SORTED_LIST_LIMIT || search->frame.scale < 0x1p-400) return bar;
    float tied = key_to_radius(search, 0x1p-1000);
    vreal smallest[SORTED_LIST_LIMIT];
    for (int64_t j = 0; j < k; j++) smallest[j] = bar;
    for (int i = 0; i < some->count; i++) {
        vreal upper = v_min(some->values[i] + some->doubts[i], bar);
        for (int64_t j = 0; j < k; j++) {
            vreal larger = v_max(upper, smallest[j]);
            smallest[j] = v_min(upper, smallest[j]);
            upper = larger;
        }
    }
    return v_max(smallest[k - 1] * (1 + 0x1p-20f),
                 v_splat(search->rows.metric == FP_MANHATTAN ? tied : tied * tied));
}

INLINE vreal bar_at(const nearest_sweep *s, int64_t slot) {
    vreal radius = v_load(s->radii + slot);
    return s->job->search.rows.metric == FP_MANHATTAN ? radius : radius * radius;
}

static void offer_estimated(void *state, estimates *some) {
    nearest_sweep *s = state;
    const estimator *e = &s->sweep.estimator;
    lane_set present = (1u << min_i64(LANES, s->sweep.batch.size - some->slot)) - 1;
    vreal bar = bar_at(s, some->slot);
    if (s->lists[some->slot].count == 0) bar = lower_bar(s, some, bar);
    for (int i = 0; i < some->count; i++) {
        lane_set lanes = present & ~v_mask_bits(some->values[i] - some->doubts[i] > bar);
        if (!lanes) continue;
        for (; lanes; lanes &= lanes - 1)
            offer_pair(s, some->slot + __builtin_ctz(lanes), e->leaf_rows[some->members[i]]);
        bar = v_min(bar, bar_at(s, some->slot));
    }
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    nearest_sweep *s = state;
    estimator *e = &s->sweep.estimator;
    const fp_rows *stored = &s->job->search.rows;
    survivors rows;
    filter_leaf(bounds_at(&s->sweep, slot), leaf, s->radii + slot, &rows);
    if (!rows.count) return;
    // A row of the float tile costs about as much as three keys. A rough key pays only if the row is long.
    if (rows.pairs > 3 * (rows.count + MOST_TILE_ROWS / 2) || (e->has_rough_keys && stored->d > 4 * LANES)) {
        estimate_survivors(e, slot, &rows, offer_estimated, s);
        return;
    }
    for (int i = 0; i < min_i64(2, rows.count); i++) prefetch_row(stored, e->leaf_rows[rows.members[i]]);
    for (int i = 0; i < rows.count; i++) {
        if (i + 2 < rows.count) prefetch_row(stored, e->leaf_rows[rows.members[i + 2]]);
        for (lane_set lanes = rows.lanes[i]; lanes; lanes &= lanes - 1)
            offer_pair(s, slot + __builtin_ctz(lanes), e->leaf_rows[rows.members[i]]);
    }
}

static fp_status sweep_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    nearest_sweep s;
    carve(&s, &(arena){.block = scratch}, job);
    start_sweep(&s.sweep, &job->search, task, job->search.frame.scale);
    const batch *b = &s.sweep.batch;
    for (int64_t slot = 0; slot < count_slots(&job->search); slot++) s.radii[slot] = INFINITY;
    for (int64_t slot = 0; slot < b->size; slot++) {
        s.lists[slot] = empty_shortlist(s.entries + slot * shortlist_capacity(job->k), job->k);
        if (job->limits) s.lists[slot].worst = make_neighbor(job->limits[query_in(b, slot)], INT64_MAX);
        follow_worst(&s, slot);
    }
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
