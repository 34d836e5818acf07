// Carries out a level's splits: moves each node's rows into its children, and finds the thresholds.
#include <stdlib.h>
#include <string.h>

#include "runtime/pool.h"
#include "tree/builder.h"

// A node is presorted once its coarse histograms would have more than this many cells for each row.
enum { COARSE_CELLS_PER_ROW = 16 };

typedef struct {
    const builder *tree;
    const level *current;
    fp_tree_node *records;
} partitioning;

// The values on either side of a cut. An infinity stands for a side that has only missing values.
typedef struct {
    double below, above;
    bool any_missing;
} gap;

static int heaviest_first(const void *first, const void *second) {
    const node_class *a = first, *b = second;
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight)
                                  : a->parent_slot - b->parent_slot;
}

void fp_count_classes(const builder *tree, node *child, const node_class *classes, int64_t n_classes,
                      void *scratch) {
    int32_t *slots = tree->slots + child->start;
    int64_t n = child->n_rows, *counts = memset(scratch, 0, class_scratch_bytes(n_classes));
    double *weights = scratch, size = tree->weights ? 0 : (double)n;
    for (int64_t i = 0; !tree->weights && i < n; i++) counts[slots[i]]++;
    for (int64_t i = 0; tree->weights && i < n; i++) {
        weights[slots[i]] += tree->weights[child->start + i];
        size += row_size(tree->job, tree->weights[child->start + i]);
    }
    child->size = size;
    for (int32_t k = 0; k < n_classes; k++) {
        double weight = tree->weights ? weights[k] : (double)counts[k];
        if (weight > 0)
            child->classes[child->n_classes++] = (node_class){weight, classes ? classes[k].label : k, k};
        child->weight += weight;
    }
    qsort(child->classes, (size_t)child->n_classes, sizeof(node_class), heaviest_first);
    int64_t *new_slots = scratch;
    for (int64_t k = 0; k < child->n_classes; k++) new_slots[child->classes[k].parent_slot] = k;
    for (int64_t i = 0; i < n; i++) slots[i] = (int32_t)new_slots[slots[i]];
    child->presorted = tree->n_exact == tree->n_binned || (child->parent && child->parent->presorted) ||
                       n * COARSE_CELLS_PER_ROW < COARSE_BINS * round_up(child->n_classes, CELL_LANES);
    for (int64_t i = 0; tree->row_slots && child->presorted && i < n; i++)
        tree->row_slots[tree->rows[child->start + i]] = slots[i];
}

// Settles the rows in the bins from `below` to `above` of a coarse column by their values. `bins` goes by
// position, and `chosen` has room for all positions.
static gap find_coarse_sides(const builder *tree, const node *at, int64_t below, int64_t above,
                             const uint16_t *bins, int32_t *chosen, uint8_t *sides) {
    const fp_matrix *X = &tree->job->X;
    int64_t n_chosen = 0;
    for (int64_t i = 0, n = at->n_rows; i < n; i++)
        if (UNLIKELY((uint64_t)(bins[i] - below) <= (uint64_t)(above - below)))
            chosen[n_chosen++] = (int32_t)i;
    gap between = {-INFINITY, INFINITY, false};
    for (const int32_t *i = chosen; i < chosen + n_chosen; i++) {
        double value = matrix_value(X, dense_entry(X, tree->rows[at->start + *i], at->best.feature));
        if (bins[*i] == at->best.bin) sides[*i] = ordered_key(value) > at->best.key;
        if (sides[*i] && value < between.above) between.above = value; // never true of NaN
        if (!sides[*i] && value > between.below) between.below = value;
    }
    return between;
}

// Also turns the node's subset from bins into codes. Returns whether missing values go left.
static bool find_category_sides(const builder *tree, node *at, uint8_t *sides) {
    const column *source = &tree->columns[at->best.column];
    fp_subset bins = at->subset;
    for (int64_t i = 0; i < at->n_rows; i++)
        sides[i] = !subset_has(&bins, bin_at(source, tree->rows[at->start + i]));
    at->subset = (fp_subset){0};
    for (uint32_t bin = 0; bin < source->missing_bin; bin++)
        if (subset_has(&bins, bin)) subset_add(&at->subset, (uint8_t)source->bin_values[bin]);
    return source->missing_bin < source->n_bins && subset_has(&bins, source->missing_bin);
}

static gap find_binned_sides(const builder *tree, const node *at, uint8_t *sides, void *scratch) {
    const column *source = &tree->columns[at->best.column];
    int32_t *chosen = scratch;
    uint16_t *bins = (uint16_t *)(chosen + at->n_rows);
    gather_bins(tree, at, source, bins);
    int64_t cut = at->best.bin, missing = source->missing_bin;
    int64_t goes_left = at->best.missing_left ? missing : -1;
    bool present[MAX_BINS + 1];
    memset(present, false, source->n_bins + 1);
    for (int64_t i = 0, n = at->n_rows; i < n; i++) {
        int64_t bin = bins[i];
        sides[i] = (bin > cut) & (bin != goes_left);
        present[bin] = true;
    }
    int64_t below = cut, above = cut + 1;
    while (below >= 0 && !present[below]) below--;
    while (above < missing && !present[above]) above++;
    if (source->edges) {
        gap between = find_coarse_sides(tree, at, below, above, bins, chosen, sides);
        return (gap){between.below, between.above, present[missing]};
    }
    return (gap){below >= 0 ? source->bin_values[below] : -INFINITY,
                 above < missing ? source->bin_values[above] : INFINITY, present[missing]};
}

static gap find_presorted_sides(const builder *tree, const node *at, uint8_t *sides) {
    const column *source = &tree->columns[at->best.column];
    const fp_matrix *X = &tree->job->X;
    const entry *list = source->sorted + at->start;
    int64_t n = at->n_rows, i = 0;
    for (; bin_of(list[i]) <= at->best.bin; i++) tree->row_sides[index_of(list[i])] = 0;
    double below = matrix_value(X, dense_entry(X, index_of(list[i - 1]), source->feature));
    double above = matrix_value(X, dense_entry(X, index_of(list[i]), source->feature));
    for (; i < n; i++)
        tree->row_sides[index_of(list[i])] = !at->best.missing_left || bin_of(list[i]) != source->missing_bin;
    for (i = 0; i < n; i++) sides[i] = tree->row_sides[tree->rows[at->start + i]];
    return (gap){below, isnan(above) ? INFINITY : above, bin_of(list[n - 1]) == source->missing_bin};
}

// The midpoint, unless it rounds up to the value above.
static double threshold_in(gap between) {
    double middle = between.below / 2 + between.above / 2;
    bool separates = middle >= between.below && (middle < between.above || middle == INFINITY);
    return separates ? middle : between.below;
}

// Stable. Returns the number of items on the left.
INLINE int64_t partition(void *array, size_t size, const node *at, const uint8_t *sides, char *spare) {
    char *items = (char *)array + (size_t)at->start * size;
    size_t n = (size_t)at->n_rows, n_right = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t item;
        memcpy(&item, items + i * size, size);
        memcpy(items + (i - n_right) * size, &item, size);
        memcpy(spare + n_right * size, &item, size);
        n_right += sides[i];
    }
    memcpy(items + (n - n_right) * size, spare, n_right * size);
    return (int64_t)(n - n_right);
}

static void partition_node(const builder *tree, node *at, fp_tree_node *record, char *scratch) {
    uint8_t *sides = (uint8_t *)scratch + (size_t)at->n_rows * sizeof(double);
    bool binned = at->best.column < tree->n_binned;
    gap between = {.any_missing = true};
    if (is_categorical(tree, &tree->columns[at->best.column]))
        at->best.missing_left = find_category_sides(tree, at, sides);
    else
        between =
            binned ? find_binned_sides(tree, at, sides, scratch) : find_presorted_sides(tree, at, sides);
    for (int64_t i = 0; binned && at->presorted && tree->row_sides && i < at->n_rows; i++)
        tree->row_sides[tree->rows[at->start + i]] = sides[i];
    int64_t n_left = partition(tree->rows, sizeof *tree->rows, at, sides, scratch);
    partition(tree->slots, sizeof *tree->slots, at, sides, scratch);
    if (tree->weights) partition(tree->weights, sizeof *tree->weights, at, sides, scratch);
    node *left = at->children, *right = left + 1;
    left->start = at->start;
    left->n_rows = n_left;
    right->start = at->start + n_left;
    right->n_rows = at->n_rows - n_left;
    fp_count_classes(tree, left, at->classes, at->n_classes, scratch);
    fp_count_classes(tree, right, at->classes, at->n_classes, scratch);
    record->feature = at->best.feature;
    record->threshold = threshold_in(between);
    record->missing_left = between.any_missing ? at->best.missing_left : left->weight > right->weight;
}

static fp_status partition_batch(const void *context, int64_t batch, void *scratch) {
    const partitioning *job = context;
    for (int64_t i = job->current->batch_starts[batch]; i < job->current->batch_starts[batch + 1]; i++) {
        node *at = &job->current->nodes[i];
        if (at->children) partition_node(job->tree, at, &job->records[at->id], scratch);
    }
    return FP_OK;
}

fp_status fp_partition_level(const builder *tree, const level *current, fp_tree_node *records) {
    size_t scratch_bytes = (size_t)current->max_rows * (sizeof(double) + 1);
    return fp_parallel_for(current->n_batches, scratch_bytes, partition_batch,
                           &(partitioning){tree, current, records});
}
