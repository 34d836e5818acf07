// Training on rows that lie in shards. Each shard has a booster, which sums histograms and grows nothing. A
// caller without rows adds those up, and chooses the splits. The sums are integers, and the draws follow the
// rows' numbers, so the trees are those of one booster on all the rows.
//
// Each shard finds its own bundles, so these histograms have none: see column_slot.
#pragma once

#include "boosting/booster.h"

// Call this whenever the members' scores have changed, before any fp_sum_leaves.
typedef struct {
    fp_booster *booster;
    double *held_out_loss; // the shard's part
} fp_evaluate_job;
FP_TIER_KERNEL(fp_evaluate_shard, fp_evaluate_job)

typedef struct {
    fp_booster *booster;
    int64_t round, tree; // as in fp_round_job
    int64_t n_splits;
    const fp_split *splits;
} fp_shard_tree;

// Writes a histogram for each split with a listed side. Without splits, it writes that of the root.
typedef struct {
    fp_shard_tree tree;
    const uint8_t *sides; // a listed_side for each split
    sums *histograms;
} fp_sum_leaves_job;
FP_TIER_KERNEL(fp_sum_leaves, fp_sum_leaves_job)

// Adds a finished tree to its score, and writes the shard's part of its covers.
typedef struct {
    fp_shard_tree tree;
    const float *values;
    double *covers;
} fp_apply_tree_job;
FP_TIER_KERNEL(fp_apply_tree, fp_apply_tree_job)

// The caller's side. Of `problem`, these read the settings, the binning and the members' totals.
typedef struct {
    const fp_boosting *problem;
    int64_t tree;
    leaf node;
    bool can_split;
    float value;
} fp_summed_leaf;

fp_summed_leaf fp_summed_root(const fp_boosting *problem, int64_t round, int64_t tree, const sums *histogram);
// Sets `node.best`.
void fp_search_leaf(fp_summed_leaf *summed, const sums *histogram);
// Applies the best split, and returns the side with fewer rows.
listed_side fp_divide_leaf(const fp_summed_leaf *parent, fp_summed_leaf *left, fp_summed_leaf *right);
