// Classification trees: growing one, and reading it.
#pragma once

#include "data/matrix.h"

// Nodes are numbered level by level, and the right child follows the left. A leaf has left = feature = -1,
// and the root has parent = -1.
typedef struct {
    double threshold; // a value at most this goes left
    int32_t feature, left, missing_left, parent;
    double weight, impurity;
    int64_t first_count;
    int32_t n_counts, depth;
} fp_tree_node;

// A node lists only the classes that it holds: heaviest first, and ties in the order of its parent.
typedef struct {
    int64_t label;
    double weight;
} fp_class_count;

typedef struct {
    fp_tree_node *nodes;
    fp_class_count *class_counts;
    int64_t n_nodes, n_counts, n_classes;
} fp_tree;

typedef struct {
    fp_matrix X;
    const int32_t *labels;
    const double *weights;  // positive and below 2, or NULL
    double rows_per_weight; // toward min_leaf, a row counts max(1, weight * rows_per_weight) times
    double min_weight;      // of a leaf; only with weights
    int64_t n_classes, max_depth, min_leaf;
    bool gini;
    uint16_t *bins; // work space for binning: n_rows for each column, and for 3 more
} fp_grow_job;

// The caller frees tree->nodes and tree->class_counts, also after a failure.
fp_status fp_grow_tree(const fp_grow_job *job, fp_tree *tree);

fp_status fp_find_leaves(const fp_tree *tree, const fp_matrix *X, int64_t *leaves);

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
