// Puts rows in kd order, by recursive median splits on the coordinate of largest variance. No result depends
// on where the splits fall, so the coordinate and its median are judged from a sample.
#include "neighbors/neighbors.h"
#include "runtime/pool.h"
#include "simd/vector.h"

enum {
    SMALL_SAMPLE = 16,
    LARGE_SAMPLE = 64,
    LARGE_RANGE = 512,
    SHARED_RANGE = 4096,
    MAX_SHARED_RANGES = 128
};

typedef struct {
    int32_t start, end;
    int depth;
} range;

static int64_t widest_coord(const float *const *sample, int size, int64_t n_coords) {
    float spreads[FP_MAX_COORDS];
    for (int64_t j = 0; j < n_coords; j += LANES) {
        int64_t lanes = min_i64(LANES, n_coords - j);
        vreal origin = v_load_first(sample[0] + j, lanes, 0), sums = v_splat(0), squares = v_splat(0);
        for (int i = 1; i < size; i++) {
            vreal x = v_load_first(sample[i] + j, lanes, 0) - origin;
            sums += x;
            squares = v_fma(x, x, squares);
        }
        v_store(spreads + j, squares * (float)size - sums * sums);
    }
    int64_t widest = 0;
    for (int64_t j = 1; j < n_coords; j++) widest = spreads[j] > spreads[widest] ? j : widest;
    return widest;
}

// The median, without branches: each lane ranks one value, and the rank nearest to size / 2 wins. The value's
// index rides in the low digits of its score.
INLINE float middle_value(const float *values, int size) {
    vreal best = v_splat(INFINITY);
    for (int start = 0; start < size; start += LANES) {
        vint excess = (vint){0} + size / 2;
        for (int i = 0; i < size; i++) excess += values[i] < v_load(values + start);
        vint ranked = excess * excess * size + v_lane_numbers() + start;
        best = v_min(best, __builtin_convertvector(ranked, vreal));
    }
    return values[(int)v_smallest(best) % size];
}

INLINE float choose_split(const fp_partition_job *job, range r, int size, int64_t *coord) {
    const float *sample[LARGE_SAMPLE];
    float values[LARGE_SAMPLE];
    for (int64_t i = 0; i < size; i++)
        sample[i] =
            job->coords + job->order[r.start + (2 * i + 1) * (r.end - r.start) / (2 * size)] * job->n_coords;
    *coord = widest_coord(sample, size, job->n_coords);
    for (int i = 0; i < size; i++) values[i] = sample[i][*coord];
    return middle_value(values, size);
}

// Returns where the second side starts. Each side gets at least an eighth, so the depth fits in a byte.
static int32_t split(const fp_partition_job *job, range r) {
    int64_t n = r.end - r.start, coord, n_coords = job->n_coords, below = 0;
    float pivot = n < LARGE_RANGE ? choose_split(job, r, SMALL_SAMPLE, &coord)
                                  : choose_split(job, r, LARGE_SAMPLE, &coord);
    const float *values = job->coords + coord;
    int32_t *order = job->order + r.start, *spare = job->spare + r.start;
    // Stable, so that a range keeps reading the projected coordinates in the order of memory. The sides are
    // found first, so that their cache misses overlap.
    for (int64_t start = 0; start < n; start += 64) {
        int64_t end = min_i64(n, start + 64);
        uint64_t sides = 0;
        for (int64_t i = end - 1; i >= start; i--) sides = 2 * sides + (values[order[i] * n_coords] < pivot);
        for (int64_t i = start; i < end; i++, sides >>= 1) {
            int32_t row = order[i];
            spare[i - below] = row;
            order[below] = row;
            below += sides & 1;
        }
    }
    memcpy(order + below, spare, (size_t)(n - below) * sizeof *order);
    below = below == 0 ? n / 2 : max_i64(ceil_div(n, 8), min_i64(below, n - ceil_div(n, 8)));
    job->cuts[r.start + below] = (uint8_t)r.depth;
    return (int32_t)(r.start + below);
}

static fp_status split_fully(const fp_partition_job *job, range r) {
    if (r.end - r.start <= job->leaf_size) return FP_OK;
    if (r.end - r.start > SHARED_RANGE) TRY(fp_checkpoint());
    int32_t middle = split(job, r);
    TRY(split_fully(job, (range){r.start, middle, r.depth + 1}));
    return split_fully(job, (range){middle, r.end, r.depth + 1});
}

// The ranges starts[i] to starts[i + 1], all at one depth.
typedef struct {
    const fp_partition_job *job;
    const int32_t *starts;
    int32_t *next_starts;
    int64_t count;
    int depth;
} level;

static range range_of(const level *l, int64_t i) { return (range){l->starts[i], l->starts[i + 1], l->depth}; }

static fp_status split_once(const void *context, int64_t i, void *scratch) {
    (void)scratch;
    const level *l = context;
    range r = range_of(l, i);
    l->next_starts[2 * i + 1] = r.end - r.start > l->job->leaf_size ? split(l->job, r) : r.end;
    l->next_starts[2 * i + 2] = r.end;
    return FP_OK;
}

static fp_status finish_range(const void *context, int64_t i, void *scratch) {
    (void)scratch;
    const level *l = context;
    return split_fully(l->job, range_of(l, i));
}

fp_status FP_VARIANT(fp_partition)(const fp_partition_job *job) {
    int32_t starts[2][MAX_SHARED_RANGES + 1] = {{0}};
    level l = {job, job->range_starts, NULL, job->n_ranges, .depth = 2};
    int64_t n = job->range_starts[job->n_ranges];
    // Level by level until there are ranges enough to share out.
    while (2 * l.count <= MAX_SHARED_RANGES && n / l.count > SHARED_RANGE / 2) {
        l.next_starts = starts[l.depth % 2];
        TRY(fp_parallel_for(l.count, 0, split_once, &l));
        l = (level){job, l.next_starts, NULL, 2 * l.count, l.depth + 1};
    }
    return fp_parallel_for(l.count, 0, finish_range, &l);
}
