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
#include "neighbors/sweep.h"
#include "simd/exp_log.h"

#define TOLERANCE BY_TYPE(1e-4, 1e-9)
#define SKIP_SHARE 0.03
#define TRUST_SHARE 0.55
#define SPARE_SHARE 0.025
// How far an energy may fall below a class's reference before the reference follows it.
#define REFERENCE_LAG 16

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
    estimated_sums *estimated; // (classes, vectors)
    exact_sum *exact;          // (slots, classes)
    int64_t n_vectors, label;  // of the leaf at hand
    real floor_gap, skip_gap, trust_gap, radius_scale;
} soft_sweep;

static void carve(soft_sweep *s, arena *from, const fp_soft_job *job) {
    carve_sweep(&s->sweep, from, &job->search);
    s->job = job;
    s->n_vectors = count_slots(&job->search) / LANES;
    s->lowest = arena_take(from, s->n_vectors, sizeof(vreal));
    s->estimated = arena_take(from, job->n_classes * s->n_vectors, sizeof(estimated_sums));
    s->exact = arena_take(from, job->n_classes * job->search.batch, sizeof(exact_sum));
}

static void add_exact_terms(soft_sweep *s, int64_t first_slot, lane_set lanes, int64_t row) {
    const fp_soft_job *job = s->job;
    double cost = job->costs ? job->costs[row] : 0, sharpness = 1 / (job->bandwidth * job->bandwidth);
    for (; lanes; lanes &= lanes - 1) {
        int64_t slot = first_slot + __builtin_ctz(lanes);
        exact_sum *exact = &s->exact[slot * job->n_classes + s->label];
        int64_t query = query_in(&s->sweep.batch, slot);
        if (row == job->first_own + query) continue;
        double square = s->sweep.key(&job->search, query, row);
        if (job->search.rows.metric == FP_MANHATTAN) square *= square;
        if (square + cost == INFINITY) continue;
        double gap = (square - exact->square) * sharpness + (cost - exact->cost);
        if (gap < 0)
            *exact = (exact_sum){square, cost, exact->sum * exp(gap) + 1};
        else
            exact->sum += exp(-gap);
    }
}

// The energy of the term against which a class's small terms are judged.
INLINE vreal anchor_of(const soft_sweep *s, const estimated_sums *class, int64_t vector) {
    return v_min(class->lowest, s->lowest[vector] + s->floor_gap) * (1 + 8 * UNIT_ROUNDOFF);
}

// A NaN estimate sends a query's own row to add_exact_terms, which leaves it out.
static void hide_own_rows(const soft_sweep *s, estimates *some) {
    for (int lane = 0; lane < LANES; lane++) {
        int64_t own = s->job->first_own + query_in(&s->sweep.batch, some->slot + lane);
        for (int i = 0; i < some->count; i++)
            if (s->sweep.estimator.leaf_rows[some->members[i]] == own) some->values[i][lane] = NAN;
    }
}

// Turns estimates of keys into energies and their doubts. Returns an upper bound on the lowest energy.
INLINE vreal find_energies(const soft_sweep *s, estimates *some, vreal *doubts, vreal *largest_doubt,
                           bool manhattan) {
    const estimator *e = &s->sweep.estimator;
    const double *costs = s->job->costs;
    vreal lowest = v_splat(INFINITY), largest = v_splat(0), all = v_splat(0);
    for (int i = 0, count = some->count; i < count; i++) {
        vreal energy = some->values[i], doubt = doubts_of(e, some, i);
        if (manhattan) doubt *= 2 * v_abs(energy) + doubt, energy *= energy;
        if (costs) {
            real cost = (real)costs[e->leaf_rows[some->members[i]]];
            energy += cost, doubt += 4 * UNIT_ROUNDOFF * cost;
        }
        some->values[i] = energy, doubts[i] = doubt;
        lowest = v_min(energy + doubt, lowest);
        largest = v_max(doubt, largest);
        all += energy + doubt;
    }
    *largest_doubt = largest + 0 * all; // NaN if anything was
    return lowest;
}

// `least` is the lowest of the energies, to within a trusted doubt.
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

// Computes the terms that cannot be estimated, and leaves the energies of the others. Returns their minimum.
static vreal sort_out_terms(soft_sweep *s, estimated_sums *class, estimates *some, const vreal *doubts) {
    int64_t vector = some->slot / LANES;
    vint present = v_first_lanes(min_i64(LANES, s->sweep.batch.size - some->slot));
    vreal anchor = anchor_of(s, class, vector), limit = anchor + s->skip_gap,
          trust_from = s->lowest[vector] + s->trust_gap;
    vreal spent = class->spent * v_exp(v_min(anchor - class->anchor, v_splat(0))), least = v_splat(INFINITY);
    for (int i = 0; i < some->count; i++) {
        vreal energy = some->values[i], low = energy - doubts[i];
        vreal excess = doubts[i] - v_max(low - trust_from, v_splat(1)) * (real)(TRUST_SHARE * TOLERANCE);
        vint needed = present & ~(low > limit), unsure = needed & ~((excess <= 0) & (energy == energy));
        if (v_any(unsure)) {
            // Below 0.01, a doubt in the energy is a relative error of the term to within 1%. No term may
            // take more than a small part of what is left, since most are still to come.
            vreal cost = (excess + (real)0.01 * doubts[i]) * v_exp(v_min(v_splat(1), anchor - low));
            vint affordable = unsure & (doubts[i] < (real)0.01) & (low > anchor) &
                              (48 * cost <= (real)(SPARE_SHARE * TOLERANCE) - spent);
            spent += v_keep(affordable, cost);
            unsure &= ~affordable;
            add_exact_terms(s, some->slot, v_mask_bits(unsure),
                            s->sweep.estimator.leaf_rows[some->members[i]]);
        }
        some->values[i] = v_select(needed & ~unsure, energy, v_splat(INFINITY));
        least = v_min(some->values[i], least);
    }
    class->anchor = anchor, class->spent = spent;
    return least;
}

static void add_estimates(void *state, estimates *some) {
    soft_sweep *s = state;
    const fp_soft_job *job = s->job;
    int64_t vector = some->slot / LANES;
    estimated_sums *class = &s->estimated[s->label * s->n_vectors + vector];
    vreal doubts[FP_SWEEP_LEAF], largest_doubt;
    if (job->first_own < job->search.rows.n) hide_own_rows(s, some);
    vreal least = job->search.rows.metric == FP_MANHATTAN
                      ? find_energies(s, some, doubts, &largest_doubt, true)
                      : find_energies(s, some, doubts, &largest_doubt, false);
    class->lowest = v_min(least, class->lowest);
    s->lowest[vector] = v_min(least, s->lowest[vector]);
    if (v_any(~(largest_doubt <= (real)(TRUST_SHARE * TOLERANCE))))
        least = sort_out_terms(s, class, some, doubts);
    add_estimated_terms(class, some->values, some->count, least);
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    soft_sweep *s = state;
    const fp_soft_job *job = s->job;
    if (s->label != job->leaf_labels[leaf]) {
        s->label = job->leaf_labels[leaf];
        s->skip_gap = (real)log((double)job->class_sizes[s->label] / (SKIP_SHARE * TOLERANCE));
    }
    float radii[PACKET];
    for (int64_t at = 0; at < PACKET; at += LANES) {
        int64_t vector = (slot + at) / LANES;
        vreal limit = anchor_of(s, &s->estimated[s->label * s->n_vectors + vector], vector) + s->skip_gap;
        vreal radius = v_sqrt(limit) * s->radius_scale;
        for (int lane = 0; lane < LANES; lane++) radii[at + lane] = (float)radius[lane];
    }
    survivors rows;
    filter_leaf(bounds_at(&s->sweep, slot), leaf, radii, &rows);
    if (s->sweep.batch.size <= 2 && job->search.rows.d > 64) {
        // A tile would be mostly empty lanes.
        for (int i = 0; i < rows.count; i++)
            add_exact_terms(s, slot, rows.lanes[i], s->sweep.estimator.leaf_rows[rows.members[i]]);
    } else if (rows.count) {
        estimate_survivors(&s->sweep.estimator, slot, &rows, add_estimates, s);
    }
}

static void start_sums(soft_sweep *s) {
    const fp_soft_job *job = s->job;
    double digits = -log(job->floor);
    double floor = fmin(job->floor * fmax(fmax(1, digits), 10 * (digits - 4)), 1 / (double)job->n_classes);
    s->floor_gap = job->floor > 0 ? (real)-log(floor) : INFINITY;
    s->trust_gap = (real)log((double)job->search.rows.n) + 3;
    // As in key_to_radius. The absolute terms may be scaled by the root of the limit, which is above 1.
    double bandwidth = job->bandwidth + (job->search.rows.metric == FP_COSINE ? 0x1p-44 : 0);
    s->radius_scale = (real)(bandwidth * job->search.frame.scale * (1 + 0x1p-20) + 0x1p-60);
    s->label = -1;
    for (int64_t i = 0; i < s->n_vectors; i++) s->lowest[i] = v_splat(INFINITY);
    for (int64_t i = 0; i < job->n_classes * s->n_vectors; i++)
        s->estimated[i] = (estimated_sums){.lowest = v_splat(INFINITY), .reference = v_splat(REAL_MAX)};
    for (int64_t i = 0; i < job->n_classes * s->sweep.batch.size; i++)
        s->exact[i] = (exact_sum){.square = INFINITY};
}

static double log_add(double a, double b) {
    double larger = a > b ? a : b, smaller = a > b ? b : a;
    return !(smaller > larger - 40) ? larger : larger + log1p(exp(smaller - larger));
}

// log(sum * exp(-energy))
static double log_of(double sum, double energy) { return sum > 0 ? log(sum) - energy : -INFINITY; }

static void report(const soft_sweep *s, int64_t slot) {
    const fp_soft_job *job = s->job;
    const exact_sum *exact = s->exact + slot * job->n_classes;
    int64_t at = s->sweep.batch.part * job->search.queries.n + query_in(&s->sweep.batch, slot);
    double shift = INFINITY, sharpness = 1 / (job->bandwidth * job->bandwidth);
    for (int64_t label = 0; label < job->n_classes; label++)
        shift = exact[label].square < shift ? exact[label].square : shift;
    // Estimates are trusted only at moderate energies, which need no shift, or far above an exact term.
    if (shift == INFINITY || s->lowest[slot / LANES][slot % LANES] < 1e4) shift = 0;
    job->shifts[at] = shift;
    for (int64_t label = 0; label < job->n_classes; label++) {
        const estimated_sums *class = &s->estimated[label * s->n_vectors + slot / LANES];
        double estimated_energy = class->reference[slot % LANES] - shift * sharpness;
        double exact_energy = (exact[label].square - shift) * sharpness + exact[label].cost;
        job->log_sums[at * job->n_classes + label] = log_add(
            log_of(class->sums[slot % LANES], estimated_energy), log_of(exact[label].sum, exact_energy));
    }
}

static fp_status sweep_batch(const void *context, int64_t task, void *scratch) {
    const fp_soft_job *job = context;
    soft_sweep s;
    carve(&s, &(arena){.block = scratch}, job);
    start_sweep(&s.sweep, &job->search, task, 1 / job->bandwidth);
    start_sums(&s);
    TRY(run_sweep(&s.sweep, visit, &s));
    for (int64_t slot = 0; slot < s.sweep.batch.size; slot++) report(&s, slot);
    return FP_OK;
}

fp_status FP_VARIANT(fp_soft_sums)(const fp_soft_job *job) {
    arena sizing = {0};
    carve(&(soft_sweep){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, sweep_batch, job);
}
