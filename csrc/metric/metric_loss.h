// Soft-kNN's leave-one-out cross-entropy and its gradient: the objective of neighbourhood components analysis
// (Goldberger, Roweis, Hinton and Salakhutdinov, 2004), on rows that are already mapped.
//
// Key j votes for query i with v_ij = weight_j exp(-|q_i - k_j|^2), times own_share_i if they are of one
// group. With p_i the share of the vote for the query's label, the loss is -sum weight_i log(p_i + floor).
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    int64_t count;      // at least 1
    const void *values; // (count, width)
    const int32_t *labels, *groups;
    const void *weights; // positive
} fp_metric_rows;

// The work space has a value for each pair of a query and a key.
typedef struct {
    fp_metric_rows queries, keys;
    int64_t width;
    const void *own_shares;   // for each query, from 0 to 1
    double floor;             // positive
    double *shares;           // p, which is 0 for a query without voters
    void *d_queries, *d_keys; // the gradient, shaped like the values, or both NULL
} fp_metric_loss_job;
FP_KERNEL(fp_metric_loss, fp_metric_loss_job)
