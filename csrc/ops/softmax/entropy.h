// The entropy, in nats, of the softmax of each contiguous row.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    const void *logits;
    fp_dtype logits_dtype; // read only if it is a half-precision type
    int64_t rows, classes; // classes >= 1
    double temperature;
    void *entropies; // (rows)
} fp_softmax_entropy_job;
FP_KERNEL(fp_softmax_entropy, fp_softmax_entropy_job)
