#include <stdlib.h>

#include "families.h"
#include "tree/entropy.h"
#include "tree/tree.h"

enum { ROWS = 700, COLUMNS = 5, CLASSES = 3 };

static int64_t walk(const fp_tree *tree, const void *x, int64_t row) {
    const fp_tree_node *node = tree->nodes;
    while (node->left >= 0)
        node = &tree->nodes[node->left + (get(x, row * COLUMNS + node->feature) > node->threshold)];
    return node - tree->nodes;
}

// The label is the number of thresholds that column 2 exceeds, so the best tree has just three leaves.
void test_tree(void) {
    void *x = random_reals(ROWS * COLUMNS, 1);
    int32_t *labels = new_array(ROWS, sizeof *labels);
    for (int64_t row = 0; row < ROWS; row++)
        labels[row] = (get(x, row * COLUMNS + 2) > -0.3) + (get(x, row * COLUMNS + 2) > 0.5);
    fp_grow_job job = {
        .X = {.values = x, .dtype = dtype, .n_rows = ROWS, .n_columns = COLUMNS, .n_values = ROWS * COLUMNS},
        .labels = labels,
        .rows_per_weight = 1,
        .n_classes = CLASSES,
        .max_depth = ROWS,
        .min_leaf = 1,
        .bins = new_array(2 * ROWS * (COLUMNS + 3), sizeof(uint16_t))};
    fp_tree tree;
    CHECK(fp_grow_tree(&job, &tree) == FP_OK && tree.n_nodes == 5);
    int64_t *leaves = new_array(ROWS, sizeof *leaves);
    fp_tree_step *steps = new_array(tree.n_nodes, sizeof *steps);
    for (int32_t i = 0; i < tree.n_nodes; i++) {
        const fp_tree_node *node = &tree.nodes[i];
        steps[i] = node->left < 0 ? (fp_tree_step){INFINITY, 0, i}
                                  : (fp_tree_step){node->threshold, node->feature, node->left};
    }
    atomic_bool finite = true;
    fp_descent_job descent = {tree, steps, .usual_depth = 1, .X = job.X, .finite = &finite, .out = leaves};
    CHECK(fp_find_leaves(&descent) == FP_OK && finite);
    for (int64_t row = 0; row < ROWS; row++) {
        const fp_tree_node *leaf = &tree.nodes[leaves[row]];
        CHECK(leaves[row] == walk(&tree, x, row));
        CHECK(leaf->n_counts == 1 && tree.class_counts[leaf->first_count].label == labels[row]);
    }
    free(tree.nodes);
    free(tree.class_counts);
    free(tree.subsets);
    free_arrays();
}

void test_entropy_terms(void) {
    for (int64_t size = 1; size <= 40; size++) {
        void *x = random_reals(size + 1, 100);
        put(x, size / 2, 0);
        void *terms = copy_reals(x, size + 1);
        CHECK(fp_entropy_terms(dtype, &(fp_terms_job){.values = terms, .size = size}) == FP_OK);
        for (int64_t i = 0; i < size; i++)
            CHECK(is_close(get(terms, i), get(x, i) > 0 ? get(x, i) * log(get(x, i)) : 0, 16));
        CHECK(get(terms, size) == get(x, size));
        free_arrays();
    }
}
