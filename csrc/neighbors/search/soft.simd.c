// The batched scan behind soft-kNN's sums: sets each leaf's radius from the budget in soft.h, hands the
// surviving rows to soft_terms.simd.c, and at the end joins the estimated and the exact sums.
#include "neighbors/search/soft.h"

enum { LONGEST_FETCHED_ROW = 1024 }; // bytes

static void allocate_scratch(soft_scan *s, arena *from, const fp_soft_job *job) {
    allocate_scan(&s->scan, from, &job->search);
    s->job = job;
    s->n_vectors = count_slots(&job->search) / LANES;
    s->lowest = arena_take(from, s->n_vectors, sizeof(vreal));
    s->estimated = arena_take(from, job->n_classes * s->n_vectors, sizeof(estimated_sums));
    s->exact.sums = arena_take(from, job->n_classes * job->search.batch, sizeof(exact_sum));
    s->exact.is_set = arena_take(from, job->n_classes * job->search.batch, sizeof(bool));
}

static void enter_classes(soft_scan *s, int64_t leaf) {
    const estimator *e = &s->scan.estimator;
    const int32_t *labels = s->job->labels;
    s->skip_gap = (real)log((double)s->job->class_sizes[leaf] / (SKIP_SHARE * TOLERANCE));
    s->rows_seen += e->leaf_size;
    s->labels[0] = labels[e->leaf_rows[0]];
    s->is_one_class = s->labels[0] == labels[e->leaf_rows[e->leaf_size - 1]];
    for (int i = 1; i < e->leaf_size && !s->is_one_class; i++) s->labels[i] = labels[e->leaf_rows[i]];
}

// A leaf's rows are scattered in memory, and a tile on short ones ends before the next tile's have arrived.
// So each query block fetches its share of the next leaf. GCC drops a call that only prefetches: it must be
// inline.
INLINE void fetch_next_leaf(const soft_scan *s, int64_t slot) {
    const fp_search *search = &s->job->search;
    const int32_t *starts = search->leaves.starts + s->scan.next_leaf,
                  *rows = search->leaves.order + starts[0];
    int64_t size = starts[1] - starts[0], bytes = row_bytes(&search->rows), n_slots = s->scan.batch.size,
            end = size * min_i64(slot + QUERY_BLOCK, n_slots) / n_slots;
    __builtin_prefetch(s->job->labels + rows[slot ? size - 1 : 0]);
    for (int64_t i = size * slot / n_slots; i < end && bytes <= LONGEST_FETCHED_ROW; i++) {
        const char *row = row_at(&search->rows, rows[i]);
        for (int64_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(row + at, 0, 2);
        __builtin_prefetch(row + bytes - 1, 0, 2);
    }
}

static void visit(void *state, int64_t leaf, int64_t slot) {
    soft_scan *s = state;
    if (slot == 0)
        s->is_abandoned |= needs_float64(&s->scan.batch, s->n_exact + s->n_retried / 3, s->rows_seen);
    if (s->is_abandoned) return;
    if (slot == 0) enter_classes(s, leaf);
    if (s->is_fetching) fetch_next_leaf(s, slot);
    // Classes that share a leaf have no other, so none has a term yet, and all have the first one's anchor.
    int64_t label = s->labels[0];
    float radii[QUERY_BLOCK];
    for (int64_t at = 0; at < QUERY_BLOCK; at += LANES) {
        int64_t vector = (slot + at) / LANES;
        const estimated_sums *class = sums_of(s, vector, label);
        __builtin_prefetch(&class->reference), __builtin_prefetch(class->sums);
        vreal limit = anchor_of(s, class, vector) + s->skip_gap;
        vreal radius = v_sqrt(limit) * s->radius_scale;
        for (int lane = 0; lane < LANES; lane++) radii[at + lane] = (float)radius[lane];
    }
    survivors rows;
    filter_leaf(bounds_at(&s->scan, slot), leaf, radii, &rows);
    if (rows.count) estimate_survivors(&s->scan.estimator, slot, &rows, add_estimates, s);
    // Neighbouring leaves in the scan are about as far from the queries, so they are wanted about as much.
    if (slot + QUERY_BLOCK >= s->scan.batch.size) s->is_fetching = s->scan.estimator.n_centred > 0;
}

static void start_sums(soft_scan *s) {
    const fp_soft_job *job = s->job;
    double digits = -log(job->floor); // L in soft.h
    double floor = fmin(job->floor * fmax(fmax(1, digits), 10 * (digits - 4)), 1 / (double)job->n_classes);
    s->floor_gap = job->floor > 0 ? (real)-log(floor) : INFINITY;
    s->trust_gap = trust_gap_of(job);
    // As in rdist_to_radius. The absolute terms may be scaled by the root of the limit, which is above 1.
    double bandwidth = job->bandwidth + (has_unit_rows(job->search.rows.metric) ? 0x1p-44 : 0);
    s->radius_scale = (real)(bandwidth * job->search.transform.scale * (1 + 0x1p-20) + 0x1p-60);
    s->is_fetching = true, s->is_abandoned = false, s->n_exact = s->n_retried = s->rows_seen = 0;
    for (int64_t i = 0; i < s->n_vectors; i++) s->lowest[i] = v_splat(INFINITY);
    for (int64_t i = 0; i < job->n_classes * s->n_vectors; i++)
        s->estimated[i] = (estimated_sums){.lowest = v_splat(INFINITY), .reference = v_splat(REAL_MAX)};
    memset(s->exact.is_set, 0, (size_t)(job->n_classes * s->scan.batch.size));
}

static void report_estimated(const soft_scan *s, int64_t vector) {
    const fp_soft_job *job = s->job;
    int64_t count = min_i64(LANES, s->scan.batch.size - vector * LANES);
    double *out[LANES];
    for (int lane = 0; lane < count; lane++)
        out[lane] = job->log_sums + output_of(&s->scan.batch, vector * LANES + lane) * job->n_classes;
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

fp_status IN_FLOAT64(fp_scan_soft_tasks)(soft_tasks tasks);

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const soft_tasks *tasks = context;
    const fp_soft_job *job = tasks->job;
    task += tasks->first;
    soft_scan s;
    allocate_scratch(&s, &(arena){.block = scratch}, job);
    start_scan(&s.scan, &job->search, task, 1 / job->bandwidth);
    start_sums(&s);
    TRY(run_scan(&s.scan, visit, &s));
    if (s.is_abandoned) return IN_FLOAT64(fp_scan_soft_tasks)((soft_tasks){job, task, 1});
    for (int64_t slot = 0; slot < s.scan.batch.size; slot++) {
        if (slot % LANES == 0) report_estimated(&s, slot / LANES);
        int64_t at = output_of(&s.scan.batch, slot);
        job->shifts[at] = join_exact_sums(job, exact_of(&s, slot), s.lowest[slot / LANES][slot % LANES],
                                          job->log_sums + at * job->n_classes);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_scan_soft_tasks)(soft_tasks tasks) {
    arena sizing = {0};
    allocate_scratch(&(soft_scan){0}, &sizing, tasks.job);
    return fp_parallel_for(tasks.count, sizing.used, scan_batch, &tasks);
}

fp_status FP_VARIANT(fp_soft_sums)(const fp_soft_job *job) {
    return FP_VARIANT(fp_scan_soft_tasks)((soft_tasks){job, 0, count_batches(&job->search)});
}
