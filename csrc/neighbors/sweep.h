// A sweep takes a batch through the leaves, and each leaf, while it is in cache, past every packet.
#pragma once

#include "neighbors/estimate.h"
#include "runtime/pool.h"

typedef struct {
    batch batch;
    key_function *key;
    estimator estimator;
    char *bounds;
    size_t bounds_step;
    neighbor *leaves;
} sweep;

INLINE int64_t count_slots(const fp_search *search) { return round_up(search->batch, PACKET); }

INLINE void carve_sweep(sweep *s, arena *from, const fp_search *search) {
    carve_estimator(&s->estimator, from, search);
    s->bounds_step = bounds_bytes(&search->frame);
    s->bounds = arena_take(from, count_slots(search) / PACKET, s->bounds_step);
    s->leaves = arena_take(from, search->leaves.count, sizeof(neighbor));
}

INLINE packet_bounds *bounds_at(const sweep *s, int64_t slot) {
    return (packet_bounds *)(s->bounds + (size_t)(slot / PACKET) * s->bounds_step);
}

INLINE void start_sweep(sweep *s, const fp_search *search, int64_t task, double scale) {
    s->batch = batch_of(search, task);
    s->key = choose_key(search);
    start_estimates(&s->estimator, &s->batch, scale);
    for (int64_t slot = 0; slot < s->batch.size; slot += PACKET)
        prepare_bounds(bounds_at(s, slot), &s->batch, slot);
}

// Calls `visit` for each leaf, with the first slot of each packet.
INLINE fp_status run_sweep(sweep *s, void (*visit)(void *, int64_t leaf, int64_t slot), void *state) {
    int64_t n_leaves = order_leaves(&s->batch, s->leaves);
    // At worst every pair takes a key and an exp, however few the columns.
    int64_t between_checks = ceil_div(1 << 12, s->batch.search->rows.d + 64);
    for (int64_t i = 0; i < n_leaves; i++) {
        int64_t leaf = (int64_t)s->leaves[i];
        enter_leaf(&s->estimator, leaf);
        for (int64_t slot = 0; slot < s->batch.size; slot += PACKET) visit(state, leaf, slot);
        if (i % between_checks == 0) TRY(fp_checkpoint());
    }
    return FP_OK;
}
