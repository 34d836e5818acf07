#include "calibration/scaling.h"
#include "families.h"

enum { ROWS = 75, CLASSES = 5, TASKS = 2, WIDTH = FP_SCALING_SUMS + 2 * CLASSES };

static double reference_loss(fp_scaling_job job) {
    double loss = 0;
    for (int row = 0; row < ROWS; row++) {
        double total = 0;
        for (int k = 0; k < CLASSES; k++) {
            double score = job.scale * log(get(job.values, row * CLASSES + k) + job.floor) + job.shifts[k];
            total += exp(score);
            if (k == job.labels[row]) loss -= job.weights[row] * score;
        }
        loss += job.weights[row] * log(total);
    }
    return loss;
}

// A central difference by *parameter, which is a field of the job or one of its shifts.
static double slope(fp_scaling_job *job, double *parameter) {
    double middle = *parameter, step = 1e-6;
    *parameter = middle + step;
    double above = reference_loss(*job);
    *parameter = middle - step;
    double below = reference_loss(*job);
    *parameter = middle;
    return (above - below) / (2 * step);
}

void test_scaling(void) {
    void *p = positive_reals(ROWS * CLASSES);
    double weights[ROWS], shifts[CLASSES] = {0.5, -1, 0, 2, 0.25}, sums[TASKS * WIDTH];
    for (int i = 0; i < ROWS * CLASSES; i += 7) put(p, i, 0);
    for (int row = 0; row < ROWS; row++) weights[row] = uniform();
    int64_t *labels = random_labels(ROWS, CLASSES);
    fp_scaling_job job = {p, false, labels, weights, ROWS, CLASSES, 1.5, 0.125, shifts, TASKS, sums};
    CHECK(fp_scaling_sums(dtype, &job) == FP_OK);
    for (int i = 0; i < WIDTH; i++) sums[i] += sums[WIDTH + i];
    CHECK(is_close(sums[FP_SCALING_LOSS], reference_loss(job), 32));
    CHECK(fabs(sums[FP_SCALING_BY_SCALE] - job.scale * slope(&job, &job.scale)) < 1e-3);
    CHECK(fabs(sums[FP_SCALING_BY_FLOOR] - job.floor * slope(&job, &job.floor)) < 1e-3);
    for (int k = 0; k < CLASSES; k++) CHECK(fabs(sums[FP_SCALING_SUMS + k] - slope(&job, shifts + k)) < 1e-3);
    free_arrays();
}
