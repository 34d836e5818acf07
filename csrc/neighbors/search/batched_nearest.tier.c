// Search in many dimensions: a batched scan in which each query's radius is its k-th distance so far. A leaf
// is filtered, its survivors are estimated, and those that may be within the radius get an exact distance.
#include "neighbors/bounds/sketch.h"
#include "neighbors/search/batched_scan.h"

enum { TILE_ROW_COST = 3, LONG_ROW = 4 * LANES }; // in exact distances; in columns

typedef struct {
    batched_scan scan;
    topk_buffer *lists;
    neighbor *entries;
    float *radii;
    double *query_squares, leaf_square; // for inner products, whose radii differ from leaf to leaf
    const fp_nearest_job *job;
    uint8_t *gathered; // the quantized vectors of one leaf, if the job has no leaves
} nearest_scan;

static void allocate_scratch(nearest_scan *s, arena *from, const fp_nearest_job *job) {
    allocate_scan(&s->scan, from, &job->search);
    s->lists = arena_take(from, job->search.batch, sizeof(topk_buffer));
    s->entries = arena_take(from, job->search.batch * topk_capacity(job->k), sizeof(neighbor));
    s->radii = arena_take(from, count_slots(&job->search), sizeof(float));
    s->query_squares = arena_take(from, job->search.batch, sizeof(double));
    int64_t n_gathered = job->search.leaves.count ? 0 : FP_SCAN_LEAF + FP_INT8_MAX_TILE_ROWS + LANES;
    s->gathered = arena_take(from, n_gathered,
                             (size_t)quantized_bytes(job->search.transform.quantized_widths[FP_WHOLE]));
    s->job = job, s->leaf_square = INFINITY;
}

INLINE void update_radius(nearest_scan *s, int64_t slot) {
    const fp_search *search = &s->job->search;
    double worst = rdist_of(s->lists[slot].worst);
    s->radii[slot] = is_product(search->rows.metric)
                         ? product_to_radius(search, worst, s->query_squares[slot] + s->leaf_square)
                         : rdist_to_radius(search, worst);
}

INLINE void offer_pair(nearest_scan *s, int64_t slot, int64_t row) {
    double rdist = s->scan.rdist(&s->job->search, query_in(&s->scan.batch, slot), row);
    if (topk_offer(&s->lists[slot], rdist, row)) update_radius(s, slot);
}

// Lowers `threshold` to the k-th smallest upper bound among the estimates, since k rows are surely within
// that. So a query's first leaf costs about k exact distances, not one for each row that leads for a while.
static vreal initial_threshold(const nearest_scan *s, const estimates *some, vreal threshold) {
    const fp_search *search = &s->job->search;
    int64_t k = s->job->k;
    // Reduced distances that overflow or underflow tie, and then a farther row may win by its number.
    if (k > SORTED_LIST_LIMIT || search->transform.scale < 0x1p-400) return threshold;
    if (is_product(search->rows.metric)) return threshold; // The nearest rows need not be the best.
    float tied = rdist_to_radius(search, 0x1p-1000);
    vreal smallest[SORTED_LIST_LIMIT];
    for (int64_t j = 0; j < k; j++) smallest[j] = threshold;
    for (int i = 0; i < some->count; i++) {
        vreal upper = v_min(some->values[i] + some->error_bounds[i], threshold);
        for (int64_t j = 0; j < k; j++) {
            vreal larger = v_max(upper, smallest[j]);
            smallest[j] = v_min(upper, smallest[j]);
            upper = larger;
        }
    }
    return v_max(smallest[k - 1] * (1 + 0x1p-20f), v_splat(TO_REDUCED(tied, is_l1(search->rows.metric))));
}

INLINE vreal threshold_at(const nearest_scan *s, int64_t slot) {
    vreal radius = v_load(s->radii + slot);
    return TO_REDUCED(radius, is_l1(s->job->search.rows.metric));
}

static void offer_estimated(void *state, estimates *some) {
    nearest_scan *s = state;
    const estimator *e = &s->scan.estimator;
    lane_set present = (1u << min_i64(LANES, s->scan.batch.size - some->slot)) - 1;
    vreal threshold = threshold_at(s, some->slot);
    if (s->lists[some->slot].count == 0) threshold = initial_threshold(s, some, threshold);
    for (int i = 0; i < some->count; i++) {
        lane_set lanes = present & ~v_mask_bits(some->values[i] - some->error_bounds[i] > threshold);
        if (!lanes) continue;
        for (; lanes; lanes &= lanes - 1)
            offer_pair(s, some->slot + __builtin_ctz(lanes), e->leaf_rows[some->members[i]]);
        threshold = v_min(threshold, threshold_at(s, some->slot));
    }
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    nearest_scan *s = state;
    estimator *e = &s->scan.estimator;
    const fp_rows *stored = &s->job->search.rows;
    if (is_product(stored->metric)) {
        s->leaf_square = s->job->search.leaves.largest_squares[leaf];
        for (int64_t i = slot; i < min_i64(slot + QUERY_BLOCK, s->scan.batch.size); i++) update_radius(s, i);
    }
    survivors rows;
    filter_leaf(bounds_at(&s->scan, slot), leaf, s->radii + slot, &rows);
    if (!rows.count) return;
    // Few pairs go straight to exact distances. An approximate one first pays only if the row is long.
    if (rows.pairs > TILE_ROW_COST * (rows.count + MOST_TILE_ROWS / 2) ||
        (e->has_approx_rdists && stored->matrix.n_columns > LONG_ROW)) {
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

// A tight filter leaves a few rows in each leaf, too few to repay visiting it. So the allowed rows are copied
// into full leaves, one at a time. `leaf` is the fp_leaves that the scan reads.
static fp_status run_gathered_scan(nearest_scan *s, const fp_leaves *all, fp_leaves *leaf) {
    const fp_search *search = &s->job->search;
    const batch *b = &s->scan.batch;
    const int32_t *order = all->order;
    const uint8_t *quantized = all->quantized[FP_WHOLE], *allowed = search->allowed;
    int64_t size = quantized_bytes(search->transform.quantized_widths[FP_WHOLE]),
            n = search->rows.matrix.n_rows;
    int32_t rows[FP_SCAN_LEAF], places[FP_SCAN_LEAF], starts[2] = {0};
    leaf->order = rows, leaf->starts = starts;
    memset(s->gathered, 0, (size_t)((FP_SCAN_LEAF + FP_INT8_MAX_TILE_ROWS + LANES) * size));
    for (int64_t place = n * b->part / search->n_parts, end = n * (b->part + 1) / search->n_parts;
         place < end;) {
        int count = 0;
        for (; place < end && count < FP_SCAN_LEAF; place++) {
            if (!UNLIKELY(allowed[order[place]])) continue;
            for (int64_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE)
                __builtin_prefetch(quantized + place * size + min_i64(at, size - 1), 0, 2);
            places[count++] = (int32_t)place;
        }
        for (int i = 0; i < count; i++) {
            rows[i] = order[places[i]];
            memcpy(s->gathered + i * size, quantized + places[i] * size, (size_t)size);
        }
        starts[1] = count;
        enter_leaf(&s->scan.estimator, 0);
        for (int64_t slot = 0; slot < b->size; slot += QUERY_BLOCK) visit(s, 0, slot);
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *given = context;
    fp_nearest_job own = *given, *job = &own;
    nearest_scan s;
    allocate_scratch(&s, &(arena){.block = scratch}, job);
    bool gathers = !job->search.leaves.count && job->search.allowed;
    if (gathers) job->search.leaves.quantized[FP_WHOLE] = s.gathered;
    start_scan(&s.scan, &job->search, task, job->search.transform.scale);
    const batch *b = &s.scan.batch;
    for (int64_t slot = 0; slot < count_slots(&job->search); slot++) s.radii[slot] = INFINITY;
    for (int64_t slot = 0; slot < b->size; slot++) {
        s.lists[slot] = start_topk(s.entries + slot * topk_capacity(job->k), job, query_in(b, slot));
        if (is_product(job->search.rows.metric))
            s.query_squares[slot] = squared_norm(job->search.queries.lengths[query_in(b, slot)]);
        update_radius(&s, slot);
    }
    TRY(gathers ? run_gathered_scan(&s, &given->search.leaves, &job->search.leaves)
                : run_scan(&s.scan, visit, &s));
    for (int64_t slot = 0; slot < b->size; slot++)
        topk_report(&s.lists[slot], job, b->part, query_in(b, slot));
    return FP_OK;
}

fp_status FP_VARIANT(fp_batched_nearest)(const fp_nearest_job *job) {
    arena sizing = {0};
    allocate_scratch(&(nearest_scan){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, scan_batch, job);
}
