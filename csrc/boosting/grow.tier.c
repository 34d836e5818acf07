// One round of boosting. Each tree grows best-first: the leaf whose split gains most is split next.
#include <stdatomic.h>
#include <string.h>

#include "boosting/leaves.h"
#include "runtime/pool.h"

static void release_histogram(grower *g, leaf *node) {
    if (node->histogram) g->unused[g->n_unused++] = node->histogram;
    node->histogram = NULL;
}

// If the pool is empty, the leaf least likely to be split gives up its histogram.
static sums *take_histogram(grower *g, int n_leaves, const leaf *spared) {
    leaf *poorest = NULL;
    for (leaf *node = g->leaves; !g->n_unused && node < g->leaves + n_leaves; node++)
        if (node->histogram && node != spared && (!poorest || node->best.gain < poorest->best.gain))
            poorest = node;
    if (poorest) release_histogram(g, poorest);
    return g->unused[--g->n_unused];
}

typedef struct {
    const grower *g;
    leaf *summed;  // its rows have just been summed, in shares
    leaf *sibling; // holds the parent's histogram, or is NULL
    bool search;
} finishing;

static fp_status finish_bundles(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const finishing *job = context;
    const grower *g = job->g;
    const fp_booster *b = g->booster;
    int64_t first = b->search_starts[task], end = b->search_starts[task + 1];
    int64_t start = b->rows.first_slot[first], n = b->rows.first_slot[end] - start;
    int64_t *restrict own = (int64_t *)(job->summed->histogram + start);
    for (int64_t share = 1; share < b->n_shares; share++) {
        const int64_t *partial = (int64_t *)(g->partials + (share - 1) * b->n_slots + start);
        for (int64_t i = 0; i < 2 * n; i++) own[i] += partial[i];
    }
    if (job->sibling) {
        int64_t *other = (int64_t *)(job->sibling->histogram + start);
        for (int64_t i = 0; i < 2 * n; i++) other[i] -= own[i];
    }
    for (int side = 0; side < 2; side++) {
        const leaf *node = side ? job->sibling : job->summed;
        candidate *best = &g->proposals[2 * task + side];
        best->gain = 0;
        if (job->search && node && can_split(g, node)) fp_search_bundles(g, node, first, end, best);
    }
    return FP_OK;
}

// Completes the histograms of a summed leaf and of its sibling, and finds their best splits.
static fp_status find_splits(grower *g, leaf *summed, leaf *sibling) {
    TRY(fp_parallel_for(g->booster->n_searches, 0, finish_bundles, &(finishing){g, summed, sibling, true}));
    for (int side = 0; side < 1 + (sibling != NULL); side++) {
        leaf *node = side ? sibling : summed;
        for (int64_t task = 0; task < g->booster->n_searches; task++)
            if (is_better(&g->proposals[2 * task + side], &node->best))
                node->best = g->proposals[2 * task + side];
        if (node->best.gain == 0) release_histogram(g, node);
    }
    return FP_OK;
}

static fp_status sum_whole_leaf(grower *g, int number, int n_leaves) {
    leaf *node = &g->leaves[number];
    node->histogram = take_histogram(g, n_leaves, node);
    TRY(FP_VARIANT(fp_route_rows)(g, NULL, number, 0, LIST_LEFT));
    return FP_VARIANT(fp_sum_listed_rows)(g, node->histogram);
}

static fp_status start_root(grower *g, uint64_t seed) {
    const fp_booster *b = g->booster;
    for (g->n_unused = 0; g->n_unused < b->n_histograms; g->n_unused++)
        g->unused[g->n_unused] = g->histograms + g->n_unused * b->n_slots;
    leaf *root = g->leaves;
    *root = new_root(seed);
    TRY(sum_whole_leaf(g, 0, 1));
    for (int64_t share = 0; share < b->n_shares; share++) {
        const sums *histogram = share ? g->partials + (share - 1) * b->n_slots : root->histogram;
        for (int64_t slot = 0; slot < b->rows.first_slot[1]; slot++) root->total += histogram[slot];
    }
    return find_splits(g, root, NULL);
}

static fp_status split_leaf(grower *g, int number, int new_leaf) {
    const fp_boosting *p = g->booster->problem;
    leaf *left = &g->leaves[number], *right = &g->leaves[new_leaf];
    candidate chosen = left->best;
    divide_leaf(g, left, right);

    bool goes_on = new_leaf + 1 < p->max_leaves && (can_split(g, left) || can_split(g, right));
    if (goes_on && !left->histogram) {
        TRY(sum_whole_leaf(g, number, new_leaf));
        TRY(fp_parallel_for(g->booster->n_searches, 0, finish_bundles, &(finishing){g, left, NULL, false}));
    }
    listed_side side = goes_on ? smaller_side(g, left, right) : LIST_NONE;
    TRY(FP_VARIANT(fp_route_rows)(g, &chosen, number, new_leaf, side));
    if (!goes_on) {
        release_histogram(g, left);
        return FP_OK;
    }
    leaf *smaller = side == LIST_RIGHT ? right : left, *larger = side == LIST_RIGHT ? left : right;
    sums *fresh = take_histogram(g, new_leaf, left);
    larger->histogram = left->histogram;
    smaller->histogram = fresh;
    TRY(FP_VARIANT(fp_sum_listed_rows)(g, fresh));
    return find_splits(g, smaller, larger);
}

static fp_status grow_tree(grower *g, const fp_round_job *job, int64_t tree) {
    const fp_boosting *p = g->booster->problem;
    TRY(FP_VARIANT(fp_start_tree)(g, job->round, tree));
    TRY(start_root(g, tree_seed(p, job->round, tree)));

    int64_t at = tree * p->max_leaves;
    int n_leaves = 1;
    for (; n_leaves < p->max_leaves; n_leaves++) {
        int number = 0;
        for (int i = 1; i < n_leaves; i++)
            if (g->leaves[i].best.gain > g->leaves[number].best.gain) number = i;
        candidate *best = &g->leaves[number].best;
        if (best->gain == 0) break;
        best->split.leaf = (uint8_t)number;
        job->splits[at + n_leaves - 1] = best->split;
        job->gains[at + n_leaves - 1] = best->gain;
        TRY(split_leaf(g, number, n_leaves));
    }
    job->n_splits[tree] = n_leaves - 1;

    float values[MAX_LEAVES];
    for (int i = 0; i < n_leaves; i++) {
        job->values[at + i] = values[i] = leaf_value(g, &g->leaves[i]);
        job->covers[at + i] = (double)count_of(g->packing, g->leaves[i].total);
    }
    if (p->is_weighted) FP_VARIANT(fp_weigh_leaves)(g, n_leaves, job->covers + at);
    return FP_VARIANT(fp_add_tree)(g, values);
}

typedef struct {
    const fp_round_job *job;
    _Atomic int64_t *next_tree;
} round_state;

static fp_status run_grower(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const round_state *state = context;
    fp_booster *b = state->job->booster;
    grower g = b->growers[task];
    for (int64_t tree; (tree = (*state->next_tree)++) < b->problem->n_members * b->problem->n_scores;)
        TRY(grow_tree(&g, state->job, tree));
    return FP_OK;
}

fp_status FP_VARIANT(fp_boost_round)(const fp_round_job *job) {
    const fp_booster *b = job->booster;
    _Atomic int64_t next_tree = 0;
    round_state state = {job, &next_tree};
    if (job->round == 0) TRY(FP_VARIANT(fp_evaluate_members)(b, job->held_out_loss));
    // A lone grower runs outside the pool, so that its own loops can have the threads.
    TRY(b->n_growers > 1 ? fp_parallel_for(b->n_growers, 0, run_grower, &state)
                         : run_grower(&state, 0, NULL));
    return FP_VARIANT(fp_evaluate_members)(b, job->held_out_loss);
}
