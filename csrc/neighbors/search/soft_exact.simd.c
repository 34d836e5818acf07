// The exact terms of soft sums, and how they join the estimated ones.
#include "neighbors/search/soft.h"

// Invariant: `sum` is the sum of exp(E0 - E), where E0 is the lowest energy so far. E0 is kept as (square,
// cost), so that a large cost loses no digits.
void add_exact_term(const fp_soft_job *job, rdist_function *rdist, exact_sums to, int64_t query,
                    int64_t row) {
    if (row == job->first_own + query || !is_allowed(&job->search, row)) return;
    double square = rdist(&job->search, query, row), cost = job->costs ? job->costs[row] : 0;
    if (is_l1(job->search.rows.metric)) square *= square;
    if (square + cost == INFINITY) return;
    exact_sum *exact = &to.sums[job->labels[row]];
    if (!to.is_set[job->labels[row]]) {
        *exact = (exact_sum){square, cost, 1};
        to.is_set[job->labels[row]] = true;
        return;
    }
    double gap = (square - exact->square) * sharpness_of(job) + (cost - exact->cost);
    if (gap < 0)
        *exact = (exact_sum){square, cost, exact->sum * exp(gap) + 1};
    else
        exact->sum += exp(-gap);
}

static double log_add(double a, double b) {
    double larger = a > b ? a : b, smaller = a > b ? b : a;
    return !(smaller > larger - 40) ? larger : larger + log1p(exp(smaller - larger));
}

double join_exact_sums(const fp_soft_job *job, exact_sums exact, double lowest, double *log_sums) {
    double shift = INFINITY, sharpness = sharpness_of(job);
    // Moderate energies need no shift. The nearest term may be an estimate, and all the exact ones far above.
    for (int64_t label = 0; label < job->n_classes && !(lowest < 1e4); label++)
        if (exact.is_set[label] && exact.sums[label].square < shift) shift = exact.sums[label].square;
    shift = shift == INFINITY ? 0 : fmin(shift, lowest / sharpness);
    for (int64_t label = 0; label < job->n_classes && shift; label++)
        if (log_sums[label] > -INFINITY) log_sums[label] += shift * sharpness;
    for (int64_t label = 0; label < job->n_classes; label++) {
        if (!exact.is_set[label]) continue;
        exact_sum sum = exact.sums[label];
        double energy = (sum.square - shift) * sharpness + sum.cost;
        log_sums[label] = log_add(log_sums[label], log(sum.sum) - energy);
    }
    return shift;
}
