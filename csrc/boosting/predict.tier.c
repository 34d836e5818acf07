// Scores of a forest. A few rows walk down each tree. A tile of rows takes every split of the tree instead,
// a vector of rows at a time, with no branch. Both add the trees in the same order, and so give the same
// bits.
#include "boosting/route.h"
#include "runtime/pool.h"

enum {
    MOST_WALKING_ROWS = 12, // more would take longer than a whole tile
    TREES_AT_ONCE = 4,      // whose values are added between a load and a store of the score
    WALKED_AT_ONCE = 8,     // trees, whose nodes fit the registers
    TILE_VECTORS = TILE_ROWS / VECTOR_BYTES,
    HELD_VECTORS = TILE_VECTORS < 8 ? TILE_VECTORS : 8, // of leaves, in registers
};

static const double *leaf_values(const fp_forest *forest, int64_t tree) {
    return forest->values + forest->starts[tree] + tree;
}

// Adds a constant count of one score's trees, from `tree` on. They step down together, so that their loads
// overlap, and a tree that has reached its leaf repeats its first split in vain.
INLINE double walk_trees(const fp_forest *forest, int64_t tree, int count, const uint8_t *bins,
                         double score) {
    static const fp_split none = {.children = {~0, ~0}};
    const fp_split *roots[WALKED_AT_ONCE];
    int nodes[WALKED_AT_ONCE] = {0};
    UNROLL
    for (int i = 0; i < count; i++) {
        const int64_t *start = forest->starts + tree + i * forest->n_scores;
        roots[i] = start[1] > start[0] ? forest->splits + start[0] : &none;
    }
    for (int all = 0; all >= 0;) {
        all = -1;
        UNROLL
        for (int i = 0; i < count; i++) {
            int is_leaf = nodes[i] >> 31;
            const fp_split *split = roots[i] + (nodes[i] & ~is_leaf);
            int child = split->children[goes_right(split, bins[split->column])];
            all &= nodes[i] = (nodes[i] & is_leaf) | (child & ~is_leaf);
        }
    }
    UNROLL
    for (int i = 0; i < count; i++) score += leaf_values(forest, tree + i * forest->n_scores)[~nodes[i]];
    return score;
}

static void walk_row(const fp_forest *forest, const uint8_t *bins, double *scores) {
    for (int64_t k = 0, K = forest->n_scores; k < K; k++) {
        double score = forest->intercepts[k];
        int64_t tree = k;
        for (; tree + (WALKED_AT_ONCE - 1) * K < forest->n_trees; tree += WALKED_AT_ONCE * K)
            score = walk_trees(forest, tree, WALKED_AT_ONCE, bins, score);
        for (; tree < forest->n_trees; tree += K) score = walk_trees(forest, tree, 1, bins, score);
        scores[k] = score;
    }
}

INLINE void apply_split(const fp_split *split, bool is_categorical, uint8_t new_leaf, const uint8_t *bins,
                        vbyte *leaves) {
    UNROLL
    for (int v = 0; v < HELD_VECTORS; v++) {
        vbyte right = going_right(split, is_categorical, b_load(bins + v * VECTOR_BYTES));
        leaves[v] = move_rows(leaves[v], right & (vbyte)(leaves[v] == split->leaf), new_leaf);
    }
}

static void find_leaves(const fp_forest *forest, int64_t tree, const uint8_t *tile, uint8_t *out) {
    const fp_split *splits = forest->splits + forest->starts[tree];
    int64_t n_splits = forest->starts[tree + 1] - forest->starts[tree];
    for (int row = 0; row < TILE_ROWS; row += HELD_VECTORS * VECTOR_BYTES) {
        vbyte leaves[HELD_VECTORS] = {0};
        for (int64_t s = 0; s < n_splits; s++) {
            const uint8_t *bins = tile + (int64_t)splits[s].column * TILE_ROWS + row;
            if (splits[s].is_categorical)
                apply_split(&splits[s], true, (uint8_t)(s + 1), bins, leaves);
            else
                apply_split(&splits[s], false, (uint8_t)(s + 1), bins, leaves);
        }
        UNROLL
        for (int v = 0; v < HELD_VECTORS; v++) b_store(out + row + v * VECTOR_BYTES, leaves[v]);
    }
}

// Adds a constant count of one score's trees, from `tree` on.
INLINE void add_trees(const fp_forest *forest, int64_t tree, int count, const uint8_t *tile, int64_t n_rows,
                      double *scores) {
    uint8_t leaves[TREES_AT_ONCE][TILE_ROWS];
    const double *values[TREES_AT_ONCE];
    for (int i = 0; i < count; i++, tree += forest->n_scores) {
        find_leaves(forest, tree, tile, leaves[i]);
        values[i] = leaf_values(forest, tree);
    }
    for (int64_t row = 0; row < n_rows; row++) {
        double score = scores[row];
        UNROLL
        for (int i = 0; i < count; i++) score += values[i][leaves[i][row]];
        scores[row] = score;
    }
}

static fp_status score_tile(const void *context, int64_t task, void *scratch) {
    const fp_scores_job *job = context;
    const fp_forest *forest = job->forest;
    int64_t first = task * TILE_ROWS, n_rows = min_i64(TILE_ROWS, job->X.n_rows - first),
            K = forest->n_scores;
    double *out = job->scores + first * K, scores[TILE_ROWS];
    if (n_rows <= MOST_WALKING_ROWS) {
        for (int64_t row = 0; row < n_rows; row++) {
            fp_bin_few_rows(&forest->binning, &job->X, first + row, 1, 1, scratch);
            walk_row(forest, scratch, out + row * K);
        }
        return FP_OK;
    }
    TRY(fp_bin_tile(job->X.dtype, &(fp_tile_job){&forest->binning, &job->X, first, n_rows, scratch}));
    for (int64_t k = 0; k < K; k++) {
        for (int64_t row = 0; row < n_rows; row++) scores[row] = forest->intercepts[k];
        int64_t tree = k;
        for (; tree + (TREES_AT_ONCE - 1) * K < forest->n_trees; tree += TREES_AT_ONCE * K)
            add_trees(forest, tree, TREES_AT_ONCE, scratch, n_rows, scores);
        for (; tree < forest->n_trees; tree += K) add_trees(forest, tree, 1, scratch, n_rows, scores);
        for (int64_t row = 0; row < n_rows; row++) out[row * K + k] = scores[row];
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_forest_scores)(const fp_scores_job *job) {
    int64_t stride = job->X.n_rows <= MOST_WALKING_ROWS ? 1 : TILE_ROWS;
    size_t scratch_bytes = (size_t)(job->forest->binning.n_columns * stride);
    return fp_parallel_for(ceil_div(job->X.n_rows, TILE_ROWS), scratch_bytes, score_tile, job);
}
