// Search in few dimensions: depth first down a wide kd-tree, with a group's members across the lanes.
#include "neighbors/batch.h"
#include "neighbors/key.h"
#include "neighbors/shortlist.h"
#include "neighbors/sketch.h"
#include "runtime/pool.h"

enum {
    LEAF_VECTORS = FP_TREE_LEAF / LANES,
    FAN_VECTORS = FP_TREE_FAN / LANES,
    MEMBER_BITS = FP_TREE_LEAF - 1
};

typedef struct {
    const fp_nearest_job *job;
    key_function *key;
    int64_t query, visits;
    const float *guides;
    reach_terms terms;
    float bar; // a member with a larger bound is out of reach; finite, so that an absent one always is
    shortlist list;
} walk;

// Writes each member's number into the last bits of its bound (64 ulp, within the 2^-15 of sketch.h), so that
// a minimum also says whose it is. Lanes past `count` read the next group's values, and are set to infinity.
INLINE void number_members(vreal *bounds, int vectors, int32_t count) {
    UNROLL
    for (int v = 0; v < vectors; v++) {
        vint member = v_lane_numbers() + v * LANES;
        bounds[v] =
            v_select(member < count, (vreal)(((vint)bounds[v] & ~MEMBER_BITS) | member), v_splat(INFINITY));
    }
}

// Removes and returns the nearest member within reach, or -1.
INLINE int take_nearest(vreal *bounds, int vectors, float bar) {
    vreal least = bounds[0];
    UNROLL
    for (int v = 1; v < vectors; v++) least = v_min(least, bounds[v]);
    if (!v_any(least <= bar)) return -1;
    least = v_splat(v_smallest(least));
    UNROLL
    for (int v = 0; v < vectors; v++) bounds[v] = v_select(bounds[v] == least, v_splat(INFINITY), bounds[v]);
    return ((vint)least)[0] & MEMBER_BITS;
}

INLINE vreal add_gap(vreal sum, vreal gap, bool manhattan) {
    return manhattan ? sum + v_abs(gap) : v_fma(gap, gap, sum);
}

INLINE void search_leaf(walk *w, int64_t leaf, bool manhattan) {
    const fp_search *search = &w->job->search;
    int32_t start = search->leaves.starts[leaf], count = search->leaves.starts[leaf + 1] - start;
    const float *column = w->job->tree.points + start * search->frame.n_guides;
    __builtin_prefetch(search->leaves.order + start);
    __builtin_prefetch(row_at(&search->rows, start));
    vreal bounds[LEAF_VECTORS] = {0};
    for (int64_t j = 0; j < search->frame.n_guides; j++, column += count) {
        UNROLL
        for (int v = 0; v < LEAF_VECTORS; v++)
            bounds[v] = add_gap(bounds[v], v_load(column + v * LANES) - w->guides[j], manhattan);
    }
    number_members(bounds, LEAF_VECTORS, count);
    for (int member; (member = take_nearest(bounds, LEAF_VECTORS, w->bar)) >= 0;) {
        double key = w->key(search, w->query, start + member);
        if (!shortlist_offer(&w->list, key, search->leaves.order[start + member])) continue;
        float radius = key_to_radius(search, key_of(w->list.worst)),
              reach = radius * w->terms.growth + w->terms.slack;
        if (radius <= w->terms.largest_radius) w->bar = manhattan ? reach : reach * reach;
    }
}

INLINE void search_group(walk *w, int64_t group, bool manhattan, void (*descend)(walk *, int64_t)) {
    const fp_search *search = &w->job->search;
    const int32_t *children = w->job->tree.first_child + group - search->leaves.count;
    int64_t first = children[0], count = children[1] - first, n_guides = search->frame.n_guides;
    const float *low = w->job->tree.boxes + first * 2 * n_guides, *high = low + count * n_guides;
    vreal bounds[FAN_VECTORS] = {0};
    for (int64_t j = 0; j < n_guides; j++, low += count, high += count) {
        vreal q = v_splat(w->guides[j]);
        UNROLL
        for (int v = 0; v < FAN_VECTORS; v++)
            bounds[v] = add_gap(
                bounds[v], q - v_min(v_max(q, v_load(low + v * LANES)), v_load(high + v * LANES)), manhattan);
    }
    number_members(bounds, FAN_VECTORS, (int32_t)count);
    for (int member; (member = take_nearest(bounds, FAN_VECTORS, w->bar)) >= 0; w->visits++) {
        if (first < search->leaves.count)
            search_leaf(w, first + member, manhattan);
        else
            descend(w, first + member);
    }
}

static void descend_squared(walk *w, int64_t group) { search_group(w, group, false, descend_squared); }
static void descend_manhattan(walk *w, int64_t group) { search_group(w, group, true, descend_manhattan); }

static fp_status search_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    const fp_search *search = &job->search;
    batch b = batch_of(search, task);
    walk w = {.job = job, .key = choose_key(search)};
    for (int64_t slot = 0; slot < b.size; slot++) {
        int64_t next = query_in(&b, slot + 2), visits_before = w.visits;
        __builtin_prefetch(search->query_sketch.guides + next * search->frame.n_guides);
        __builtin_prefetch(search->query_sketch.norms + next);
        __builtin_prefetch(job->keys + next * job->k, 1);
        __builtin_prefetch(job->ids + next * job->k, 1);
        prefetch_row(&search->queries, next);
        w.query = query_in(&b, slot);
        w.guides = search->query_sketch.guides + w.query * search->frame.n_guides;
        w.terms = reach_of(search, w.query);
        w.bar = FLT_MAX;
        w.list = empty_shortlist(scratch, job->k);
        (search->rows.metric == FP_MANHATTAN ? descend_manhattan : descend_squared)(&w, job->tree.root);
        shortlist_report(&w.list, job, 0, w.query);
        if (w.visits - visits_before > 1000) TRY(fp_checkpoint());
    }
    *job->groups_visited += w.visits;
    return FP_OK;
}

fp_status FP_VARIANT(fp_tree_nearest)(const fp_nearest_job *job) {
    size_t scratch = (size_t)shortlist_capacity(job->k) * sizeof(neighbor);
    return fp_parallel_for(count_batches(&job->search), scratch, search_batch, job);
}
