// Soft-kNN sums: their error budget, which soft_brute_force.simd.c keeps too, and the state that the batched
// scan (soft.simd.c) shares with its terms (soft_terms.simd.c).
//
// For one query, each of the n rows has the energy d^2 / bandwidth^2 + cost, and the term exp(-energy). S_c
// is the sum of the terms of class c, S the sum of all, and p = S_c / S + floor. The promise is
//
//     |error of log p| <= TOLERANCE * max(1, |log p|), the allowance.
//
// An exact term needs a float64 distance, so three kinds of term go without, each for a share of the
// allowance. Smallness is judged against a class's anchor: the larger of its own largest term and min(F, 1 /
// classes) times the largest term of all. So the anchors add up to at most 2 S. F, about the floor, lets a
// class that the floor swamps be summed coarsely.
//
// 1. Skipped: a term below SKIP_SHARE * TOLERANCE * anchor / (rows of its class). This sets the radius of the
// scan. A class loses at most SKIP_SHARE * TOLERANCE * anchor, which costs log p one SKIP_SHARE through S_c,
// or two through S. Both sums only fall, so the two errors have opposite signs and do not add.
//
// 2. Trusted: an estimate (estimate.h) whose error bound is at most a * max(1, gap - log n - 3), where a =
// TRUST_SHARE * TOLERANCE and gap is its energy above the lowest. An error in an energy is a relative error
// of its term. Terms more than log n + 3 + t below S_c in log make up under exp(-3 - t) of it, so S_c is off
// by at most a * (max(1, |log p|) + 0.05), relatively. The errors of S_c and S partly cancel in log p,
// leaving (1 - p) times their sum. That is at most 1.35 TRUST_SHARE, at p = 1 / e.
//
// 3. Tolerated: an estimate with a larger error bound, of a term so small that all such errors of its class
// stay below SPARE_SHARE * TOLERANCE * anchor. That costs one SPARE_SHARE through S_c and two through S.
//
// Rounding in exp and in the sum over a leaf is under 160 units of roundoff, or 0.12 of the float32
// allowance.
//
//     in all: 2 * 0.03 + 1.35 * 0.55 + 3 * 0.025 + 0.12 < 1
//
// The choice of F. An error e in S_c / S moves log p by e / p, so it is allowed if e <= TOLERANCE * g(p),
// where g(p) = p * max(1, |log p|) rises with p. With L = |log floor|, F = floor * max(1, L, 10 (L - 4)).
//   - floor * max(1, L) is g(floor), and p >= floor. So an error of TOLERANCE * F is allowed for any p.
//   - 10 floor (L - 4) is safe since kinds 1 and 3 spend under a tenth of TOLERANCE * F. Up to S_c / S = 20
//     floor, the floor's own part of g(p), at least floor * (L - 4.05), covers that. Above it, the skip and
//     spare shares of the class's own allowance do.
#pragma once

#include "neighbors/search/batched_scan.h"
#include "simd/exp_log.h"

#define TOLERANCE BY_TYPE(1e-4, 1e-9)
#define SKIP_SHARE 0.03
#define TRUST_SHARE 0.55
#define SPARE_SHARE 0.025
// How far an energy may fall below a sum's reference before the reference follows it. A longer lag rescales
// the sum, and so rounds it, less often.
#define REFERENCE_LAG 16

INLINE double sharpness_of(const fp_soft_job *job) { return 1 / (job->bandwidth * job->bandwidth); }
INLINE real trust_gap_of(const fp_soft_job *job) {
    return (real)log((double)job->search.rows.matrix.n_rows) + 3;
}

// The largest error bound of kind 2 for an energy of at least `low`. `trust_from` is the lowest energy plus
// trust_gap_of.
INLINE vreal trusted_error(vreal low, vreal trust_from) {
    return v_max(low - trust_from, v_splat(1)) * (real)(TRUST_SHARE * TOLERANCE);
}

// Where energies are large and alike, as in many dimensions without structure, float32 trusts few of the
// terms that count. An exact term costs about as much as 8 estimates in float64, which trusts nearly all. So
// a task that meets too many in the first half of its rows starts again in that type.
INLINE bool needs_float64(const batch *b, int64_t n_exact, int64_t rows_seen) {
    int64_t n = b->search->rows.matrix.n_rows / b->search->n_parts;
    // The nearest rows come first, and have more than their share.
    return FP_BITS == 32 && rows_seen <= n / 2 && 8 * n_exact > b->size * (rows_seen + n / 32);
}

typedef struct {
    const fp_soft_job *job;
    int64_t first, count;
} soft_tasks;
#define IN_FLOAT64(name) FP_EXPAND_(name, FP_TIER, 64)

// The place of a slot's query in `shifts`, and its row of `log_sums`.
INLINE int64_t output_of(const batch *b, int64_t slot) {
    return b->part * b->search->queries.matrix.n_rows + query_in(b, slot);
}

// A running log-sum-exp for one class and one vector of queries.
// The estimated terms add up to sums * exp(-reference).
typedef struct {
    vreal lowest;        // an upper bound on the class's lowest energy
    vreal anchor, spent; // the spare share used so far, in units of the term with the energy `anchor`
    vreal reference;
    double sums[LANES];
} estimated_sums;

// One class and one query. The exact terms add up to `sum` times the largest, which has this square and cost.
// A running log of the sum would round small terms away wherever the cost is large.
typedef struct {
    double square, cost, sum;
} exact_sum;

// One query's, by class. A sum is defined only where `is_set`.
typedef struct {
    exact_sum *sums;
    bool *is_set;
} exact_sums;

// Adds a pair, unless the row is the query's own or is not allowed.
#define add_exact_term FP_VARIANT(fp_add_exact_term)
void add_exact_term(const fp_soft_job *job, rdist_function *rdist, exact_sums to, int64_t query, int64_t row);

// Adds a query's exact sums to the logs of its estimated ones, and returns the shift that it chose for them.
// `lowest` is an upper bound on the query's lowest energy.
#define join_exact_sums FP_VARIANT(fp_join_exact_sums)
double join_exact_sums(const fp_soft_job *job, exact_sums exact, double lowest, double *log_sums);

typedef struct {
    batched_scan scan;
    const fp_soft_job *job;
    vreal *lowest;             // over all classes, for each vector of queries
    estimated_sums *estimated; // (vectors, classes)
    exact_sums exact;          // (slots, classes)
    int64_t n_vectors, n_exact, n_retried, rows_seen;
    int32_t labels[FP_SCAN_LEAF]; // of the leaf's members; only the first if `is_one_class`
    bool is_one_class, is_fetching, is_abandoned;
    real floor_gap;    // -log min(F, 1 / classes)
    real skip_gap;     // a term whose energy is this far above its anchor's is skipped
    real trust_gap;    // log n + 3
    real radius_scale; // from the root of an energy to a radius
} soft_scan;

INLINE estimated_sums *sums_of(const soft_scan *s, int64_t vector, int64_t label) {
    return &s->estimated[vector * s->job->n_classes + label];
}

// The energy of the class's anchor, rounded up.
INLINE vreal anchor_of(const soft_scan *s, const estimated_sums *class, int64_t vector) {
    return v_min(class->lowest, s->lowest[vector] + s->floor_gap) * (1 + 8 * UNIT_ROUNDOFF);
}

INLINE exact_sums exact_of(const soft_scan *s, int64_t slot) {
    return (exact_sums){s->exact.sums + slot * s->job->n_classes, s->exact.is_set + slot * s->job->n_classes};
}

// Takes a soft_scan, for estimate_survivors.
#define add_estimates FP_VARIANT(fp_add_estimates)
void add_estimates(void *state, estimates *some);
