// The best split of rows in sorted order. All start on the right, and move to the left one by one. A move
// changes only the impurity terms of the row's own class, so it takes the same time for any number of
// classes. A column with missing values is scanned twice, with them on the right and then on the left.
#include "tree/builder.h"

enum { BLOCK_ROWS = 128 };

// The last `n_missing` entries go left before the others.
typedef struct {
    const entry *entries;
    const int32_t *slots;
    const double *weights;
    int64_t n_missing;
} sorted_rows;

typedef struct {
    int32_t left, right;
} side_counts;

typedef struct {
    double left, right, left_term, right_term;
} side_weights;

INLINE void count_across(const double *terms, side_counts *moved, double *left_terms, double *right_terms) {
    int64_t left = moved->left++, right = moved->right--;
    *left_terms += terms[left + 1] - terms[left];
    *right_terms += terms[right - 1] - terms[right];
}

INLINE void scan_counts(search *state, sorted_rows rows, side_counts *classes, bool gini) {
    const double *terms = state->tree->terms;
    int64_t n = state->at->n_rows, min_leaf = state->tree->job->min_leaf;
    double left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < state->at->n_classes; k++) {
        classes[k] = (side_counts){0, (int32_t)state->at->classes[k].weight};
        right_terms += terms[classes[k].right];
    }
    for (int64_t i = n - rows.n_missing; i < n; i++)
        count_across(terms, &classes[rows.slots[index_of(rows.entries[i])]], &left_terms, &right_terms);
    const entry *next = rows.entries;
    for (int64_t n_left = rows.n_missing + 1; n_left <= n - min_leaf; n_left++, next++) {
        count_across(terms, &classes[rows.slots[index_of(*next)]], &left_terms, &right_terms);
        double cost = gini ? (double)n - left_terms / (double)n_left - right_terms / (double)(n - n_left)
                           : terms[n_left] + terms[n - n_left] - (left_terms + right_terms);
        if (UNLIKELY(cost <= state->limit) && bin_of(next[0]) != bin_of(next[1]) && n_left >= min_leaf)
            consider_split(state, cost, bin_of(*next), rows.n_missing > 0);
    }
}

// Weighted rows move in blocks, so that their terms can be computed as vectors.
typedef struct {
    double left, size, left_terms, right_terms;
    side_weights *classes;
    struct {
        double of_class[2], of_all[2]; // left and right after the step: weights, and then their terms
    } steps[BLOCK_ROWS];
} running_sums;

// Steps count from -n_missing.
INLINE const entry *entry_at(const node *at, sorted_rows rows, int64_t step) {
    return rows.entries + (step < 0 ? at->n_rows + step : step);
}

INLINE void move_weights(const node *at, sorted_rows rows, int64_t first, int64_t n, running_sums *sums) {
    double left = sums->left;
    for (int64_t i = 0; i < n; i++) {
        uint32_t index = index_of(*entry_at(at, rows, first + i));
        side_weights *moved = &sums->classes[rows.slots[index]];
        double weight = rows.weights[index];
        sums->steps[i].of_class[0] = moved->left += weight;
        sums->steps[i].of_class[1] = moved->right -= weight;
        sums->steps[i].of_all[0] = left += weight;
        sums->steps[i].of_all[1] = at->weight - left;
    }
}

INLINE void consider_steps(search *state, sorted_rows rows, int64_t first, int64_t n, running_sums *sums) {
    const fp_grow_job *job = state->tree->job;
    const node *at = state->at;
    double left = sums->left, size = sums->size, left_terms = sums->left_terms,
           right_terms = sums->right_terms;
    for (int64_t i = 0; i < n; i++) {
        const entry *next = entry_at(at, rows, first + i);
        side_weights *moved = &sums->classes[rows.slots[index_of(*next)]];
        const double *of_class = sums->steps[i].of_class, *of_all = sums->steps[i].of_all;
        left += rows.weights[index_of(*next)];
        size += row_size(job, rows.weights[index_of(*next)]);
        left_terms += of_class[0] - moved->left_term;
        right_terms += of_class[1] - moved->right_term;
        moved->left_term = of_class[0];
        moved->right_term = of_class[1];
        double right = at->weight - left, left_cost = side_cost(job->gini, left, of_all[0], left_terms);
        double right_cost = side_cost(job->gini, right, of_all[1], right_terms);
        if (!UNLIKELY(left_cost + right_cost <= state->limit) || first + i < 0 ||
            bin_of(next[0]) == bin_of(next[1]))
            continue;
        // The right side comes from subtractions. If it is only their rounding, its cost may be negative.
        if (is_large_enough(job, size, left) && is_large_enough(job, at->size - size, right))
            consider_split(state, left_cost + fmax(0, right_cost), bin_of(*next), rows.n_missing > 0);
    }
    sums->left = left;
    sums->size = size;
    sums->left_terms = left_terms;
    sums->right_terms = right_terms;
}

static void scan_weights(search *state, sorted_rows rows, side_weights *classes) {
    const node *at = state->at;
    bool gini = state->tree->job->gini;
    running_sums sums;
    sums.left = sums.size = sums.left_terms = sums.right_terms = 0;
    sums.classes = classes;
    for (int64_t k = 0; k < at->n_classes; k++)
        classes[k] = (side_weights){.right_term = at->classes[k].weight};
    to_impurity_terms(gini, (double *)classes, 4 * at->n_classes);
    for (int64_t k = 0; k < at->n_classes; k++) {
        classes[k].right = at->classes[k].weight;
        sums.right_terms += classes[k].right_term;
    }
    for (int64_t first = -rows.n_missing, end = first + at->n_rows - 1; first < end; first += BLOCK_ROWS) {
        int64_t n = min_i64(BLOCK_ROWS, end - first);
        move_weights(at, rows, first, n, &sums);
        to_impurity_terms(gini, (double *)sums.steps, 4 * n);
        consider_steps(state, rows, first, n, &sums);
    }
}

static void scan_once(search *state, sorted_rows rows) {
    void *scratch = state->scratch;
    if (rows.weights)
        scan_weights(state, rows, scratch);
    else if (state->tree->job->gini)
        scan_counts(state, rows, scratch, true);
    else
        scan_counts(state, rows, scratch, false);
}

bool fp_scan_sorted(search *state, const entry *entries, const int32_t *slots, const double *weights) {
    const entry *last = entries + state->at->n_rows - 1;
    if (bin_of(*entries) == bin_of(*last)) return false;
    sorted_rows rows = {entries, slots, weights, 0};
    scan_once(state, rows);
    while (bin_of(last[-rows.n_missing]) == state->source->missing_bin) rows.n_missing++;
    if (rows.n_missing) scan_once(state, rows);
    return true;
}
