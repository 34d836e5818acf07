// The side of shards.h that has rows. It keeps nothing between calls, and replays a tree's splits in each.
#include "boosting/shards.h"

fp_status FP_VARIANT(fp_evaluate_shard)(const fp_evaluate_job *job) {
    return FP_VARIANT(fp_evaluate_members)(job->booster, job->held_out_loss);
}

static fp_status replay_split(const grower *g, const fp_shard_tree *tree, int64_t s, listed_side side) {
    candidate chosen = {.feature = g->booster->rows.features, .split = tree->splits[s]};
    while (chosen.feature->column != chosen.split.column) chosen.feature++;
    return FP_VARIANT(fp_route_rows)(g, &chosen, chosen.split.leaf, (int)s + 1, side);
}

// Sums the listed rows into a histogram without bundles.
static fp_status sum_by_column(const grower *g, sums *out) {
    const fp_booster *b = g->booster;
    const fp_binning *binning = &b->problem->binning;
    sums *bundled = g->histograms, total = {0};
    TRY(FP_VARIANT(fp_sum_listed_rows)(g, bundled));
    for (int64_t share = 1; share < b->n_shares; share++)
        for (int64_t slot = 0; slot < b->n_slots; slot++)
            bundled[slot] += g->partials[(share - 1) * b->n_slots + slot];
    for (int64_t slot = 0; slot < b->rows.first_slot[1]; slot++) total += bundled[slot];
    for (const feature *f = b->rows.features; f < b->rows.features + binning->n_columns; f++) {
        const sums *from = bundled + b->rows.first_slot[f->bundle] + f->offset;
        sums *to = out + column_slot(binning, f->column);
        to[f->n_bins] = f->is_shared ? (sums){0} : from[f->n_bins];
        to[0] = total - to[f->n_bins];
        for (int bin = 1; bin < f->n_bins; bin++) to[0] -= to[bin] = from[bin];
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_sum_leaves)(const fp_sum_leaves_job *job) {
    const fp_shard_tree *tree = &job->tree;
    const fp_binning *binning = &tree->booster->problem->binning;
    grower g = tree->booster->growers[0];
    TRY(FP_VARIANT(fp_start_tree)(&g, tree->round, tree->tree));
    if (!tree->n_splits) {
        TRY(FP_VARIANT(fp_route_rows)(&g, NULL, 0, 0, LIST_LEFT));
        return sum_by_column(&g, job->histograms);
    }
    sums *out = job->histograms;
    for (int64_t s = 0; s < tree->n_splits; s++) {
        TRY(replay_split(&g, tree, s, job->sides[s]));
        if (job->sides[s] == LIST_NONE) continue;
        TRY(sum_by_column(&g, out));
        out += column_slot(binning, binning->n_columns);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_apply_tree)(const fp_apply_tree_job *job) {
    const fp_shard_tree *tree = &job->tree;
    grower g = tree->booster->growers[0];
    TRY(FP_VARIANT(fp_start_tree)(&g, tree->round, tree->tree));
    for (int64_t s = 0; s < tree->n_splits; s++) TRY(replay_split(&g, tree, s, LIST_NONE));
    FP_VARIANT(fp_weigh_leaves)(&g, tree->n_splits + 1, job->covers);
    return FP_VARIANT(fp_add_tree)(&g, job->values);
}
