// The Hessian by importance sampling. It is the sum over rows of weight * (diag(p) - p p') (x) z z', where
// (x) is the Kronecker product. A row is drawn with a chance in proportion to its share of the trace, capped
// at 1, and counts 1 / chance times (the Horvitz-Thompson estimator). So rows that the model is sure of are
// rarely read, and those with a rare feature always are. The sum over the drawn rows is a SYRK.
#include <stdlib.h>

#include "blas/syrk.h"
#include "linear/rows.h"
#include "runtime/pool.h"

// The sample's size need only be near n_samples, so a few Newton steps find the rate. Each part of a sample
// sums into a whole matrix of its own, so there are few. Drawn rows lie far apart: the first PREFETCH_LINES
// of the one ROWS_AHEAD on are prefetched, and the hardware follows from there.
enum { RATE_ROUNDS = 3, MAX_SAMPLE_PARTS = 8, ROWS_AHEAD = 2, PREFETCH_LINES = 16 };

typedef struct {
    int64_t row;
    real factor; // of z in the Gram matrix
} draw;

typedef struct {
    const fp_hessian_job *job;
    int64_t n_blocks, order, n_parts, max_draws;
    int64_t *n_draws;
    draw *draws; // n_blocks x max_draws
    real *extra; // the sums of each block's parts after its first
} sampling;

// A vector of rows' shares of the trace, up to a common factor.
INLINE vreal importance_of(const sampling *s, int64_t block, int64_t row) {
    const fp_shard *shard = &s->job->shard;
    vreal total = curvature_of(shard, block, row);
    for (int64_t k = 1; s->job->coupled && k < shard->n_scores; k++) total += curvature_of(shard, k, row);
    return total * v_load((const real *)shard->leverage + row);
}

// The sum of min(1, rate * importance) is concave in the rate: Newton's method nears n_samples from below.
static real sampling_rate(const sampling *s, int64_t block) {
    int64_t n_rows = s->job->shard.rows.X.n_rows;
    real rate = s->job->n_samples >= n_rows ? REAL_MAX : 0;
    for (int round = 0; round < RATE_ROUNDS && rate < REAL_MAX; round++) {
        double n_capped = 0, uncapped = 0;
        for (int64_t first = 0; first < n_rows; first += PARTIAL_SUM_TERMS) {
            vreal count = v_splat(0), total = v_splat(0);
            for (int64_t row = first; row < min_i64(first + PARTIAL_SUM_TERMS, n_rows); row += LANES) {
                vreal importance = importance_of(s, block, row);
                count += v_keep(importance * rate >= 1, v_splat(1));
                total += v_keep(importance * rate < 1, importance);
            }
            n_capped += v_sum(count);
            uncapped += v_sum(total);
        }
        rate = (real)fmin(((double)s->job->n_samples - n_capped) / uncapped, REAL_MAX);
        // With under a quarter of the sample at the cap, the sum is close to linear.
        if (round > 0 && 4 * n_capped < (double)s->job->n_samples) break;
    }
    return rate;
}

// Systematic sampling in each lane: a row is drawn when the running sum of chances passes a whole number.
static fp_status draw_rows(const void *context, int64_t block, void *scratch) {
    (void)scratch;
    const sampling *s = context;
    const fp_shard *shard = &s->job->shard;
    flush_unless_widening(&shard->rows.X);
    real rate = sampling_rate(s, block);
    draw *draws = s->draws + block * s->max_draws;
    int64_t count = 0;
    vreal running = __builtin_convertvector(v_lane_numbers(), vreal) / LANES;
    for (int64_t row = 0; row < shard->rows.X.n_rows && count + LANES <= s->max_draws; row += LANES) {
        vreal chance = v_min(importance_of(s, block, row) * rate, v_splat(1));
        running += chance;
        vint drawn = running >= 1;
        running -= v_keep(drawn, v_splat(1));
        unsigned lanes = v_mask_bits(drawn & (chance > 0));
        if (!lanes) continue;
        vreal mass =
            s->job->coupled ? v_load((const real *)shard->weights + row) : curvature_of(shard, block, row);
        vreal factors = v_sqrt(mass / chance);
        for (; lanes; lanes &= lanes - 1) {
            int lane = __builtin_ctz(lanes);
            if (row + lane < shard->rows.X.n_rows) draws[count++] = (draw){row + lane, factors[lane]};
        }
    }
    s->n_draws[block] = count;
    return FP_OK;
}

// Turns z into z (x) p in place, from the end.
static void kronecker_with_probabilities(const fp_shard *shard, int64_t row, real *z) {
    int64_t K = shard->n_scores;
    for (int64_t j = shard->rows.X.n_columns; j >= 0; j--) {
        real value = z[j];
        for (int64_t k = 0; k < K; k++)
            z[j * K + k] = value * ((const real *)shard->probabilities)[k * shard->stride + row];
    }
}

// Packs the drawn rows, each times its factor, as the A of a SYRK.
static void pack_draws(const sampling *s, const draw *draws, int64_t count, real *z, real *panels) {
    const fp_shard *shard = &s->job->shard;
    const fp_design Z = shard->rows;
    for (int64_t i = 0; i < count; i++) {
        if (!Z.X.indptr && i + ROWS_AHEAD < count) {
            lookahead ahead = look_at_rows(&Z, draws[i + ROWS_AHEAD].row, draws[i + ROWS_AHEAD].row + 1);
            fetch_ahead(&ahead, PREFETCH_LINES);
        }
        standardize_row(&Z, draws[i].row, z);
        if (s->job->coupled) kronecker_with_probabilities(shard, draws[i].row, z);
        for (int64_t j = 0; j < s->order; j += LANES)
            v_store(panels + syrk_position(i, j), v_load(z + j) * draws[i].factor);
    }
}

static real *sums_of(const sampling *s, int64_t block, int64_t part) {
    int64_t area = s->job->size * s->job->size;
    return part ? s->extra + (block * (s->n_parts - 1) + part - 1) * area
                : (real *)s->job->blocks + block * area;
}

static fp_status add_draws(const void *context, int64_t task, void *scratch) {
    const sampling *s = context;
    int64_t block = task / s->n_parts, part = task % s->n_parts, size = s->job->size;
    int64_t end = s->n_draws[block] * (part + 1) / s->n_parts;
    real *z = memset(scratch, 0, (size_t)size * sizeof(real)), *panels = z + size;
    real *sums = memset(sums_of(s, block, part), 0, (size_t)(size * size) * sizeof(real));
    flush_unless_widening(&s->job->shard.rows.X);
    for (int64_t first = s->n_draws[block] * part / s->n_parts; first < end; first += SYRK_KC) {
        int64_t k = min_i64(SYRK_KC, end - first);
        pack_draws(s, s->draws + block * s->max_draws + first, k, z, panels);
        for (int64_t i = 0; i < s->order; i += SYRK_ROWS) syrk_rows(panels, k, s->order, i, sums, size);
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

// From the Gram matrix of z (x) p to the Hessian. Since p (1 - p) is p times the sum of the other classes'
// probabilities, each entry within a class is minus the sum of those across classes, and nothing cancels.
static void couple_classes(real *matrix, int64_t order, int64_t size, int64_t K) {
    for (int64_t i = 0; i < order; i++)
        for (int64_t j = i; j < order; j++)
            matrix[j * size + i] = matrix[i * size + j] = -matrix[i * size + j];
    for (int64_t i = 0; i < order; i++) {
        for (int64_t j = 0; j < order; j += K) {
            real *entries = matrix + i * size + j, total = 0;
            entries[i % K] = 0;
            for (int64_t k = 0; k < K; k++) total -= entries[k];
            entries[i % K] = total;
        }
    }
}

static fp_status finish_block(const void *context, int64_t block, void *scratch) {
    (void)scratch;
    const sampling *s = context;
    int64_t size = s->job->size;
    real *total = sums_of(s, block, 0), factor = (real)s->job->factor;
    for (int64_t part = 1; part < s->n_parts; part++) {
        const real *sums = sums_of(s, block, part);
        for (int64_t i = 0; i < s->order * size; i++) total[i] += sums[i];
    }
    for (int64_t i = 0; i < s->order * size; i++) total[i] *= factor;
    if (s->job->coupled) couple_classes(total, s->order, size, s->job->shard.n_scores);
    return FP_OK;
}

static fp_status sample(const sampling *s) {
    size_t scratch_bytes = (size_t)((SYRK_KC + 1) * s->job->size) * sizeof(real);
    TRY(fp_parallel_for(s->n_blocks, 0, draw_rows, s));
    TRY(fp_parallel_for(s->n_blocks * s->n_parts, scratch_bytes, add_draws, s));
    return fp_parallel_for(s->n_blocks, 0, finish_block, s);
}

fp_status FP_VARIANT(fp_sampled_hessian)(const fp_hessian_job *job) {
    int64_t K = job->shard.n_scores, n_samples = min_i64(job->n_samples, job->shard.rows.X.n_rows);
    int64_t bytes = job->size * job->size * (int64_t)sizeof(real);
    sampling s = {.job = job, .n_blocks = job->coupled ? 1 : K, .max_draws = n_samples + 3 * LANES};
    s.order = (job->shard.rows.X.n_columns + 1) * (job->coupled ? K : 1);
    s.n_parts = ceil_div(min_i64(count_parts(n_samples, s.order * s.order / 2, 2 * bytes), MAX_SAMPLE_PARTS),
                         s.n_blocks);
    s.n_draws = malloc((size_t)s.n_blocks * sizeof(int64_t));
    s.draws = malloc((size_t)(s.n_blocks * s.max_draws) * sizeof(draw));
    s.extra = malloc((size_t)(s.n_blocks * (s.n_parts - 1) * bytes + 1));
    fp_status status = s.n_draws && s.draws && s.extra ? sample(&s) : FP_NO_MEMORY;
    free(s.n_draws);
    free(s.draws);
    free(s.extra);
    return status;
}
