#include "boosting/shards.h"
#include "families.h"
#include <string.h>

enum { ROWS = 700, PADDED = 768, COLUMNS = 3, CATEGORIES = 200, LEAVES = 4, ROUNDS = 6 };

// Grows the first tree's first split from the histogram of a shard with all the rows.
static void check_shard(fp_boosting problem, const fp_split *expected) {
    fp_member member = problem.members[0];
    member.scores = new_array(PADDED, sizeof(float));
    problem.members = &member;
    int64_t n_slots = column_slot(&problem.binning, COLUMNS);
    static sums histogram[COLUMNS * (MAX_EDGES + 2)];
    fp_booster *booster;
    double loss, covers[2];
    CHECK(fp_new_booster(&problem, &booster) == FP_OK);
    CHECK(fp_evaluate_shard(&(fp_evaluate_job){booster, &loss}) == FP_OK);
    CHECK(fp_sum_leaves(&(fp_sum_leaves_job){.tree.booster = booster, .histograms = histogram}) == FP_OK);
    fp_summed_leaf root = fp_summed_root(&problem, 0, 0, histogram), left, right;
    fp_search_leaf(&root, histogram);
    CHECK(!memcmp(&root.node.best.split, expected, sizeof *expected));

    fp_divide_leaf(&root, &left, &right);
    fp_shard_tree tree = {.booster = booster, .n_splits = 1, .splits = expected};
    CHECK(fp_sum_leaves(&(fp_sum_leaves_job){tree, (uint8_t[]){LIST_RIGHT}, histogram}) == FP_OK);
    sums total = {0};
    for (int64_t slot = 0; slot < n_slots; slot++) total += histogram[slot];
    CHECK(total[0] == COLUMNS * right.node.total[0] && total[1] == COLUMNS * right.node.total[1]);
    CHECK(fp_apply_tree(&(fp_apply_tree_job){tree, (float[]){0, 1}, covers}) == FP_OK);
    double moved = 0;
    for (int64_t row = 0; row < ROWS; row++) moved += member.scores[row];
    CHECK(moved > 0 && covers[1] == moved && covers[0] == ROWS - moved);
    fp_free_booster(booster);
}

// Values on and beside the edges, which float cannot hold, for counts of edges around each change of method.
static void check_binning(void) {
    enum { N = TILE_ROWS - 3 };
    double edges[MAX_EDGES] = {-1e300}, specials[] = {NAN, INFINITY, -INFINITY, 0};
    for (int i = 1; i < MAX_EDGES; i++) edges[i] = i == 3 ? -1e-60 : (i - 3) / 10.0;
    void *x = new_reals(N);
    for (int64_t i = 0; i < N; i++) put(x, i, i < 4 ? specials[i] : (double)(i - 6) / 10);
    fp_matrix X = {.values = x, .dtype = dtype, .n_rows = N, .n_columns = 1};
    for (int64_t n_edges = 0; n_edges <= MAX_EDGES; n_edges++) {
        fp_binning binning = {1, (int64_t[]){0}, (int64_t[]){0, n_edges}, edges};
        uint8_t tile[TILE_ROWS], few[TILE_ROWS];
        CHECK(fp_bin_tile(dtype, &(fp_tile_job){&binning, &X, 0, N, tile}) == FP_OK);
        fp_bin_few_rows(&binning, &X, 0, N, TILE_ROWS, few);
        CHECK(!memcmp(tile, few, sizeof tile) && tile[0] == n_edges + 1 && tile[1] == n_edges);
    }
}

// The label is 1 if column 0 is positive and the category in column 2 is a multiple of 3.
void test_boosting(void) {
    check_binning();
    void *x = random_reals(ROWS * COLUMNS, 1);
    int32_t *labels = new_array(PADDED, sizeof *labels);
    uint64_t training[PADDED / 64] = {0};
    for (int64_t row = 0; row < ROWS; row++) {
        int category = (int)(row % 20 * 10);
        put(x, row * COLUMNS, round(8 * get(x, row * COLUMNS)));
        put(x, row * COLUMNS + 2, category);
        labels[row] = get(x, row * COLUMNS) > 0 && category % 3 == 0;
        training[row / 64] |= (uint64_t)1 << row % 64;
    }
    fp_matrix X = {.values = x, .dtype = dtype, .n_rows = ROWS, .n_columns = COLUMNS};
    double *found = new_array(COLUMNS * MAX_EDGES, sizeof *found), edges[COLUMNS * MAX_EDGES];
    int64_t n_edges[COLUMNS], edge_starts[COLUMNS + 1] = {0}, columns[] = {0, 1, 2};
    CHECK(fp_quantile_edges(&X, NULL, ROWS, found, n_edges) == FP_OK && n_edges[0] == 16 &&
          n_edges[1] == MAX_EDGES);
    n_edges[2] = CATEGORIES - 1;
    for (int j = 0; j < COLUMNS; j++) {
        for (int i = 0; i < n_edges[j]; i++)
            edges[edge_starts[j] + i] = j < 2 ? found[j * MAX_EDGES + i] : i + 0.5;
        edge_starts[j + 1] = edge_starts[j] + n_edges[j];
    }

    fp_member member = {.training = training,
                        .scores = new_array(PADDED, sizeof(float)),
                        .total_weight = ROWS,
                        .total_count = ROWS};
    fp_boosting problem = {.X = X,
                           .binning = {COLUMNS, columns, edge_starts, edges},
                           .is_categorical = (uint8_t[]){0, 0, 1},
                           .monotonic = (int8_t[COLUMNS]){0},
                           .bins = new_array(PADDED * COLUMNS + BINS_SLACK, 1),
                           .n_padded = PADDED,
                           .n_scores = 1,
                           .labels = labels,
                           .members = &member,
                           .n_members = 1,
                           .max_leaves = LEAVES,
                           .min_leaf = 1,
                           .learning_rate = 0.5,
                           .lam = 1,
                           .category_lam = 1,
                           .row_share = 1,
                           .column_share = 1,
                           .max_cuts = MAX_EDGES};
    fp_booster *booster;
    CHECK(fp_new_booster(&problem, &booster) == FP_OK);
    fp_split splits[ROUNDS * LEAVES];
    double gains[LEAVES], values[ROUNDS * LEAVES], covers[ROUNDS * LEAVES], loss;
    int64_t starts[ROUNDS + 1] = {0}, n_splits;
    for (int64_t t = 0; t < ROUNDS; t++) {
        int64_t at = starts[t];
        fp_round_job job = {booster,         t,    &n_splits, splits + at, gains, values + at + t,
                            covers + at + t, &loss};
        CHECK(fp_boost_round(&job) == FP_OK && n_splits >= 2);
        starts[t + 1] = at + n_splits;
    }
    fp_free_booster(booster);
    check_shard(problem, splits);

    fp_forest forest = {problem.binning, ROUNDS, 1, starts, splits, values, covers, (double[]){0}};
    int64_t depth = fp_link_splits(&forest);
    double *scores = new_array(ROWS, sizeof *scores), *parts = new_array(ROWS * (COLUMNS + 1), sizeof *parts);
    double points[] = {0.5 - sqrt(3) / 6, 0.5 + sqrt(3) / 6}, halves[] = {0.5, 0.5};
    CHECK(fp_forest_scores(&(fp_scores_job){&forest, X, scores}) == FP_OK);
    CHECK(fp_forest_shapley(
              &(fp_shapley_job){&forest, X, columns, COLUMNS, depth, points, halves, 2, parts}) == FP_OK);
    for (int64_t row = 0; row < ROWS; row++) {
        const double *own = parts + row * (COLUMNS + 1);
        CHECK((scores[row] > 0) == labels[row] && fabs(scores[row] - member.scores[row]) < 1e-5);
        CHECK(fabs(own[0] + own[1] + own[2] + own[3] - scores[row]) < 1e-12);
    }
    free_arrays();
}
