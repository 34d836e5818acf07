// Sums the gradients of the listed rows by bin. Nearly all the time of training is spent here.
#include <string.h>

#include "boosting/booster.h"
#include "runtime/pool.h"

enum {
    PASS_BUNDLES = 7, // their slots, 4 KiB each, stay in the L1 cache, and their addresses in registers
    RUN_ROWS = 4096,  // their bins stay in the L2 cache from one pass to the next
    PREFETCH_ROWS = 24,
};

typedef struct {
    const grower *g;
    sums *histogram;
} summing;

static void pack_rows(const grower *g, const uint32_t *rows, int64_t n, sums *packed) {
    const packing p = *g->packing;
    const int32_t *gradients = g->gradients, *hessians = g->hessians;
    const double *weights = g->member->weights;
    if (!weights) {
        // Rounding up keeps a Newton step from growing.
        int64_t almost_one = ((int64_t)1 << p.hessian_shift) - 1;
        for (int64_t i = 0; i < n; i++) {
            int64_t hessian = (hessians[rows[i]] + almost_one) >> p.hessian_shift;
            packed[i] = (sums){gradients[rows[i]], hessian << p.count_bits | 1};
        }
        return;
    }
    // These products are exact for whole weights, which therefore give the sums of repeated rows.
    for (int64_t i = 0; i < n; i++) {
        double weight = weights[rows[i]];
        int64_t hessian = (int64_t)(hessians[rows[i]] * weight * p.hessian_factor + 0.5);
        packed[i] = (sums){(int64_t)(gradients[rows[i]] * weight * p.gradient_factor),
                           hessian << p.count_bits | row_count(g->booster->problem, weight)};
    }
}

// One pass over a run of rows, for a constant number of bundles.
INLINE void add_pass(const bundled_rows *data, int64_t first, int width, const uint32_t *rows, int64_t n,
                     const sums *packed, sums *histogram) {
    sums *slots[PASS_BUNDLES];
    UNROLL
    for (int j = 0; j < width; j++) {
        slots[j] = histogram + data->first_slot[first + j];
        __asm__("" : "+r"(slots[j])); // or else GCC keeps the offset, and adds `histogram` for each cell
    }
    const uint8_t *by_row = data->by_row + first;
    int64_t stride = data->n_bundles;
    for (int64_t i = 0; i < n; i++) {
        // Past the list's end lies its slack, and any address may be prefetched.
        __builtin_prefetch(
            (void *)((uintptr_t)by_row + (uintptr_t)(rows[i + PREFETCH_ROWS] * stride + width)));
        const uint8_t *bins = by_row + rows[i] * stride;
        sums row = packed[i];
        UNROLL
        for (int j = 0; j < width; j++) slots[j][bins[j]] += row;
    }
}

static void add_run(const bundled_rows *data, int64_t first, int64_t end, const uint32_t *rows, int64_t n,
                    const sums *packed, sums *histogram) {
    for (int64_t n_passes = ceil_div(end - first, PASS_BUNDLES); n_passes > 0; n_passes--) {
        int64_t width = (end - first) / n_passes;
        UNROLL
        for (int constant = 1; constant <= PASS_BUNDLES; constant++)
            if (width == constant) add_pass(data, first, constant, rows, n, packed, histogram);
        first += width;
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
            pack_rows(g, rows, n, scratch);
            add_run(&b->rows, first, end, rows, n, scratch, histogram);
            if (n == RUN_ROWS) TRY(fp_checkpoint());
        }
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_sum_listed_rows)(const grower *g, sums *histogram) {
    const fp_booster *b = g->booster;
    size_t scratch_bytes = (size_t)min_i64(RUN_ROWS, b->part_rows) * sizeof(sums);
    return fp_parallel_for(b->n_shares * b->n_groups, scratch_bytes, sum_share, &(summing){g, histogram});
}
