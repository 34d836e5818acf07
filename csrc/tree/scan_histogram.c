// The best split of a histogram, by branch and bound. A cut sends the bins up to one to the left.
//
// Adding rows to a side never lowers its weight times impurity. So no cut between the cuts a < b costs less
// than left_cost(a) + right_cost(b). `bisect` halves each range of cuts until that bound rules it out.
// Of a coarse column, it reports the single bins that it could not rule out.
#include "tree/builder.h"

// On exact bins, `concave_bound` saves more cuts than it costs only for two classes, where it holds for Gini
// too.
enum { CONCAVE_CLASSES = 2 };

typedef int32_t counts __attribute__((vector_size(CELL_LANES * sizeof(int32_t))));

typedef struct {
    int64_t bin;
    double left_size, left_weight, left_cost, right_cost;
} cut;

INLINE double cell(const void *cells, int64_t index, bool weighted) {
    return weighted ? ((const double *)cells)[index] : ((const int32_t *)cells)[index];
}

// Prefix sums: each bin's cells become the class totals of the left side of its cut.
INLINE void accumulate(void *cells, int64_t n_bins, int64_t width, bool weighted) {
    if (weighted) {
        for (int64_t i = width; i < n_bins * width; i++) ((double *)cells)[i] += ((double *)cells)[i - width];
        return;
    }
    int64_t step = width / CELL_LANES;
    for (int64_t part = 0; part < step; part++) {
        counts sum = {0}, *row = (counts *)cells + part;
#pragma GCC unroll 4
        for (int64_t bin = 0; bin < n_bins; bin++) row[bin * step] = sum += row[bin * step];
    }
}

// Adds the last bin, which holds the missing values, to the left side of every cut.
INLINE void move_missing_left(void *cells, int64_t missing_bin, int64_t width, bool weighted) {
    for (int64_t k = 0; k < width; k++) {
        int64_t last = missing_bin * width + k;
        double missing = cell(cells, last, weighted) - cell(cells, last - width, weighted);
        for (int64_t i = k; i < last; i += width) {
            if (weighted)
                ((double *)cells)[i] += missing;
            else
                ((int32_t *)cells)[i] += (int32_t)missing;
        }
    }
}

INLINE cut weighted_cut(const search *state, const double *left, const double *all, int64_t bin) {
    bool gini = state->tree->job->gini;
    int64_t n_classes = state->at->n_classes;
    double *terms = state->scratch, *totals = terms + 2 * n_classes;
    double left_weight = 0, right_weight = 0, left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < n_classes; k++) {
        left_weight += terms[2 * k] = left[k];
        right_weight += terms[2 * k + 1] = all[k] - left[k];
    }
    totals[0] = left_weight;
    totals[1] = right_weight;
    to_impurity_terms(gini, terms, 2 * n_classes + 2);
    for (int64_t k = 0; k < n_classes; k++) {
        left_terms += terms[2 * k];
        right_terms += terms[2 * k + 1];
    }
    return (cut){bin, left[n_classes], left_weight, side_cost(gini, left_weight, totals[0], left_terms),
                 side_cost(gini, right_weight, totals[1], right_terms)};
}

INLINE cut counted_cut(const search *state, const int32_t *left, const int32_t *all, int64_t bin) {
    const double *terms = state->tree->terms;
    int64_t n_left = 0;
    double left_terms = 0, right_terms = 0;
    for (int64_t k = 0; k < state->at->n_classes; k++) {
        n_left += left[k];
        left_terms += terms[left[k]];
        right_terms += terms[all[k] - left[k]];
    }
    int64_t n_right = state->at->n_rows - n_left;
    bool gini = state->tree->job->gini;
    return (cut){bin, (double)n_left, (double)n_left,
                 side_cost(gini, (double)n_left, terms[n_left], left_terms),
                 side_cost(gini, (double)n_right, terms[n_right], right_terms)};
}

INLINE cut try_cut(search *state, const void *cells, int64_t bin, int64_t last, bool missing_left,
                   bool weighted) {
    int64_t width = state->at->width;
    const double *weights = cells;
    const int32_t *numbers = cells;
    cut here = weighted ? weighted_cut(state, weights + bin * width, weights + last * width, bin)
                        : counted_cut(state, numbers + bin * width, numbers + last * width, bin);
    if (UNLIKELY(here.left_cost + here.right_cost <= state->limit)) {
        double size = weighted ? weights[last * width + state->at->n_classes] : state->at->size;
        const fp_grow_job *job = state->tree->job;
        if (is_large_enough(job, here.left_size, here.left_weight) &&
            is_large_enough(job, size - here.left_size, state->at->weight - here.left_weight))
            consider_split(state, here.left_cost + here.right_cost, (uint32_t)bin, missing_left);
    }
    return here;
}

// How much a side's cost rises when `added` rows join a class that has `count` of its `size` rows.
INLINE double rise(const search *state, double cost, int64_t size, int64_t count, int64_t added) {
    const double *terms = state->tree->terms;
    double more = terms[count + added] - terms[count];
    if (!state->tree->job->gini) return terms[size + added] - terms[size] - more;
    return side_cost(true, (double)(size + added), 0, ((double)size - cost) * (double)size + more) - cost;
}

// A sharper bound, for counts. With entropy, or with two classes, a side's cost has positive mixed second
// derivatives in the class counts, so the classes' rises together are at least the sum of each one's alone.
// That is concave in how many of the class's rows between the cuts go left, so it is least with all or none.
INLINE double concave_bound(const search *state, const int32_t *cells, const cut *low, const cut *high,
                            int64_t last) {
    int64_t width = state->at->width, n_left = (int64_t)low->left_size;
    int64_t n_right = state->at->n_rows - (int64_t)high->left_size;
    const int32_t *below = cells + low->bin * width, *up_to = cells + high->bin * width,
                  *all = cells + last * width;
    double bound = low->left_cost + high->right_cost;
    for (int64_t k = 0; k < state->at->n_classes; k++) {
        double left = rise(state, low->left_cost, n_left, below[k], up_to[k] - below[k]);
        double right = rise(state, high->right_cost, n_right, all[k] - up_to[k], up_to[k] - below[k]);
        bound += left < right ? left : right;
    }
    return bound;
}

INLINE void bisect(search *state, const void *cells, int64_t last, bool missing_left, bool weighted,
                   bool coarse) {
    bool concave = coarse || (!weighted && state->at->n_classes <= CONCAVE_CLASSES);
    cut ends[16]; // the upper ends of the ranges still to do: one for each halving of MAX_BINS
    cut low = try_cut(state, cells, 0, last, missing_left, weighted);
    ends[0] = (cut){.bin = last, .left_size = state->at->size};
    for (int top = 0; top >= 0;) {
        const cut *high = &ends[top];
        double bound = low.left_cost + high->right_cost;
        bool open = (coarse | (high->bin - low.bin > 1)) & (high->left_size - low.left_size > 1) &
                    (bound <= state->limit);
        if (open && concave) open = (bound = concave_bound(state, cells, &low, high, last)) <= state->limit;
        if (open && high->bin - low.bin > 1) {
            ends[++top] = try_cut(state, cells, (low.bin + high->bin) / 2, last, missing_left, weighted);
            continue;
        }
        if (coarse && open && is_wide_bin(state->source, high->bin)) {
            if (bound < state->floor) state->floor = bound;
            if (state->marks) state->marks[high->bin] = true;
        }
        low = ends[top--];
    }
}

INLINE double size_up_to(const search *state, const void *cells, int64_t bin, bool weighted) {
    int64_t first = bin * state->at->width, n_classes = state->at->n_classes;
    if (weighted) return cell(cells, first + n_classes, true);
    int64_t size = 0;
    for (int64_t k = 0; k < n_classes; k++) size += ((const int32_t *)cells)[first + k];
    return (double)size;
}

// Whether one value has all the rows. Its bin can only be the first with a row of slot 0: a binary search.
INLINE bool is_constant(const search *state, const void *cells, int64_t last, bool weighted) {
    int64_t bin = 0;
    for (int64_t n = last + 1; n > 1; n -= n / 2)
        bin += cell(cells, (bin + n / 2 - 1) * state->at->width, weighted) > 0 ? 0 : n / 2;
    if (state->source->edges && is_wide_bin(state->source, bin)) return false;
    return size_up_to(state, cells, bin, weighted) == size_up_to(state, cells, last, weighted) &&
           (bin == 0 || size_up_to(state, cells, bin - 1, weighted) == 0);
}

INLINE bool scan(search *state, void *cells, bool weighted, bool coarse) {
    int64_t last = state->source->n_bins - 1, width = state->at->width;
    accumulate(cells, last + 1, width, weighted);
    if (is_constant(state, cells, last, weighted)) return false;
    bisect(state, cells, last, false, weighted, coarse);
    if (state->source->missing_bin == last &&
        size_up_to(state, cells, last - 1, weighted) < size_up_to(state, cells, last, weighted)) {
        move_missing_left(cells, last, width, weighted);
        bisect(state, cells, last - 1, true, weighted, coarse);
    }
    return true;
}

bool fp_scan_histogram(search *state, void *cells) {
    if (state->source->edges) return scan(state, cells, false, true);
    return state->tree->weights ? scan(state, cells, true, false) : scan(state, cells, false, false);
}
