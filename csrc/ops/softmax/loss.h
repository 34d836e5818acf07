// Cross-entropy of contiguous logits (rows, classes), and its gradient.
#pragma once

#include "runtime/dispatch.h"

// Targets are checked before anything is written, and only in rows that count.
typedef struct {
    double loss;
    int64_t bad_row; // the first one with a bad target, or -1
    bool weights_overflow;
} fp_loss_result;

typedef struct {
    const void *logits;
    int64_t rows, classes;
    const int64_t *labels; // class indices, or else NULL and `targets`, of the logits' shape
    const void *targets;
    bool binary;                  // classes is 1, and the targets lie in [0, 1]
    const double *weights;        // finite and not negative, or NULL
    const int64_t *ignored_label; // may be NULL
    double smoothing;
    bool mean;
    void *losses;   // (rows), or NULL
    void *gradient; // may be NULL, or `logits`
    fp_loss_result *result;
    fp_dtype logits_dtype, targets_dtype; // each is read only if it is a half-precision type
    bool rounds;                          // the gradient has the logits' half-precision type
} fp_loss_job;
FP_KERNEL(fp_cross_entropy, fp_loss_job)
