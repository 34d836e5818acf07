// Exact Shapley values of a forest's scores: path-dependent TreeSHAP (Lundberg et al., 2020).
//
// On the path to a leaf, let o be 1 if the row passes all of a player's splits and else 0, and z the product
// of the shares of the cover that pass them. With f(t) = z (1 - t) + o t, the leaf gives player i
//
//     value * (o_i - z_i) * integral from 0 to 1 of the product of f_j(t) over the other players j,
//
// since Shapley's weights are beta integrals. The integrand is a polynomial, so quadrature is exact. One walk
// takes the product of all f down to the leaves, and their sum S of value * product back up. Each edge
// credits its player with S times the change that it makes to (o - z) / f, which telescopes along a path.
#include "boosting/route.h"
#include "runtime/pool.h"

enum { BLOCK = 16 }; // rows that walk a tree together

typedef struct {
    double z, o[BLOCK];
} passage;

typedef struct {
    const fp_shapley_job *job;
    uint8_t *bins;
    passage *passages;         // for each player, on the path so far
    double (*credits)[BLOCK];  // for each player
    double (*products)[BLOCK]; // for each depth and point
    double (*sums)[BLOCK];     // likewise
    const fp_split *splits;    // from here on, of one tree
    const double *values, *leaf_covers;
    double covers[MAX_LEAVES]; // of each split
} walk;

static void lay_out(walk *w, arena *memory) {
    const fp_shapley_job *job = w->job;
    w->bins = arena_take(memory, job->forest->binning.n_columns, BLOCK);
    w->passages = arena_take(memory, job->n_players, sizeof(passage));
    w->credits = arena_take(memory, job->n_players, sizeof *w->credits);
    w->products = arena_take(memory, (job->depth + 1) * job->n_points, sizeof *w->products);
    w->sums = arena_take(memory, (job->depth + 1) * job->n_points, sizeof *w->sums);
}

static double cover_of(const walk *w, int node) { return node < 0 ? w->leaf_covers[~node] : w->covers[node]; }

// Fills the sums at `depth` from the products there.
static void visit(const walk *w, int node, int64_t depth) {
    int64_t n_points = w->job->n_points;
    double (*restrict products)[BLOCK] = w->products + depth * n_points;
    double (*restrict sums)[BLOCK] = w->sums + depth * n_points;
    double value = node < 0 ? w->values[~node] : 0;
    for (int64_t q = 0; q < n_points; q++)
        for (int i = 0; i < BLOCK; i++) sums[q][i] = value * products[q][i];
    if (node < 0) return;

    const fp_split *split = &w->splits[node];
    int64_t player = w->job->players[split->column];
    passage before = w->passages[player], after;
    double right[BLOCK];
    for (int i = 0; i < BLOCK; i++) right[i] = goes_right(split, w->bins[(int64_t)split->column * BLOCK + i]);
    for (int side = 0; side < 2; side++) {
        double share = cover_of(w, split->children[side]) / w->covers[node];
        double stopped[BLOCK],
            credit[BLOCK] = {0}; // `stopped`: the row fails its first split of the player here
        after.z = before.z * share;
        for (int i = 0; i < BLOCK; i++) {
            after.o[i] = before.o[i] * (side ? right[i] : 1 - right[i]);
            stopped[i] = before.o[i] - after.o[i];
        }
        for (int64_t q = 0; q < n_points; q++) {
            double t = w->job->points[q], inverse = 1 / (before.z * (1 - t) + t);
            double if_stopped = after.z * (1 - t) * inverse, if_passed = if_stopped + t * inverse;
            for (int i = 0; i < BLOCK; i++) {
                double ratio = after.o[i] * if_passed + stopped[i] * if_stopped + (1 - before.o[i]) * share;
                products[n_points + q][i] = products[q][i] * ratio;
            }
        }
        w->passages[player] = after;
        visit(w, split->children[side], depth + 1);
        for (int64_t q = 0; q < n_points; q++) {
            double t = w->job->points[q], weight = w->job->point_weights[q];
            double old = (1 - before.z) / (before.z * (1 - t) + t);
            double if_passed = weight * ((1 - after.z) / (after.z * (1 - t) + t) - old);
            double if_stopped = weight * (-1 / (1 - t) - old);
            for (int i = 0; i < BLOCK; i++) {
                credit[i] += sums[n_points + q][i] * (after.o[i] * if_passed + stopped[i] * if_stopped);
                sums[q][i] += sums[n_points + q][i];
            }
        }
        for (int i = 0; i < BLOCK; i++) w->credits[player][i] += credit[i];
    }
    w->passages[player] = before;
}

// Adds a tree's credits, and returns its mean value.
static double explain_tree(walk *w, int64_t tree) {
    const fp_forest *forest = w->job->forest;
    int64_t start = forest->starts[tree], n_splits = forest->starts[tree + 1] - start;
    w->splits = forest->splits + start;
    w->values = forest->values + start + tree;
    w->leaf_covers = forest->covers + start + tree;
    if (!n_splits) return w->values[0];
    for (int64_t s = n_splits - 1; s >= 0; s--)
        w->covers[s] = cover_of(w, w->splits[s].children[0]) + cover_of(w, w->splits[s].children[1]);
    visit(w, 0, 0);
    double mean = 0;
    for (int64_t i = 0; i <= n_splits; i++) mean += w->values[i] * w->leaf_covers[i];
    return mean / w->covers[0];
}

static fp_status explain_block(const void *context, int64_t task, void *scratch) {
    const fp_shapley_job *job = context;
    const fp_forest *forest = job->forest;
    int64_t first = task / forest->n_scores * BLOCK, k = task % forest->n_scores;
    int64_t n_rows = min_i64(BLOCK, job->X.n_rows - first);
    walk w = {.job = job};
    lay_out(&w, &(arena){.block = scratch});
    fp_bin_few_rows(&forest->binning, &job->X, first, n_rows, BLOCK, w.bins);
    for (int64_t player = 0; player < job->n_players; player++) {
        w.passages[player].z = 1;
        for (int i = 0; i < BLOCK; i++) w.passages[player].o[i] = 1, w.credits[player][i] = 0;
    }
    for (int64_t q = 0; q < job->n_points; q++)
        for (int i = 0; i < BLOCK; i++) w.products[q][i] = 1;
    double base = forest->intercepts[k];
    for (int64_t tree = k; tree < forest->n_trees; tree += forest->n_scores) {
        base += explain_tree(&w, tree);
        TRY(fp_checkpoint());
    }
    for (int64_t i = 0; i < n_rows; i++) {
        double *out = job->contributions + ((first + i) * forest->n_scores + k) * (job->n_players + 1);
        for (int64_t player = 0; player < job->n_players; player++) out[player] = w.credits[player][i];
        out[job->n_players] = base;
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_forest_shapley)(const fp_shapley_job *job) {
    arena sizes = {0};
    lay_out(&(walk){.job = job}, &sizes);
    int64_t n_tasks = ceil_div(job->X.n_rows, BLOCK) * job->forest->n_scores;
    return fp_parallel_for(n_tasks, sizes.used, explain_block, job);
}
