// Gradient-boosted trees on byte bins: training, prediction and Shapley values.
//
// A tree is a list of splits in the order of their making. All rows start in leaf 0, and split s moves some
// rows of one leaf "right", to the new leaf s + 1. So a tree of n splits has n + 1 leaves, a row's leaf fits
// a byte, and one split is applied to a whole vector of rows by a few byte operations.
#pragma once

#include "data/quantiles.h"
#include "runtime/dispatch.h"

enum { MAX_LEAVES = 256, SET_BYTES = 32 };
enum { BINS_SLACK = 16 }; // bytes that may be read past the last training row

// A row goes right if its bin is from `first` to `last`, or for a categorical column, in `set`.
typedef struct {
    int32_t column; // of the binning
    uint8_t leaf, first, last, is_categorical;
    int16_t children[2]; // left and right: a later split, or ~leaf. fp_link_splits derives them
    uint8_t set[SET_BYTES];
} fp_split;

typedef struct {
    fp_binning binning;
    int64_t n_trees, n_scores; // tree t adds to score t % n_scores
    const int64_t *starts; // tree t has the splits from starts[t] on, and the leaves from starts[t] + t on
    fp_split *splits;
    const double *values, *covers; // for each leaf: what it adds to the score, and its training weight
    const double *intercepts;
} fp_forest;

// Sets the `children` of every split, and returns the greatest depth of a leaf.
int64_t fp_link_splits(const fp_forest *forest);

typedef struct {
    const fp_forest *forest;
    fp_matrix X;
    double *scores; // (rows, n_scores)
} fp_scores_job;
FP_TIER_KERNEL(fp_forest_scores, fp_scores_job)

typedef struct {
    const fp_forest *forest;
    fp_matrix X;
    const int64_t *players; // for each column of the binning. Columns may share one
    int64_t n_players, depth;
    // A quadrature rule on (0, 1), exact for polynomials of a degree under the number of players on a path.
    const double *points, *point_weights;
    int64_t n_points;
    double *contributions; // (rows, n_scores, n_players + 1). The last is the base value
} fp_shapley_job;
FP_TIER_KERNEL(fp_forest_shapley, fp_shapley_job)

// Training. Several *members* are boosted side by side on the same bins, each on its own rows. Their arrays
// have an entry for each row up to `n_padded`, a multiple of TILE_ROWS.
typedef struct {
    const uint64_t *training;         // a bit for each row, clear in the padding
    const double *weights;            // under 2, and not padded. NULL: all 1
    const float *held_out;            // each row's weight in the held-out loss. NULL: there is none
    float *scores;                    // (n_scores, n_padded), updated by each round
    double total_weight, total_count; // of the rows of all shards, whether it trains on them or not
} fp_member;

typedef struct {
    fp_matrix X;
    int64_t first_row; // the rows before X, if it is a shard: see shards.h
    fp_binning binning;
    const uint8_t *is_categorical;
    const int8_t *monotonic;    // for each column: 1 if the score must not fall with it, -1 if not rise, or 0
    uint8_t *bins;              // room for n_padded * n_columns + BINS_SLACK
    int64_t n_padded, n_scores; // n_scores is 1 for two classes
    const int32_t *labels;      // padded
    const float *soft_labels;   // (classes, n_padded), in place of `labels`, or NULL
    const fp_member *members;
    int64_t n_members;
    bool is_weighted;       // whether the members have weights
    double rows_per_weight; // a row counts as max(1, weight * rows_per_weight) toward min_leaf
    int64_t max_leaves, min_leaf;
    double learning_rate, lam, category_lam; // the penalties are positive, in the units of the weights
    double category_cost;                    // taken off a split's gain for each category beyond two
    double row_share, column_share;          // drawn for each tree, and for each leaf
    int64_t max_cuts;                        // tried in a column, evenly spaced from a random start
    uint64_t seed;
} fp_boosting;

typedef struct fp_booster fp_booster;

// Bins X. `problem` and its arrays must outlive the booster. Free it after a failure too.
fp_status fp_new_booster(const fp_boosting *problem, fp_booster **booster);
void fp_free_booster(fp_booster *booster);

// One round grows a tree for each member and score. Each has max_leaves entries in the arrays but the first.
typedef struct {
    fp_booster *booster;
    int64_t round; // from 0 on
    int64_t *n_splits;
    fp_split *splits;
    double *gains; // for each split: twice the fall in the loss that a full Newton step predicts
    double *values, *covers;
    double *held_out_loss; // the weighted sum over all members, after the round
} fp_round_job;
FP_TIER_KERNEL(fp_boost_round, fp_round_job)
