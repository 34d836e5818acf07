// Classification trees: growing one, and reading it.
#pragma once

#include <stdatomic.h>

#include "data/matrix.h"

// Nodes are numbered level by level, and the right child follows the left. A leaf has left = feature = -1,
// and the root has parent = -1.
typedef struct {
    double threshold; // a value at most this goes left
    int32_t feature, left, missing_left, parent;
    double weight, impurity;
    int64_t first_count;
    int32_t n_counts, depth;
    int64_t subset; // in a split of categories, the position of those that go left; otherwise -1
} fp_tree_node;

// A set of category codes, or of bins, a bit for each.
enum { MAX_CATEGORIES = 256 };
typedef struct {
    uint8_t bits[MAX_CATEGORIES / 8];
} fp_subset;

INLINE bool subset_has(const fp_subset *set, uint64_t code) { return set->bits[code / 8] >> code % 8 & 1; }
INLINE void subset_add(fp_subset *set, uint64_t code) { set->bits[code / 8] |= (uint8_t)(1 << code % 8); }

// What a row without gaps needs of a node with a threshold. A leaf leads to itself: its threshold is
// infinite.
typedef struct {
    double threshold;
    int32_t feature, left;
} fp_tree_step;

// A node lists only the classes that it holds: heaviest first, and ties in the order of its parent.
typedef struct {
    int64_t label;
    double weight;
} fp_class_count;

typedef struct {
    fp_tree_node *nodes;
    fp_class_count *class_counts;
    fp_subset *subsets;
    int64_t n_nodes, n_counts, n_subsets, n_classes;
} fp_tree;

typedef struct {
    fp_matrix X;
    const int32_t *labels;
    const double *weights;  // positive and below 2, or NULL
    double rows_per_weight; // toward min_leaf, a row counts max(1, weight * rows_per_weight) times
    double min_weight;      // of a leaf; only with weights
    int64_t n_classes, max_depth, min_leaf;
    bool gini;
    // For each column, whether it holds NaN and whole numbers below MAX_CATEGORIES - 1 without order. Or
    // NULL.
    const bool *categorical;
    double chance_weight; // of one observation, in the allowance for choosing among subsets; 0 for none
    uint16_t *bins;       // work space for binning: twice n_rows for each column, and for 3 more
} fp_grow_job;

// The caller frees the tree's three arrays, also after a failure.
fp_status fp_grow_tree(const fp_grow_job *job, fp_tree *tree);

typedef struct {
    fp_tree tree;
    const fp_tree_step *steps; // for each node
    int64_t usual_depth;       // the steps that all rows take before the first look at which have arrived
    fp_matrix X;
    atomic_bool *finite; // cleared if X has an infinity, unless rows are selected
    // Without a table, each row's leaf goes to `out` as an int64. With one, its row of `width` doubles does.
    const double *table;
    const int64_t *table_rows; // for each node
    int64_t width;
    void *out;
} fp_descent_job;

fp_status fp_find_leaves(const fp_descent_job *job);

// Some nodes of a tree, and what to write for each.
typedef struct {
    fp_tree tree;
    const int64_t *nodes;
    int64_t n_nodes;
    const double *shrinkages;
    int64_t n_shrinkages;
    const int32_t *labels;
    double *out;
} fp_node_job;

// n_nodes x n_classes: the distribution under shrinkages[0].
fp_status fp_node_distributions(const fp_node_job *job);
// n_nodes x n_shrinkages: the probability of labels[i] at nodes[i].
fp_status fp_node_likelihoods(const fp_node_job *job);
// n_nodes x n_classes: scores that order the classes by their weight in the node, then in each ancestor.
fp_status fp_node_preferences(const fp_node_job *job);
