// The best split of rows in sorted order. They cross from right to left one by one, and each changes only the
// terms of its own class, so a step takes the same time for any number of classes.
#include "tree/growth.h"

// The last `n_missing` entries go left before the others.
typedef struct {
    const entry *entries;
    const int32_t *slots;
    const double *weights;
    int64_t n_missing;
} sweep;

typedef struct {
    int32_t left, right;
} class_counts;

typedef struct {
    double left, right, left_term, right_term;
} class_weights;

INLINE void count_across(const double *terms, class_counts *moved, double *left_terms, double *right_terms) {
    int64_t left = moved->left++, right = moved->right--;
    *left_terms += terms[left + 1] - terms[left];
    *right_terms += terms[right - 1] - terms[right];
}

INLINE void sweep_counts(search *state, sweep rows, class_counts *classes, bool gini) {
    const double *terms = state->tree->terms;
    int64_t n = state->at->n_rows, min_leaf = state->tree->job->min_leaf;
    double left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < state->at->n_classes; k++) {
        classes[k] = (class_counts){0, (int32_t)state->at->classes[k].weight};
        right_terms += terms[classes[k].right];
    }
    for (int64_t i = n - rows.n_missing; i < n; i++)
        count_across(terms, &classes[rows.slots[index_of(rows.entries[i])]], &left_terms, &right_terms);
    const entry *next = rows.entries;
    for (int64_t n_left = rows.n_missing + 1; n_left <= n - min_leaf; n_left++, next++) {
        count_across(terms, &classes[rows.slots[index_of(*next)]], &left_terms, &right_terms);
        double cost = gini ? (double)n - left_terms / (double)n_left - right_terms / (double)(n - n_left)
                           : terms[n_left] + terms[n - n_left] - (left_terms + right_terms);
        if (UNLIKELY(cost <= state->limit) && code_of(next[0]) != code_of(next[1]) && n_left >= min_leaf)
            offer(state, cost, code_of(*next), rows.n_missing > 0);
    }
}

static void sweep_weights(search *state, sweep rows, class_weights *classes) {
    const fp_grow_job *job = state->tree->job;
    const node *at = state->at;
    double left = 0, size = 0, left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < at->n_classes; k++) {
        classes[k] = (class_weights){0, at->classes[k].weight, 0, term(job->gini, at->classes[k].weight)};
        right_terms += classes[k].right_term;
    }
    for (int64_t i = -rows.n_missing; i < at->n_rows - rows.n_missing - 1; i++) {
        const entry *next = rows.entries + (i < 0 ? at->n_rows + i : i);
        int32_t slot = rows.slots[index_of(*next)];
        double weight = rows.weights[index_of(*next)];
        class_weights *moved = &classes[slot];
        moved->left += weight;
        moved->right -= weight;
        left += weight;
        size += row_size(job, weight);
        bool at_cut = i >= 0 && code_of(next[0]) != code_of(next[1]);
        // Logarithms are dear: a run of one class between cuts needs them only at its end.
        if (i >= 0 && !at_cut && rows.slots[index_of(next[1])] == slot) continue;
        double left_term = term(job->gini, moved->left), right_term = term(job->gini, moved->right);
        left_terms += left_term - moved->left_term;
        right_terms += right_term - moved->right_term;
        moved->left_term = left_term;
        moved->right_term = right_term;
        if (!at_cut || !is_large_enough(job, size, left) ||
            !is_large_enough(job, at->size - size, at->weight - left))
            continue;
        // The right side comes from subtractions. Where it is only their rounding, its cost may be anything.
        double right_cost = side_cost(job->gini, at->weight - left, right_terms);
        double most = job->gini ? at->weight - left : INFINITY;
        double cost = side_cost(job->gini, left, left_terms) + fmax(0, fmin(right_cost, most));
        if (cost <= state->limit) offer(state, cost, code_of(*next), rows.n_missing > 0);
    }
}

static void run_sweep(search *state, sweep rows, void *scratch) {
    if (rows.weights)
        sweep_weights(state, rows, scratch);
    else if (state->tree->job->gini)
        sweep_counts(state, rows, scratch, true);
    else
        sweep_counts(state, rows, scratch, false);
}

bool fp_scan_sorted(search *state, const entry *entries, const int32_t *slots, const double *weights,
                    void *scratch) {
    const entry *last = entries + state->at->n_rows - 1;
    if (code_of(*entries) == code_of(*last)) return false;
    sweep rows = {entries, slots, weights, 0};
    run_sweep(state, rows, scratch);
    while (code_of(last[-rows.n_missing]) == state->source->missing_code) rows.n_missing++;
    if (rows.n_missing) run_sweep(state, rows, scratch);
    return true;
}
