// Turns each tree's list of splits into links from parents to children.
#include "boosting/boosting.h"

int64_t fp_link_splits(const fp_forest *forest) {
    int64_t deepest = 0;
    for (int64_t tree = 0; tree < forest->n_trees; tree++) {
        fp_split *splits = forest->splits + forest->starts[tree];
        int16_t root, *links[MAX_LEAVES] = {&root}; // to each leaf so far
        int64_t depths[MAX_LEAVES] = {0};
        for (int16_t s = 0; s < forest->starts[tree + 1] - forest->starts[tree]; s++) {
            int leaves[2] = {splits[s].leaf, s + 1};
            int64_t depth = depths[leaves[0]] + 1;
            *links[leaves[0]] = s;
            for (int side = 0; side < 2; side++) {
                splits[s].children[side] = (int16_t)~leaves[side];
                links[leaves[side]] = &splits[s].children[side];
                depths[leaves[side]] = depth;
            }
            deepest = max_i64(deepest, depth);
        }
    }
    return deepest;
}
