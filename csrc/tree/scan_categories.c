// The best split of categories into two sets. A missing value is one more category.
//
// With two classes, the best set is a prefix of the categories in the order of one class's share (Breiman et
// al., 1984). With more, all sets of a few categories are tried, and otherwise each heavy class's order.
#include <stdlib.h>
#include <string.h>

#include "tree/builder.h"

enum { FEW_CATEGORIES = 8, MAX_ORDERS = 8 };

// A row of `totals` for each category that the node holds: the classes' weights, then the size and the
// weight.
typedef struct {
    search *state;
    double *left, *all, *totals;
    int64_t n_classes, width, n;
    uint8_t bins[MAX_CATEGORIES];
    fp_subset moved, best; // of bins: those on the left, now and in the best split
    double best_cost, best_weight;
} category_scan;

typedef struct {
    double share;
    int64_t index;
} ranked_category;

static void begin_scan(category_scan *scan, search *state, double *table) {
    int64_t width = state->at->n_classes + 2;
    *scan = (category_scan){state,     table, table + width,        table + 2 * width,
                            width - 2, width, .best_cost = INFINITY};
}

static double *add_category(category_scan *scan, uint32_t bin) {
    scan->bins[scan->n] = (uint8_t)bin;
    return memset(scan->totals + scan->n++ * scan->width, 0, (size_t)scan->width * sizeof(double));
}

static void clear_left(category_scan *scan) {
    memset(scan->left, 0, (size_t)scan->width * sizeof(double));
    scan->moved = (fp_subset){0};
}

static void move_left(category_scan *scan, int64_t index) {
    for (int64_t k = 0; k < scan->width; k++) scan->left[k] += scan->totals[index * scan->width + k];
    subset_add(&scan->moved, scan->bins[index]);
}

static void try_left(category_scan *scan) {
    const builder *tree = scan->state->tree;
    int64_t n_classes = scan->n_classes;
    double size = scan->left[n_classes], weights[2] = {scan->left[n_classes + 1]};
    weights[1] = scan->all[n_classes + 1] - weights[0];
    if (!is_large_enough(tree->job, size, weights[0]) ||
        !is_large_enough(tree->job, scan->all[n_classes] - size, weights[1]))
        return;
    double *terms = scan->state->scratch, sums[2] = {0}, cost = 0;
    for (int64_t k = 0; k < n_classes; k++) {
        terms[2 * k] = scan->left[k];
        terms[2 * k + 1] = scan->all[k] - scan->left[k];
    }
    memcpy(terms + 2 * n_classes, weights, sizeof weights);
    if (tree->weights) to_impurity_terms(tree->job->gini, terms, 2 * n_classes + 2);
    for (int64_t i = 0; !tree->weights && i < 2 * n_classes + 2; i++)
        terms[i] = tree->terms[(int64_t)terms[i]];
    for (int64_t i = 0; i < 2 * n_classes; i++) sums[i % 2] += terms[i];
    for (int side = 0; side < 2; side++)
        cost += fmax(0, side_cost(tree->job->gini, weights[side], terms[2 * n_classes + side], sums[side]));
    if (rounded_cost(scan->state, cost) >= rounded_cost(scan->state, scan->best_cost)) return;
    scan->best_cost = cost;
    scan->best_weight = weights[0];
    scan->best = scan->moved;
}

static int by_share(const void *first, const void *second) {
    const ranked_category *a = first, *b = second;
    return a->share != b->share ? (a->share > b->share) - (a->share < b->share) : (int)(a->index - b->index);
}

static void try_prefixes(category_scan *scan, int64_t slot) {
    ranked_category order[MAX_CATEGORIES];
    for (int64_t i = 0; i < scan->n; i++) {
        const double *totals = scan->totals + i * scan->width;
        order[i] = (ranked_category){totals[slot] / totals[scan->n_classes + 1], i};
    }
    qsort(order, (size_t)scan->n, sizeof *order, by_share);
    clear_left(scan);
    for (int64_t i = 0; i + 1 < scan->n; i++) {
        move_left(scan, order[i].index);
        try_left(scan);
    }
}

static void try_all_sets(category_scan *scan) {
    for (int members = 1; members < 1 << (scan->n - 1); members++) {
        clear_left(scan);
        for (int64_t i = 0; i < scan->n; i++)
            if (members >> i & 1) move_left(scan, i);
        try_left(scan);
    }
}

// By chance alone, each further category lowers the cost by up to this much on average: half a unit of
// log-likelihood, or for Gini the variance term 2 p (1 - p). Without it, noise with many categories would
// win.
static double chance_gain(const search *state) {
    double share = state->at->classes[0].weight / state->at->weight;
    return state->tree->job->chance_weight * (state->tree->job->gini ? 2 * share * (1 - share) : 0.5);
}

static bool finish_scan(category_scan *scan) {
    search *state = scan->state;
    if (scan->n < 2) return false;
    double allowance = (double)(scan->n - 2) * chance_gain(state);
    if (allowance > state->limit) return true;
    clear_left(scan);
    for (int64_t i = 0; i < scan->n; i++) {
        double *totals = scan->totals + i * scan->width;
        for (int64_t k = 0; k < scan->n_classes; k++) totals[scan->n_classes + 1] += totals[k];
        if (!state->tree->weights) totals[scan->n_classes] = totals[scan->n_classes + 1];
        move_left(scan, i);
    }
    memcpy(scan->all, scan->left, (size_t)scan->width * sizeof(double));
    if (scan->n_classes == 2)
        try_prefixes(scan, 0);
    else if (scan->n <= FEW_CATEGORIES)
        try_all_sets(scan);
    else
        for (int64_t slot = 0; slot < min_i64(scan->n_classes, MAX_ORDERS); slot++) try_prefixes(scan, slot);
    if (scan->best_cost == INFINITY) return true;
    // The lighter side goes left, so that a category which the node never saw follows the heavier.
    bool swap = 2 * scan->best_weight > scan->all[scan->n_classes + 1];
    state->subset = (fp_subset){0};
    for (int64_t i = 0; i < scan->n; i++)
        if (subset_has(&scan->best, scan->bins[i]) != swap) subset_add(&state->subset, scan->bins[i]);
    consider_split(state, scan->best_cost + allowance, 0, false);
    return true;
}

bool fp_scan_category_histogram(search *state, const void *cells, double *table) {
    category_scan scan;
    begin_scan(&scan, state, table);
    bool weighted = state->tree->weights;
    for (uint32_t bin = 0; bin < state->source->n_bins; bin++) {
        double *totals = NULL;
        for (int64_t k = 0, i = bin * state->at->width; k < scan.n_classes + weighted; k++, i++) {
            double total = weighted ? ((const double *)cells)[i] : ((const int32_t *)cells)[i];
            if (total == 0) continue;
            if (!totals) totals = add_category(&scan, bin);
            totals[k] = total;
        }
    }
    return finish_scan(&scan);
}

bool fp_scan_category_rows(search *state, const entry *sorted, double *table) {
    const builder *tree = state->tree;
    category_scan scan;
    begin_scan(&scan, state, table);
    double *totals = add_category(&scan, bin_of(*sorted));
    for (int64_t i = 0; i < state->at->n_rows; i++) {
        if (i && bin_of(sorted[i]) != bin_of(sorted[i - 1])) totals = add_category(&scan, bin_of(sorted[i]));
        double weight = tree->weights ? tree->weights[index_of(sorted[i])] : 1;
        totals[tree->slots[index_of(sorted[i])]] += weight;
        totals[scan.n_classes] += row_size(tree->job, weight);
    }
    return finish_scan(&scan);
}
