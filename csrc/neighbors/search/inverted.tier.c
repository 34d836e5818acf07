// Search of the inverted file. Each query takes the lists from near to far, in a few rounds. In a round the
// threads share out the lists, and each list passes, while it is in cache, all the queries that it is due
// for. A row whose lower bound is within its query's threshold gets an exact distance.
//
// An approximate search raises the bounds beyond what is proved, in two ways. A row's bound allows for only
// `margin` times its error. And a list's bound is (its score - the least list score) / `gap`, which ends the
// search sooner for a query with close neighbours. Rows are then ranked by the largest of their reduced
// distance and their two bounds. Whatever a threshold rules out would rank too low anyway, so the result does
// not depend on the order of the work, nor therefore on the threads or on the other queries.
#include "neighbors/bounds/codes.h"
#include "neighbors/distance.h"
#include "neighbors/topk_buffer.h"
#include "runtime/platform.h"
#include "runtime/pool.h"

enum {
    ROUND_GROWTH = 6,      // the rounds end at the ranks 1, 6, 36 and so on
    STRETCH_BLOCKS = 64,   // of a list, scanned with one set of thresholds
    TASK_QUERIES = 2,      // in a task that takes them one by one
    PREFETCH_BYTES = 4096, // ahead of the codes: about the memory's latency times its bandwidth, twice over
    ROWS_AHEAD = 2,        // of the candidate that is getting its exact distance
};

// Rounding errors point in random directions, so their product with a query is about 1 / sqrt(width) of its
// bound. A margin of 1 allows for this many times that, beside the whole of the tails' product.
#define CODE_DEVIATIONS 4.0f

typedef struct {
    coded_query coded;
    bool is_exact;
    float nearest;           // the least list score
    float per_gap;           // a list's bound is this times what its score has over the least
    float margin;            // the share of the error that a row's bound allows for
    _Atomic float threshold; // a bound above it rules a row or a list out
    double slope, intercept;
    _Alignas(CACHE_LINE) atomic_bool is_locked; // guards the rest
    topk_buffer found;
    neighbor *waiting; // candidates: rows with their bounds, and no exact distance yet
    int64_t n_waiting;
} query_state;

typedef struct {
    query_state *queries;
    int8_t *bytes;
    neighbor *entries, *waiting;
    uint8_t *rounds; // (n_lists, queries): when each list is due for each query
    int32_t *due;    // the lists of the running round
} inverted_state;

INLINE inverted_state allocate_state(arena *from, int64_t m, int64_t k, int64_t n_lists, int64_t width) {
    inverted_state state;
    state.queries = arena_take(from, m, sizeof(query_state));
    state.bytes = arena_take(from, m * width, 1);
    state.entries = arena_take(from, m * topk_capacity(k), sizeof(neighbor));
    state.waiting = arena_take(from, m * fp_waiting_room(k), sizeof(neighbor));
    state.rounds = arena_take(from, m * n_lists, 1);
    state.due = arena_take(from, n_lists, sizeof(int32_t));
    return state;
}
_Static_assert(sizeof(query_state) <= FP_QUERY_STATE_BYTES, "fp_inverted_workspace_bytes is too small");

typedef struct {
    const fp_inverted_job *job;
    inverted_state state;
    rdist_function *rdist;
    int round;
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

// Turns a query's products with the centroids into list scores.
static void score_lists(const fp_inverted_job *job, int64_t query, query_state *q) {
    float *scores = job->products + query * job->lists.n_lists, square = q->coded.norm * q->coded.norm;
    vreal least = v_splat(INFINITY);
    for (int64_t l = 0, n = job->lists.n_lists; l < n; l += LANES) {
        vreal other = job->lines ? v_splat(square) : v_load_some(job->lists.squares + l, n - l, 0);
        vreal score = square + other - 2 * v_load_some(scores + l, n - l, -INFINITY);
        v_store_some(scores + l, score, n - l);
        least = v_min(score, least);
    }
    q->nearest = v_smallest(least);
}

// The k nearest of a share of the rows lie about as far as the k / share nearest of all. The share is that of
// the query's nearest list, since a filter may follow the lists.
static double unfiltered_k(const fp_inverted_job *job, int64_t list) {
    const fp_search *search = &job->nearest.search;
    if (!search->allowed) return (double)job->nearest.k;
    int64_t rows = 0, allowed = 0;
    for (int64_t place = job->lists.starts[list] * (int64_t)FP_CODE_BLOCK;
         place < job->lists.starts[list + 1] * (int64_t)FP_CODE_BLOCK && job->lists.order[place] >= 0;
         place++)
        rows++, allowed += is_allowed(search, job->lists.order[place]);
    return allowed ? ceil((double)job->nearest.k * (double)rows / (double)allowed) : INFINITY;
}

// The measured effort says little of a query that is unlike the sample, or whose near rows are mostly not
// allowed. It scans every list, with a margin halfway to 1.
static void choose_effort(const fp_inverted_job *job, query_state *q, int64_t nearest_list) {
    const fp_effort *effort = &job->effort;
    int64_t k = job->nearest.k;
    q->is_exact = k > effort->depth || !(q->nearest < INFINITY);
    q->per_gap = 0, q->margin = 1;
    if (q->is_exact) return;
    double reach = unfiltered_k(job, nearest_list);
    bool is_familiar = reach <= (double)effort->depth && q->nearest <= effort->farthest;
    if (is_familiar) q->per_gap = 1 / fmaxf(effort->gaps[k - 1], effort->gaps[(int64_t)reach - 1]);
    q->margin = is_familiar ? effort->margins[k - 1]
                            : fmaxf(effort->margins[k - 1], (1 + effort->margins[k - 1]) / 2);
}

// Gives each list its round for this query, and returns the nearest.
static int64_t rank_lists(const inverted_scan *s, int64_t query, neighbor *ranked) {
    int64_t n_lists = s->job->lists.n_lists, m = s->job->queries.n, first = 1;
    const float *scores = s->job->products + query * n_lists;
    for (int64_t l = 0; l < n_lists; l++) ranked[l] = make_neighbor(scores[l] > 0 ? scores[l] : 0, l);
    uint8_t round = 1;
    for (; first * ROUND_GROWTH < n_lists; first *= ROUND_GROWTH) round++;
    for (int64_t end = n_lists; end; end = first, first /= ROUND_GROWTH, round--) {
        if (first < end) fp_select_neighbors(ranked, end, first, false);
        for (int64_t i = first; i < end; i++) s->state.rounds[(int64_t)ranked[i] * m + query] = round;
    }
    return (int64_t)ranked[0];
}

static fp_status start_queries(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    const fp_inverted_job *job = s->job;
    double scale = job->nearest.search.transform.scale;
    for (int64_t i = task * TASK_QUERIES; i < min_i64(job->queries.n, (task + 1) * TASK_QUERIES); i++) {
        query_state *q = &s->state.queries[i];
        q->coded = encode_query(&job->queries, i, s->state.bytes + i * job->queries.width);
        score_lists(job, i, q);
        choose_effort(job, q, rank_lists(s, i, scratch));
        q->slope = job->lines ? job->lines[2 * i] : scale * scale;
        q->intercept = job->lines ? job->lines[2 * i + 1] : 0;
        q->found = start_topk(s->state.entries + i * topk_capacity(job->nearest.k), &job->nearest, i);
        q->waiting = s->state.waiting + i * fp_waiting_room(job->nearest.k), q->n_waiting = 0;
        atomic_init(&q->is_locked, false);
        atomic_init(&q->threshold, threshold_of(s, q, rdist_of(q->found.worst)));
    }
    return FP_OK;
}

INLINE float list_score(const inverted_scan *s, int64_t query, int64_t list) {
    return s->job->products[query * s->job->lists.n_lists + list];
}

// Here and below, a bound that is NaN rules nothing out.
INLINE float list_bound(const inverted_scan *s, int64_t query, int64_t list) {
    const query_state *q = &s->state.queries[query];
    return (list_score(s, query, list) - q->nearest) * q->per_gap;
}

INLINE bool is_due(const inverted_scan *s, int64_t query, int64_t list) {
    return s->state.rounds[list * s->job->queries.n + query] == s->round &&
           !(list_bound(s, query, list) > threshold_now(&s->state.queries[query]));
}

static list_terms terms_at(const inverted_scan *s, int64_t query, int64_t list, bool is_exact, float margin) {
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
    if (!q->is_exact) rdist = fmax(rdist, (rdist_of(candidate) - q->intercept) / q->slope);
    lock(q);
    if (topk_offer(&q->found, rdist, row))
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
    }
    return FP_OK;
}

// A few queries on their way through a list.
typedef struct {
    int64_t queries[MOST_TILE_QUERIES], counts[MOST_TILE_QUERIES];
    list_terms terms[MOST_TILE_QUERIES];
    float thresholds[MOST_TILE_QUERIES], list_bounds[MOST_TILE_QUERIES];
    neighbor candidates[MOST_TILE_QUERIES][STRETCH_BLOCKS * FP_CODE_BLOCK];
} query_tile;

static void add_candidates(const inverted_scan *s, query_tile *tile, int slot, int64_t place, vreal bounds,
                           unsigned lanes) {
    const fp_search *search = &s->job->nearest.search;
    bounds = v_max(bounds, v_max(v_splat(tile->list_bounds[slot]), v_splat(0)));
    for (; lanes; lanes &= lanes - 1) {
        int lane = __builtin_ctz(lanes);
        int64_t row = s->job->lists.order[place + lane];
        if (row < 0 || !is_allowed(search, row)) continue;
        tile->candidates[slot][tile->counts[slot]++] = make_neighbor(bounds[lane], row);
    }
}

INLINE void scan_stretch(const inverted_scan *s, query_tile *tile, int count, int64_t first, int64_t end) {
    int64_t width = s->job->queries.width;
    for (int64_t place = first * FP_CODE_BLOCK; place < end * FP_CODE_BLOCK; place += LANES) {
        int64_t lane = place % FP_CODE_BLOCK;
        vreal bounds[MOST_TILE_QUERIES];
        bound_rows(s->job->lists.blocks + (place - lane) * record_words(width) + lane, width, tile->terms,
                   count, PREFETCH_BYTES, bounds);
        UNROLL
        for (int slot = 0; slot < count; slot++) {
            unsigned lanes = v_mask_bits(bounds[slot] > tile->thresholds[slot]) ^ ((1u << LANES) - 1);
            if (UNLIKELY(lanes)) add_candidates(s, tile, slot, place, bounds[slot], lanes);
        }
    }
}

// `count` is a power of two, so that each has a kernel.
static fp_status scan_tile(const inverted_scan *s, query_tile *tile, int count, int64_t list) {
    const int32_t *starts = s->job->lists.starts;
    for (int slot = 0; slot < count; slot++) {
        const query_state *q = &s->state.queries[tile->queries[slot]];
        tile->terms[slot] = terms_at(s, tile->queries[slot], list, q->is_exact, q->margin);
        tile->list_bounds[slot] = list_bound(s, tile->queries[slot], list);
    }
    for (int64_t first = starts[list]; first < starts[list + 1]; first += STRETCH_BLOCKS) {
        int64_t end = min_i64(starts[list + 1], first + STRETCH_BLOCKS);
        for (int slot = 0; slot < count; slot++)
            tile->counts[slot] = 0,
            tile->thresholds[slot] = threshold_now(&s->state.queries[tile->queries[slot]]);
        if (count == MOST_TILE_QUERIES)
            scan_stretch(s, tile, MOST_TILE_QUERIES, first, end);
        else if (count == 4)
            scan_stretch(s, tile, 4, first, end);
        else if (count == 2)
            scan_stretch(s, tile, 2, first, end);
        else
            scan_stretch(s, tile, 1, first, end);
        for (int slot = 0; slot < count; slot++)
            if (tile->counts[slot])
                postpone(s, tile->queries[slot], tile->candidates[slot], tile->counts[slot]);
        TRY(fp_checkpoint());
    }
    if (s->job->work) s->job->work[0] += (int64_t)count * (starts[list + 1] - starts[list]) * FP_CODE_BLOCK;
    return FP_OK;
}

static fp_status scan_list(const void *context, int64_t task, void *scratch) {
    const inverted_scan *s = context;
    query_tile *tile = scratch;
    int64_t list = s->state.due[task];
    int count = 0;
    for (int64_t query = 0; query < s->job->queries.n; query++) {
        if (is_due(s, query, list)) tile->queries[count++] = query;
        if (count < MOST_TILE_QUERIES) continue;
        TRY(scan_tile(s, tile, count, list));
        count = 0;
    }
    for (int size = MOST_TILE_QUERIES / 2; size; size /= 2) {
        if (count < size) continue;
        TRY(scan_tile(s, tile, size, list));
        count -= size;
        memmove(tile->queries, tile->queries + size, (size_t)count * sizeof *tile->queries);
    }
    return FP_OK;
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
        if (q->is_exact) continue;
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
                         choose_rdist(&job->nearest.search), 0};
    return fp_parallel_for(ceil_div(m, TASK_QUERIES), (size_t)n_lists * sizeof(neighbor), start_queries, s);
}

fp_status FP_VARIANT(fp_inverted_nearest)(const fp_inverted_job *job) {
    inverted_scan s;
    TRY(start_scan(&s, job));
    int64_t m = job->queries.n, n_lists = job->lists.n_lists;
    for (int64_t ranked = 0; ranked < n_lists; ranked = max_i64(1, ranked * ROUND_GROWTH), s.round++) {
        int64_t n_due = 0;
        for (int64_t list = 0; list < n_lists; list++) {
            int64_t query = 0;
            while (query < m && !is_due(&s, query, list)) query++;
            if (query < m) s.state.due[n_due++] = (int32_t)list;
        }
        TRY(fp_parallel_for(n_due, sizeof(query_tile), scan_list, &s));
        if (n_due) TRY(fp_parallel_for(ceil_div(m, TASK_QUERIES), 0, tighten_thresholds, &s));
    }
    return fp_parallel_for(ceil_div(m, TASK_QUERIES), 0, finish_queries, &s);
}

static float bound_at(const inverted_scan *s, int64_t query, int64_t list, int64_t place, float margin) {
    int64_t width = s->job->queries.width, lane = place % FP_CODE_BLOCK;
    const uint32_t *words =
        s->job->lists.blocks + (place - lane) * record_words(width) + lane / LANES * LANES;
    list_terms terms = terms_at(s, query, list, false, margin);
    vreal bounds;
    bound_rows(words, width, &terms, 1, 0, &bounds);
    return bounds[lane % LANES];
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
        terms[FP_PAIR_GAP] = list_score(s, query, job->lists[i]) - terms[FP_PAIR_NEAREST];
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
