// The state of a growing tree. It grows a level at a time, in two parallel steps: search every column of
// every node for the best split, then divide the nodes. A column so stays in cache across the nodes of a
// level.
#pragma once

#include <math.h>
#include <stdatomic.h>

#include "tree/columns.h"
#include "tree/terms.h"

// A histogram has a row of cells for each code, padded to a multiple of CELL_LANES, and at most MAX_CELLS in
// all.
enum { CELL_LANES = 4, MAX_CELLS = 1 << 16 };

// Splits are totally ordered by these fields in turn, so the best does not depend on who finds it first.
typedef struct {
    double cost; // the sum over both sides of weight times impurity
    int32_t feature;
    bool missing_left;
    uint32_t code; // codes up to this go left
    int32_t column;
} split;

// A class that a node holds. Within a node, a class goes by its slot: its place in the node's list.
typedef struct {
    double weight;
    int32_t label, parent_slot;
} share;

typedef struct node {
    int64_t id, start, n_rows; // its rows are at the positions from `start`
    int64_t n_classes, width;  // width: cells per code
    share *classes;
    double weight, size; // size: the number of rows as min_leaf counts them
    bool open;           // whether to look for a split
    uint8_t *constant;   // for each column, whether it is known to be constant here
    // The histograms of the first columns, from which the larger child gets its own by subtraction.
    int32_t *kept;
    int64_t n_kept_columns;
    const struct node *parent;
    struct node *children;
    atomic_bool locked;
    _Atomic double bound; // best.cost, for reading without the lock
    split best;
} node;

// The root, or pairs of siblings. A batch is a run of these families that is worth a task.
typedef struct {
    node *nodes;
    share *classes;
    uint8_t *constant;
    int64_t *batch_starts;
    int64_t n_nodes, n_batches, n_rows, max_rows, max_classes;
} level;

typedef struct {
    const fp_grow_job *job;
    column *columns; // the coded ones, then the listed ones
    int64_t n_coded, n_varying;
    int64_t *levels_before; // for each coded column, the sum of n_levels over the earlier ones
    double *terms;          // the term of each count, where rows have no weights
    // By position:
    int32_t *rows, *slots;
    double *weights;
    // By row, for the listed columns:
    int32_t *row_slots;
    uint8_t *row_sides;
} growth;

// A set of rows costs its weight times its impurity. That follows from a term for the weight of each class,
// and one for their total: w log w for entropy, and w squared for Gini.
INLINE void turn_into_terms(bool gini, double *weights, int64_t n) {
    if (!gini) fp_entropy_terms(FP_FLOAT64, &(fp_terms_job){weights, n});
    for (int64_t i = 0; gini && i < n; i++) weights[i] *= weights[i];
}

INLINE double side_cost(bool gini, double weight, double total_term, double class_terms) {
    return !gini ? total_term - class_terms : weight > 0 ? weight - class_terms / weight : 0;
}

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
    const growth *tree;
    const node *at;
    const column *source;
    double *scratch; // 4 for each class
    split best;
    // Costs are rounded to the precision of `rounder`, so that a tie stays one whatever the order of its
    // sums. No cost above `limit` can round to the best.
    double rounder, limit;
} search;

INLINE bool precedes(const split *a, const split *b) {
    if (a->cost != b->cost) return a->cost < b->cost;
    if (a->feature != b->feature) return a->feature < b->feature;
    return a->missing_left != b->missing_left ? b->missing_left : a->code < b->code;
}

INLINE void set_limit(search *state, double cost) { state->limit = cost + state->rounder * 0x1p-51; }

INLINE void offer(search *state, double cost, uint32_t code, bool missing_left) {
    split candidate = {(cost + state->rounder) - state->rounder, state->source->feature, missing_left, code,
                       state->best.column};
    if (!precedes(&candidate, &state->best)) return;
    state->best = candidate;
    if (candidate.cost < state->limit) set_limit(state, candidate.cost);
}

// Each scan offers the splits that may be the best, and returns whether the column varies in the node.
// Cells are int32 counts, or with weights doubles, followed by the size. The scan overwrites them.
bool fp_scan_histogram(search *state, void *cells);
// `slots` and `weights` go by the entries' indices.
bool fp_scan_sorted(search *state, const entry *entries, const int32_t *slots, const double *weights);

// Sets `best` in each open node.
fp_status fp_search_level(const growth *tree, const level *current);
// Moves the rows of each node that has `children` into them, and lists their classes.
fp_status fp_divide_level(const growth *tree, const level *current, fp_tree_node *records);
// Completes a node whose rows are in place, and still have their slots among `classes`.
void fp_list_classes(const growth *tree, node *child, const share *classes, int64_t n_classes, void *scratch);
INLINE size_t class_scratch_bytes(int64_t n_classes) { return (size_t)n_classes * sizeof(double); }
