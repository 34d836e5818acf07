// The weights and targets of a cross-entropy's rows.
#pragma once

#include "ops/softmax/loss.h"
#include "simd/half.h"

INLINE double weight_of(const fp_loss_job *job, int64_t row) {
    if (job->ignored_label && job->labels[row] == *job->ignored_label) return 0;
    return job->weights ? job->weights[row] : 1;
}

// These loops have no exit, so that they vectorize.
INLINE bool targets_are_valid(const fp_loss_job *job, int64_t first, int64_t end) {
    if (job->labels) {
        uint64_t last_class = (uint64_t)job->classes - 1, signs = 0;
        for (int64_t row = first; row < end; row++)
            signs |= (uint64_t)job->labels[row] | (last_class - (uint64_t)job->labels[row]);
        return signs >> 63 == 0;
    }
    const real *targets = job->targets;
    real largest = job->binary ? 1 : REAL_MAX;
    real_int invalid = 0;
    for (int64_t i = first * job->classes; i < end * job->classes; i++)
        invalid |= !(targets[i] >= 0) | !(targets[i] <= largest);
    return !invalid;
}
