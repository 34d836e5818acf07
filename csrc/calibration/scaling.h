// The loss of rescaled probabilities, with its derivatives, in one read of them.
#pragma once

#include "runtime/dispatch.h"

// A task's weighted sums over its rows. The derivatives are by log(scale) and log(floor), and the curvatures
// are Gauss-Newton's: covariances, under the rescaled distribution, of the scores' derivatives.
enum {
    FP_SCALING_LOSS,
    FP_SCALING_BY_SCALE,
    FP_SCALING_BY_FLOOR,
    FP_SCALING_SCALE_SCALE,
    FP_SCALING_SCALE_FLOOR,
    FP_SCALING_FLOOR_FLOOR,
    FP_SCALING_SUMS // With shifts, n_classes derivatives by them follow, and then n_classes curvatures.
};

// Class k has the score scale * log(p[k] + floor) + shifts[k], and a row's loss is -log softmax at its label.
typedef struct {
    const void *values; // n_rows x n_classes: p, or with `are_logs` log(p), and then the floor is 0
    bool are_logs;
    const int64_t *labels; // each in 0 .. n_classes - 1
    const double *weights;
    int64_t n_rows, n_classes;
    double scale, floor;
    const double *shifts; // or NULL
    int64_t n_tasks;      // The rows are cut into this many ranges,
    double *sums;         // and each has a row of FP_SCALING_SUMS values here, or 2 * n_classes more.
} fp_scaling_job;
FP_KERNEL(fp_scaling_sums, fp_scaling_job)
