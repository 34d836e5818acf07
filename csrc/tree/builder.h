// The state of a decision tree while it grows (CART with exact splits, breadth first).
//
// Each level takes two parallel steps: find_splits.c finds the best split of every node, and partition.c
// moves the node's rows into its children. grow.c runs the loop. A task takes one column through many nodes,
// so that the column stays in cache.
//
// On a long table, a continuous column is not sorted at first. A large node counts its coarse bins, and
// refine.c looks inside the few that may hide the best split. Only a node that has become small is presorted.
//
// Rows are never copied. `builder.rows` is a permutation of the row numbers in which each node's rows are
// consecutive, and an index into it is called a position.
#pragma once

#include <math.h>
#include <stdatomic.h>

#include "data/binning.h"
#include "tree/entropy.h"
#include "tree/tree.h"

// A node's histogram of one column is a table of bins x classes. A bin's cells are padded to a multiple of
// CELL_LANES, for vector additions. MAX_CELLS lets a cell's index fit in 16 bits.
enum { CELL_LANES = 4, MAX_CELLS = 1 << 16 };

// Splits are ordered by (cost, feature, missing_left, bin, key), lowest first and false before true, so the
// best does not depend on which thread finds it.
typedef struct {
    double cost; // the sum over both sides of weight times impurity
    int32_t feature;
    bool missing_left;
    uint32_t bin;   // bins up to this go left
    uint64_t key;   // but of a coarse column's last such bin, only the sort keys up to this
    int32_t column; // the feature's index in `builder.columns`
} split;

// A class that has rows in a node. Its index in the node's list is its slot. Histograms go by slot, not by
// label, so they get narrower as nodes get purer.
typedef struct {
    double weight;
    int32_t label, parent_slot;
} node_class;

typedef struct node {
    int64_t id, start, n_rows; // its rows are at the positions from `start`
    int64_t n_classes, width;  // width: a histogram's cells for each bin
    node_class *classes;
    double weight, size; // size: the sum of `row_size`, which min_leaf limits
    bool open;           // whether to look for a split
    bool presorted;      // whether the presorted columns serve here, and not their coarse twins
    uint8_t *constant;   // for each column, whether it is known to be constant here, or does not serve
    double *floors;      // for each coarse column, a lower bound on the cost of the splits inside its bins
    // The histograms of the first columns, for histogram subtraction: larger child = this - smaller child.
    int32_t *cached;
    int64_t n_cached_columns;
    const struct node *parent;
    struct node *children;
    atomic_bool locked;   // a spin lock around `best`
    _Atomic double bound; // best.cost, for reading without the lock
    split best;
    fp_subset subset; // if the best splits categories: the bins that go left, and after partition the codes
} node;

// The nodes at one depth: the root, or pairs of siblings. A batch is a run of pairs that is worth a task.
typedef struct {
    node *nodes;
    node_class *classes; // storage for the nodes' `classes`
    uint8_t *constant;   // and for their `constant`
    double *floors;      // and `floors`
    int64_t *batch_starts;
    int64_t n_nodes, n_batches, n_rows, max_rows, max_classes; // n_rows and max_classes: of the open nodes
} level;

typedef struct {
    const fp_grow_job *job;
    column *columns;                      // the exactly binned ones, the coarse ones, then the presorted ones
    int64_t n_exact, n_binned, n_varying; // where each of the three kinds ends
    int64_t *bins_before;                 // for each binned column, the sum of n_bins over the earlier ones
    double *terms; // without weights: f(0), ..., f(n_rows), for the f of to_impurity_terms
    // By position: the row, its class's slot in its node, and its weight.
    int32_t *rows, *slots;
    double *weights;
    // By row, since presorted columns know no positions: the slot, and 1 if the last split sent it right.
    int32_t *row_slots;
    uint8_t *row_sides;
} builder;

INLINE bool is_categorical(const builder *tree, const column *source) {
    return tree->job->categorical && tree->job->categorical[source->feature];
}

// Copies the bins of a node's rows, by position. In a loop of its own, many cache misses overlap.
INLINE void gather_bins(const builder *tree, const node *at, const column *source, uint16_t *bins) {
    enum { AHEAD = 48 };
    const int32_t *rows = tree->rows + at->start;
    const uint16_t *from = source->bins;
    int64_t i = 0, n = at->n_rows;
    for (; i + AHEAD < n; i++) {
        __builtin_prefetch(from + (int64_t)rows[i + AHEAD] * GROUP, 0, 2);
        bins[i] = from[(int64_t)rows[i] * GROUP];
    }
    for (; i < n; i++) bins[i] = from[(int64_t)rows[i] * GROUP];
}

// For class weights w with the sum W, weight times impurity is built from terms f(w):
//     entropy:  f(W) - sum of f(w),      with f(w) = w log w
//     Gini:     W - (sum of f(w)) / W,   with f(w) = w^2
// This replaces each weight by f(weight), and `side_cost` puts the terms together.
INLINE void to_impurity_terms(bool gini, double *weights, int64_t n) {
    if (!gini) fp_entropy_terms(FP_FLOAT64, &(fp_terms_job){weights, n});
    for (int64_t i = 0; gini && i < n; i++) weights[i] *= weights[i];
}

INLINE double side_cost(bool gini, double weight, double total_term, double class_terms) {
    return !gini ? total_term - class_terms : weight > 0 ? weight - class_terms / weight : 0;
}

// How many rows a weighted row counts as: at least 1, and capped at min_leaf to keep the sums exact.
INLINE double row_size(const fp_grow_job *job, double weight) {
    double size = weight * job->rows_per_weight, most = (double)job->min_leaf;
    return size < 1 ? 1 : size > most ? most : size;
}

// Whether a side may be a leaf. The margins forgive the rounding of sums.
INLINE bool is_large_enough(const fp_grow_job *job, double size, double weight) {
    return size >= (double)job->min_leaf - 1e-6 &&
           (job->min_weight == 0 || weight >= job->min_weight * (1 - 1e-12));
}

// The search of one column in one node.
typedef struct {
    const builder *tree;
    const node *at;
    const column *source;
    double *scratch; // work space of the scans: 4 doubles for each class
    split best;
    // (cost + rounder) - rounder drops a cost's low bits, so that two equal costs still tie when their sums
    // were taken in different orders. rounder is 2^16 times the node's weight, so 36 bits of that are kept.
    double rounder, limit;
    fp_subset subset; // for `best`
    // For a coarse column: the least bound of a bin that the limit did not rule out. If there are `marks`,
    // those bins are marked.
    double floor;
    bool *marks;
} search;

INLINE bool precedes(const split *a, const split *b) {
    if (a->cost != b->cost) return a->cost < b->cost;
    if (a->feature != b->feature) return a->feature < b->feature;
    if (a->missing_left != b->missing_left) return b->missing_left;
    return a->bin != b->bin ? a->bin < b->bin : a->key < b->key;
}

// rounder * 2^-51 is at least 2 ulp of rounder, so any cost above `limit` rounds to more than `cost`.
INLINE void set_limit(search *state, double cost) { state->limit = cost + state->rounder * 0x1p-51; }

INLINE double rounded_cost(const search *state, double cost) {
    return (cost + state->rounder) - state->rounder;
}

INLINE void consider_split_at(search *state, double cost, uint32_t bin, uint64_t key, bool missing_left) {
    split candidate = {rounded_cost(state, cost), state->source->feature, missing_left, bin, key,
                       state->best.column};
    if (!precedes(&candidate, &state->best)) return;
    state->best = candidate;
    if (candidate.cost < state->limit) set_limit(state, candidate.cost);
}

INLINE void consider_split(search *state, double cost, uint32_t bin, bool missing_left) {
    consider_split_at(state, cost, bin, UINT64_MAX, missing_left);
}

// Sets the fields one by one: `subset` is left to the scans that use it.
INLINE void begin_search(search *state, const builder *tree, const node *at, int64_t index, double *scratch) {
    state->tree = tree;
    state->at = at;
    state->source = &tree->columns[index];
    state->scratch = scratch;
    state->best = (split){.cost = INFINITY, .column = (int32_t)index};
    state->rounder = at->weight * 0x1p16;
    state->floor = INFINITY;
    state->marks = NULL;
    set_limit(state, atomic_load_explicit(&at->bound, memory_order_relaxed));
}

INLINE void end_search(node *at, const search *state, bool varies) {
    if (!varies) at->constant[state->best.column] = true;
    if (state->best.cost == INFINITY) return;
    while (atomic_exchange_explicit(&at->locked, true, memory_order_acquire)) continue;
    if (precedes(&state->best, &at->best)) {
        at->best = state->best;
        if (is_categorical(state->tree, state->source)) at->subset = state->subset;
        atomic_store_explicit(&at->bound, at->best.cost, memory_order_relaxed);
    }
    atomic_store_explicit(&at->locked, false, memory_order_release);
}

// Each scan sets `state->best`, and returns whether the column varies in the node.
// A bin's cells are int32 counts, or else double weights and then their size. The scan overwrites them.
bool fp_scan_histogram(search *state, void *cells);
// `slots` and `weights` go by the entries' indices.
bool fp_scan_sorted(search *state, const entry *entries, const int32_t *slots, const double *weights);
// These two also set `state->subset`. `table` is scratch of category_table_size.
bool fp_scan_category_histogram(search *state, const void *cells, double *table);
bool fp_scan_category_rows(search *state, const entry *sorted, double *table);
INLINE int64_t category_table_size(const level *current) {
    return (min_i64(MAX_CATEGORIES, current->max_rows) + 2) * (current->max_classes + 2);
}

// Sets `best` in each open node, but for the splits inside coarse bins, which fp_refine_splits then adds.
fp_status fp_find_splits(const builder *tree, const level *current);
fp_status fp_refine_splits(const builder *tree, const level *current);
// Moves the rows of each node that has `children` into them, and counts their classes.
fp_status fp_partition_level(const builder *tree, const level *current, fp_tree_node *records);
// Completes a node whose rows are in place, and still have their slots among `classes`.
void fp_count_classes(const builder *tree, node *child, const node_class *classes, int64_t n_classes,
                      void *scratch);
INLINE size_t class_scratch_bytes(int64_t n_classes) { return (size_t)n_classes * sizeof(double); }
