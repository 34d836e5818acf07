// The splits inside coarse bins. With the best split between bins known, few bins of few columns can still
// hold a better one. Their rows are sorted, and each threshold among them is tried, so the result is exact.
#include <string.h>

#include "runtime/pool.h"
#include "tree/builder.h"

typedef struct {
    const builder *tree;
    const level *current;
} refinement;

typedef struct {
    int32_t *counts, *cells; // the histogram, and a copy for the scan to overwrite
    int32_t *left, *positions;
    uint16_t *bins;
    uint64_t *keys;
    entry *ranked, *spare;
} workspace;

static workspace allocate_workspace(const level *current, arena *memory) {
    int64_t width = round_up(current->max_classes, CELL_LANES);
    workspace space = {.counts = arena_take(memory, COARSE_BINS * width, sizeof(int32_t))};
    space.cells = arena_take(memory, COARSE_BINS * width, sizeof(int32_t));
    space.left = arena_take(memory, width, sizeof(int32_t));
    space.positions = arena_take(memory, current->max_rows, sizeof(int32_t));
    space.bins = arena_take(memory, current->max_rows, sizeof(uint16_t));
    space.keys = arena_take(memory, current->max_rows, sizeof(uint64_t));
    space.ranked = arena_take(memory, current->max_rows, sizeof(entry));
    space.spare = arena_take(memory, current->max_rows, sizeof(entry));
    return space;
}

// `missing` has the class counts of the missing values if they go left, and is otherwise NULL.
static void try_threshold(search *state, const int32_t *left, const int32_t *missing, uint32_t bin,
                          uint64_t key) {
    const double *terms = state->tree->terms;
    const fp_grow_job *job = state->tree->job;
    int64_t n_left = 0;
    double left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < state->at->n_classes; k++) {
        int64_t count = left[k] + (missing ? missing[k] : 0);
        n_left += count;
        left_terms += terms[count];
        right_terms += terms[(int64_t)state->at->classes[k].weight - count];
    }
    int64_t n_right = state->at->n_rows - n_left;
    double cost = side_cost(job->gini, (double)n_left, terms[n_left], left_terms) +
                  side_cost(job->gini, (double)n_right, terms[n_right], right_terms);
    if (cost <= state->limit && min_i64(n_left, n_right) >= job->min_leaf)
        consider_split_at(state, cost, bin, key, missing != NULL);
}

// Moves the rows to the left in order: a whole bin at a time, or one by one where it is marked.
static void scan_marked(search *state, const workspace *space) {
    int64_t n_classes = state->at->n_classes, width = state->at->width, n_missing = 0;
    const int32_t *missing = space->counts + state->source->missing_bin * width;
    const entry *next = space->ranked;
    for (int64_t k = 0; k < n_classes; k++) {
        space->left[k] = 0;
        n_missing += missing[k];
    }
    for (uint32_t bin = 0; bin < state->source->missing_bin; bin++) {
        int64_t n = 0;
        for (int64_t k = 0; k < n_classes; k++) {
            if (state->marks[bin])
                n += space->counts[bin * width + k];
            else
                space->left[k] += space->counts[bin * width + k];
        }
        for (; n; n--, next++) {
            space->left[state->tree->slots[space->positions[index_of(*next)]]]++;
            if (n == 1 || bin_of(next[0]) == bin_of(next[1])) continue;
            try_threshold(state, space->left, NULL, bin, space->keys[index_of(*next)]);
            if (n_missing) try_threshold(state, space->left, missing, bin, space->keys[index_of(*next)]);
        }
    }
}

static fp_status refine_column(search *state, const workspace *space) {
    const builder *tree = state->tree;
    const column *source = state->source;
    int64_t start = state->at->start, n_rows = state->at->n_rows, width = state->at->width, n = 0;
    size_t bytes = COARSE_BINS * (size_t)width * sizeof(int32_t);
    int32_t *counts = memset(space->counts, 0, bytes), *positions = space->positions;
    const int32_t *slots = tree->slots + start;
    const uint16_t *bins = space->bins;
    const bool *marks = state->marks;
    gather_bins(tree, state->at, source, space->bins);
    for (int64_t i = 0; i < n_rows; i++) counts[bins[i] * width + slots[i]]++;
    fp_scan_histogram(state, memcpy(space->cells, counts, bytes));
    for (int64_t i = 0; i < n_rows; i++) {
        positions[n] = (int32_t)(start + i);
        n += marks[bins[i]];
    }
    if (!n) return FP_OK;
    for (int64_t i = 0; i < n; i++) space->keys[i] = key_at(&tree->job->X, source, tree->rows[positions[i]]);
    TRY(fp_rank_keys(space->keys, n, space->ranked, space->spare));
    scan_marked(state, space);
    return FP_OK;
}

static fp_status refine_batch(const void *context, int64_t task, void *scratch) {
    const builder *tree = ((const refinement *)context)->tree;
    const level *current = ((const refinement *)context)->current;
    workspace space = allocate_workspace(current, &(arena){.block = scratch});
    const int64_t *batch = current->batch_starts + task % current->n_batches;
    int64_t twin = task / current->n_batches, index = tree->n_exact + twin;
    for (node *at = current->nodes + batch[0]; at < current->nodes + batch[1]; at++) {
        if (!at->open || at->constant[index] || at->floors[twin] == INFINITY) continue;
        search state;
        begin_search(&state, tree, at, index, NULL);
        if (at->floors[twin] > state.limit) continue;
        bool marks[COARSE_BINS] = {false};
        state.marks = marks;
        TRY(refine_column(&state, &space));
        end_search(at, &state, true);
    }
    return FP_OK;
}

fp_status fp_refine_splits(const builder *tree, const level *current) {
    if (!current->floors) return FP_OK;
    arena sizing = {0};
    allocate_workspace(current, &sizing);
    int64_t n_tasks = (tree->n_binned - tree->n_exact) * current->n_batches;
    return fp_parallel_for(n_tasks, sizing.used, refine_batch, &(refinement){tree, current});
}
