// Prediction: the scores of blocks of rows, and their log-softmax.
#include "linear/row_block.h"
#include "ops/softmax/cross_entropy.h"
#include "runtime/pool.h"

enum { TASK_WORK = 1 << 20 }; // multiply-adds, enough to repay handing a task to a thread

// A score that overflowed would turn its row into NaN.
static void clamp_scores(real *scores, int64_t n_scores, int64_t stride) {
    vreal bound = v_splat(REAL_MAX / 4);
    for (int64_t k = 0; k < n_scores; k++)
        v_store(scores + k * stride, v_min(v_max(v_load(scores + k * stride), -bound), bound));
}

// Writes the results of one vector of rows, from row `i` of the block.
static void write_rows(const fp_predict_job *job, row_block *block, int64_t i) {
    int64_t K = job->n_outputs, stride = block->capacity;
    real *scores = block->scores + i, *out = (real *)job->out + (block->first + i) * K;
    vreal log_total = v_splat(0);
    if (K > job->n_scores) { // Two classes have the logits 0 and the score.
        v_store(scores + stride, v_load(scores));
        v_store(scores, v_splat(0));
    }
    if (job->normalize) {
        clamp_scores(scores, K, stride);
        log_total = v_log1p(shift_and_exponentiate(scores, block->scratch, K, stride));
    }
    for (int64_t lane = 0; lane < min_i64(LANES, block->n_rows - i); lane++)
        for (int64_t k = 0; k < K; k++) out[lane * K + k] = scores[k * stride + lane] - log_total[lane];
}

// The 32 and the 4 stand for the fixed costs of a score and of a feature.
static int64_t rows_per_task(const fp_predict_job *job) {
    int64_t row_work = (job->rows.X.n_values / job->rows.X.n_rows + 32) * (job->n_outputs + 4);
    return round_up(ceil_div(TASK_WORK, row_work), 2 * FP_PADDING);
}

static fp_status predict_rows(const void *context, int64_t task, void *scratch) {
    const fp_predict_job *job = context;
    int64_t count = rows_per_task(job), end = min_i64((task + 1) * count, job->rows.X.n_rows);
    row_block block = allocate_block(&job->rows, job->n_outputs, &(arena){scratch, 0});
    block.n_scores = job->n_scores;
    for (int64_t row = task * count; row < end; row += block.capacity) {
        load_block(&block, row, end);
        score_block(&block, job->coefficients, job->intercepts);
        for (int64_t i = 0; i < block.n_rows; i += LANES) write_rows(job, &block, i);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_linear_predict)(const fp_predict_job *job) {
    if (!job->rows.X.n_rows) return FP_OK;
    arena needed = {0};
    allocate_block(&job->rows, job->n_outputs, &needed);
    return fp_parallel_for(ceil_div(job->rows.X.n_rows, rows_per_task(job)), needed.used, predict_rows, job);
}
