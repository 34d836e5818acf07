// The state of training, and the steps that grow a tree.
//
// Gradients and Hessians are rounded to integers. Their sums are exact, so any cut of the rows among threads
// gives the same histograms, and a child's histogram is exactly its parent's less its sibling's.
#pragma once

#include "boosting/bundles.h"
#include "runtime/random.h"

enum {
    GRADIENT_BITS = 24, // after the binary point: all that a float's probability holds near 1
    LOSS_ROWS = 4096,   // the held-out loss is summed in runs of this many rows, whatever the threads
    LIST_SLACK = 64,    // entries that a list of rows may be written past its end
    GROUP_BUNDLES = 56, // in a histogram task: about a cache line of each row
};

// Lane 0 is the gradient. Lane 1 is the Hessian, above `count_bits` bits that count the rows. One vector
// addition updates all three.
typedef int64_t sums __attribute__((vector_size(16)));

// A row's, without its weight. They lie together since a histogram reads few rows from each cache line.
typedef struct {
    int32_t gradient, hessian;
} derivatives;

// How a member's sums are packed.
typedef struct {
    int count_bits;
    int hessian_shift;                      // without weights: the low bits that a row's Hessian drops to fit
    double gradient_factor, hessian_factor; // with weights: powers of two that multiply them
    double gradient_unit, hessian_unit;     // the value of 1 in a sum
} packing;

packing fp_plan_packing(const fp_boosting *problem, const fp_member *member);

INLINE int64_t count_of(const packing *p, sums s) { return s[1] & (((int64_t)1 << p->count_bits) - 1); }
INLINE double gradient_of(const packing *p, sums s) { return (double)s[0] * p->gradient_unit; }
INLINE double hessian_of(const packing *p, sums s) {
    return (double)(s[1] >> p->count_bits) * p->hessian_unit;
}

// More than min_leaf would make no difference, and could overflow.
INLINE int64_t row_count(const fp_boosting *problem, double weight) {
    double count = weight * problem->rows_per_weight;
    return count >= (double)problem->min_leaf ? problem->min_leaf : max_i64(1, (int64_t)count);
}

typedef struct {
    double gain; // 0: there is no split
    const feature *feature;
    sums right;
    fp_split split;
} candidate;

// A tie goes to the lower column, so the order of the search, and with it the bundles, change nothing.
INLINE bool is_better(const candidate *a, const candidate *b) {
    return a->gain > b->gain || (a->gain == b->gain && a->gain > 0 && a->split.column < b->split.column);
}

typedef struct {
    sums total;
    double low, high; // bounds on its Newton step
    uint64_t seed;
    sums *histogram; // NULL: it has none at the moment
    candidate best;
} leaf;

// What one tree needs while it grows. The rows are cut into *parts*, one for each thread that helps.
typedef struct {
    const fp_booster *booster;
    const fp_member *member;
    const packing *packing;
    int64_t score;
    derivatives *derivatives; // of each row
    uint8_t *row_leaves;
    uint64_t *bag;    // a bit for each row that this tree learns from
    uint32_t *listed; // the rows of the next histogram: a list for each part
    int64_t *n_listed;
    sums *partials;   // a histogram for each share of the lists but the first
    sums *histograms; // the pool
    sums **unused;    // a stack of the pool's histograms that no leaf has
    int64_t n_unused;
    candidate *proposals; // two for each search task
    leaf *leaves;
} grower;

struct fp_booster {
    const fp_boosting *problem;
    bundled_rows rows;
    int64_t n_slots, n_histograms;
    int64_t n_growers, n_parts, part_rows;
    int64_t n_shares, n_groups; // a histogram task takes a share of the lists, and a group of the bundles
    int64_t n_searches, *search_starts; // the first bundle of each search task, and one past the last
    grower *growers;
    packing *packings;
    float *maxima, *rests; // (members, n_padded), for many classes: see ops/softmax/cross_entropy.h
    double *losses;        // (members, runs of LOSS_ROWS)
    void *memory;
};

INLINE uint64_t tree_seed(const fp_boosting *problem, int64_t round, int64_t tree) {
    return random_at(random_at(problem->seed, round), tree);
}

INLINE int64_t part_start(const fp_booster *b, int64_t part) {
    return min_i64(part * b->part_rows, b->problem->n_padded);
}
INLINE uint32_t *part_list(const grower *g, int64_t part) {
    return g->listed + part * (g->booster->part_rows + LIST_SLACK);
}

// The step -G / (H + lam) that minimises the second-order loss, within the bounds.
INLINE double newton_step(const grower *g, sums s, double low, double high) {
    double step = -gradient_of(g->packing, s) / (hessian_of(g->packing, s) + g->booster->problem->lam);
    return step < low ? low : step > high ? high : step;
}

// Which rows of a divided leaf are listed for the next histogram.
typedef enum { LIST_LEFT, LIST_RIGHT, LIST_NONE } listed_side;

// Replaces `best` by any better split of the leaf in the bundles from `first` up to `end`.
void fp_search_bundles(const grower *g, const leaf *node, int64_t first, int64_t end, candidate *best);
// The same for all columns, in a histogram without bundles: see shards.h.
void fp_search_columns(const grower *g, const leaf *node, const sums *histogram, candidate *best);

#ifdef FP_TIER
// Readies the grower for a tree: sets the member, the gradients and the bag, and puts all rows in leaf 0.
fp_status FP_VARIANT(fp_start_tree)(grower *g, int64_t round, int64_t tree);
// Adds each row's leaf value to its score.
fp_status FP_VARIANT(fp_add_tree)(const grower *g, const float *values);
// Sums the weights of the bag's rows by leaf.
void FP_VARIANT(fp_weigh_leaves)(const grower *g, int64_t n_leaves, double *covers);
// Renews `maxima` and `rests`, and sums the held-out loss.
fp_status FP_VARIANT(fp_evaluate_members)(const fp_booster *b, double *loss);

// Moves the rows that `chosen` sends right to `new_leaf`, and lists the bag's rows on one side. Without
// `chosen`, it lists those of `old_leaf`.
fp_status FP_VARIANT(fp_route_rows)(const grower *g, const candidate *chosen, int old_leaf, int new_leaf,
                                    listed_side side);
// Sums the listed rows. `histogram` gets the first share, and `partials` the others.
fp_status FP_VARIANT(fp_sum_listed_rows)(const grower *g, sums *histogram);
#endif
