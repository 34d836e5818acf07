// The weights and targets of a cross-entropy's rows.
#pragma once

#include "ops/softmax/loss.h"
#include "simd/half.h"

INLINE double weight_of(const fp_loss_job *job, int64_t row) {
    if (job->ignored_label && job->labels[row] == *job->ignored_label) return 0;
    return job->weights ? job->weights[row] : 1;
}

INLINE bool lie_in_range(const void *values, int64_t first, int64_t end, real largest, fp_dtype dtype) {
    vint valid = ~(vint){0};
    for (int64_t i = first; i < end; i += LANES) {
        vreal x = v_load_some_as(values, dtype, i, end - i, 0);
        valid &= (x >= 0) & (x <= largest);
    }
    return !v_any(~valid);
}

// The loop has no exit, so that it vectorizes.
INLINE bool targets_are_valid(const fp_loss_job *job, int64_t first, int64_t end) {
    if (job->labels) {
        uint64_t last_class = (uint64_t)job->classes - 1, signs = 0;
        for (int64_t row = first; row < end; row++)
            signs |= (uint64_t)job->labels[row] | (last_class - (uint64_t)job->labels[row]);
        return signs >> 63 == 0;
    }
    return WITH_CONSTANT_DTYPE(job->targets_dtype, lie_in_range, job->targets, first * job->classes,
                               end * job->classes, job->binary ? 1 : REAL_MAX);
}
