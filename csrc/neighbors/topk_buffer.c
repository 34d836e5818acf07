// Selection for top-k buffers, by quickselect, and the merging of several lists of neighbours.
#include "neighbors/topk_buffer.h"

#include "runtime/pool.h"

enum { INSERTION_SORT_LIMIT = 12, CHECKPOINT_ENTRIES = 1 << 16, TASK_ENTRIES = 1 << 13 };

static void insertion_sort(neighbor *entries, int64_t n) {
    for (int64_t i = 1; i < n; i++) {
        neighbor entry = entries[i];
        int64_t at = i;
        for (; at > 0 && entries[at - 1] > entry; at--) entries[at] = entries[at - 1];
        entries[at] = entry;
    }
}

INLINE void swap(neighbor *a, neighbor *b) {
    neighbor first = *a;
    *a = *b;
    *b = first;
}

// The median of three entries at hashed places, so that no common input order is a bad case.
static neighbor *choose_pivot(neighbor *entries, int64_t n) {
    uint64_t hash = ((uint64_t)entries[0] + (uint64_t)n) * 0x9e3779b97f4a7c15u, third = (uint64_t)n / 3;
    neighbor *a = entries + ((hash >> 32) * third >> 32), *b = a + third, *c = b + third;
    if ((*a < *b) == (*b < *c)) return b;
    return (*b < *a) == (*a < *c) ? a : c;
}

// Lomuto's partition, with the comparisons gathered in a word so that none is a branch. Returns where the
// pivot ends up.
static int64_t partition(neighbor *entries, int64_t n) {
    swap(choose_pivot(entries, n), &entries[n - 1]);
    neighbor pivot = entries[n - 1];
    int64_t below = 0;
    for (int64_t start = 0; start < n - 1; start += 64) {
        int64_t end = min_i64(n - 1, start + 64);
        uint64_t sides = 0;
        for (int64_t i = end - 1; i >= start; i--) sides = 2 * sides + (entries[i] < pivot);
        for (; sides; sides &= sides - 1) swap(&entries[start + __builtin_ctzll(sides)], &entries[below++]);
    }
    swap(&entries[below], &entries[n - 1]);
    return below;
}

void fp_select_neighbors(neighbor *entries, int64_t n, int64_t k, bool sorted) {
    while (n > INSERTION_SORT_LIMIT && k > 0) {
        // The job has failed and its results are dropped, so the order no longer matters.
        if (n > CHECKPOINT_ENTRIES && fp_checkpoint() != FP_OK) return;
        int64_t pivot = partition(entries, n);
        if (pivot >= k) {
            n = pivot;
            continue;
        }
        if (sorted) fp_select_neighbors(entries, pivot, pivot, true);
        entries += pivot + 1, n -= pivot + 1, k -= pivot + 1;
    }
    if (k > 0) insertion_sort(entries, n);
}

static int64_t queries_per_task(const fp_merge_job *job) {
    return ceil_div(TASK_ENTRIES, max_i64(job->width, job->k));
}

// A group's rows rise, so the first one that is refused ends it.
static void offer_group(topk_buffer *list, const fp_merge_job *job, double rdist, int64_t group) {
    if (group == INT64_MAX) return; // The end of a short list.
    int64_t first = job->starts[group], last = min_i64(job->starts[group + 1], first + job->k);
    for (int64_t at = first; at < last && make_neighbor(rdist, job->members[at]) < list->worst; at++)
        topk_offer(list, rdist, job->members[at]);
}

static fp_status merge_some(const void *context, int64_t task, void *scratch) {
    const fp_merge_job *job = context;
    int64_t start = task * queries_per_task(job),
            end = min_i64(job->n_queries, start + queries_per_task(job));
    for (int64_t query = start; query < end; query++) {
        topk_buffer list = empty_topk(scratch, job->k);
        for (int64_t i = query * job->width; i < (query + 1) * job->width; i++)
            if (job->members)
                offer_group(&list, job, job->part_rdists[i], job->part_ids[i]);
            else
                topk_offer(&list, job->part_rdists[i], job->part_ids[i]);
        topk_write(&list, job->rdists + query * job->k, job->ids + query * job->k);
    }
    return FP_OK;
}

fp_status fp_merge_nearest(const fp_merge_job *job) {
    size_t scratch = (size_t)topk_capacity(job->k) * sizeof(neighbor);
    return fp_parallel_for(ceil_div(job->n_queries, queries_per_task(job)), scratch, merge_some, job);
}
