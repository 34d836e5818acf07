// The Hessian is the sum over rows of weight * (diag(p) - p p') (x) z z'. A row is drawn with a chance in
// proportion to its share of the trace, capped at 1, and counts 1 / chance times. So rows that the model is
// sure of are rarely read, and those with a rare feature always are.
#include <stdlib.h>

#include "blas/gemm.h"
#include "linear/rows.h"
#include "runtime/pool.h"

enum { PANEL = FP_LINEAR_PADDING, DEPTH = 128, RATE_ROUNDS = 3 };

typedef struct {
    int64_t row;
    real factor; // of z in the Gram matrix
} draw;

typedef struct {
    const fp_hessian_job *job;
    int64_t n_blocks, order, n_parts, most_draws;
    int64_t *n_draws;
    draw *draws; // n_blocks x most_draws
    real *extra; // the sums of each block's parts after its first
} sampling;

INLINE vreal importance_of(const sampling *s, int64_t block, int64_t row) {
    const fp_shard *shard = &s->job->shard;
    vreal total = curvature_of(shard, block, row);
    for (int64_t k = 1; s->job->coupled && k < shard->n_scores; k++) total += curvature_of(shard, k, row);
    return total * v_load((const real *)shard->leverage + row);
}

// The sum of min(1, rate * importance) is concave in the rate: Newton's method nears n_samples from below.
static real sampling_rate(const sampling *s, int64_t block) {
    int64_t n_rows = s->job->shard.rows.n_rows;
    real rate = s->job->n_samples >= n_rows ? REAL_MAX : 0;
    for (int round = 0; round < RATE_ROUNDS && rate < REAL_MAX; round++) {
        double certain = 0, others = 0;
        for (int64_t first = 0; first < n_rows; first += SUM_ROWS) {
            vreal count = v_splat(0), total = v_splat(0);
            for (int64_t row = first; row < min_i64(first + SUM_ROWS, n_rows); row += LANES) {
                vreal importance = importance_of(s, block, row);
                count += v_keep(importance * rate >= 1, v_splat(1));
                total += v_keep(importance * rate < 1, importance);
            }
            certain += v_sum(count);
            others += v_sum(total);
        }
        rate = (real)fmin(((double)s->job->n_samples - certain) / others, REAL_MAX);
        if (round > 0 && 4 * certain < (double)s->job->n_samples) break;
    }
    return rate;
}

// Systematic sampling in each lane: a row is drawn when the running sum of chances passes a whole number.
static fp_status draw_rows(const void *context, int64_t block, void *scratch) {
    (void)scratch;
    const sampling *s = context;
    const fp_shard *shard = &s->job->shard;
    flush_unless_widening(&shard->rows);
    real rate = sampling_rate(s, block);
    draw *draws = s->draws + block * s->most_draws;
    int64_t count = 0;
    vreal running = __builtin_convertvector(v_lane_numbers(), vreal) / LANES;
    for (int64_t row = 0; row < shard->rows.n_rows && count + LANES <= s->most_draws; row += LANES) {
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
            if (row + lane < shard->rows.n_rows) draws[count++] = (draw){row + lane, factors[lane]};
        }
    }
    s->n_draws[block] = count;
    return FP_OK;
}

// Turns z into z (x) p in place, from the end.
static void spread_over_classes(const fp_shard *shard, int64_t row, real *z) {
    int64_t K = shard->n_scores;
    for (int64_t j = shard->rows.n_columns; j >= 0; j--) {
        real value = z[j];
        for (int64_t k = 0; k < K; k++)
            z[j * K + k] = value * ((const real *)shard->probabilities)[k * shard->stride + row];
    }
}

// Packs rows into panels of DEPTH x PANEL, which the products then read in order.
static void pack_draws(const sampling *s, const draw *draws, int64_t count, real *z, real *panels) {
    const fp_shard *shard = &s->job->shard;
    const fp_features X = shard->rows;
    for (int64_t i = 0; i < count; i++) {
        if (!X.starts && i + 2 < count) {
            lookahead ahead = look_at_rows(&X, draws[i + 2].row, draws[i + 2].row + 1);
            fetch_ahead(&ahead, 16);
        }
        unpack_row(&X, draws[i].row, z);
        if (s->job->coupled) spread_over_classes(shard, draws[i].row, z);
        for (int64_t j = 0; j < s->order; j += LANES)
            v_store(panels + (j / PANEL * DEPTH + i) * PANEL + j % PANEL, v_load(z + j) * draws[i].factor);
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
    int64_t end = s->n_draws[block] * (part + 1) / s->n_parts, width = round_up(s->order, LANES);
    real *z = memset(scratch, 0, (size_t)size * sizeof(real)), *panels = z + size;
    real *sums = memset(sums_of(s, block, part), 0, (size_t)(size * size) * sizeof(real));
    flush_unless_widening(&s->job->shard.rows);
    for (int64_t first = s->n_draws[block] * part / s->n_parts; first < end; first += DEPTH) {
        int64_t depth = min_i64(DEPTH, end - first);
        pack_draws(s, s->draws + block * s->most_draws + first, depth, z, panels);
        for (int64_t i = 0; i < s->order; i += PANEL)
            for (int64_t j = i; j < width; j += PANEL)
                gemm_direct(&(gemm_args){.m = min_i64(PANEL, s->order - i),
                                         .n = min_i64(PANEL, width - j),
                                         .k = depth,
                                         .a = panels + i * DEPTH,
                                         .a_row_stride = 1,
                                         .a_column_stride = PANEL,
                                         .b = panels + j * DEPTH,
                                         .b_row_stride = PANEL,
                                         .c = sums + i * size + j,
                                         .c_row_stride = size,
                                         .accumulate = true});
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
    size_t scratch_bytes = (size_t)((DEPTH + 1) * s->job->size) * sizeof(real);
    TRY(fp_parallel_for(s->n_blocks, 0, draw_rows, s));
    TRY(fp_parallel_for(s->n_blocks * s->n_parts, scratch_bytes, add_draws, s));
    return fp_parallel_for(s->n_blocks, 0, finish_block, s);
}

fp_status FP_VARIANT(fp_sampled_hessian)(const fp_hessian_job *job) {
    int64_t K = job->shard.n_scores, n_samples = min_i64(job->n_samples, job->shard.rows.n_rows);
    int64_t bytes = job->size * job->size * (int64_t)sizeof(real);
    sampling s = {.job = job, .n_blocks = job->coupled ? 1 : K, .most_draws = n_samples + 3 * LANES};
    s.order = (job->shard.rows.n_columns + 1) * (job->coupled ? K : 1);
    s.n_parts = ceil_div(min_i64(count_parts(n_samples, s.order * s.order / 2, 2 * bytes), 8), s.n_blocks);
    s.n_draws = malloc((size_t)s.n_blocks * sizeof(int64_t));
    s.draws = malloc((size_t)(s.n_blocks * s.most_draws) * sizeof(draw));
    s.extra = malloc((size_t)(s.n_blocks * (s.n_parts - 1) * bytes + 1));
    fp_status status = s.n_draws && s.draws && s.extra ? sample(&s) : FP_NO_MEMORY;
    free(s.n_draws);
    free(s.draws);
    free(s.extra);
    return status;
}
