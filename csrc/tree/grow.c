// Growing a tree: the loop over levels, and the memory that it needs. builder.h describes the state.
#include <stdlib.h>
#include <string.h>

#include "tree/builder.h"

// A node caches a histogram only if it has this many rows for each cell, which bounds their memory. A batch
// has enough rows to dwarf the cost of handing out a task.
enum { ROWS_PER_CACHED_CELL = 4, BATCH_ROWS = 1 << 13 };

// Coarse bins pay from this many rows on, and for up to this many classes (bench/test_tree.py).
enum { COARSE_MIN_ROWS = 8 * COARSE_BINS, COARSE_MAX_CLASSES = 16 };

// Never of size 0, so that NULL means failure.
static void *zeroed(int64_t count, size_t size) { return calloc((size_t)count + 1, size); }

// They need the sharp bound of scan_histogram.c, which is for counts, with entropy or two classes.
static bool uses_coarse_bins(const fp_grow_job *job) {
    return !job->weights && job->X.n_rows >= COARSE_MIN_ROWS &&
           job->n_classes <= (job->gini ? 2 : COARSE_MAX_CLASSES);
}

static fp_status prepare_columns(builder *tree) {
    const fp_matrix *X = &tree->job->X;
    tree->columns = zeroed(column_capacity(X), sizeof(column));
    tree->bins_before = zeroed(column_capacity(X), sizeof(int64_t));
    if (!tree->columns || !tree->bins_before) return FP_NO_MEMORY;
    // Bins go by bit patterns at first, and NaN has several.
    int64_t min_bins = tree->job->categorical ? 2 * MAX_CATEGORIES : 0;
    column_counts counts;
    TRY(fp_bin_columns(
        &(fp_binning_job){X, min_bins, uses_coarse_bins(tree->job), tree->job->bins, tree->columns},
        &counts));
    tree->n_exact = counts.exact;
    tree->n_binned = counts.exact + counts.coarse;
    tree->n_varying = tree->n_binned + counts.presorted;
    for (int64_t j = 0; j < tree->n_binned; j++)
        tree->bins_before[j + 1] = tree->bins_before[j] + tree->columns[j].n_bins;
    return FP_OK;
}

static fp_status prepare_rows(builder *tree) {
    const fp_grow_job *job = tree->job;
    int64_t n = job->X.n_rows;
    if (!(tree->rows = zeroed(n, sizeof(int32_t))) || !(tree->slots = zeroed(n, sizeof(int32_t))))
        return FP_NO_MEMORY;
    for (int32_t i = 0; i < n; i++) tree->rows[i] = i;
    memcpy(tree->slots, job->labels, (size_t)n * sizeof(int32_t));
    if (tree->n_varying > tree->n_binned &&
        (!(tree->row_slots = zeroed(n, sizeof(int32_t))) || !(tree->row_sides = zeroed(n, 1))))
        return FP_NO_MEMORY;
    if (job->weights) {
        if (!(tree->weights = zeroed(n, sizeof(double)))) return FP_NO_MEMORY;
        memcpy(tree->weights, job->weights, (size_t)n * sizeof(double));
    } else {
        if (!(tree->terms = zeroed(n + 1, sizeof(double)))) return FP_NO_MEMORY;
        for (int64_t count = 0; count <= n; count++) tree->terms[count] = (double)count;
        to_impurity_terms(job->gini, tree->terms, n + 1);
    }
    return FP_OK;
}

static void free_builder(builder *tree) {
    for (int64_t j = 0; tree->columns && j < column_capacity(&tree->job->X); j++) {
        free(tree->columns[j].bin_values);
        free(tree->columns[j].edges);
        free(tree->columns[j].sorted);
    }
    void *arrays[] = {tree->columns, tree->bins_before, tree->terms,     tree->rows,
                      tree->slots,   tree->weights,     tree->row_slots, tree->row_sides};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
}

static fp_status allocate_level(level *next, int64_t n_nodes, int64_t n_node_classes) {
    next->nodes = zeroed(n_nodes, sizeof(node));
    next->classes = zeroed(n_node_classes, sizeof(node_class));
    next->batch_starts = zeroed(n_nodes + 1, sizeof(int64_t));
    if (!next->nodes || !next->classes || !next->batch_starts) return FP_NO_MEMORY;
    next->n_nodes = n_nodes;
    return FP_OK;
}

static void free_level(level *old) {
    for (int64_t i = 0; i < old->n_nodes; i++) free(old->nodes[i].cached);
    free(old->nodes);
    free(old->classes);
    free(old->constant);
    free(old->floors);
    free(old->batch_starts);
    *old = (level){0};
}

static fp_status make_root(const builder *tree, level *first) {
    int64_t n_classes = tree->job->n_classes;
    TRY(allocate_level(first, 1, n_classes));
    void *scratch = malloc(class_scratch_bytes(n_classes));
    if (!scratch) return FP_NO_MEMORY;
    first->nodes->n_rows = tree->job->X.n_rows;
    first->nodes->classes = first->classes;
    fp_count_classes(tree, first->nodes, NULL, n_classes, scratch);
    free(scratch);
    return FP_OK;
}

INLINE size_t power_of_two_above(int64_t n) { return (size_t)2 << (63 - __builtin_clzll((uint64_t)n | 1)); }

// Grows an array by doubling. Its capacity is not stored: it is the next power of two above its length.
static void *extend(void *array, int64_t length, int64_t extra, size_t size) {
    size_t capacity = power_of_two_above(length + extra);
    return array && capacity == power_of_two_above(length) ? array : realloc(array, capacity * size);
}

static fp_status record_node(const fp_grow_job *job, node *at, int64_t depth, fp_tree *out) {
    fp_tree_node *nodes = extend(out->nodes, out->n_nodes, 1, sizeof *nodes);
    if (!nodes) return FP_NO_MEMORY;
    out->nodes = nodes;
    fp_class_count *class_counts =
        extend(out->class_counts, out->n_counts, at->n_classes, sizeof *class_counts);
    if (!class_counts) return FP_NO_MEMORY;
    out->class_counts = class_counts;
    double impurity = 0;
    for (int64_t k = 0; k < at->n_classes; k++) {
        class_counts[out->n_counts + k] = (fp_class_count){at->classes[k].label, at->classes[k].weight};
        double frequency = at->classes[k].weight / at->weight;
        impurity += frequency * (job->gini ? 1 - frequency : -log(frequency));
    }
    at->id = out->n_nodes++;
    nodes[at->id] = (fp_tree_node){.feature = -1,
                                   .left = -1,
                                   .parent = at->parent ? (int32_t)at->parent->id : -1,
                                   .weight = at->weight,
                                   .impurity = impurity,
                                   .first_count = out->n_counts,
                                   .n_counts = (int32_t)at->n_classes,
                                   .depth = (int32_t)depth,
                                   .subset = -1};
    out->n_counts += at->n_classes;
    if (at->parent && at == at->parent->children) nodes[at->parent->id].left = (int32_t)at->id;
    return FP_OK;
}

static fp_status record_subsets(const builder *tree, const level *current, fp_tree *out) {
    for (const node *at = current->nodes; at < current->nodes + current->n_nodes; at++) {
        if (!at->children || !is_categorical(tree, &tree->columns[at->best.column])) continue;
        fp_subset *subsets = extend(out->subsets, out->n_subsets, 1, sizeof *subsets);
        if (!subsets) return FP_NO_MEMORY;
        out->subsets = subsets;
        out->nodes[at->id].subset = out->n_subsets;
        subsets[out->n_subsets++] = at->subset;
    }
    return FP_OK;
}

// Sums of weights round, so only counts can be subtracted. Two siblings' histograms must fit where one does.
static fp_status allocate_cache(const builder *tree, node *at) {
    int64_t max_cells = min_i64(MAX_CELLS / 2, at->n_rows / ROWS_PER_CACHED_CELL);
    while (!tree->weights && at->n_cached_columns < tree->n_binned) {
        int64_t end = at->n_cached_columns + GROUP;
        if (tree->columns[end - 1].n_bins * at->width > max_cells) break;
        at->n_cached_columns = end;
    }
    if (!at->n_cached_columns) return FP_OK;
    at->cached = malloc((size_t)(tree->bins_before[at->n_cached_columns] * at->width) * sizeof *at->cached);
    return at->cached ? FP_OK : FP_NO_MEMORY;
}

// Makes room for the floors of the open nodes that use the coarse columns, and shuts those in the others.
static fp_status open_coarse_columns(const builder *tree, level *current) {
    int64_t n_coarse = tree->n_binned - tree->n_exact, n_floors = 0;
    node *end = current->nodes + current->n_nodes;
    for (node *at = current->nodes; at < end; at++) n_floors += at->open && !at->presorted ? n_coarse : 0;
    if (n_floors && !(current->floors = zeroed(n_floors, sizeof(double)))) return FP_NO_MEMORY;
    for (node *at = current->nodes; n_coarse && at < end; at++) {
        if (at->open && at->presorted) memset(at->constant + tree->n_exact, true, (size_t)n_coarse);
        if (at->open && !at->presorted) at->floors = current->floors + (n_floors -= n_coarse);
    }
    return FP_OK;
}

// Decides which nodes to search, and batches them. Leaves n_rows at 0 if there are none.
static fp_status open_level(const builder *tree, level *current, int64_t depth) {
    const fp_grow_job *job = tree->job;
    int64_t n_open = 0, batched_rows = 0;
    for (node *at = current->nodes; at < current->nodes + current->n_nodes; at++) {
        at->open = at->n_classes > 1 && depth < job->max_depth && at->size > 2 * (double)job->min_leaf - 1;
        at->width = round_up(at->n_classes + (tree->weights != NULL), CELL_LANES);
        at->bound = at->best.cost = INFINITY;
        n_open += at->open;
    }
    uint8_t *constant = current->constant = zeroed(n_open * tree->n_varying, 1);
    if (!constant) return FP_NO_MEMORY;
    for (int64_t i = 0; i < current->n_nodes; i++) {
        node *at = &current->nodes[i];
        current->max_rows = max_i64(current->max_rows, at->n_rows);
        if (at->open) {
            at->constant = constant;
            constant += tree->n_varying;
            if (at->parent) memcpy(at->constant, at->parent->constant, (size_t)tree->n_varying);
            if (depth + 1 < job->max_depth) TRY(allocate_cache(tree, at));
            current->n_rows += at->n_rows;
            current->max_classes = max_i64(current->max_classes, at->n_classes);
        }
        if (i + 1 == current->n_nodes || (i % 2 && current->n_rows - batched_rows >= BATCH_ROWS)) {
            current->batch_starts[++current->n_batches] = i + 1;
            batched_rows = current->n_rows;
        }
    }
    return open_coarse_columns(tree, current);
}

static fp_status make_children(level *current, level *next) {
    int64_t n_nodes = 0, n_node_classes = 0;
    for (node *at = current->nodes; at < current->nodes + current->n_nodes; at++) {
        if (at->best.cost == INFINITY) continue;
        n_nodes += 2;
        n_node_classes += 2 * at->n_classes;
    }
    TRY(allocate_level(next, n_nodes, n_node_classes));
    node *child = next->nodes;
    node_class *classes = next->classes;
    for (node *at = current->nodes; at < current->nodes + current->n_nodes; at++) {
        if (at->best.cost == INFINITY) continue;
        for (at->children = child; child < at->children + 2; child++, classes += at->n_classes) {
            child->parent = at;
            child->classes = classes;
        }
    }
    return FP_OK;
}

// Two levels are alive at a time: one, and that of its parents.
static fp_status grow(builder *tree, level levels[2], fp_tree *out) {
    TRY(prepare_columns(tree));
    TRY(prepare_rows(tree));
    TRY(make_root(tree, &levels[0]));
    for (int64_t depth = 0;; depth++) {
        level *current = &levels[depth % 2], *other = &levels[1 - depth % 2];
        for (int64_t i = 0; i < current->n_nodes; i++)
            TRY(record_node(tree->job, &current->nodes[i], depth, out));
        TRY(open_level(tree, current, depth));
        if (!current->n_rows) return FP_OK;
        TRY(fp_find_splits(tree, current));
        TRY(fp_refine_splits(tree, current));
        free_level(other);
        TRY(make_children(current, other));
        TRY(fp_partition_level(tree, current, out->nodes));
        TRY(record_subsets(tree, current, out));
    }
}

fp_status fp_grow_tree(const fp_grow_job *job, fp_tree *out) {
    builder tree = {.job = job};
    level levels[2] = {0};
    *out = (fp_tree){.n_classes = job->n_classes};
    fp_status status = grow(&tree, levels, out);
    free_level(&levels[0]);
    free_level(&levels[1]);
    free_builder(&tree);
    return status;
}
