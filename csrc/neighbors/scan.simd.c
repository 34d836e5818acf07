// Search by the rough key of every pair: for too few queries or rows to repay any preparation.
// `real` is the type of the queries.
#include "neighbors/batch.h"
#include "neighbors/rough.h"
#include "neighbors/shortlist.h"
#include "runtime/pool.h"

// Enough rows at a time to keep the FMA units busy.
enum { GROUP = LANES < 8 ? 8 : LANES, GROUP_VECTORS = GROUP / LANES, CHECKPOINT_WORK = 1 << 22 };

typedef struct {
    batch batch;
    key_function *key;
    shortlist *lists;
    neighbor *entries;
    real *bars, *widened;
} scan;

typedef struct {
    int64_t first, count;
    const real *rows[GROUP]; // those past `count` repeat the last
    vreal tails[GROUP];      // the columns after the last whole vector
    vreal factors[GROUP_VECTORS];
} row_group;

static void carve(scan *s, arena *from, const fp_nearest_job *job) {
    const fp_search *search = &job->search;
    s->lists = arena_take(from, search->batch, sizeof(shortlist));
    s->entries = arena_take(from, search->batch * shortlist_capacity(job->k), sizeof(neighbor));
    s->bars = arena_take(from, search->batch, sizeof(real));
    s->widened =
        arena_take(from, search->rows.dtype == REAL_DTYPE ? 0 : GROUP * search->rows.d, sizeof(real));
}

INLINE void open_group(const scan *s, row_group *group, fp_metric metric) {
    const fp_rows *rows = &s->batch.search->rows;
    const real *values = row_at(rows, group->first);
    int64_t left = rows->d % LANES;
    if (rows->dtype != REAL_DTYPE) {
        const float *narrow = row_at(rows, group->first);
        for (int64_t j = 0; j < group->count * rows->d; j++) s->widened[j] = narrow[j];
        values = s->widened;
    }
    UNROLL
    for (int i = 0; i < GROUP; i++) {
        int64_t member = min_i64(i, group->count - 1);
        group->rows[i] = values + member * rows->d;
        if (left) group->tails[i] = v_load_first(group->rows[i] + rows->d - left, left, 0);
        if (metric == FP_COSINE)
            group->factors[i / LANES][i % LANES] = rough_norm(rows, group->first + member);
    }
    for (int v = 0; v < GROUP_VECTORS && metric == FP_COSINE; v++) group->factors[v] = -1 / group->factors[v];
}

// Nearest first, so that the bar drops before the others are looked at.
static void offer_nearest(scan *s, int64_t slot, int64_t first_row, vreal rough, vint left) {
    const fp_search *search = s->batch.search;
    int64_t query = s->batch.first + slot;
    shortlist *list = &s->lists[slot];
    rough = v_max(v_min(v_splat(REAL_MAX), rough), v_splat(-INFINITY)); // a NaN goes first
    while (v_any(left &= ~(rough > s->bars[slot]))) {
        int lane = __builtin_ctz(
            v_mask_bits(left & (rough == v_smallest(v_select(left, rough, v_splat(INFINITY))))));
        left &= v_lane_numbers() != lane;
        if (shortlist_offer(list, s->key(search, query, first_row + lane), first_row + lane))
            s->bars[slot] = rough_bar(search, query, key_of(list->worst));
    }
}

INLINE void scan_group(scan *s, row_group *group, fp_metric metric) {
    const fp_search *search = s->batch.search;
    int64_t d = search->rows.d, size = s->batch.size;
    open_group(s, group, metric);
    // Each query fetches its share of the rows to come.
    int64_t group_bytes = GROUP * row_bytes(&search->rows), share = ceil_div(group_bytes, CACHE_LINE * size);
    uintptr_t ahead = (uintptr_t)row_at(&search->rows, group->first) + (uintptr_t)max_i64(group_bytes, 2048);
    for (int64_t slot = 0; slot < size; slot++) {
        const real *q = (const real *)search->queries.values + (s->batch.first + slot) * d;
        vreal sums[GROUP] = {0};
        for (int64_t line = 0; line < share && size > 1; line++, ahead += CACHE_LINE)
            __builtin_prefetch((const void *)ahead, 0, 2);
        int64_t j = 0;
        for (; j + LANES <= d; j += LANES) {
            UNROLL
            for (int i = 0; i < GROUP; i++)
                sums[i] = add_rough_terms(sums[i], v_load(q + j), v_load(group->rows[i] + j), metric);
        }
        if (j < d) {
            vreal tail = v_load_first(q + j, d - j, 0);
            UNROLL
            for (int i = 0; i < GROUP; i++) sums[i] = add_rough_terms(sums[i], tail, group->tails[i], metric);
        }
        UNROLL
        for (int v = 0; v < GROUP_VECTORS; v++) {
            vreal rough = v_sum_each(sums + v * LANES);
            if (metric == FP_COSINE) rough *= group->factors[v];
            if (UNLIKELY(v_any(~(rough > s->bars[slot]))))
                offer_nearest(s, slot, group->first + v * LANES, rough,
                              v_first_lanes(group->count - v * LANES));
        }
    }
}

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    const fp_search *search = &job->search;
    scan s = {batch_of(search, task), .key = choose_key(search)};
    const batch *b = &s.batch;
    carve(&s, &(arena){.block = scratch}, job);
    for (int64_t slot = 0; slot < b->size; slot++) {
        s.lists[slot] = empty_shortlist(s.entries + slot * shortlist_capacity(job->k), job->k);
        s.bars[slot] = INFINITY;
    }
    int64_t start = search->rows.n * b->part / search->n_parts,
            end = search->rows.n * (b->part + 1) / search->n_parts;
    row_group group = {0};
    for (int64_t work = 0; start < end; start += GROUP) {
        group.first = start, group.count = min_i64(GROUP, end - start);
        WITH_CONSTANT_METRIC(search->rows.metric, scan_group, &s, &group);
        if ((work += b->size * (search->rows.d + 64)) < CHECKPOINT_WORK) continue;
        work = 0;
        TRY(fp_checkpoint());
    }
    for (int64_t slot = 0; slot < b->size; slot++)
        shortlist_report(&s.lists[slot], job, b->part, b->first + slot);
    return FP_OK;
}

fp_status FP_VARIANT(fp_scan_nearest)(const fp_nearest_job *job) {
    arena sizing = {0};
    carve(&(scan){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, scan_batch, job);
}
