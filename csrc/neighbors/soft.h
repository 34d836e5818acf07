// Soft-kNN: for each class, the sum S_c of exp(-energy) over its rows, by a sweep. With S the sum of all S_c
// and p = S_c / S + floor, log p must be within TOLERANCE * max(1, |log p|). Each term is skipped, estimated
// or exact.
//
// Skipped: a term below SKIP_SHARE * TOLERANCE / (size of its class) times its class's *anchor*. That is the
// class's largest term or, if larger, min(F, 1 / classes) times the largest of all. Together these change log
// p by at most SKIP_SHARE of its allowance through S_c, and twice that through S. With L = |log floor|, F may
// be floor * max(1, L), and also 10 floor (L - 4): for S_c / S up to 20 floor, the floor itself brings the
// allowance floor * (L - 4.05), and from there on, the skip and spare shares of the class's own allowance
// cover it.
//
// Estimated: a term whose doubt is at most a * max(1, gap - log n - 3), where a = TRUST_SHARE * TOLERANCE and
// gap is its energy above the lowest. Terms more than log n + 3 + t below S_c make up under exp(-3 - t) of
// it, so S_c is off by at most a * (max(1, |log p|) + 0.05), relatively. The errors of S_c and S partly
// cancel in log p, leaving (1 - p) times their sum: at most 1.35 a * max(1, |log p|), at p = 1 / e.
//
// Also estimated: terms too small for their doubt to matter, as long as the doubts that they add stay below
// SPARE_SHARE * TOLERANCE times the anchor. This costs log p up to three times its share.
//
// Summing a leaf's terms, and their exp, cost under 160 units of roundoff: 0.12 of the float32 tolerance in
// log p. Skipping only lowers sums, so its two errors do not add: 0.06 + 0.74 + 0.075 + 0.12 < 1.
#pragma once

#include "neighbors/sweep.h"
#include "simd/exp_log.h"

#define TOLERANCE BY_TYPE(1e-4, 1e-9)
#define SKIP_SHARE 0.03
#define TRUST_SHARE 0.55
#define SPARE_SHARE 0.025

// One class and one vector of queries. The estimated terms add up to sums * exp(-reference).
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

typedef struct {
    sweep sweep;
    const fp_soft_job *job;
    vreal *lowest;             // over all classes, for each vector of queries
    estimated_sums *estimated; // (vectors, classes)
    exact_sum *exact;          // (slots, classes), but only where `has_exact`
    bool *has_exact;
    int64_t n_vectors, leaf;
    real floor_gap, skip_gap, trust_gap, radius_scale;
} soft_sweep;

INLINE estimated_sums *sums_of(const soft_sweep *s, int64_t vector, int64_t label) {
    return &s->estimated[vector * s->job->n_classes + label];
}

// The energy of the term against which a class's small terms are judged.
INLINE vreal anchor_of(const soft_sweep *s, const estimated_sums *class, int64_t vector) {
    return v_min(class->lowest, s->lowest[vector] + s->floor_gap) * (1 + 8 * UNIT_ROUNDOFF);
}

#define add_exact_terms FP_VARIANT(fp_add_exact_terms)
void add_exact_terms(soft_sweep *s, int64_t first_slot, lane_set lanes, int64_t row);

// Takes a soft_sweep, for estimate_survivors.
#define add_estimates FP_VARIANT(fp_add_estimates)
void add_estimates(void *state, estimates *some);
