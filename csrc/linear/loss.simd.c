// The passes that sum over every row: loss and gradient, and the sums behind a diagonal Hessian.
#include <stdlib.h>

#include "linear/row_block.h"
#include "ops/softmax/cross_entropy.h"
#include "runtime/pool.h"

// With more sums than this, a single block of rows is long enough to need a checkpoint.
enum { LARGE_SUMS = 1 << 16 };

typedef struct pass pass;
// Adds the block's share to `sums`, and gives its loss.
typedef double block_visitor(const pass *, row_block *block, real *sums);

// Each part of the rows adds into `n_sums` rows of its own, each of `width` values, `stride` apart.
struct pass {
    const fp_shard *shard;
    const fp_linear_loss_job *job;
    block_visitor *visit;
    real label_share; // 1 - sum(prior)
    int64_t n_parts, n_sums, width, stride;
    real *sums;
    real *factors; // for sparse rows: where their residuals or curvatures go
    double losses[MAX_PARTS];
};

// The targets of class k for the vector of rows from `row`.
INLINE vreal target_of(const pass *p, int64_t k, int64_t row) {
    return v_fma(label_of(p->shard, k, row), v_splat(p->label_share),
                 v_splat(((const real *)p->job->prior)[k]));
}

// These two replace a vector of rows' scores by their weighted residuals, and give their losses.
INLINE vreal sigmoid_loss(const pass *p, real *scores, int64_t row, vreal weights) {
    vreal score = v_load(scores);
    binary_terms terms =
        binary_cross_entropy(score, v_exp(-v_abs(score)), target_of(p, 0, row), target_of(p, 1, row));
    v_store((real *)p->shard->probabilities + row, terms.lesser);
    v_store(scores, terms.gradient * weights);
    return terms.loss;
}

INLINE vreal softmax_loss(const pass *p, row_block *block, real *scores, int64_t row, vreal weights) {
    int64_t K = block->n_scores, capacity = block->capacity, stride = p->shard->stride;
    real *exps = block->scratch, *probabilities = (real *)p->shard->probabilities + row;
    vreal rest = shift_and_exponentiate(scores, exps, K, capacity);
    vreal inverse = 1 / (1 + rest), factor = inverse * weights, loss = v_log1p(rest);
    for (int64_t k = 0; k < K; k++) {
        vreal target = target_of(p, k, row), power = v_load(exps + k * LANES);
        loss = v_fma(-target, v_load(scores + k * capacity), loss);
        v_store(probabilities + k * stride, power * inverse);
        // A stream for each class is more than the hardware prefetcher follows.
        __builtin_prefetch(probabilities + k * stride + 2 * FP_PADDING, 1);
        v_store(scores + k * capacity, unnormalized_gradient(power, target, rest) * factor);
    }
    return loss;
}

static double block_loss(const pass *shared, row_block *block) {
    // Local copies, which the stores cannot alias.
    const fp_linear_loss_job job = *shared->job;
    const pass p = {.shard = &job.shard, .job = &job, .label_share = shared->label_share};
    vreal total = v_splat(0);
    for (int64_t i = 0; i < block->n_rows; i += LANES) {
        int64_t row = block->first + i;
        vreal weights = v_load((const real *)job.shard.weights + row);
        vreal losses = block->n_scores == 1 ? sigmoid_loss(&p, block->scores + i, row, weights)
                                            : softmax_loss(&p, block, block->scores + i, row, weights);
        total = v_fma(losses, weights, total);
    }
    return v_sum(total);
}

// Squares z in place, and writes each row's leverage if there is a place for it.
static void square_rows(row_block *block, real *leverage) {
    for (int64_t i = 0; i < block->n_rows; i++) {
        real *z = block->z + i * block->z_stride;
        vreal total = v_splat(0);
        for (int64_t j = 0; j <= block->Z->X.n_columns; j += LANES) {
            vreal square = v_load(z + j) * v_load(z + j);
            v_store(z + j, square);
            total += square;
        }
        if (leverage) leverage[block->first + i] = 1 + v_sum(total);
    }
}

// Adds each row times the factors that have replaced its scores. Of a sparse row it adds only the bias, and
// keeps the factors for a product with the transposed rows.
static void add_rows(const pass *p, row_block *block, real *sums) {
    int64_t K = block->n_scores;
    if (!block->Z->X.indptr) {
        add_weighted_rows(block, block->scores, K, sums);
        return;
    }
    for (int64_t i = 0; i < block->n_rows; i++) {
        real *factors = p->factors + stored_row(&block->Z->X, block->first + i) * K;
        for (int64_t k = 0; k < K; k++) factors[k] = block->scores[k * block->capacity + i];
    }
    for (int64_t k = 0; k < K; k++) {
        vreal total = v_splat(0);
        for (int64_t i = 0; i < block->n_rows; i += LANES)
            total += v_load(block->scores + k * block->capacity + i);
        sums[k] += v_sum(total) * (real)block->Z->bias;
    }
}

static double visit_for_loss(const pass *p, row_block *block, real *sums) {
    const real *parameters = p->job->parameters;
    int64_t K = block->n_scores;
    score_block(block, parameters, parameters + block->Z->X.n_columns * K);
    double loss = block_loss(p, block);
    if (p->job->gradient) add_rows(p, block, sums);
    if (p->job->moments) {
        const real *weights = (const real *)p->shard->weights + block->first;
        add_weighted_rows(block, weights, 1, sums + K * p->stride);
        square_rows(block, p->shard->leverage);
        add_weighted_rows(block, weights, 1, sums + (K + 1) * p->stride);
    }
    return loss;
}

static double visit_for_curvature(const pass *p, row_block *block, real *sums) {
    int64_t K = block->n_scores;
    for (int64_t k = 0; k < K; k++)
        for (int64_t i = 0; i < block->n_rows; i += LANES)
            v_store(block->scores + k * block->capacity + i, curvature_of(p->shard, k, block->first + i));
    add_rows(p, block, sums);
    if (block->Z->X.indptr) return 0;
    square_rows(block, NULL);
    add_rows(p, block, sums + K * p->stride);
    return 0;
}

static int64_t part_start(const pass *p, int64_t part) {
    int64_t n_rows = p->shard->rows.X.n_rows;
    return min_i64(n_rows, round_up(n_rows * part / p->n_parts, 2 * FP_PADDING));
}

static fp_status run_part(const void *context, int64_t part, void *scratch) {
    pass *p = (pass *)context;
    arena memory = {scratch, 0};
    row_block block = allocate_block(&p->shard->rows, p->shard->n_scores, &memory);
    int64_t size = p->n_sums * p->stride, start = part_start(p, part), end = part_start(p, part + 1);
    real *total = p->sums + part * size, *partial = arena_take(&memory, size, sizeof(real));
    double loss = 0;
    flush_unless_widening(&p->shard->rows.X);
    memset(total, 0, (size_t)size * sizeof(real));
    for (int64_t first = start; first < end; first += PARTIAL_SUM_TERMS) {
        real *sums = first == start ? total : memset(partial, 0, (size_t)size * sizeof(real));
        for (int64_t row = first; row < min_i64(first + PARTIAL_SUM_TERMS, end); row += block.capacity) {
            load_block(&block, row, end);
            loss += p->visit(p, &block, sums);
            if (size > LARGE_SUMS) TRY(fp_checkpoint());
        }
        for (int64_t i = 0; i < size && sums == partial; i++) total[i] += partial[i];
        TRY(fp_checkpoint());
    }
    p->losses[part] = loss;
    return FP_OK;
}

// On success the caller frees p->sums.
static fp_status run_pass(pass *p) {
    const fp_design *Z = &p->shard->rows;
    arena needed = {0};
    row_block layout = allocate_block(Z, p->shard->n_scores, &needed);
    p->width = Z->X.indptr ? 1 : Z->X.n_columns + 1;
    p->stride = Z->X.indptr ? 1 : layout.z_stride;
    int64_t bytes = max_i64(1, p->n_sums) * p->stride * (int64_t)sizeof(real);
    // For the work of a row, a sparse entry counts as 4 dense ones, and the 16 and 4 below are fixed costs.
    int64_t entries = Z->X.indptr ? 4 * Z->X.n_values / max_i64(Z->X.n_rows, 1) : Z->X.n_columns;
    arena_take(&needed, bytes, 1);
    p->n_parts = count_parts(Z->X.n_rows, (entries + 16) * (p->shard->n_scores + 4), bytes);
    if (!(p->sums = malloc((size_t)(p->n_parts * bytes)))) return FP_NO_MEMORY;
    fp_status status = fp_parallel_for(p->n_parts, needed.used, run_part, p);
    if (status != FP_OK) free(p->sums);
    return status;
}

// Adds up `count` of the parts' rows of sums, from `first`, into the columns of `out`.
static void reduce_parts(const pass *p, int64_t first, int64_t count, double factor, real *out) {
    enum { CHUNK = 256 };
    for (int64_t column = 0; column < p->width; column += CHUNK) {
        int64_t width = min_i64(CHUNK, p->width - column);
        for (int64_t k = 0; k < count; k++) {
            double totals[CHUNK];
            memset(totals, 0, (size_t)width * sizeof(double));
            for (int64_t part = 0; part < p->n_parts; part++) {
                const real *sums = p->sums + (part * p->n_sums + first + k) * p->stride + column;
                for (int64_t j = 0; j < width; j++) totals[j] += sums[j];
            }
            for (int64_t j = 0; j < width; j++) out[(column + j) * count + k] = (real)(totals[j] * factor);
        }
    }
}

fp_status FP_VARIANT(fp_linear_loss)(const fp_linear_loss_job *job) {
    const fp_design *Z = &job->shard.rows;
    int64_t K = job->shard.n_scores;
    double label_share = 1, loss = 0;
    for (int64_t k = 0; job->prior && k < max_i64(K, 2); k++) label_share -= ((const real *)job->prior)[k];
    pass p = {.shard = &job->shard,
              .job = job,
              .visit = visit_for_loss,
              .label_share = (real)label_share,
              .factors = job->residuals,
              .n_sums = (job->gradient ? K : 0) + (job->moments ? 2 : 0)};
    TRY(run_pass(&p));
    for (int64_t part = 0; part < p.n_parts; part++) loss += p.losses[part];
    *job->loss = loss * job->factor;
    if (job->gradient)
        reduce_parts(&p, 0, K, job->factor, (real *)job->gradient + (Z->X.indptr ? Z->X.n_columns * K : 0));
    if (job->moments) reduce_parts(&p, K, 2, job->factor, job->moments);
    free(p.sums);
    return FP_OK;
}

fp_status FP_VARIANT(fp_curvature_sums)(const fp_curvature_job *job) {
    pass p = {.shard = &job->shard,
              .visit = visit_for_curvature,
              .factors = job->curvatures,
              .n_sums = (job->shard.rows.X.indptr ? 1 : 2) * job->shard.n_scores};
    TRY(run_pass(&p));
    reduce_parts(&p, 0, p.n_sums, job->factor, job->sums);
    free(p.sums);
    return FP_OK;
}
