// Search of the inverted file. Each query takes the lists from near to far, in a few rounds. In a round the
// threads share out the lists, and each list passes, while it is in cache, all the queries that it is due
// for. A row whose lower bound is within its query's threshold gets an exact distance.
//
// An approximate search leaves out the lists whose score is above 1 + `gap` times the query's *baseline*, the
// mean of its few least scores. A fixed difference would miss too many rows for a query far from the
// centroids. And a row's bound allows for only `margin` times its error, so it is no longer proved. Rows are
// then ranked by the larger of their reduced distance and their bound. Whatever a threshold rules out would
// rank too low anyway, so the result does not depend on the order of the work, nor therefore on the threads
// or on the other queries.
#include "neighbors/bounds/codes.h"
#include "neighbors/distance.h"
#include "neighbors/topk_buffer.h"
#include "runtime/platform.h"
#include "runtime/pool.h"

// The lists up to the baseline, the other near ones, the rest within the gap, and those beyond it. Only a
// query that has met fewer than k rows takes the last.
enum { NEAREST_ROUND = 1, NEAR_ROUND, FAR_ROUND, SPARE_ROUND };

enum {
    BASELINE_LISTS = 4,  // on embeddings and images, a recall takes 10 to 25% more rows with 1
    NEAR_LISTS = 24,     // they give most queries nearly their final threshold
    STRETCH_BLOCKS = 64, // of a list, scanned with one set of thresholds
    STRETCH_ROWS = STRETCH_BLOCKS * FP_CODE_BLOCK,
    TASK_QUERIES = 2, // in a task that takes them one by one
    ROWS_AHEAD = 3,   // of the candidate that is getting its exact distance
    BISECTIONS = 12,
};

// Rounding errors point in random directions, so their product with a query is about 1 / sqrt(width) of its
// bound. A margin of 1 allows for this many times that, beside the whole of the tails' product.
#define CODE_DEVIATIONS 4.0f

typedef struct {
    coded_query coded;
    bool is_exact;
    float nearest, baseline; // the least list score, and the mean of the least few
    float farthest;          // the highest score of a list within the gap
    float margin;            // the share of the error that a row's bound allows for
    _Atomic float threshold; // a bound above it rules a row or a list out
    double slope, intercept;
    _Alignas(CACHE_LINE) atomic_bool is_locked; // guards the rest
    topk_buffer found;
    bool is_raised;    // a row was ranked by its bound
    neighbor *waiting; // candidates: rows with their bounds, and no exact distance yet
    int64_t n_waiting;
} query_state;

typedef struct {
    query_state *queries;
    int8_t *bytes;
    neighbor *entries, *waiting;
    uint8_t *rounds;              // (n_lists, queries): when each list is due for each query, or 0
    _Atomic uint8_t *list_rounds; // a bit for each round in which a list is due for any query
    int32_t *due;                 // the lists of the running round
} inverted_state;

INLINE inverted_state allocate_state(arena *from, int64_t m, int64_t k, int64_t n_lists, int64_t width) {
    inverted_state state;
    state.queries = arena_take(from, m, sizeof(query_state));
    state.bytes = arena_take(from, m * width, 1);
    state.entries = arena_take(from, m * topk_capacity(k), sizeof(neighbor));
    state.waiting = arena_take(from, m * fp_waiting_room(k), sizeof(neighbor));
    state.rounds = arena_take(from, m * n_lists, 1);
    state.list_rounds = arena_take(from, n_lists, 1);
    state.due = arena_take(from, n_lists, sizeof(int32_t));
    return state;
}
_Static_assert(sizeof(query_state) <= FP_QUERY_STATE_BYTES, "fp_inverted_workspace_bytes is too small");

typedef struct {
    const fp_inverted_job *job;
    inverted_state state;
    rdist_function *rdist;
    int round;
    int64_t n_due;
} inverted_scan;

// Above the score of any reduced distance that was computed as `rdist`: see rdist_to_radius in distance.h.
// For the inner product, the intercept has room for that rounding.
static float threshold_of(const inverted_scan *s, const query_state *q, double rdist) {
    double floor = has_unit_rows(s->job->nearest.search.rows.metric) ? 0x1p-64 * q->slope : 0;
    return (float)((q->slope * rdist + q->intercept) * (1 + 0x1p-20) + floor + 0x1p-100);
}

INLINE float threshold_now(const query_state *q) {
    return atomic_load_explicit(&q->threshold, memory_order_relaxed);
}

INLINE int64_t count_up_to(const float *values, int64_t n, float cut) {
    vint counts = {0};
    for (int64_t i = 0; i < n; i += LANES) counts -= v_load_some(values + i, n - i, NAN) <= cut;
    return (int64_t)v_sum(__builtin_convertvector(counts, vreal));
}

// Returns a cut that about `wanted` of the values are within: at least that many if the values are finite.
// It only orders the work.
static float cut_for(const float *values, int64_t n, int64_t wanted) {
    vreal least = v_splat(REAL_MAX), most = -least;
    for (int64_t i = 0; i < n; i += LANES) {
        vreal some = v_load_some(values + i, n - i, values[0]);
        least = v_min(some, least), most = v_max(some, most);
    }
    float low = v_smallest(least), high = v_largest(most);
    for (int i = 0; i < BISECTIONS; i++) {
        float middle = (low + high) / 2;
        int64_t count = count_up_to(values, n, middle);
        if (count < wanted)
            low = middle;
        else if (high = middle, count <= wanted + wanted / 2)
            break;
    }
    return high;
}

static float least_above(const float *values, int64_t n, float floor) {
    vreal least = v_splat(INFINITY);
    for (int64_t i = 0; i < n; i += LANES) {
        vreal some = v_load_some(values + i, n - i, INFINITY);
        least = v_min(v_select(some > floor, some, least), least);
    }
    return v_smallest(least);
}

// Turns a query's products with the centroids into list scores.
static void score_lists(const fp_inverted_job *job, int64_t query, query_state *q) {
    float *scores = job->products + query * job->lists.n_lists, square = q->coded.norm * q->coded.norm;
    int64_t n = job->lists.n_lists;
    for (int64_t l = 0; l < n; l += LANES) {
        vreal other = job->lines ? v_splat(square) : v_load_some(job->lists.squares + l, n - l, 0);
        vreal score = square + other - 2 * v_load_some(scores + l, n - l, -INFINITY);
        v_store_some(scores + l, score, n - l);
    }
    float last = q->nearest = least_above(scores, n, -INFINITY), sum = last;
    for (int i = 1; i < BASELINE_LISTS; i++) sum += last = least_above(scores, n, last);
    q->baseline = fmaxf(fmaxf(sum / BASELINE_LISTS, q->nearest), 0x1p-100f);
}

// The k nearest of a share of the rows lie about as far as the k / share nearest of all. The share is that of
// the query's nearest list, since a filter may follow the lists.
static double unfiltered_k(const fp_inverted_job *job, const float *scores, float nearest) {
    const fp_search *search = &job->nearest.search;
    if (!search->allowed) return (double)job->nearest.k;
    int64_t list = 0, rows = 0, allowed = 0;
    while (scores[list] != nearest) list++;
    for (int64_t place = job->lists.starts[list] * (int64_t)FP_CODE_BLOCK;
         place < job->lists.starts[list + 1] * (int64_t)FP_CODE_BLOCK && job->lists.order[place] >= 0;
         place++)
        rows++, allowed += is_allowed(search, job->lists.order[place]);
    return allowed ? ceil((double)job->nearest.k * (double)rows / (double)allowed) : INFINITY;
}

// The measured effort says little of a query that is unlike the sample, or whose near rows are mostly not
// allowed. It scans every list, with a margin halfway to 1.
static void choose_effort(const fp_inverted_job *job, int64_t query, query_state *q) {
    const fp_effort *effort = &job->effort;
    int64_t k = job->nearest.k;
    q->is_exact = k > effort->depth || !(q->nearest < INFINITY);
    q->farthest = INFINITY, q->margin = 1;
    if (q->is_exact) return;
    double reach = unfiltered_k(job, job->products + query * job->lists.n_lists, q->nearest);
    bool is_familiar = reach <= (double)effort->depth && q->nearest <= effort->farthest;
    if (is_familiar)
        q->farthest =
            q->baseline + q->baseline * fmaxf(effort->gaps[k - 1], effort->gaps[(int64_t)reach - 1]);
    q->margin = is_familiar ? effort->margins[k - 1]
                            : fmaxf(effort->margins[k - 1], (1 + effort->margins[k - 1]) / 2);
}

INLINE float list_score(const inverted_scan *s, int64_t query, int64_t list) {
    return s->job->products[query * s->job->lists.n_lists + list];
}

INLINE void schedule(const inverted_scan *s, int64_t query, int64_t list, int round) {
    _Atomic uint8_t *bits = &s->state.list_rounds[list];
    s->state.rounds[list * s->job->queries.n + query] = (uint8_t)round;
    if (!(atomic_load_explicit(bits, memory_order_relaxed) >> round & 1)) *bits |= (uint8_t)(1 << round);
}

// Here and below, a score or a bound that is NaN rules nothing out.
INLINE unsigned lanes_within(const float *values, int64_t count, float limit) {
    return v_mask_bits(v_first_lanes(count) & ~(v_load_some(values, count, 0) > limit));
}

static void schedule_lists(const inverted_scan *s, int64_t query) {
    const query_state *q = &s->state.queries[query];
    int64_t n = s->job->lists.n_lists;
    const float *scores = s->job->products + query * n;
    float near = cut_for(scores, n, NEAR_LISTS);
    for (int64_t first = 0; first < n; first += LANES)
        for (unsigned lanes = lanes_within(scores + first, n - first, q->farthest); lanes;
             lanes &= lanes - 1) {
            int64_t list = first + __builtin_ctz(lanes);
            int round = scores[list] <= q->baseline ? NEAREST_ROUND : NEAR_ROUND + (scores[list] > near);
            schedule(s, query, list, round);
        }
}

static void schedule_spare_lists(const inverted_scan *s, int64_t query) {
    for (int64_t list = 0; list < s->job->lists.n_lists; list++)
        if (list_score(s, query, list) > s->state.queries[query].farthest)
            schedule(s, query, list, SPARE_ROUND);
}

static fp_status start_queries(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    const fp_inverted_job *job = s->job;
    double scale = job->nearest.search.transform.scale;
    (void)scratch;
    for (int64_t i = task * TASK_QUERIES; i < min_i64(job->queries.n, (task + 1) * TASK_QUERIES); i++) {
        query_state *q = &s->state.queries[i];
        q->coded = encode_query(&job->queries, i, s->state.bytes + i * job->queries.width);
        score_lists(job, i, q);
        choose_effort(job, i, q);
        schedule_lists(s, i);
        q->slope = job->lines ? job->lines[2 * i] : scale * scale;
        q->intercept = job->lines ? job->lines[2 * i + 1] : 0;
        q->found = start_topk(s->state.entries + i * topk_capacity(job->nearest.k), &job->nearest, i);
        q->waiting = s->state.waiting + i * fp_waiting_room(job->nearest.k), q->n_waiting = 0;
        q->is_raised = false;
        atomic_init(&q->is_locked, false);
        atomic_init(&q->threshold, threshold_of(s, q, rdist_of(q->found.worst)));
    }
    return FP_OK;
}

static fp_list_terms terms_at(const inverted_scan *s, int64_t query, int64_t list, bool is_exact,
                              float margin) {
    const fp_inverted_job *job = s->job;
    const coded_query *q = &s->state.queries[query].coded;
    float score = list_score(s, query, list), radius = job->lists.radii[list];
    float slack = rounding_slack(&job->queries, q->norm + sqrtf(job->lists.squares[list]) + radius);
    float lever = job->lines ? q->norm : sqrtf(fmaxf(score, 0) + (is_exact ? slack : 0));
    if (is_exact) return terms_of(q, score, lever, radius, 1, 1, slack);
    float code_share = margin * CODE_DEVIATIONS / sqrtf((float)job->queries.width);
    return terms_of(q, score, lever, radius, code_share, margin, 0);
}

INLINE void lock(query_state *q) {
    while (atomic_exchange_explicit(&q->is_locked, true, memory_order_acquire)) fp_yield();
}

INLINE void unlock(query_state *q) { atomic_store_explicit(&q->is_locked, false, memory_order_release); }

static void offer(const inverted_scan *s, int64_t query, neighbor candidate) {
    query_state *q = &s->state.queries[query];
    int64_t row = (int64_t)candidate;
    double rdist = s->rdist(&s->job->nearest.search, query, row);
    if (s->job->work) s->job->work[1]++;
    if (q->slope * rdist + q->intercept > threshold_now(q)) return;
    double ranked = q->is_exact ? rdist : fmax(rdist, (rdist_of(candidate) - q->intercept) / q->slope);
    lock(q);
    q->is_raised |= ranked > rdist;
    if (topk_offer(&q->found, ranked, row))
        atomic_store_explicit(&q->threshold, threshold_of(s, q, rdist_of(q->found.worst)),
                              memory_order_relaxed);
    unlock(q);
}

// A scattered row is read only once, so the hardware's prefetcher starts too late for it.
INLINE void fetch_row(const fp_rows *rows, neighbor candidate) {
    const char *row = row_at(rows, (int64_t)candidate);
    for (int64_t at = 0; at < min_i64(row_bytes(rows), PREFETCH_BYTES); at += CACHE_LINE)
        __builtin_prefetch(row + at, 0, 2);
}

// Gives exact distances to at most `most` candidates, lowest bound first, since each may lower the threshold
// past the others. Returns how many of the others are still within it, and moves those to the front.
static int64_t rerank(const inverted_scan *s, int64_t query, neighbor *candidates, int64_t count,
                      int64_t most) {
    const fp_rows *rows = &s->job->nearest.search.rows;
    const query_state *q = &s->state.queries[query];
    int64_t taken = min_i64(count, most), left = 0;
    fp_select_neighbors(candidates, count, taken, true);
    for (int64_t i = 0, fetched = 0; i < taken && !(rdist_of(candidates[i]) > threshold_now(q)); i++) {
        for (; fetched < min_i64(taken, i + 1 + ROWS_AHEAD); fetched++) fetch_row(rows, candidates[fetched]);
        offer(s, query, candidates[i]);
    }
    float threshold = threshold_now(q);
    for (int64_t i = taken; i < count; i++)
        if (!(rdist_of(candidates[i]) > threshold)) candidates[left++] = candidates[i];
    return left;
}

// Most candidates of the early lists are ruled out by later ones, so they wait as long as there is room.
static void postpone(const inverted_scan *s, int64_t query, neighbor *candidates, int64_t count) {
    query_state *q = &s->state.queries[query];
    int64_t k = s->job->nearest.k, room = fp_waiting_room(k);
    if (count > room / 2) count = rerank(s, query, candidates, count, topk_capacity(k));
    lock(q);
    bool fits = q->n_waiting + count <= room;
    if (fits)
        memcpy(q->waiting + q->n_waiting, candidates, (size_t)count * sizeof *candidates),
            q->n_waiting += count;
    unlock(q);
    if (!fits) rerank(s, query, candidates, count, count);
}

// Between rounds, the likeliest candidates lower the threshold.
static fp_status tighten_thresholds(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    (void)scratch;
    for (int64_t i = task * TASK_QUERIES; i < min_i64(s->job->queries.n, (task + 1) * TASK_QUERIES); i++) {
        query_state *q = &s->state.queries[i];
        q->n_waiting = rerank(s, i, q->waiting, q->n_waiting, topk_capacity(s->job->nearest.k));
        if (s->round == FAR_ROUND && q->found.count < s->job->nearest.k && !s->job->nearest.limits)
            schedule_spare_lists(s, i);
    }
    return FP_OK;
}

// A few queries on their way through a list.
typedef struct {
    float bounds[FP_CODE_QUERIES][STRETCH_ROWS];
    neighbor candidates[STRETCH_ROWS];
    int64_t queries[FP_CODE_QUERIES];
    bool is_cached; // others have passed through it
} query_tile;

// Lists the allowed rows whose bound is within `limit` and not within `done`. Returns how many there are.
static int64_t list_candidates(const inverted_scan *s, const float *bounds, const int32_t *rows, int64_t n,
                               float done, float limit, neighbor *candidates) {
    int64_t count = 0;
    for (int64_t first = 0; first < n; first += LANES)
        for (unsigned lanes = lanes_within(bounds + first, LANES, limit); lanes; lanes &= lanes - 1) {
            int64_t i = first + __builtin_ctz(lanes);
            if (bounds[i] <= done || rows[i] < 0 || !is_allowed(&s->job->nearest.search, rows[i])) continue;
            candidates[count++] = make_neighbor(bounds[i] > 0 ? bounds[i] : 0, rows[i]);
        }
    return count;
}

// A query without a threshold first gets one from its likeliest rows, or else every row would be a candidate.
// A bound that is NaN would be listed in both passes.
static void take_bounds(const inverted_scan *s, int64_t query, const float *bounds, const int32_t *rows,
                        int64_t n, neighbor *candidates) {
    const query_state *q = &s->state.queries[query];
    int64_t enough = topk_capacity(s->job->nearest.k);
    float done = NAN;
    if (threshold_now(q) == INFINITY && n > 2 * enough && count_up_to(bounds, n, REAL_MAX) == n) {
        float cut = fminf(cut_for(bounds, n, enough), REAL_MAX);
        int64_t count = list_candidates(s, bounds, rows, n, done, cut, candidates);
        rerank(s, query, candidates, count, count);
        done = cut;
    }
    int64_t count = list_candidates(s, bounds, rows, n, done, threshold_now(q), candidates);
    if (count) postpone(s, query, candidates, count);
}

INLINE const uint32_t *block_at(const fp_inverted_job *job, int64_t block) {
    return job->lists.blocks + block * FP_CODE_BLOCK * record_words(job->queries.width);
}

static fp_status scan_tile(const inverted_scan *s, query_tile *tile, int count, int64_t list, int64_t next) {
    const fp_lists *lists = &s->job->lists;
    fp_list_terms terms[FP_CODE_QUERIES];
    for (int slot = 0; slot < count; slot++) {
        const query_state *q = &s->state.queries[tile->queries[slot]];
        terms[slot] = terms_at(s, tile->queries[slot], list, q->is_exact, q->margin);
    }
    for (int64_t first = lists->starts[list], end; first < lists->starts[list + 1]; first = end) {
        end = min_i64(lists->starts[list + 1], first + STRETCH_BLOCKS);
        const uint32_t *after = block_at(s->job, end < lists->starts[list + 1] ? end : lists->starts[next]);
        FP_VARIANT(fp_bound_codes)(&(fp_codes_job){block_at(s->job, first), after, end - first,
                                                   s->job->queries.width, terms, count, tile->bounds[0],
                                                   STRETCH_ROWS, tile->is_cached});
        for (int slot = 0; slot < count; slot++)
            take_bounds(s, tile->queries[slot], tile->bounds[slot], lists->order + first * FP_CODE_BLOCK,
                        (end - first) * FP_CODE_BLOCK, tile->candidates);
        if (s->job->work) s->job->work[0] += count * (end - first) * FP_CODE_BLOCK;
        if (count > 1 || end < lists->starts[list + 1]) TRY(fp_checkpoint());
    }
    tile->is_cached = true;
    return FP_OK;
}

static fp_status scan_list(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    query_tile *tile = scratch;
    int64_t m = s->job->queries.n, list = s->state.due[task], next = s->state.due[(task + 1) % s->n_due];
    const uint8_t *rounds = s->state.rounds + list * m;
    int count = 0;
    tile->is_cached = false;
    for (const uint8_t *at = rounds; (at = memchr(at, s->round, (size_t)(rounds + m - at))); at++) {
        if (count == FP_CODE_QUERIES) TRY(scan_tile(s, tile, count, list, next));
        count %= FP_CODE_QUERIES;
        tile->queries[count++] = at - rounds;
        __builtin_prefetch(s->job->products + (at - rounds) * s->job->lists.n_lists + list);
    }
    return scan_tile(s, tile, count, list, next);
}

// An approximate search ranked its rows by their bounds too, so they are ranked again by distance alone.
static fp_status finish_queries(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    const fp_nearest_job *job = &s->job->nearest;
    (void)scratch;
    for (int64_t i = task * TASK_QUERIES; i < min_i64(s->job->queries.n, (task + 1) * TASK_QUERIES); i++) {
        query_state *q = &s->state.queries[i];
        topk_buffer *found = &q->found;
        rerank(s, i, q->waiting, q->n_waiting, q->n_waiting);
        topk_report(found, job, 0, i);
        if (!q->is_raised) continue;
        *found = empty_topk(found->entries, job->k);
        for (const int64_t *id = job->ids + i * job->k, *end = id + job->k; id < end && *id != INT64_MAX;
             id++)
            topk_offer(found, s->rdist(&job->search, i, *id), *id);
        topk_report(found, job, 0, i);
    }
    return FP_OK;
}

static fp_status start_scan(inverted_scan *s, const fp_inverted_job *job) {
    arena memory = {.block = (char *)job->workspace + -(uintptr_t)job->workspace % CACHE_LINE};
    int64_t m = job->queries.n, n_lists = job->lists.n_lists;
    *s = (inverted_scan){job, allocate_state(&memory, m, job->nearest.k, n_lists, job->queries.width),
                         choose_rdist(&job->nearest.search), 0, 0};
    memset(s->state.rounds, 0, (size_t)(m * n_lists));
    for (int64_t list = 0; list < n_lists; list++) atomic_init(&s->state.list_rounds[list], 0);
    return fp_parallel_for(ceil_div(m, TASK_QUERIES), 0, start_queries, s);
}

fp_status FP_VARIANT(fp_inverted_nearest)(const fp_inverted_job *job) {
    inverted_scan s;
    TRY(start_scan(&s, job));
    int64_t m = job->queries.n, n_lists = job->lists.n_lists;
    for (s.round = NEAREST_ROUND; s.round <= SPARE_ROUND; s.round++) {
        s.n_due = 0;
        for (int64_t list = 0; list < n_lists; list++) {
            s.state.due[s.n_due] = (int32_t)list;
            s.n_due += atomic_load_explicit(&s.state.list_rounds[list], memory_order_relaxed) >> s.round & 1;
        }
        TRY(fp_parallel_for(s.n_due, sizeof(query_tile), scan_list, &s));
        if (s.round < SPARE_ROUND) TRY(fp_parallel_for(ceil_div(m, TASK_QUERIES), 0, tighten_thresholds, &s));
    }
    return fp_parallel_for(ceil_div(m, TASK_QUERIES), 0, finish_queries, &s);
}

static float bound_at(const inverted_scan *s, int64_t query, int64_t list, int64_t place, float margin) {
    const uint32_t *block = block_at(s->job, place / FP_CODE_BLOCK);
    fp_list_terms terms = terms_at(s, query, list, false, margin);
    float bounds[2 * FP_CODE_BLOCK];
    FP_VARIANT(fp_bound_codes)(
        &(fp_codes_job){block, block, 1, s->job->queries.width, &terms, 1, bounds, 0, false});
    return bounds[place % FP_CODE_BLOCK];
}

typedef struct {
    const fp_pairs_job *job;
    inverted_scan scan;
} inspection;

static fp_status inspect_query(const void *context, int64_t query, void *scratch) {
    const fp_pairs_job *job = ((const inspection *)context)->job;
    const inverted_scan *s = &((const inspection *)context)->scan;
    (void)scratch;
    for (int64_t i = query * job->search.nearest.k; i < (query + 1) * job->search.nearest.k; i++) {
        float *terms = job->terms + i * FP_PAIR_TERMS;
        terms[FP_PAIR_NEAREST] = s->state.queries[query].nearest;
        terms[FP_PAIR_GAP] = list_score(s, query, job->lists[i]) / s->state.queries[query].baseline - 1;
        terms[FP_PAIR_ESTIMATE] = bound_at(s, query, job->lists[i], job->places[i], 0);
        terms[FP_PAIR_ERROR] = terms[FP_PAIR_ESTIMATE] - bound_at(s, query, job->lists[i], job->places[i], 1);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_inspect_pairs)(const fp_pairs_job *job) {
    inspection all = {.job = job};
    TRY(start_scan(&all.scan, &job->search));
    return fp_parallel_for(job->search.queries.n, 0, inspect_query, &all);
}
