// The top-k buffer: the k nearest rows that one query has met so far.
#pragma once

#include <math.h>
#include <string.h>

#include "neighbors/neighbors.h"

// A reduced distance's bits above a row number. With the sign bit flipped, and the others too if it was
// set, they order as the floats do. So one integer comparison orders by distance and then by row.
__extension__ typedef unsigned __int128 neighbor;

INLINE neighbor make_neighbor(double rdist, int64_t row) {
    uint64_t bits;
    memcpy(&bits, &rdist, sizeof bits);
    bits ^= (uint64_t)((int64_t)bits >> 63) | UINT64_C(1) << 63;
    return (neighbor)bits << 64 | (uint64_t)row;
}

INLINE double rdist_of(neighbor entry) {
    uint64_t bits = (uint64_t)(entry >> 64);
    bits ^= ~(uint64_t)((int64_t)bits >> 63) | UINT64_C(1) << 63;
    double rdist;
    memcpy(&rdist, &bits, sizeof rdist);
    return rdist;
}

// Moves the k smallest of n entries to the front: sorted, or else with only the k-th in its place.
void fp_select_neighbors(neighbor *entries, int64_t n, int64_t k, bool sorted);

// Up to this k, a buffer is kept sorted by insertion. A larger one collects 1.5 k entries and then selects
// the best k, which takes amortised constant time an entry.
enum { SORTED_LIST_LIMIT = 32 };

typedef struct {
    neighbor worst; // nothing after this can be among the k nearest
    neighbor *entries;
    int64_t k, count;
} topk_buffer;

INLINE int64_t topk_capacity(int64_t k) { return k <= SORTED_LIST_LIMIT ? k : k + k / 2; }

INLINE topk_buffer empty_topk(neighbor *entries, int64_t k) {
    return (topk_buffer){make_neighbor(INFINITY, INT64_MAX), entries, k, 0};
}

INLINE topk_buffer start_topk(neighbor *entries, const fp_nearest_job *job, int64_t query) {
    topk_buffer list = empty_topk(entries, job->k);
    if (job->limits) list.worst = make_neighbor(job->limits[query], INT64_MAX);
    return list;
}

// Returns whether `worst` changed.
INLINE bool topk_offer(topk_buffer *list, double rdist, int64_t row) {
    neighbor entry = make_neighbor(rdist, row), *entries = list->entries;
    int64_t k = list->k;
    if (entry >= list->worst) return false;
    if (k <= SORTED_LIST_LIMIT) {
        int64_t at = list->count < k ? list->count++ : k - 1;
        for (; at > 0 && entries[at - 1] > entry; at--) entries[at] = entries[at - 1];
        entries[at] = entry;
        if (list->count < k) return false;
    } else {
        entries[list->count++] = entry;
        if (list->count < topk_capacity(k)) return false;
        fp_select_neighbors(entries, list->count, k, false);
        list->count = k;
    }
    list->worst = entries[k - 1];
    return true;
}

INLINE void topk_write(topk_buffer *list, double *rdists, int64_t *ids) {
    if (list->k > SORTED_LIST_LIMIT) fp_select_neighbors(list->entries, list->count, list->k, true);
    for (int64_t i = 0; i < list->k; i++) {
        rdists[i] = i < list->count ? rdist_of(list->entries[i]) : INFINITY;
        ids[i] = i < list->count ? (int64_t)list->entries[i] : INT64_MAX;
    }
}

INLINE void topk_report(topk_buffer *list, const fp_nearest_job *job, int64_t part, int64_t query) {
    int64_t at = (part * job->search.queries.matrix.n_rows + query) * job->k;
    topk_write(list, job->rdists + at, job->ids + at);
}
