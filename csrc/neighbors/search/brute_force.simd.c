// Brute-force search, for too few queries or rows to repay any structure. Every pair gets an approximate
// distance, and those under their query's threshold an exact one. `real` is the type of the queries.
#include "neighbors/batch.h"
#include "neighbors/bounds/approximate.h"
#include "neighbors/topk_buffer.h"
#include "runtime/pool.h"

// Enough rows at a time to keep the FMA units busy.
enum { GROUP = LANES < 8 ? 8 : LANES, GROUP_VECTORS = GROUP / LANES, CHECKPOINT_WORK = 1 << 22 };
enum { STEP_LINES = GROUP * VECTOR_BYTES / CACHE_LINE, CACHED_BYTES = 8 << 20 };

typedef struct {
    batch batch;
    rdist_function *rdist;
    topk_buffer *lists;
    neighbor *entries;
    real *thresholds, *widened;
    float *narrow_row; // on its way to float64
    bool is_streamed;  // all rows are read, and they are too many for the cache
} scan;

typedef struct {
    int64_t first, count;
    bool is_listed; // otherwise the members are consecutive
    int64_t listed[GROUP];
} members;

INLINE int64_t member_at(const members *m, int64_t i) { return m->is_listed ? m->listed[i] : m->first + i; }

typedef struct {
    members members, next;   // `next` only with a mask
    const real *rows[GROUP]; // those past the count repeat the last
    vreal tails[GROUP];      // the columns after the last whole vector
    vreal factors[GROUP_VECTORS];
} row_group;

static void allocate_scratch(scan *s, arena *from, const fp_nearest_job *job) {
    const fp_search *search = &job->search;
    s->lists = arena_take(from, search->batch, sizeof(topk_buffer));
    s->entries = arena_take(from, search->batch * topk_capacity(job->k), sizeof(neighbor));
    s->thresholds = arena_take(from, search->batch, sizeof(real));
    s->narrow_row = arena_take(from, is_narrow(search->rows.matrix.dtype) ? search->rows.matrix.n_columns : 0,
                               sizeof(float));
    s->widened =
        arena_take(from, search->rows.matrix.dtype == REAL_DTYPE ? 0 : GROUP * search->rows.matrix.n_columns,
                   sizeof(real));
}

// Lists the next allowed rows from `start` on, and returns where to go on.
static int64_t list_allowed(const uint8_t *allowed, int64_t start, int64_t end, members *out) {
    int64_t count = 0;
    while (start < end && count < GROUP) {
        uint64_t eight = 1;
        if (start + 8 <= end) memcpy(&eight, allowed + start, sizeof eight);
        start += eight ? __builtin_ctzll(eight) / 8 : 7;
        out->listed[count] = start;
        count += allowed[start++] != 0;
    }
    out->count = count, out->is_listed = true;
    return start;
}

static void widen_row(const scan *s, int64_t row, real *to) {
    const fp_rows *rows = &s->batch.search->rows;
    const float *floats = row_at(rows, row);
    if (is_narrow(rows->matrix.dtype)) {
        float *narrow_to = BY_TYPE(to, s->narrow_row);
        widen_columns(narrow_to, floats, rows->matrix.dtype, 0, rows->matrix.n_columns);
        floats = narrow_to;
    }
    for (int64_t j = 0; j < rows->matrix.n_columns && REAL_DTYPE == FP_FLOAT64; j++) to[j] = floats[j];
}

INLINE void point_at_rows(const scan *s, row_group *group, fp_metric metric, bool is_listed) {
    const fp_rows *rows = &s->batch.search->rows;
    const members *m = &group->members;
    int64_t d = rows->matrix.n_columns, left = d % LANES, first = m->first, last = m->count - 1;
    const real *values = row_at(rows, first);
    bool is_widened = rows->matrix.dtype != REAL_DTYPE;
    for (int64_t i = 0; i <= last && is_widened; i++) widen_row(s, member_at(m, i), s->widened + i * d);
    if (is_widened) values = s->widened;
    UNROLL
    for (int i = 0; i < GROUP; i++) {
        int64_t member = min_i64(i, last), row = is_listed ? m->listed[member] : first + member;
        group->rows[i] = is_listed && !is_widened ? row_at(rows, row) : values + member * d;
        if (left) group->tails[i] = v_load_first(group->rows[i] + d - left, left, 0);
        if (has_unit_rows(metric) || is_product(metric))
            group->factors[i / LANES][i % LANES] = approx_norm(rows, row);
    }
}

INLINE void open_group(const scan *s, row_group *group, fp_metric metric) {
    if (group->members.is_listed)
        point_at_rows(s, group, metric, true);
    else
        point_at_rows(s, group, metric, false);
    for (int v = 0; v < GROUP_VECTORS && has_unit_rows(metric); v++)
        group->factors[v] = -1 / group->factors[v];
}

// Nearest first, so that the threshold drops before the others are looked at.
static void offer_nearest(scan *s, int64_t slot, const members *m, int first, vreal approx) {
    const fp_search *search = s->batch.search;
    int64_t query = s->batch.first + slot;
    topk_buffer *list = &s->lists[slot];
    vint left = v_first_lanes(m->count - first);
    approx = v_max(v_min(v_splat(REAL_MAX), approx), v_splat(-INFINITY)); // a NaN goes first
    while (v_any(left &= ~(approx > s->thresholds[slot]))) {
        int lane = __builtin_ctz(
            v_mask_bits(left & (approx == v_smallest(v_select(left, approx, v_splat(INFINITY))))));
        left &= v_lane_numbers() != lane;
        int64_t row = member_at(m, first + lane);
        if (topk_offer(list, s->rdist(search, query, row), row))
            s->thresholds[slot] = approx_threshold(search, query, rdist_of(list->worst));
    }
}

INLINE void scan_group(scan *s, row_group *group, fp_metric metric) {
    const fp_search *search = s->batch.search;
    int64_t d = search->rows.matrix.n_columns, size = s->batch.size;
    open_group(s, group, metric);
    // Each query fetches its share of the rows to come.
    int64_t group_bytes = GROUP * row_bytes(&search->rows), share = ceil_div(group_bytes, CACHE_LINE * size);
    uintptr_t ahead =
        (uintptr_t)row_at(&search->rows, group->members.first) + (uintptr_t)max_i64(group_bytes, 2048);
    // A single query has nothing to do during a burst of prefetches, so it spreads them over its columns.
    bool spreads = size == 1 && s->is_streamed && search->rows.matrix.dtype == REAL_DTYPE;
    if (spreads) share -= d / LANES * STEP_LINES;
    if (search->allowed || (size == 1 && !s->is_streamed)) share = 0;
    for (int64_t i = 0; i < group->next.count; i++) prefetch_row(&search->rows, group->next.listed[i]);
    for (int64_t slot = 0; slot < size; slot++) {
        const real *q = (const real *)search->queries.matrix.values + (s->batch.first + slot) * d;
        vreal sums[GROUP] = {0};
        for (int64_t line = 0; line < share; line++, ahead += CACHE_LINE)
            __builtin_prefetch((const void *)ahead, 0, 2);
        int64_t j = 0;
        for (; j + LANES <= d; j += LANES) {
            for (int line = 0; spreads && line < STEP_LINES; line++, ahead += CACHE_LINE)
                __builtin_prefetch((const void *)ahead, 0, 2);
            UNROLL
            for (int i = 0; i < GROUP; i++)
                sums[i] = add_approx_terms(sums[i], v_load(q + j), v_load(group->rows[i] + j), metric);
        }
        if (j < d) {
            vreal tail = v_load_first(q + j, d - j, 0);
            UNROLL
            for (int i = 0; i < GROUP; i++)
                sums[i] = add_approx_terms(sums[i], tail, group->tails[i], metric);
        }
        UNROLL
        for (int v = 0; v < GROUP_VECTORS; v++) {
            vreal approx = v_sum_each(sums + v * LANES);
            if (has_unit_rows(metric)) approx *= group->factors[v];
            if (is_product(metric))
                approx = -approx - group->factors[v] * (approx_norm(&search->queries, s->batch.first + slot) *
                                                        (real)approx_error(d));
            if (UNLIKELY(v_any(~(approx > s->thresholds[slot]))))
                offer_nearest(s, slot, &group->members, v * LANES, approx);
        }
    }
}

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    const fp_search *search = &job->search;
    scan s = {batch_of(search, task), .rdist = choose_rdist(search)};
    s.is_streamed = !search->allowed && search->rows.matrix.n_rows * row_bytes(&search->rows) > CACHED_BYTES;
    const batch *b = &s.batch;
    allocate_scratch(&s, &(arena){.block = scratch}, job);
    for (int64_t slot = 0; slot < b->size; slot++) {
        s.lists[slot] = start_topk(s.entries + slot * topk_capacity(job->k), job, b->first + slot);
        s.thresholds[slot] = approx_threshold(search, b->first + slot, rdist_of(s.lists[slot].worst));
    }
    int64_t start = search->rows.matrix.n_rows * b->part / search->n_parts,
            end = search->rows.matrix.n_rows * (b->part + 1) / search->n_parts;
    row_group group = {0};
    if (search->allowed) start = list_allowed(search->allowed, start, end, &group.next);
    for (int64_t work = 0; search->allowed ? group.next.count : start < end;) {
        if (search->allowed) {
            group.members = group.next;
            start = list_allowed(search->allowed, start, end, &group.next);
        } else {
            group.members.first = start, group.members.count = min_i64(GROUP, end - start);
            start += GROUP;
        }
        if (is_product(search->rows.metric))
            scan_group(&s, &group, FP_INNER_PRODUCT);
        else
            WITH_CONSTANT_METRIC(search->rows.metric, scan_group, &s, &group);
        if ((work += b->size * (search->rows.matrix.n_columns + 64)) < CHECKPOINT_WORK) continue;
        work = 0;
        TRY(fp_checkpoint());
    }
    for (int64_t slot = 0; slot < b->size; slot++) topk_report(&s.lists[slot], job, b->part, b->first + slot);
    return FP_OK;
}

fp_status FP_VARIANT(fp_brute_force_nearest)(const fp_nearest_job *job) {
    arena sizing = {0};
    allocate_scratch(&(scan){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, scan_batch, job);
}
