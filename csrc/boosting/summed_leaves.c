// The side of shards.h that has no rows.
#include "boosting/leaves.h"
#include "boosting/shards.h"

// A grower with all that leaves.h and the search read.
typedef struct {
    fp_booster booster;
    packing packing;
    grower g;
} rowless_grower;

static const grower *grower_for(const fp_summed_leaf *summed, rowless_grower *room) {
    const fp_boosting *p = summed->problem;
    *room = (rowless_grower){.booster.problem = p,
                             .packing = fp_plan_packing(p, &p->members[summed->tree / p->n_scores]),
                             .g = {.booster = &room->booster, .packing = &room->packing}};
    return &room->g;
}

static void describe(const grower *g, fp_summed_leaf *summed) {
    summed->can_split = can_split(g, &summed->node);
    summed->value = leaf_value(g, &summed->node);
}

fp_summed_leaf fp_summed_root(const fp_boosting *problem, int64_t round, int64_t tree,
                              const sums *histogram) {
    fp_summed_leaf root = {problem, tree, .node = new_root(tree_seed(problem, round, tree))};
    for (int64_t slot = 0; slot < column_slot(&problem->binning, 1); slot++)
        root.node.total += histogram[slot];
    rowless_grower room;
    describe(grower_for(&root, &room), &root);
    return root;
}

void fp_search_leaf(fp_summed_leaf *summed, const sums *histogram) {
    rowless_grower room;
    if (summed->can_split)
        fp_search_columns(grower_for(summed, &room), &summed->node, histogram, &summed->node.best);
}

listed_side fp_divide_leaf(const fp_summed_leaf *parent, fp_summed_leaf *left, fp_summed_leaf *right) {
    rowless_grower room;
    const grower *g = grower_for(parent, &room);
    *left = *right = *parent;
    divide_leaf(g, &left->node, &right->node);
    describe(g, left);
    describe(g, right);
    return smaller_side(g, &left->node, &right->node);
}
