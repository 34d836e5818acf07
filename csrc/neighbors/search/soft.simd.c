// The batched scan behind soft-kNN's sums: sets each leaf's radius from the budget in soft.h, hands the
// surviving rows to soft_terms.simd.c, and at the end joins the estimated and the exact sums.
#include "neighbors/search/soft.h"

static void allocate_scratch(soft_scan *s, arena *from, const fp_soft_job *job) {
    allocate_scan(&s->scan, from, &job->search);
    s->job = job;
    s->n_vectors = count_slots(&job->search) / LANES;
    s->lowest = arena_take(from, s->n_vectors, sizeof(vreal));
    s->estimated = arena_take(from, job->n_classes * s->n_vectors, sizeof(estimated_sums));
    s->exact = arena_take(from, job->n_classes * job->search.batch, sizeof(exact_sum));
    s->has_exact = arena_take(from, job->n_classes * job->search.batch, sizeof(bool));
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    soft_scan *s = state;
    const fp_soft_job *job = s->job;
    if (s->leaf != leaf) s->skip_gap = (real)log((double)job->class_sizes[leaf] / (SKIP_SHARE * TOLERANCE));
    s->leaf = leaf;
    // Classes that share a leaf have no other, so none has a term yet, and all have the first one's anchor.
    int64_t label = job->labels[s->scan.estimator.leaf_rows[0]];
    float radii[QUERY_BLOCK];
    for (int64_t at = 0; at < QUERY_BLOCK; at += LANES) {
        int64_t vector = (slot + at) / LANES;
        vreal limit = anchor_of(s, sums_of(s, vector, label), vector) + s->skip_gap;
        vreal radius = v_sqrt(limit) * s->radius_scale;
        for (int lane = 0; lane < LANES; lane++) radii[at + lane] = (float)radius[lane];
    }
    survivors rows;
    filter_leaf(bounds_at(&s->scan, slot), leaf, radii, &rows);
    if (s->scan.batch.size <= 2 && job->search.rows.matrix.n_columns > 64 &&
        !s->scan.estimator.has_approx_rdists) {
        // A tile would be mostly empty lanes.
        for (int i = 0; i < rows.count; i++)
            add_exact_terms(s, slot, rows.lanes[i], s->scan.estimator.leaf_rows[rows.members[i]]);
    } else if (rows.count) {
        estimate_survivors(&s->scan.estimator, slot, &rows, add_estimates, s);
    }
}

static void start_sums(soft_scan *s) {
    const fp_soft_job *job = s->job;
    double digits = -log(job->floor); // L in soft.h
    double floor = fmin(job->floor * fmax(fmax(1, digits), 10 * (digits - 4)), 1 / (double)job->n_classes);
    s->floor_gap = job->floor > 0 ? (real)-log(floor) : INFINITY;
    s->trust_gap = (real)log((double)job->search.rows.matrix.n_rows) + 3;
    // As in rdist_to_radius. The absolute terms may be scaled by the root of the limit, which is above 1.
    double bandwidth = job->bandwidth + (has_unit_rows(job->search.rows.metric) ? 0x1p-44 : 0);
    s->radius_scale = (real)(bandwidth * job->search.transform.scale * (1 + 0x1p-20) + 0x1p-60);
    s->leaf = -1;
    for (int64_t i = 0; i < s->n_vectors; i++) s->lowest[i] = v_splat(INFINITY);
    for (int64_t i = 0; i < job->n_classes * s->n_vectors; i++)
        s->estimated[i] = (estimated_sums){.lowest = v_splat(INFINITY), .reference = v_splat(REAL_MAX)};
    memset(s->has_exact, 0, (size_t)(job->n_classes * s->scan.batch.size));
}

static double log_add(double a, double b) {
    double larger = a > b ? a : b, smaller = a > b ? b : a;
    return !(smaller > larger - 40) ? larger : larger + log1p(exp(smaller - larger));
}

INLINE int64_t output_of(const soft_scan *s, int64_t slot) {
    return s->scan.batch.part * s->job->search.queries.matrix.n_rows + query_in(&s->scan.batch, slot);
}

static void report_estimated(const soft_scan *s, int64_t vector) {
    const fp_soft_job *job = s->job;
    int64_t count = min_i64(LANES, s->scan.batch.size - vector * LANES);
    double *out[LANES];
    for (int lane = 0; lane < count; lane++)
        out[lane] = job->log_sums + output_of(s, vector * LANES + lane) * job->n_classes;
    for (int64_t label = 0; label < job->n_classes; label++) {
        const estimated_sums *class = sums_of(s, vector, label);
        vreal sums = {0};
        for (int lane = 0; lane < LANES; lane++) sums[lane] = (real)class->sums[lane];
        // The exponent's part of the log is too large to round to `real`. A sum is 0, or at least about 1.
        vint exponents = ((vint)sums >> MANTISSA_BITS) - EXPONENT_BIAS;
        vreal logs = v_log(v_keep(sums > 0, (vreal)((vuint)sums - ((vuint)exponents << MANTISSA_BITS))));
        for (int lane = 0; lane < count; lane++)
            out[lane][label] =
                (double)exponents[lane] * 0.6931471805599453 + logs[lane] - class->reference[lane];
    }
}

// Adds the exact sums to what report_estimated wrote, and chooses the query's shift.
static void report_exact(const soft_scan *s, int64_t slot) {
    const fp_soft_job *job = s->job;
    const exact_sum *exact = s->exact + slot * job->n_classes;
    const bool *has_exact = s->has_exact + slot * job->n_classes;
    double *out = job->log_sums + output_of(s, slot) * job->n_classes;
    double shift = INFINITY, sharpness = 1 / (job->bandwidth * job->bandwidth);
    // Moderate energies need no shift. The nearest term may be an estimate, and all the exact ones far above.
    double lowest = s->lowest[slot / LANES][slot % LANES];
    for (int64_t label = 0; label < job->n_classes && !(lowest < 1e4); label++)
        if (has_exact[label] && exact[label].square < shift) shift = exact[label].square;
    shift = shift == INFINITY ? 0 : fmin(shift, lowest / sharpness);
    job->shifts[output_of(s, slot)] = shift;
    for (int64_t label = 0; label < job->n_classes; label++) {
        if (shift && out[label] > -INFINITY) out[label] += shift * sharpness;
        if (!has_exact[label]) continue;
        double energy = (exact[label].square - shift) * sharpness + exact[label].cost;
        out[label] = log_add(out[label], log(exact[label].sum) - energy);
    }
}

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const fp_soft_job *job = context;
    soft_scan s;
    allocate_scratch(&s, &(arena){.block = scratch}, job);
    start_scan(&s.scan, &job->search, task, 1 / job->bandwidth);
    start_sums(&s);
    TRY(run_scan(&s.scan, visit, &s));
    for (int64_t slot = 0; slot < s.scan.batch.size; slot++) {
        if (slot % LANES == 0) report_estimated(&s, slot / LANES);
        report_exact(&s, slot);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_soft_sums)(const fp_soft_job *job) {
    arena sizing = {0};
    allocate_scratch(&(soft_scan){0}, &sizing, job);
    return fp_parallel_for(count_batches(&job->search), sizing.used, scan_batch, job);
}
