// Search in few dimensions: branch and bound, depth first and nearest child first, down a kd-tree with 16
// children a node. One query goes at a time, with a node's children or a leaf's rows across the SIMD lanes.
#include "neighbors/batch.h"
#include "neighbors/bounds/sketch.h"
#include "neighbors/distance.h"
#include "neighbors/topk_buffer.h"
#include "runtime/pool.h"

enum {
    LEAF_VECTORS = FP_TREE_LEAF / LANES,
    FAN_VECTORS = FP_TREE_FAN / LANES,
    MEMBER_BITS = FP_TREE_LEAF - 1,
    CHECKPOINT_VISITS = 1000
};

// Sparing a leaf's empty vectors costs a branch, which few columns would not repay. It paid on Letter's 16
// columns, on Ice Lake, where leaves are two thirds full. The break-even width is an estimate.
enum { LEAST_TRIMMED_COORDS = 12 };

typedef struct {
    const fp_nearest_job *job;
    rdist_function *rdist;
    int64_t query, visits;
    const float *coords;
    radius_margin terms;
    float threshold; // no farther member is visited; finite, so that an absent one never is
    topk_buffer list;
} walk;

// Writes each member's number into the last bits of its bound (64 ulp, within the 2^-15 of bounds/sketch.h),
// so that a minimum also says whose it is. Lanes past `count` read the next group's values, and are set to
// infinity.
INLINE void number_members(vreal *bounds, int vectors, int32_t count) {
    UNROLL
    for (int v = 0; v < vectors; v++) {
        vint member = v_lane_numbers() + v * LANES;
        bounds[v] =
            v_select(member < count, (vreal)(((vint)bounds[v] & ~MEMBER_BITS) | member), v_splat(INFINITY));
    }
}

// Removes and returns the nearest member under the threshold, or -1.
INLINE int take_nearest(vreal *bounds, int vectors, float threshold) {
    vreal least = bounds[0];
    UNROLL
    for (int v = 1; v < vectors; v++) least = v_min(least, bounds[v]);
    if (!v_any(least <= threshold)) return -1;
    least = v_splat(v_smallest(least));
    UNROLL
    for (int v = 0; v < vectors; v++) bounds[v] = v_select(bounds[v] == least, v_splat(INFINITY), bounds[v]);
    return ((vint)least)[0] & MEMBER_BITS;
}

INLINE void update_threshold(walk *w, bool l1) {
    float radius = rdist_to_radius(&w->job->search, rdist_of(w->list.worst)),
          image_radius = radius * w->terms.growth + w->terms.slack;
    if (radius <= w->terms.largest_radius) w->threshold = TO_REDUCED(image_radius, l1);
}

INLINE void measure_leaf(const walk *w, const float *column, int32_t count, vreal *bounds, int vectors,
                         bool l1) {
    for (int64_t j = 0; j < w->job->search.transform.n_coords; j++, column += count) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            bounds[v] = add_gap(bounds[v], v_load(column + v * LANES) - w->coords[j], l1);
    }
}

INLINE void search_leaf(walk *w, int64_t leaf, bool l1) {
    const fp_search *search = &w->job->search;
    int32_t start = search->leaves.starts[leaf], count = search->leaves.starts[leaf + 1] - start;
    const float *column = w->job->tree.points + start * search->transform.n_coords;
    __builtin_prefetch(search->leaves.order + start);
    __builtin_prefetch(row_at(&search->rows, start));
    vreal bounds[LEAF_VECTORS] = {0};
    if (search->transform.n_coords < LEAST_TRIMMED_COORDS || count > FP_TREE_LEAF * 3 / 4)
        measure_leaf(w, column, count, bounds, LEAF_VECTORS, l1);
    else if (count > FP_TREE_LEAF / 2)
        measure_leaf(w, column, count, bounds, LEAF_VECTORS * 3 / 4, l1);
    else
        measure_leaf(w, column, count, bounds, LEAF_VECTORS / 2, l1);
    number_members(bounds, LEAF_VECTORS, count);
    for (int member; (member = take_nearest(bounds, LEAF_VECTORS, w->threshold)) >= 0;) {
        int32_t row = search->leaves.order[start + member];
        if (!is_allowed(search, row)) continue;
        if (topk_offer(&w->list, w->rdist(search, w->query, start + member), row)) update_threshold(w, l1);
    }
}

INLINE void search_group(walk *w, int64_t group, bool l1, void (*descend)(walk *, int64_t)) {
    const fp_search *search = &w->job->search;
    const int32_t *children = w->job->tree.first_child + group - search->leaves.count;
    int64_t first = children[0], count = children[1] - first, n_coords = search->transform.n_coords;
    const float *low = w->job->tree.boxes + first * 2 * n_coords, *high = low + count * n_coords;
    vreal bounds[FAN_VECTORS] = {0};
    for (int64_t j = 0; j < n_coords; j++, low += count, high += count) {
        vreal q = v_splat(w->coords[j]);
        UNROLL
        for (int v = 0; v < FAN_VECTORS; v++)
            bounds[v] = add_gap(bounds[v],
                                q - v_min(v_max(q, v_load(low + v * LANES)), v_load(high + v * LANES)), l1);
    }
    number_members(bounds, FAN_VECTORS, (int32_t)count);
    for (int member; (member = take_nearest(bounds, FAN_VECTORS, w->threshold)) >= 0; w->visits++) {
        if (first < search->leaves.count)
            search_leaf(w, first + member, l1);
        else
            descend(w, first + member);
    }
}

static void descend_l2(walk *w, int64_t group) { search_group(w, group, false, descend_l2); }
static void descend_l1(walk *w, int64_t group) { search_group(w, group, true, descend_l1); }

static fp_status search_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    const fp_search *search = &job->search;
    batch b = batch_of(search, task);
    walk w = {.job = job, .rdist = choose_rdist(search)};
    for (int64_t slot = 0; slot < b.size; slot++) {
        int64_t next = query_in(&b, slot + 2), visits_before = w.visits;
        __builtin_prefetch(search->query_sketch.coords + next * search->transform.n_coords);
        __builtin_prefetch(search->query_sketch.norms + next);
        __builtin_prefetch(job->rdists + next * job->k, 1);
        __builtin_prefetch(job->ids + next * job->k, 1);
        prefetch_row(&search->queries, next);
        w.query = query_in(&b, slot);
        w.coords = search->query_sketch.coords + w.query * search->transform.n_coords;
        w.terms = margin_of(search, w.query);
        w.threshold = FLT_MAX;
        w.list = start_topk(scratch, job, w.query);
        if (job->limits) update_threshold(&w, is_l1(search->rows.metric));
        (is_l1(search->rows.metric) ? descend_l1 : descend_l2)(&w, job->tree.root);
        topk_report(&w.list, job, 0, w.query);
        if (w.visits - visits_before > CHECKPOINT_VISITS) TRY(fp_checkpoint());
    }
    *job->groups_visited += w.visits;
    return FP_OK;
}

fp_status FP_VARIANT(fp_tree_nearest)(const fp_nearest_job *job) {
    size_t scratch = (size_t)topk_capacity(job->k) * sizeof(neighbor);
    return fp_parallel_for(count_batches(&job->search), scratch, search_batch, job);
}
