// Top-k selection by a threshold. A row's scores are dealt into groups, and the k-th largest of the groups'
// maxima is at most the k-th largest score. One pass finds such a threshold, a second collects the few scores
// at or above it, and those are sorted. They are collected in the order of their indices and every sort is
// stable, which settles ties.
#include "ops/top_k.h"

#include "runtime/pool.h"
#include "simd/half.h"

enum {
    TASK_VALUES = 16384,      // enough work to repay waking a thread
    VALUES_PER_RESULT = 16,   // the rough cost of sorting one result, in scores scanned
    SHORT_ROW = 3 * LANES,    // up to here, a threshold saves nothing
    FEW_KEYS = 20 * LANES,    // up to here, comparing all pairs beats a radix sort
    ROUNDS = 16,              // scores that a group takes between two stores of its maximum
    MAX_PIVOTS = 64,          // after so many, the best threshold so far will do
    BLOCK = 4 * LANES,        // scores tested with one branch
    CHECK_INTERVAL = 1 << 18, // steps between checkpoints: tens of milliseconds if each one misses the cache
};

// for (i = 0; i < end; i += step), with checkpoints, since one row may take many seconds.
// `step` divides CHECK_INTERVAL.
#define INTERRUPTIBLE_FOR(i, end, step)                                                                      \
    for (int64_t i = 0, stop_; i < (end);)                                                                   \
        for (stop_ = min_i64(end, i + CHECK_INTERVAL), ({ TRY(i ? fp_checkpoint() : FP_OK); }); i < stop_;   \
             i += (step))

typedef struct {
    real_int *keys;
    int64_t *indices;
} list;

typedef struct {
    list held, spare;
    int64_t count, capacity;
} candidates;

// Integers in the reverse order of the scores, with both zeros equal and NaN last.
INLINE vint sort_keys(vreal scores) {
    const real_int magnitude = BY_TYPE(INT32_MAX, INT64_MAX);
    vint bits = (vint)(scores + 0), keys = ~(bits ^ ((scores < 0) & magnitude));
    return (vint)v_select(scores == scores, (vreal)keys, (vreal)((vint){0} + magnitude));
}

// Rank sort: each key's place is the number of keys that go before it. No branch depends on the data.
static void rank_sort(list from, list to, int64_t count) {
    for (int64_t first = 0; first < count; first += LANES) {
        vint keys, ranks = {0};
        memcpy(&keys, from.keys + first, sizeof keys);
        int64_t j = 0, lanes = min_i64(LANES, count - first);
        for (; j < first; j++) ranks += 1 + (from.keys[j] > keys);
        for (; j < first + lanes; j++) {
            vint earlier = v_lane_numbers() > (real_int)(j - first);
            ranks -= (from.keys[j] < keys) | (earlier & (from.keys[j] == keys));
        }
        for (; j < count; j++) ranks -= from.keys[j] < keys;
        for (int64_t lane = 0; lane < lanes; lane++) to.indices[ranks[lane]] = from.indices[first + lane];
    }
}

INLINE void swap_lists(candidates *c) {
    list held = c->held;
    c->held = c->spare;
    c->spare = held;
}

INLINE unsigned byte_of(real_int key, int shift) {
    return ((real_uint)key ^ (real_uint)1 << (FP_BITS - 1)) >> shift & 255;
}

// Least significant byte first. A byte that all keys share is skipped.
static fp_status radix_sort(candidates *c) {
    int64_t count = c->count;
    for (int shift = 0; shift < FP_BITS; shift += 8) {
        list from = c->held, to = c->spare;
        int64_t places[257] = {0};
        INTERRUPTIBLE_FOR(i, count, 1) places[byte_of(from.keys[i], shift) + 1]++;
        if (places[byte_of(from.keys[0], shift) + 1] == count) continue;
        for (int byte = 1; byte < 256; byte++) places[byte] += places[byte - 1];
        INTERRUPTIBLE_FOR(i, count, 1) {
            int64_t place = places[byte_of(from.keys[i], shift)]++;
            to.keys[place] = from.keys[i];
            to.indices[place] = from.indices[i];
        }
        swap_lists(c);
    }
    return FP_OK;
}

INLINE fp_status gather_keys(candidates *c, const void *scores, fp_dtype dtype) {
    INTERRUPTIBLE_FOR(i, c->count, LANES) {
        vreal gathered = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            gathered[lane] = load_as(scores, dtype, c->held.indices[min_i64(i + lane, c->count - 1)]);
        vint keys = sort_keys(gathered);
        memcpy(c->held.keys + i, &keys, sizeof keys);
    }
    return FP_OK;
}

// Sorts the held indices by their scores.
static fp_status sort_held(candidates *c, const void *scores, fp_dtype dtype) {
    TRY(WITH_CONSTANT_DTYPE(dtype, gather_keys, c, scores));
    if (c->count > FEW_KEYS) return radix_sort(c);
    rank_sort(c->held, c->spare, c->count);
    swap_lists(c);
    return FP_OK;
}

// More groups give a tighter threshold, which takes longer to find.
INLINE int64_t groups_for(int64_t width, int64_t k) {
    return min_i64(round_up(max_i64(4 * k, 2 * LANES), LANES), width - width % LANES);
}

// Deals the scores in phase into groups, which keeps the threshold tight for sorted scores too. The last few
// scores need not take part.
INLINE fp_status find_maxima(const void *scores, int64_t width, int64_t groups, real *maxima,
                             fp_dtype dtype) {
    INTERRUPTIBLE_FOR(j, groups, LANES) v_store(maxima + j, v_splat(-INFINITY));
    // Several rounds at a time, so that a maximum does not wait for its own store.
    for (int64_t start = 0; start < width; start += ROUNDS * groups) {
        if (start % (ROUNDS * CHECK_INTERVAL) + ROUNDS * groups >= ROUNDS * CHECK_INTERVAL)
            TRY(fp_checkpoint());
        int64_t last = min_i64(start + ROUNDS * groups, width) - LANES;
        INTERRUPTIBLE_FOR(j, groups, LANES) {
            vreal best = v_splat(-INFINITY);
            for (int64_t i = start + j; i <= last; i += groups)
                best = v_max(v_load_as(scores, dtype, i), best);
            v_store(maxima + j, v_max(best, v_load(maxima + j)));
        }
    }
    return FP_OK;
}

INLINE int64_t count_at_least(const real *maxima, int64_t groups, real threshold) {
    vint lanes = {0};
    int64_t count = 0;
    for (int64_t j = 0; j < groups; j += LANES) lanes -= v_load(maxima + j) >= threshold;
    for (int lane = 0; lane < LANES; lane++) count += lanes[lane];
    return count;
}

// A value with k maxima at or above it, and not many more. This is a bisection with the maxima themselves as
// pivots, taken in golden-ratio steps (0x9e3779b9 is 2^32 / phi), which spread evenly over any order.
static fp_status find_threshold(const real *maxima, int64_t groups, int64_t k, real *threshold) {
    real low = -INFINITY, high = NAN;
    uint32_t phase = 0;
    for (int64_t step = 0, counts = 0; step < groups && counts < MAX_PIVOTS; step++) {
        if (UNLIKELY(step % CHECK_INTERVAL == CHECK_INTERVAL - 1)) TRY(fp_checkpoint());
        real pivot = maxima[(phase += 0x9e3779b9) * (uint64_t)groups >> 32];
        if ((pivot <= low) | (pivot >= high)) continue;
        if (UNLIKELY(groups > CHECK_INTERVAL)) TRY(fp_checkpoint());
        int64_t count = count_at_least(maxima, groups, pivot);
        *(count < k ? &high : &low) = pivot;
        if (count >= k && count <= k + 1 + k / 16) break;
        counts++;
    }
    *threshold = low;
    return FP_OK;
}

// Bit i tells whether score i of a block is at least the threshold.
INLINE uint64_t mask_at_least(const void *scores, fp_dtype dtype, int64_t count, real threshold) {
    uint64_t bits = 0;
    if (count >= BLOCK) {
        UNROLL
        for (int i = 0; i < BLOCK; i += LANES)
            bits |= (uint64_t)v_bits_at_least(v_load_as(scores, dtype, i), v_splat(threshold)) << i;
    } else {
        for (int64_t i = 0; i < count; i += LANES)
            bits |= (uint64_t)v_bits_at_least(v_load_some_as(scores, dtype, i, count - i, NAN),
                                              v_splat(threshold))
                    << i;
    }
    return bits;
}

// Lists at least k candidates, among them the k best. NaNs make up the number if too few others exist.
INLINE fp_status collect(candidates *c, const void *scores, int64_t width, int64_t k, real threshold,
                         fp_dtype dtype) {
    int64_t count = 0;
    INTERRUPTIBLE_FOR(start, width, BLOCK) {
        uint64_t bits = mask_at_least(address_at(scores, dtype, start), dtype, width - start, threshold);
        for (; bits; bits &= bits - 1) c->held.indices[count++] = start + __builtin_ctzll(bits);
        if (count < c->capacity) continue;
        // Ties or an unlucky order have filled the list. From now on, a score must beat the k-th best.
        c->count = count;
        TRY(sort_held(c, scores, dtype));
        count = k;
        real kth = load_as(scores, dtype, c->held.indices[k - 1]);
        threshold = kth == INFINITY ? NAN : BY_TYPE(nextafterf, nextafter)(kth, INFINITY);
    }
    for (int64_t i = 0; count < k; i++) {
        if (i % CHECK_INTERVAL == CHECK_INTERVAL - 1) TRY(fp_checkpoint());
        if (isnan(load_as(scores, dtype, i))) c->held.indices[count++] = i;
    }
    c->count = count;
    return FP_OK;
}

INLINE bool sorts_whole_row(const fp_top_k_job *job) {
    return job->width <= SHORT_ROW || job->width < job->k + job->k / 4 + LANES;
}

// Allocates both lists, and returns room for the groups' maxima.
static real *allocate(const fp_top_k_job *job, arena *memory, candidates *c) {
    c->capacity = min_i64(job->width + 1, 2 * job->k + 2 * BLOCK);
    for (int i = 0; i < 2; i++) {
        c->held.keys = arena_take(memory, c->capacity + BLOCK + LANES, sizeof(real_int));
        c->held.indices = arena_take(memory, c->capacity + BLOCK, sizeof(int64_t));
        swap_lists(c);
    }
    return arena_take(memory, groups_for(job->width, job->k), sizeof(real));
}

INLINE int64_t rows_per_task(const fp_top_k_job *job) {
    return ceil_div(TASK_VALUES, job->width + VALUES_PER_RESULT * job->k);
}

static fp_status select_rows(const void *context, int64_t task, void *scratch) {
    const fp_top_k_job *job = context;
    int64_t width = job->width, k = job->k, first = task * rows_per_task(job);
    int64_t end = min_i64(job->rows, first + rows_per_task(job)), groups = groups_for(width, k);
    fp_dtype dtype = storage_type(job->scores_dtype);
    candidates c = {0};
    real *maxima = allocate(job, &(arena){.block = scratch}, &c);
    for (int64_t row = first; row < end; row++) {
        const void *scores = address_at(job->scores, dtype, row * width);
        if (sorts_whole_row(job)) {
            INTERRUPTIBLE_FOR(i, width, 1) c.held.indices[i] = i;
            c.count = width;
        } else {
            real threshold;
            TRY(WITH_CONSTANT_DTYPE(dtype, find_maxima, scores, width, groups, maxima));
            TRY(find_threshold(maxima, groups, k, &threshold));
            TRY(WITH_CONSTANT_DTYPE(dtype, collect, &c, scores, width, k, threshold));
        }
        TRY(sort_held(&c, scores, dtype));
        INTERRUPTIBLE_FOR(i, k, 1) {
            job->indices[row * k + i] = c.held.indices[i];
            ((real *)job->values)[row * k + i] = load_as(scores, dtype, c.held.indices[i]);
        }
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_top_k)(const fp_top_k_job *job) {
    arena memory = {0};
    allocate(job, &memory, &(candidates){0});
    return fp_parallel_for(ceil_div(job->rows, rows_per_task(job)), memory.used, select_rows, job);
}
