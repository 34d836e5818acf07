// Soft-kNN sums over every pair, with a row in each SIMD lane. It serves few queries, which would leave the
// batched scan's lanes empty, and small classes, which would give that scan a few terms for each running sum.
//
// Estimates are summed from the differences q - x, so rows need no centring, and an error is relative to the
// energy. Each term is trusted or exact, by the rule of soft.h.
#include "neighbors/bounds/approximate.h"
#include "neighbors/search/soft.h"
#include "neighbors/transform.h"

// A span of rows is measured against all the batch's queries, and then added to one query's sums at a time.
enum { SPAN = 256, TILE_QUERIES = 4, TILE_ROWS = REGISTERS == 32 && LANES >= 4 ? 4 : 2 };

// A class's estimated terms add up to its entry of log_sums, not yet a log, times exp(-reference).
typedef struct {
    real lowest;      // an upper bound on the lowest energy
    real *references; // one for each class, or one for all
    exact_sums exact;
    bool any_exact; // until then, `exact` is not initialised
} query_sums;

typedef struct {
    const fp_soft_job *job;
    batch batch;
    rdist_function *rdist;
    int64_t stride, n_references, n_exact;
    double *zeros;
    real *queries, *converted, *rdists;
    query_sums *sums;
    real sharpness, trust_gap, error_terms[3];
    // The span. Its last row is repeated to fill a vector.
    int count, padded;
    int32_t rows[SPAN + LANES];
    real_int labels[SPAN], least_label, greatest_label;
    real costs[SPAN];
} soft_pass;

// One reference serves all classes if the floor hides every term that would underflow beside the largest.
static int64_t count_references(const fp_soft_job *job) {
    double lost = (double)job->search.rows.matrix.n_rows * exp(EXP_UNDERFLOW + 1);
    return lost <= SKIP_SHARE * TOLERANCE * job->floor ? 1 : job->n_classes;
}

static void allocate_scratch(soft_pass *s, arena *from, const fp_soft_job *job) {
    int64_t size = job->search.batch;
    s->stride = odd_line_stride(job->search.rows.matrix.n_columns, sizeof(real));
    s->n_references = count_references(job);
    s->zeros = arena_take(from, s->stride, sizeof(double));
    s->queries = arena_take(from, size * s->stride, sizeof(real));
    s->converted = arena_take(from, LANES * s->stride, sizeof(real));
    s->rdists = arena_take(from, size * SPAN, sizeof(real));
    s->sums = arena_take(from, size, sizeof(query_sums));
    for (int64_t slot = 0; slot < size; slot++) {
        query_sums sums = {.lowest = INFINITY, .references = arena_take(from, s->n_references, sizeof(real))};
        sums.exact.sums = arena_take(from, job->n_classes, sizeof(exact_sum));
        sums.exact.is_set = arena_take(from, job->n_classes, sizeof(bool));
        if (from->block) s->sums[slot] = sums;
    }
}

INLINE double *class_sums_of(const soft_pass *s, int64_t slot) {
    return s->job->log_sums + output_of(&s->batch, slot) * s->job->n_classes;
}

INLINE void convert_as(const soft_pass *s, const fp_rows *rows, int64_t i, real *y, fp_dtype dtype,
                       fp_metric metric) {
    transform_row(rows, i, s->zeros, 1, NULL, y, dtype, metric);
    if (has_unit_rows(metric) && !(rows->lengths[i].norm > 0)) y[0] = NAN;
}

// Writes a row as `real`, normalised for cosine. Only normalising rounds.
static const real *convert(const soft_pass *s, const fp_rows *rows, int64_t i, real *y) {
    WITH_CONSTANT_KIND(rows, convert_as, s, rows, i, y);
    return y;
}

// An estimated energy E is off by at most a E + b sqrt(E) + c. Under L1, squaring doubles the relative error.
// For cosine, rounding the unit rows moves a chord by `blur`, and estimate.simd.c explains the 2^-43.
// The 2^-50 covers underflow. A sharpness that might make that untrue gives NaN: every term is then exact.
static void start_pass(soft_pass *s, const fp_soft_job *job, int64_t task) {
    const fp_search *search = &job->search;
    int64_t d = search->rows.matrix.n_columns;
    bool is_cosine = has_unit_rows(search->rows.metric);
    double sharpness = sharpness_of(job), widest = BY_TYPE(0x1p60, 0x1p600),
           blur = is_cosine ? 2.1 * UNIT_ROUNDOFF / job->bandwidth : 0,
           relative = UNIT_ROUNDOFF * (double)count_roundings(d) + 0x1p-53 * (double)(d + 64);
    s->job = job, s->batch = batch_of(search, task), s->rdist = choose_rdist(search);
    s->sharpness = sharpness < widest && sharpness > 1 / widest ? (real)sharpness : NAN;
    s->n_exact = 0;
    s->trust_gap = trust_gap_of(job);
    s->error_terms[0] = (real)(is_l1(search->rows.metric) ? 2 * relative : relative);
    s->error_terms[1] = (real)(2 * blur);
    s->error_terms[2] = (real)(blur * blur + (is_cosine ? 0x1p-43 * sharpness : 0) + 0x1p-50);
    memset(s->zeros, 0, (size_t)d * sizeof(double));
    memset(s->queries, 0, (size_t)(s->batch.size * s->stride) * sizeof(real));
    for (int64_t slot = 0; slot < s->batch.size; slot++) {
        convert(s, &search->queries, query_in(&s->batch, slot), s->queries + slot * s->stride);
        memset(class_sums_of(s, slot), 0, (size_t)job->n_classes * sizeof(double));
        for (int64_t i = 0; i < s->n_references; i++) s->sums[slot].references[i] = REAL_MAX;
    }
}

INLINE vreal error_bound_of(const soft_pass *s, vreal energy) {
    vreal bound = v_fma(energy, v_splat(s->error_terms[0]), v_splat(s->error_terms[2]));
    return s->error_terms[1] ? v_fma(v_sqrt(energy), v_splat(s->error_terms[1]), bound) : bound;
}

static void enter_span(soft_pass *s, int64_t first, int64_t end) {
    const fp_soft_job *job = s->job;
    const int32_t *order = job->search.leaves.count ? job->search.leaves.order : NULL;
    s->count = (int)min_i64(SPAN, end - first), s->padded = (int)round_up(s->count, LANES);
    for (int i = 0; i < s->padded + LANES; i++) s->rows[i] = (int32_t)min_i64(first + i, end - 1);
    for (int i = 0; order && i < s->padded + LANES; i++) s->rows[i] = order[s->rows[i]];
    int32_t least = INT32_MAX, greatest = 0;
    for (int i = 0; i < s->padded; i++) {
        int32_t label = job->labels[s->rows[i]];
        s->labels[i] = label, least = label < least ? label : least;
        greatest = label > greatest ? label : greatest;
    }
    s->least_label = least, s->greatest_label = greatest;
    memset(s->costs, 0, sizeof s->costs);
    for (int i = 0; job->costs && i < s->padded; i++) s->costs[i] = (real)job->costs[s->rows[i]];
    // A NaN goes to add_exact_term, which leaves the row out.
    for (int i = 0; job->search.allowed && i < s->padded; i++)
        if (!job->search.allowed[s->rows[i]]) s->costs[i] = NAN;
}

// Adds one vector of columns to the sums of a tile.
INLINE void add_columns(vreal *sums, const vreal *x, const real *q, int64_t stride, int n_queries, bool l1) {
    UNROLL
    for (int i = 0; i < n_queries * TILE_ROWS; i++)
        sums[i] = add_gap(sums[i], v_load(q + i / TILE_ROWS * stride) - x[i % TILE_ROWS], l1);
}

// Sets totals[query][row] to a vector whose lanes add up to the pair's reduced distance, in chunks as
// count_roundings has them. It fetches any rows `ahead` meanwhile.
INLINE void measure_tile(const soft_pass *s, const real *const *rows, const real *const *ahead, const real *q,
                         vreal *totals, int n_queries, bool l1) {
    int64_t d = s->job->search.rows.matrix.n_columns;
    UNROLL
    for (int r = 0; r < TILE_ROWS && ahead; r++) __builtin_prefetch(ahead[r] + d - 1, 0, 2);
    for (int64_t start = 0; start < d; start += APPROX_CHUNK * LANES) {
        vreal sums[TILE_QUERIES * TILE_ROWS], x[TILE_ROWS];
        int64_t j = start, end = min_i64(d, start + APPROX_CHUNK * LANES);
        tile_clear(sums, n_queries * TILE_ROWS);
        for (; j + LANES <= end; j += LANES) {
            UNROLL
            for (int r = 0; r < TILE_ROWS; r++) x[r] = v_load(rows[r] + j);
            UNROLL
            for (int r = 0; r < TILE_ROWS && ahead; r++) __builtin_prefetch(ahead[r] + j, 0, 2);
            add_columns(sums, x, q + j, s->stride, n_queries, l1);
        }
        if (j < end) {
            UNROLL
            for (int r = 0; r < TILE_ROWS; r++) x[r] = v_load_first(rows[r] + j, end - j, 0);
            UNROLL
            for (int r = 0; r < TILE_ROWS && ahead; r++) __builtin_prefetch(ahead[r] + j, 0, 2);
            add_columns(sums, x, q + j, s->stride, n_queries, l1);
        }
        UNROLL
        for (int i = 0; i < n_queries * TILE_ROWS; i++) {
            vreal *total = &totals[i / TILE_ROWS * LANES + i % TILE_ROWS];
            *total = start ? *total + sums[i] : sums[i];
        }
    }
}

// Fills `rdists` for one vector of the span's rows, from place `at` on.
INLINE void measure_rows(soft_pass *s, int at, bool l1) {
    const fp_rows *stored = &s->job->search.rows;
    const real *rows[LANES], *ahead[LANES];
    bool is_plain = stored->matrix.dtype == REAL_DTYPE && !has_unit_rows(stored->metric);
    for (int r = 0; r < LANES; r++) {
        rows[r] = is_plain ? row_at(stored, s->rows[at + r])
                           : convert(s, stored, s->rows[at + r], s->converted + r * s->stride);
        ahead[r] = row_at(stored, s->rows[at + r + LANES]);
    }
    for (int64_t slot = 0; slot < s->batch.size; slot += TILE_QUERIES) {
        int64_t count = min_i64(TILE_QUERIES, s->batch.size - slot);
        vreal totals[TILE_QUERIES * LANES];
        bool is_last = slot + count == s->batch.size;
        int64_t fetched = slot / TILE_QUERIES * TILE_ROWS; // The tiles of queries take turns to fetch rows.
        UNROLL
        for (int constant = 1; constant <= TILE_QUERIES; constant++)
            for (int r = 0; count == constant && r < LANES; r += TILE_ROWS)
                measure_tile(s, rows + r, r == fetched || (is_last && r > fetched) ? ahead + r : NULL,
                             s->queries + slot * s->stride, totals + r, constant, l1);
        for (int i = 0; i < count; i++)
            v_store(s->rdists + (slot + i) * SPAN + at, v_sum_each(totals + i * LANES));
    }
}

// Computes the terms that are not trusted, and gives them an energy of infinity. Returns the least of the
// rest.
static real add_untrusted_terms(soft_pass *s, int64_t slot, real *energies) {
    query_sums *sums = &s->sums[slot];
    vreal least = v_splat(INFINITY);
    for (int at = 0; at < s->padded; at += LANES) {
        vreal energy = v_load(energies + at), bound = error_bound_of(s, energy);
        vint trusted = bound <= trusted_error(energy - bound, v_splat(sums->lowest + s->trust_gap));
        for (unsigned lanes = v_mask_bits(~trusted & v_first_lanes(s->count - at)); lanes;
             lanes &= lanes - 1) {
            if (!sums->any_exact) memset(sums->exact.is_set, 0, (size_t)s->job->n_classes);
            sums->any_exact = true;
            s->n_exact += !isnan(s->costs[at + __builtin_ctz(lanes)]);
            add_exact_term(s->job, s->rdist, sums->exact, query_in(&s->batch, slot),
                           s->rows[at + __builtin_ctz(lanes)]);
        }
        energy = v_select(trusted, energy, v_splat(INFINITY));
        v_store(energies + at, energy);
        least = v_min(energy, least);
    }
    return v_smallest(least);
}

// Turns the query's reduced distances into the energies of its trusted terms, and returns the least.
static real find_energies(soft_pass *s, int64_t slot, real *energies) {
    const fp_soft_job *job = s->job;
    for (int i = 0; job->first_own < job->search.rows.matrix.n_rows && i < s->padded; i++)
        if (s->rows[i] == job->first_own + query_in(&s->batch, slot)) energies[i] = NAN;
    vreal lows = v_splat(INFINITY), all = v_splat(0);
    bool l1 = is_l1(job->search.rows.metric);
    for (int at = 0; at < s->padded; at += LANES) {
        vreal rdist = v_load(energies + at);
        vreal energy = v_fma(l1 ? rdist * rdist : rdist, v_splat(s->sharpness), v_load(s->costs + at));
        v_store(energies + at, energy);
        lows = v_min(energy, lows), all += energy;
    }
    real least = v_smallest(lows), *lowest = &s->sums[slot].lowest,
         above = least + error_bound_of(s, v_splat(least))[0];
    *lowest = above < *lowest ? above : *lowest;
    // From this energy on, the error that is trusted grows faster than the bound.
    real bound = error_bound_of(s, v_splat(*lowest + s->trust_gap + 2))[0];
    if (!(bound <= (real)(TRUST_SHARE * TOLERANCE) && v_sum(all) < INFINITY))
        least = add_untrusted_terms(s, slot, energies);
    for (int i = s->count; i < s->padded; i++) energies[i] = INFINITY;
    return least;
}

// Lowers a reference that lags too far behind `energy`, and rescales the sums that it serves.
INLINE void follow(real *reference, real energy, double *sums, int64_t count) {
    if (!UNLIKELY(energy < *reference - REFERENCE_LAG)) return;
    if (*reference < REAL_MAX) {
        double shrink = exp((double)energy - *reference);
        for (int64_t i = 0; i < count; i++) sums[i] *= shrink;
    }
    *reference = energy;
}

static void add_span(soft_pass *s, int64_t slot) {
    real *values = s->rdists + slot * SPAN, *references = s->sums[slot].references, shared = 0;
    double *sums = class_sums_of(s, slot);
    if (s->greatest_label - s->least_label < SPAN) // In class order, each span reaches new sums.
        for (real_int label = s->least_label; label <= s->greatest_label; label += CACHE_LINE / sizeof *sums)
            __builtin_prefetch(sums + label, 1);
    real least = find_energies(s, slot, values);
    const real_int *labels = s->labels;
    int count = s->count, padded = s->padded;
    if (s->n_references == 1) {
        follow(references, least, sums, s->job->n_classes);
        shared = *references;
    } else {
        for (int i = 0; i < count; i++) follow(references + labels[i], values[i], sums + labels[i], 1);
        for (int i = 0; i < count; i++) values[i] -= references[labels[i]];
    }
    for (int at = 0; at < padded; at += LANES) {
        vreal power, mantissa = v_quick_exp(v_exp_clamp(shared - v_load(values + at)), &power);
        v_store(values + at, mantissa * power);
    }
    if (s->greatest_label - s->least_label >= LANES / 2) {
        // In strides, since an addition waits for the last to its class, and neighbours may share theirs.
        for (int first = 0, stride = padded / LANES; first < stride; first++) {
            UNROLL
            for (int lane = 0; lane < LANES; lane++)
                sums[labels[first + lane * stride]] += values[first + lane * stride];
        }
        return;
    }
    // Among few classes, strides would not help.
    for (real_int label = s->least_label; label <= s->greatest_label; label++) {
        vreal sum = v_splat(0);
        for (int at = 0; at < padded; at += LANES) {
            vint some;
            memcpy(&some, labels + at, sizeof some);
            sum += v_keep(some == label, v_load(values + at));
        }
        sums[label] += v_sum(sum);
    }
}

static void report(const soft_pass *s, int64_t slot) {
    const query_sums *sums = &s->sums[slot];
    double *out = class_sums_of(s, slot);
    for (int64_t first = 0; first < s->job->n_classes; first += SPAN, out += SPAN) {
        int64_t count = min_i64(SPAN, s->job->n_classes - first);
        real logs[SPAN];
        for (int64_t i = 0; i < count; i++) logs[i] = (real)out[i];
        for (int64_t i = 0; i < count; i += LANES)
            v_store(logs + i, v_log(v_load_some(logs + i, count - i, 1)));
        if (s->n_references == 1)
            for (int64_t i = 0; i < count; i++) out[i] = (double)logs[i] - sums->references[0];
        else
            for (int64_t i = 0; i < count; i++) out[i] = (double)logs[i] - sums->references[first + i];
    }
    s->job->shifts[output_of(&s->batch, slot)] =
        sums->any_exact ? join_exact_sums(s->job, sums->exact, sums->lowest, class_sums_of(s, slot)) : 0;
}

fp_status IN_FLOAT64(fp_sum_soft_tasks)(soft_tasks tasks);

static fp_status sum_batch(const void *context, int64_t task, void *scratch) {
    const soft_tasks *tasks = context;
    const fp_soft_job *job = tasks->job;
    task += tasks->first;
    soft_pass s;
    allocate_scratch(&s, &(arena){.block = scratch}, job);
    start_pass(&s, job, task);
    int64_t n = job->search.rows.matrix.n_rows, n_parts = job->search.n_parts,
            start = n * s.batch.part / n_parts, end = n * (s.batch.part + 1) / n_parts;
    for (int64_t first = start; first < end; first += SPAN) {
        // For a query or two, widening the rows costs as much as exact terms do.
        if (s.batch.size > 2 && needs_float64(&s.batch, s.n_exact, first - start))
            return IN_FLOAT64(fp_sum_soft_tasks)((soft_tasks){job, task, 1});
        enter_span(&s, first, end);
        for (int at = 0; at < s.padded; at += LANES)
            is_l1(job->search.rows.metric) ? measure_rows(&s, at, true) : measure_rows(&s, at, false);
        for (int64_t slot = 0; slot < s.batch.size; slot++) add_span(&s, slot);
        TRY(fp_checkpoint());
    }
    for (int64_t slot = 0; slot < s.batch.size; slot++) report(&s, slot);
    return FP_OK;
}

fp_status FP_VARIANT(fp_sum_soft_tasks)(soft_tasks tasks) {
    arena sizing = {0};
    allocate_scratch(&(soft_pass){0}, &sizing, tasks.job);
    return fp_parallel_for(tasks.count, sizing.used, sum_batch, &tasks);
}

fp_status FP_VARIANT(fp_brute_force_soft_sums)(const fp_soft_job *job) {
    return FP_VARIANT(fp_sum_soft_tasks)((soft_tasks){job, 0, count_batches(&job->search)});
}
