// A task of a search: a batch of queries against one part of the rows. A slot is a place in the batch.
#pragma once

#include "neighbors/neighbors.h"

typedef struct {
    const fp_search *search;
    int64_t first, size, part;
} batch;

INLINE int64_t count_batches(const fp_search *search) {
    return ceil_div(search->queries.matrix.n_rows, search->batch) * search->n_parts;
}

INLINE batch batch_of(const fp_search *search, int64_t task) {
    int64_t first = task / search->n_parts * search->batch;
    return (batch){search, first, min_i64(search->batch, search->queries.matrix.n_rows - first),
                   task % search->n_parts};
}

// Slots past the end of the batch repeat its last query.
INLINE int64_t query_in(const batch *b, int64_t slot) {
    int64_t position = b->first + min_i64(slot, b->size - 1);
    return b->search->query_order ? b->search->query_order[position] : position;
}
