// Adds the rows of a leaf to their classes' sums: as estimates where soft.h allows, and otherwise exactly.
#include "neighbors/bounds/approximate.h"
#include "neighbors/search/soft.h"

// One term may use at most 1 / SPARE_PARTS of its class's unspent error budget (soft.h, kind 3), so that
// early terms leave some for later ones. The value decides how many terms are exact, and not the bound.
#define SPARE_PARTS 48
// So many terms are held to one such share, so that none waits for the last. Together they cannot overspend.
#define TERMS_AT_ONE_SHARE 8
// From this width on, an approximate distance costs much less than an exact term.
#define LEAST_RETRIED_COLUMNS 96

// The estimates for one class.
typedef struct {
    int64_t slot;
    int count;
    const uint8_t *members;
    vreal *values, *error_bounds;
} terms;

// A NaN error bound sends a query's own row to add_exact_term, which leaves it out.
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
    vint lags = least < class->reference - REFERENCE_LAG;
    vreal reference = v_select(lags, least, class->reference), sum = v_splat(0);
    if (v_any(lags)) {
        vreal shrink = v_exp(reference - class->reference);
        for (int lane = 0; lane < LANES; lane++) class->sums[lane] *= shrink[lane];
    }
#pragma GCC unroll 2
    for (int i = 0; i < count; i++) {
        vreal power, mantissa = v_quick_exp(v_exp_clamp(reference - energies[i]), &power);
        sum = v_fma(mantissa, power, sum);
    }
    for (int lane = 0; lane < LANES; lane++) class->sums[lane] += sum[lane];
    class->reference = reference;
}

// At least exp(x) for x <= 0, and at most 7% above it down to x = -40: the chord between two powers of two.
INLINE vreal above_exp(vreal x) {
    vreal exponent = v_max(x, v_splat(-40)) * (real)1.4426950408889634,
          rounder = v_splat(ROUNDER + EXPONENT_BIAS);
    vreal biased = (exponent - (real)0.5) + rounder;
    return (vreal)((vuint)biased << MANTISSA_BITS) * (exponent - (biased - rounder) + (real)1.001);
}

// Sorts terms into the kinds of soft.h. Those skipped or computed exactly get an energy of infinity, and the
// trusted and tolerated ones keep theirs. Returns the lowest of these. With `retries`, a term whose
// approximate distance would be trusted is listed there, and not computed exactly.
static vreal classify_terms(soft_scan *s, estimated_sums *class, terms some, survivors *retries) {
    int64_t vector = some.slot / LANES;
    vint present = v_first_lanes(min_i64(LANES, s->scan.batch.size - some.slot));
    vreal anchor = anchor_of(s, class, vector), limit = anchor + s->skip_gap,
          trust_from = s->lowest[vector] + s->trust_gap;
    // `spent` is relative to the anchor's term, so it shrinks by exp(anchor - old anchor) as that term grows.
    vreal spent = class->spent * v_exp(v_min(anchor - class->anchor, v_splat(0))), least = v_splat(INFINITY);
    vreal share = v_splat(0);
    uint16_t exact_lanes[FP_SCAN_LEAF];
    uint8_t places[FP_SCAN_LEAF];
    vreal lows[FP_SCAN_LEAF];
    int n_exact = 0;
    for (int i = 0; i < some.count; i++) {
        if (i % TERMS_AT_ONE_SHARE == 0)
            share = ((real)(SPARE_SHARE * TOLERANCE) - spent) * ((real)1 / SPARE_PARTS);
        vreal energy = some.values[i], error_bound = some.error_bounds[i], low = energy - error_bound;
        // The part of the error bound above what soft.h trusts (kind 2). A NaN fails every test: it is exact.
        vreal excess = error_bound - trusted_error(low, trust_from);
        vint needed = present & ~(low > limit), unsure = needed & ~(excess <= 0);
        // For e < 0.01, exp(e) - 1 <= 1.01 e, so the untrusted relative error is at most excess + 0.01 e.
        // The term is at most exp(anchor - low) times the anchor's.
        vreal charge = v_fma(error_bound, v_splat((real)0.01), excess) * above_exp(anchor - low);
        vint affordable = unsure & (error_bound < (real)0.01) & (low > anchor) & (charge <= share);
        spent += v_keep(affordable, charge);
        unsure &= ~affordable;
        exact_lanes[n_exact] = (uint16_t)v_mask_bits(unsure), places[n_exact] = (uint8_t)i,
        lows[n_exact] = low;
        n_exact += v_any(unsure);
        some.values[i] = v_select(needed & ~unsure, energy, v_splat(INFINITY));
        least = v_min(some.values[i], least);
    }
    real approx_error = UNIT_ROUNDOFF * (real)(count_roundings(s->job->search.rows.matrix.n_columns) + 1);
    for (int i = 0; i < n_exact; i++) {
        uint8_t member = some.members[places[i]];
        unsigned lanes = exact_lanes[i],
                 retried =
                     retries
                         ? lanes & v_mask_bits(lows[i] * approx_error <= trusted_error(lows[i], trust_from))
                         : 0;
        if (retried) {
            retries->members[retries->count] = member, retries->lanes[retries->count++] = retried;
            s->n_retried += __builtin_popcount(retried);
        }
        for (lanes &= ~retried; lanes; lanes &= lanes - 1) {
            int64_t slot = some.slot + __builtin_ctz(lanes);
            s->n_exact++;
            add_exact_term(s->job, s->scan.rdist, exact_of(s, slot), query_in(&s->scan.batch, slot),
                           s->scan.estimator.leaf_rows[member]);
        }
    }
    class->anchor = anchor, class->spent = spent;
    return least;
}

INLINE void add_to_class(soft_scan *s, int64_t label, terms some, survivors *retries) {
    int64_t vector = some.slot / LANES;
    estimated_sums *class = sums_of(s, vector, label);
    vreal largest_error_bound, least = is_l1(s->job->search.rows.metric)
                                           ? find_energies(s, some, &largest_error_bound, true)
                                           : find_energies(s, some, &largest_error_bound, false);
    class->lowest = v_min(least, class->lowest);
    s->lowest[vector] = v_min(least, s->lowest[vector]);
    if (v_any(~(largest_error_bound <= (real)(TRUST_SHARE * TOLERANCE))))
        least = classify_terms(s, class, some, retries);
    add_estimated_terms(class, some.values, some.count, least);
}

// Calls add_to_class for each run of equal labels. A class's rows are consecutive in a leaf.
static void add_to_classes(soft_scan *s, estimates *some, survivors *retries) {
    if (s->job->first_own < s->job->search.rows.matrix.n_rows) hide_own_rows(s, some);
    for (int from = 0, to; from < some->count; from = to) {
        int32_t label = s->labels[s->is_one_class ? 0 : some->members[from]];
        for (to = s->is_one_class ? some->count : from + 1;
             to < some->count && s->labels[some->members[to]] == label;)
            to++;
        add_to_class(s, label,
                     (terms){some->slot, to - from, some->members + from, some->values + from,
                             some->error_bounds + from},
                     retries);
    }
}

// A tile's error bound grows with the norms, and an approximate distance's only with the distance.
void add_estimates(void *state, estimates *some) {
    soft_scan *s = state;
    const fp_rows *rows = &s->job->search.rows;
    bool may_retry = s->scan.estimator.has_approx_rdists && rows->metric == FP_EUCLIDEAN &&
                     rows->matrix.n_columns >= LEAST_RETRIED_COLUMNS;
    survivors retries;
    retries.count = 0;
    add_to_classes(s, some, may_retry ? &retries : NULL);
    if (!retries.count) return;
    estimate_pairs(&s->scan.estimator, &retries, 0, some);
    add_to_classes(s, some, NULL);
}
