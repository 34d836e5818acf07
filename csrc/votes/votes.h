// From each query's neighbours to its class probabilities.
#pragma once

#include "runtime/common.h"

// out[q, c] = log((1 - smoothing) * share + smoothing / n_classes), where share is the part of row q's weight
// that has label c. Each row's total weight must be positive.
typedef struct {
    const int32_t *labels; // n_queries x k, each in 0 .. n_classes - 1
    const double *weights; // n_queries x k, or NULL for all ones
    int64_t n_queries, k, n_classes;
    double smoothing;
    double *out; // n_queries x n_classes
    // Makes `out` n_queries x k instead. A class's value stands at its first voter, and the floor elsewhere.
    bool by_neighbor;
} fp_vote_job;
fp_status fp_vote(const fp_vote_job *job);
