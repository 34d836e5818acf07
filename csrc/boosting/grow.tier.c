// One round of boosting. Each tree grows best-first: the leaf whose split gains most is split next.
#include <stdatomic.h>
#include <string.h>

#include "boosting/booster.h"
#include "runtime/pool.h"
#include "runtime/random.h"

// In log-odds, before the learning rate. Where a rare class's Hessian is tiny, Newton's step would overshoot.
static const double MAX_STEP = 10;

static bool can_split(const grower *g, const leaf *node) {
    return count_of(g->packing, node->total) >= 2 * g->booster->problem->min_leaf;
}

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
            if (g->proposals[2 * task + side].gain > node->best.gain)
                node->best = g->proposals[2 * task + side];
        if (node->best.gain == 0) release_histogram(g, node);
    }
    return FP_OK;
}

static fp_status sum_whole_leaf(grower *g, int number, int n_leaves) {
    leaf *node = &g->leaves[number];
    node->histogram = take_histogram(g, n_leaves, node);
    TRY(FP_VARIANT(fp_route_rows)(g, NULL, number, 0, false));
    return FP_VARIANT(fp_sum_listed_rows)(g, node->histogram);
}

static fp_status start_root(grower *g, uint64_t seed) {
    const fp_booster *b = g->booster;
    for (g->n_unused = 0; g->n_unused < b->n_histograms; g->n_unused++)
        g->unused[g->n_unused] = g->histograms + g->n_unused * b->n_slots;
    leaf *root = g->leaves;
    *root = (leaf){.low = -MAX_STEP, .high = MAX_STEP, .seed = seed};
    TRY(sum_whole_leaf(g, 0, 1));
    for (int64_t share = 0; share < b->n_shares; share++) {
        const sums *histogram = share ? g->partials + (share - 1) * b->n_slots : root->histogram;
        for (int64_t slot = 0; slot < b->rows.first_slot[1]; slot++) root->total += histogram[slot];
    }
    return find_splits(g, root, NULL);
}

// Under a monotone constraint, the middle of the children's steps bounds all the leaves below them.
static void bound_children(const grower *g, int monotonic, leaf *left, leaf *right) {
    if (!monotonic) return;
    double low = left->low, high = left->high;
    double middle = (newton_step(g, left->total, low, high) + newton_step(g, right->total, low, high)) / 2;
    (monotonic > 0 ? left : right)->high = (monotonic > 0 ? right : left)->low = middle;
}

static fp_status split_leaf(grower *g, int number, int new_leaf) {
    const fp_boosting *p = g->booster->problem;
    leaf *left = &g->leaves[number], *right = &g->leaves[new_leaf];
    candidate chosen = left->best;
    *right = (leaf){
        .total = chosen.right, .low = left->low, .high = left->high, .seed = random_at(left->seed, -1)};
    left->total -= chosen.right;
    left->seed = random_at(left->seed, -2);
    left->best.gain = 0;
    bound_children(g, p->monotonic[chosen.split.column], left, right);

    bool goes_on = new_leaf + 1 < p->max_leaves && (can_split(g, left) || can_split(g, right));
    if (goes_on && !left->histogram) {
        TRY(sum_whole_leaf(g, number, new_leaf));
        TRY(fp_parallel_for(g->booster->n_searches, 0, finish_bundles, &(finishing){g, left, NULL, false}));
    }
    bool right_is_smaller = count_of(g->packing, right->total) < count_of(g->packing, left->total);
    TRY(FP_VARIANT(fp_route_rows)(g, &chosen, number, new_leaf, right_is_smaller));
    if (!goes_on) {
        release_histogram(g, left);
        return FP_OK;
    }
    leaf *smaller = right_is_smaller ? right : left, *larger = right_is_smaller ? left : right;
    sums *fresh = take_histogram(g, new_leaf, left);
    larger->histogram = left->histogram;
    smaller->histogram = fresh;
    TRY(FP_VARIANT(fp_sum_listed_rows)(g, fresh));
    return find_splits(g, smaller, larger);
}

static void find_covers(const grower *g, int n_leaves, double *covers) {
    const double *weights = g->member->weights;
    for (int i = 0; i < n_leaves; i++)
        covers[i] = weights ? 0 : (double)count_of(g->packing, g->leaves[i].total);
    for (int64_t row = 0; weights && row < g->booster->problem->X.n_rows; row++)
        covers[g->row_leaves[row]] += weights[row] * (double)(g->bag[row / 64] >> row % 64 & 1);
}

static fp_status grow_tree(grower *g, const fp_round_job *job, int64_t tree) {
    const fp_boosting *p = g->booster->problem;
    g->member = &p->members[tree / p->n_scores];
    g->packing = &g->booster->packings[tree / p->n_scores];
    g->score = tree % p->n_scores;
    uint64_t seed = random_at(random_at(p->seed, job->round), tree);
    TRY(FP_VARIANT(fp_start_tree)(g, seed));
    TRY(start_root(g, random_at(seed, -1)));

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

    // Friedman's (2001) factor for K classes, whose scores all move at once.
    double rate = p->learning_rate * (p->n_scores > 1 ? 1 - 1 / (double)p->n_scores : 1);
    float values[MAX_LEAVES];
    for (int i = 0; i < n_leaves; i++) {
        const leaf *node = &g->leaves[i];
        job->values[at + i] = values[i] = (float)(rate * newton_step(g, node->total, node->low, node->high));
    }
    find_covers(g, n_leaves, job->covers + at);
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
