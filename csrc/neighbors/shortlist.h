// The k nearest rows seen so far by one query.
#pragma once

#include <math.h>
#include <string.h>

#include "neighbors/neighbors.h"

// A key's bits above a row number. Keys are never negative, so this orders by key and then by row.
__extension__ typedef unsigned __int128 neighbor;

INLINE neighbor make_neighbor(double key, int64_t row) {
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    return (neighbor)bits << 64 | (uint64_t)row;
}

INLINE double key_of(neighbor entry) {
    uint64_t bits = (uint64_t)(entry >> 64);
    double key;
    memcpy(&key, &bits, sizeof key);
    return key;
}

// Moves the k smallest of n entries to the front: sorted, or else with only the k-th in its place.
void fp_select_neighbors(neighbor *entries, int64_t n, int64_t k, bool sorted);

// A short list is kept sorted. A long one collects entries, and selects among them whenever it is full.
enum { SORTED_LIST_LIMIT = 32 };

typedef struct {
    neighbor worst; // nothing after this can be among the k nearest
    neighbor *entries;
    int64_t k, count;
} shortlist;

INLINE int64_t shortlist_capacity(int64_t k) { return k <= SORTED_LIST_LIMIT ? k : k + k / 2; }

INLINE shortlist empty_shortlist(neighbor *entries, int64_t k) {
    return (shortlist){make_neighbor(INFINITY, INT64_MAX), entries, k, 0};
}

// Returns whether `worst` changed.
INLINE bool shortlist_offer(shortlist *list, double key, int64_t row) {
    neighbor entry = make_neighbor(key, row), *entries = list->entries;
    int64_t k = list->k;
    if (entry >= list->worst) return false;
    if (k <= SORTED_LIST_LIMIT) {
        int64_t at = list->count < k ? list->count++ : k - 1;
        for (; at > 0 && entries[at - 1] > entry; at--) entries[at] = entries[at - 1];
        entries[at] = entry;
        if (list->count < k) return false;
    } else {
        entries[list->count++] = entry;
        if (list->count < shortlist_capacity(k)) return false;
        fp_select_neighbors(entries, list->count, k, false);
        list->count = k;
    }
    list->worst = entries[k - 1];
    return true;
}

INLINE void shortlist_write(shortlist *list, double *keys, int64_t *ids) {
    if (list->k > SORTED_LIST_LIMIT) fp_select_neighbors(list->entries, list->count, list->k, true);
    for (int64_t i = 0; i < list->k; i++) {
        keys[i] = i < list->count ? key_of(list->entries[i]) : INFINITY;
        ids[i] = i < list->count ? (int64_t)list->entries[i] : INT64_MAX;
    }
}

INLINE void shortlist_report(shortlist *list, const fp_nearest_job *job, int64_t part, int64_t query) {
    int64_t at = (part * job->search.queries.n + query) * job->k;
    shortlist_write(list, job->keys + at, job->ids + at);
}
