// Adds the rows of a leaf to their classes' sums: as estimates where soft.h allows, and otherwise exactly.
#include "neighbors/search/soft.h"

// How far an energy may fall below a class's reference before the reference follows it. A longer lag rescales
// the sum, and so rounds it, less often.
#define REFERENCE_LAG 16
// One term may use at most 1 / SPARE_PARTS of its class's unspent error budget (soft.h, kind 3), so that
// early terms leave some for later ones. The value decides how many terms are exact, and not the bound.
#define SPARE_PARTS 48

// The estimates for one class.
typedef struct {
    int64_t slot;
    int count;
    const uint8_t *members;
    vreal *values, *error_bounds;
} terms;

// Adds `row` exactly for the queries in `lanes`. Invariant: `sum` is the sum of exp(E0 - E), where E0 is the
// lowest energy so far. E0 is kept as (square, cost), so that a large cost loses no digits.
void add_exact_terms(soft_scan *s, int64_t first_slot, lane_set lanes, int64_t row) {
    const fp_soft_job *job = s->job;
    double cost = job->costs ? job->costs[row] : 0, sharpness = 1 / (job->bandwidth * job->bandwidth);
    for (; lanes; lanes &= lanes - 1) {
        int64_t slot = first_slot + __builtin_ctz(lanes);
        int64_t query = query_in(&s->scan.batch, slot);
        if (row == job->first_own + query) continue;
        double square = s->scan.rdist(&job->search, query, row);
        if (is_l1(job->search.rows.metric)) square *= square;
        if (square + cost == INFINITY) continue;
        int64_t at = slot * job->n_classes + job->labels[row];
        exact_sum *exact = &s->exact[at];
        if (!s->has_exact[at]) {
            *exact = (exact_sum){square, cost, 1};
            s->has_exact[at] = true;
            continue;
        }
        double gap = (square - exact->square) * sharpness + (cost - exact->cost);
        if (gap < 0)
            *exact = (exact_sum){square, cost, exact->sum * exp(gap) + 1};
        else
            exact->sum += exp(-gap);
    }
}

// A NaN error bound sends a query's own row to add_exact_terms, which leaves it out.
static void hide_own_rows(const soft_scan *s, estimates *some) {
    for (int lane = 0; lane < LANES; lane++) {
        int64_t own = s->job->first_own + query_in(&s->scan.batch, some->slot + lane);
        for (int i = 0; i < some->count; i++)
            if (s->scan.estimator.leaf_rows[some->members[i]] == own) some->error_bounds[i][lane] = NAN;
    }
}

// Turns estimates v +- e, in units of the bandwidth, into energies. Under L1, v is squared, with the error
// e (2 |v| + e). 4 u cost covers rounding the cost and adding it, for the unit roundoff u.
// Returns an upper bound on the lowest energy.
INLINE vreal find_energies(const soft_scan *s, terms some, vreal *largest_error_bound, bool l1) {
    const double *costs = s->job->costs;
    vreal lowest = v_splat(INFINITY), largest = v_splat(0), all = v_splat(0);
    for (int i = 0; i < some.count; i++) {
        vreal energy = some.values[i], error_bound = some.error_bounds[i];
        if (l1)
            error_bound = v_keep(error_bound != 0, error_bound * (2 * v_abs(energy) + error_bound)),
            energy *= energy;
        if (costs) {
            real cost = (real)costs[s->scan.estimator.leaf_rows[some.members[i]]];
            energy += cost, error_bound += 4 * UNIT_ROUNDOFF * cost;
        }
        if (l1 || costs) some.values[i] = energy, some.error_bounds[i] = error_bound;
        lowest = v_min(energy + error_bound, lowest);
        largest = v_max(error_bound, largest);
        all += error_bound;
    }
    *largest_error_bound = largest + 0 * all; // NaN if any was
    return lowest;
}

// Running log-sum-exp: sums = sums * exp(reference - old reference) + sum of exp(reference - energy).
// `least` is the lowest of the energies, to within a trusted error bound.
static void add_estimated_terms(estimated_sums *class, const vreal *energies, int count, vreal least) {
    vreal reference = v_select(least < class->reference - REFERENCE_LAG, least, class->reference);
    vreal shrink = v_exp(reference - class->reference), sum = v_splat(0);
#pragma GCC unroll 2
    for (int i = 0; i < count; i++) {
        vreal power, mantissa = v_quick_exp(v_exp_clamp(reference - energies[i]), &power);
        sum = v_fma(mantissa, power, sum);
    }
    for (int lane = 0; lane < LANES; lane++) class->sums[lane] = class->sums[lane] * shrink[lane] + sum[lane];
    class->reference = reference;
}

// Sorts terms into the kinds of soft.h. Those skipped or computed exactly get an energy of infinity, and the
// trusted and tolerated ones keep theirs. Returns the lowest of these.
static vreal classify_terms(soft_scan *s, estimated_sums *class, terms some) {
    int64_t vector = some.slot / LANES;
    vint present = v_first_lanes(min_i64(LANES, s->scan.batch.size - some.slot));
    vreal anchor = anchor_of(s, class, vector), limit = anchor + s->skip_gap,
          trust_from = s->lowest[vector] + s->trust_gap;
    // `spent` is relative to the anchor's term, so it shrinks by exp(anchor - old anchor) as that term grows.
    vreal spent = class->spent * v_exp(v_min(anchor - class->anchor, v_splat(0))), least = v_splat(INFINITY);
    for (int i = 0; i < some.count; i++) {
        vreal energy = some.values[i], low = energy - some.error_bounds[i];
        // The part of the error bound above what soft.h trusts (kind 2). A NaN fails every test: it is exact.
        vreal excess =
            some.error_bounds[i] - v_max(low - trust_from, v_splat(1)) * (real)(TRUST_SHARE * TOLERANCE);
        vint needed = present & ~(low > limit), unsure = needed & ~(excess <= 0);
        if (v_any(unsure)) {
            // For e < 0.01, exp(e) - 1 <= 1.01 e, so the untrusted relative error is at most
            // excess + 0.01 e. The term is at most exp(anchor - low) times the anchor's.
            vreal charge =
                (excess + (real)0.01 * some.error_bounds[i]) * v_exp(v_min(v_splat(1), anchor - low));
            vint affordable = unsure & (some.error_bounds[i] < (real)0.01) & (low > anchor) &
                              (SPARE_PARTS * charge <= (real)(SPARE_SHARE * TOLERANCE) - spent);
            spent += v_keep(affordable, charge);
            unsure &= ~affordable;
            add_exact_terms(s, some.slot, v_mask_bits(unsure), s->scan.estimator.leaf_rows[some.members[i]]);
        }
        some.values[i] = v_select(needed & ~unsure, energy, v_splat(INFINITY));
        least = v_min(some.values[i], least);
    }
    class->anchor = anchor, class->spent = spent;
    return least;
}

INLINE void add_to_class(soft_scan *s, int64_t label, terms some) {
    int64_t vector = some.slot / LANES;
    estimated_sums *class = sums_of(s, vector, label);
    vreal largest_error_bound, least = is_l1(s->job->search.rows.metric)
                                           ? find_energies(s, some, &largest_error_bound, true)
                                           : find_energies(s, some, &largest_error_bound, false);
    class->lowest = v_min(least, class->lowest);
    s->lowest[vector] = v_min(least, s->lowest[vector]);
    if (v_any(~(largest_error_bound <= (real)(TRUST_SHARE * TOLERANCE))))
        least = classify_terms(s, class, some);
    add_estimated_terms(class, some.values, some.count, least);
}

// Calls add_to_class for each run of equal labels. A class's rows are consecutive in a leaf, so a run with
// the last member's label reaches the end.
void add_estimates(void *state, estimates *some) {
    soft_scan *s = state;
    const int32_t *labels = s->job->labels, *rows = s->scan.estimator.leaf_rows;
    if (s->job->first_own < s->job->search.rows.matrix.n_rows) hide_own_rows(s, some);
    int32_t last = labels[rows[some->members[some->count - 1]]];
    for (int from = 0, to; from < some->count; from = to) {
        int32_t label = labels[rows[some->members[from]]];
        for (to = label == last ? some->count : from + 1;
             to < some->count && labels[rows[some->members[to]]] == label;)
            to++;
        add_to_class(s, label,
                     (terms){some->slot, to - from, some->members + from, some->values + from,
                             some->error_bounds + from});
    }
}
