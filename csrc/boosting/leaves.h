// The steps of growing a tree that need only the leaves' sums, and no rows.
#pragma once

#include "boosting/booster.h"

// In log-odds, before the learning rate. Where a rare class's Hessian is tiny, Newton's step would overshoot.
enum { MAX_STEP = 10 };

// It lacks its total.
INLINE leaf new_root(uint64_t seed_of_tree) {
    return (leaf){.low = -MAX_STEP, .high = MAX_STEP, .seed = random_at(seed_of_tree, -1)};
}

INLINE bool can_split(const grower *g, const leaf *node) {
    return count_of(g->packing, node->total) >= 2 * g->booster->problem->min_leaf;
}

// Applies the best split of `left`, which becomes its own left child and keeps its histogram. Under a
// monotone constraint, the middle of the children's steps bounds all the leaves below them.
INLINE void divide_leaf(const grower *g, leaf *left, leaf *right) {
    double low = left->low, high = left->high;
    *right = (leaf){.total = left->best.right, .low = low, .high = high, .seed = random_at(left->seed, -1)};
    left->total -= right->total;
    left->seed = random_at(left->seed, -2);
    left->best.gain = 0;
    int monotonic = g->booster->problem->monotonic[left->best.split.column];
    if (!monotonic) return;
    double middle = (newton_step(g, left->total, low, high) + newton_step(g, right->total, low, high)) / 2;
    (monotonic > 0 ? left : right)->high = (monotonic > 0 ? right : left)->low = middle;
}

INLINE listed_side smaller_side(const grower *g, const leaf *left, const leaf *right) {
    return count_of(g->packing, right->total) < count_of(g->packing, left->total) ? LIST_RIGHT : LIST_LEFT;
}

INLINE float leaf_value(const grower *g, const leaf *node) {
    const fp_boosting *p = g->booster->problem;
    // Friedman's (2001) factor for K classes, whose scores all move at once.
    double rate = p->learning_rate * (p->n_scores > 1 ? 1 - 1 / (double)p->n_scores : 1);
    return (float)(rate * newton_step(g, node->total, node->low, node->high));
}
