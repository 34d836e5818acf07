// Finds the bounding box of each leaf or node, and stores its members column by column for the kd-tree.
#include "neighbors/neighbors.h"
#include "runtime/pool.h"
#include "simd/vector.h"

enum { GROUPS_PER_TASK = 64 };

static void pack_group(const fp_pack_job *job, int64_t group) {
    int64_t start = job->starts[group], count = job->starts[group + 1] - start, width = job->width,
            n_coords = job->n_coords;
    const float *items[FP_SCAN_LEAF];
    for (int64_t i = 0; i < count; i++)
        items[i] = job->items + (job->order ? job->order[start + i] : start + i) * width;

    float *box = job->boxes + group * 2 * n_coords;
    for (int64_t j = 0; j < n_coords; j += LANES) {
        int64_t lanes = min_i64(LANES, n_coords - j);
        vreal low = v_splat(INFINITY), high = -low;
        for (int64_t i = 0; i < count; i++) {
            low = v_min(low, v_load_first(items[i] + j, lanes, 0));
            high = v_max(high, v_load_first(items[i] + width - n_coords + j, lanes, 0));
        }
        v_store_first(box + j, low, lanes);
        v_store_first(box + n_coords + j, high, lanes);
    }
    if (!job->packed) return;
    for (int64_t j = 0; j < width; j++)
        for (int64_t i = 0; i < count; i++) job->packed[start * width + j * count + i] = items[i][j];
}

static fp_status pack_some(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_pack_job *job = context;
    for (int64_t group = task * GROUPS_PER_TASK; group < min_i64(job->n_groups, (task + 1) * GROUPS_PER_TASK);
         group++)
        pack_group(job, group);
    return FP_OK;
}

fp_status FP_VARIANT(fp_pack_groups)(const fp_pack_job *job) {
    return fp_parallel_for(ceil_div(job->n_groups, GROUPS_PER_TASK), 0, pack_some, job);
}
