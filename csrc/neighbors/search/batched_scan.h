// The batched scan, which nearest-neighbour search and soft sums share. It takes a batch of queries through
// the leaves from near to far, and each leaf, while it is in cache, past every query block of the batch.
#pragma once

#include "neighbors/bounds/estimate.h"
#include "runtime/pool.h"

typedef struct {
    batch batch;
    rdist_function *rdist;
    estimator estimator;
    char *bounds;
    size_t bounds_stride;
    neighbor *leaves;
    int64_t next_leaf; // or the current one, at the end
} batched_scan;

INLINE int64_t count_slots(const fp_search *search) { return round_up(search->batch, QUERY_BLOCK); }

INLINE void allocate_scan(batched_scan *s, arena *from, const fp_search *search) {
    allocate_estimator(&s->estimator, from, search);
    s->bounds_stride = bounds_bytes(&search->transform);
    s->bounds = arena_take(from, count_slots(search) / QUERY_BLOCK, s->bounds_stride);
    s->leaves = arena_take(from, search->leaves.count, sizeof(neighbor));
}

INLINE block_bounds *bounds_at(const batched_scan *s, int64_t slot) {
    return (block_bounds *)(s->bounds + (size_t)(slot / QUERY_BLOCK) * s->bounds_stride);
}

INLINE void start_scan(batched_scan *s, const fp_search *search, int64_t task, double scale) {
    s->batch = batch_of(search, task);
    s->rdist = choose_rdist(search);
    start_estimates(&s->estimator, &s->batch, scale);
    for (int64_t slot = 0; slot < s->batch.size; slot += QUERY_BLOCK)
        prepare_bounds(bounds_at(s, slot), &s->batch, slot);
}

// Calls `visit` for each leaf, with the first slot of each query block.
INLINE fp_status run_scan(batched_scan *s, void (*visit)(void *, int64_t leaf, int64_t slot), void *state) {
    int64_t n_leaves = order_leaves(&s->batch, s->leaves);
    // At worst every pair takes a reduced distance and an exp, however few the columns.
    int64_t between_checks = ceil_div(1 << 12, s->batch.search->rows.matrix.n_columns + 64);
    for (int64_t i = 0; i < n_leaves; i++) {
        int64_t leaf = (int64_t)s->leaves[i];
        s->next_leaf = (int64_t)s->leaves[min_i64(i + 1, n_leaves - 1)];
        enter_leaf(&s->estimator, leaf);
        for (int64_t slot = 0; slot < s->batch.size; slot += QUERY_BLOCK) visit(state, leaf, slot);
        if (i % between_checks == 0) TRY(fp_checkpoint());
    }
    return FP_OK;
}
