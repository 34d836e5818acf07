// Each lane of a vector is one row, so that two classes fill the vectors as well as a thousand do.
#include "calibration/scaling.h"

#include "runtime/pool.h"
#include "simd/exp_log.h"

// Far below any score that counts, and its square is finite even in float32.
#define LEAST_LOG ((real) - 1e15)

// One class's values for the rows in hand, and its sums over the task.
typedef struct {
    vreal by_scale, by_floor; // the score's derivatives
    vreal score;              // later its exp
    vreal by_shift, shift_shift;
} column;

// Fills the columns for `count` rows from `first`, and returns each row's largest score.
INLINE vreal score_rows(const fp_scaling_job *job, int64_t first, int count, column *columns) {
    const real *rows[LANES];
    for (int lane = 0; lane < LANES; lane++)
        rows[lane] = (const real *)job->values + (first + min_i64(lane, count - 1)) * job->n_classes;
    real scale = (real)job->scale, floor = (real)job->floor;
    vreal largest = v_splat(-INFINITY);
    for (int64_t k = 0; k < job->n_classes; k++) {
        vreal x = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++) x[lane] = rows[lane][k];
        columns[k].by_floor = floor > 0 ? scale * floor / (x + floor) : v_splat(0);
        columns[k].by_scale = scale * v_max(job->are_logs ? x : v_log(x + floor), v_splat(LEAST_LOG));
        columns[k].score = columns[k].by_scale + (real)(job->shifts ? job->shifts[k] : 0);
        largest = v_max(largest, columns[k].score);
    }
    return largest;
}

INLINE void add_rows(const fp_scaling_job *job, int64_t first, int count, column *columns, vreal *sums) {
    vreal largest = score_rows(job, first, count, columns);
    vreal weight = {0}, true_score = {0}, true_by_scale = {0}, true_by_floor = {0};
    for (int lane = 0; lane < count; lane++) {
        column *truth = columns + job->labels[first + lane];
        weight[lane] = (real)job->weights[first + lane];
        true_score[lane] = truth->score[lane];
        true_by_scale[lane] = truth->by_scale[lane];
        true_by_floor[lane] = truth->by_floor[lane];
        truth->by_shift[lane] -= weight[lane];
    }
    // Moments of a and b, the derivatives less the true class's. Their means are the loss's derivatives.
    vreal total = {0}, sum_a = {0}, sum_b = {0}, sum_aa = {0}, sum_ab = {0}, sum_bb = {0};
    for (int64_t k = 0; k < job->n_classes; k++) {
        vreal e = columns[k].score = v_exp(columns[k].score - largest);
        vreal a = columns[k].by_scale - true_by_scale, b = columns[k].by_floor - true_by_floor;
        total += e;
        sum_a += e * a;
        sum_b += e * b;
        sum_aa = v_fma(e * a, a, sum_aa);
        sum_ab = v_fma(e * a, b, sum_ab);
        sum_bb = v_fma(e * b, b, sum_bb);
    }
    vreal inverse = 1 / total, mean_a = sum_a * inverse, mean_b = sum_b * inverse;
    sums[FP_SCALING_LOSS] += weight * (largest - true_score + v_log(total));
    sums[FP_SCALING_BY_SCALE] += weight * mean_a;
    sums[FP_SCALING_BY_FLOOR] += weight * mean_b;
    sums[FP_SCALING_SCALE_SCALE] += weight * (sum_aa * inverse - mean_a * mean_a);
    sums[FP_SCALING_SCALE_FLOOR] += weight * (sum_ab * inverse - mean_a * mean_b);
    sums[FP_SCALING_FLOOR_FLOOR] += weight * (sum_bb * inverse - mean_b * mean_b);
    for (int64_t k = 0; job->shifts && k < job->n_classes; k++) {
        vreal q = columns[k].score * inverse;
        columns[k].by_shift += weight * q;
        columns[k].shift_shift += weight * q * (1 - q);
    }
}

static fp_status sum_range(const void *context, int64_t task, void *scratch) {
    const fp_scaling_job *job = context;
    int64_t n_classes = job->n_classes, end = (task + 1) * job->n_rows / job->n_tasks;
    column *columns = memset(scratch, 0, (size_t)n_classes * sizeof(column));
    vreal sums[FP_SCALING_SUMS] = {0};
    for (int64_t row = task * job->n_rows / job->n_tasks; row < end; row += LANES)
        add_rows(job, row, (int)min_i64(LANES, end - row), columns, sums);
    double *out = job->sums + task * (FP_SCALING_SUMS + (job->shifts ? 2 * n_classes : 0));
    for (int i = 0; i < FP_SCALING_SUMS; i++) out[i] = v_sum(sums[i]);
    for (int64_t k = 0; job->shifts && k < n_classes; k++) {
        out[FP_SCALING_SUMS + k] = v_sum(columns[k].by_shift);
        out[FP_SCALING_SUMS + n_classes + k] = v_sum(columns[k].shift_shift);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_scaling_sums)(const fp_scaling_job *job) {
    return fp_parallel_for(job->n_tasks, (size_t)job->n_classes * sizeof(column), sum_range, job);
}
