// Sums the gradients of the listed rows by bin. Nearly all the time of training is spent here.
#include <string.h>

#include "boosting/booster.h"
#include "runtime/pool.h"

enum {
    PASS_BUNDLES = 7, // their slots, 4 KiB each, stay in the L1 cache, and their addresses in registers
    RUN_ROWS = 2048,  // their bins stay in the L2 cache from one pass to the next
    PREFETCH_ROWS = 32,
    LOADED_AHEAD = 2, // rows whose bins wait in registers
};

typedef struct {
    const grower *g;
    sums *histogram;
} summing;

INLINE sums packed_row(packing p, derivatives row) {
    // Rounding up keeps a Newton step from growing.
    int64_t hessian = (row.hessian + ((int64_t)1 << p.hessian_shift) - 1) >> p.hessian_shift;
    return (sums){row.gradient, hessian << p.count_bits | 1};
}

// These products are exact for whole weights, which therefore give the sums of repeated rows.
INLINE sums weighted_row(const fp_boosting *problem, packing p, derivatives row, double weight) {
    int64_t hessian = (int64_t)(row.hessian * weight * p.hessian_factor + 0.5);
    return (sums){(int64_t)(row.gradient * weight * p.gradient_factor),
                  hessian << p.count_bits | row_count(problem, weight)};
}

// A run of listed rows, copied together. Many misses of the cache overlap in a loop that only copies.
typedef struct {
    int64_t n, stride; // the stride is the bytes of a row of `bins`
    sums *packed;
    uint8_t *bins;
} run;

static run lay_out_run(arena *memory, int64_t n, int64_t n_bundles) {
    run r = {n, round_up(n_bundles, BINS_SLACK), .packed = arena_take(memory, n, sizeof(sums))};
    r.bins = arena_take(memory, (n + LOADED_AHEAD + 1) * r.stride, 1);
    return r;
}

INLINE void prefetch_item(const void *items, uint32_t i, int64_t size, int64_t offset) {
    __builtin_prefetch((void *)((uintptr_t)items + (uintptr_t)(i * size + offset)));
}

INLINE void copy_rows(const grower *g, int64_t first, const uint32_t *rows, run r, int64_t stride) {
    const packing p = *g->packing;
    const uint8_t *by_row = g->booster->rows.by_row + first;
    const derivatives *of_row = g->derivatives;
    const double *weights = g->member->weights;
    for (int64_t i = 0, n_bundles = g->booster->rows.n_bundles; i < r.n; i++) {
        // Past the list's end lies its slack, and any address may be prefetched.
        uint32_t row = rows[i], ahead = rows[i + PREFETCH_ROWS];
        prefetch_item(by_row, ahead, n_bundles, 0);
        prefetch_item(by_row, ahead, n_bundles, stride - 1);
        prefetch_item(of_row, ahead, sizeof *of_row, 0);
        if (weights) prefetch_item(weights, ahead, sizeof *weights, 0);
        memcpy(r.bins + i * stride, by_row + row * n_bundles, (size_t)stride);
        r.packed[i] = weights ? weighted_row(g->booster->problem, p, of_row[row], weights[row])
                              : packed_row(p, of_row[row]);
    }
}

INLINE uint64_t word_at(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// One pass over a run, for a constant number of bundles. A row's bins are loaded well before its additions:
// where loads may not pass a store whose address is unknown, each addition would wait for the one before.
INLINE void add_pass(run r, const int64_t *first_slot, int width, sums *histogram) {
    char *slots[PASS_BUNDLES];
    UNROLL
    for (int j = 0; j < width; j++) {
        slots[j] = (char *)(histogram + first_slot[j]);
        __asm__("" : "+r"(slots[j])); // or else GCC keeps the offset, and adds `histogram` for each cell
    }
    uint64_t next = word_at(r.bins), after = word_at(r.bins + r.stride);
    const uint8_t *ahead = r.bins + LOADED_AHEAD * r.stride;
    for (const sums *row = r.packed; row < r.packed + r.n; row++, ahead += r.stride) {
        uint64_t bins = next;
        next = after, after = word_at(ahead);
        sums terms = *row;
        UNROLL
        for (int j = 0; j < width; j++) // byte j times the 16 bytes of a slot, in one shift
            *(sums *)(slots[j] + ((j ? bins >> (8 * j - 4) : bins << 4) & 0xff0)) += terms;
    }
}

static void add_run(const grower *g, int64_t first, int64_t end, const uint32_t *rows, run r,
                    sums *histogram) {
    UNROLL
    for (int constant = BINS_SLACK; constant < GROUP_BUNDLES + BINS_SLACK; constant += BINS_SLACK)
        if (r.stride == constant) copy_rows(g, first, rows, r, constant);
    for (int64_t n_passes = ceil_div(end - first, PASS_BUNDLES); n_passes > 0; n_passes--) {
        int64_t width = (end - first) / n_passes;
        UNROLL
        for (int constant = 1; constant <= PASS_BUNDLES; constant++)
            if (width == constant) add_pass(r, g->booster->rows.first_slot + first, constant, histogram);
        first += width, r.bins += width;
    }
}

static fp_status sum_share(const void *context, int64_t task, void *scratch) {
    const summing *job = context;
    const grower *g = job->g;
    const fp_booster *b = g->booster;
    int64_t share = task / b->n_groups, group = task % b->n_groups;
    int64_t first = b->rows.n_bundles * group / b->n_groups,
            end = b->rows.n_bundles * (group + 1) / b->n_groups;
    const int64_t *first_slot = b->rows.first_slot;
    sums *histogram = share ? g->partials + (share - 1) * b->n_slots : job->histogram;
    memset(histogram + first_slot[first], 0, (size_t)(first_slot[end] - first_slot[first]) * sizeof(sums));
    for (int64_t part = share; part < b->n_parts; part += b->n_shares) {
        for (int64_t done = 0; done < g->n_listed[part]; done += RUN_ROWS) {
            const uint32_t *rows = part_list(g, part) + done;
            int64_t n = min_i64(RUN_ROWS, g->n_listed[part] - done);
            run r = lay_out_run(&(arena){.block = scratch}, n, end - first);
            add_run(g, first, end, rows, r, histogram);
            if (n == RUN_ROWS) TRY(fp_checkpoint());
        }
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_sum_listed_rows)(const grower *g, sums *histogram) {
    const fp_booster *b = g->booster;
    int64_t longest = 0;
    for (int64_t part = 0; part < b->n_parts; part++) longest = max_i64(longest, g->n_listed[part]);
    arena sizes = {0};
    lay_out_run(&sizes, min_i64(RUN_ROWS, longest), ceil_div(b->rows.n_bundles, b->n_groups));
    return fp_parallel_for(b->n_shares * b->n_groups, sizes.used, sum_share, &(summing){g, histogram});
}
