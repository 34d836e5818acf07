// Draws a class from the softmax of each contiguous row, after top-k, top-p and min-p, in this order.
#pragma once

#include "runtime/dispatch.h"

// What a row gets in place of a class.
enum { FP_ROW_HAS_NAN = -1, FP_ROW_IS_MASKED = -2 };

typedef struct {
    const void *logits;
    fp_dtype logits_dtype; // read only if it is a half-precision type
    int64_t rows, classes; // classes >= 1
    double temperature;    // above 0
    int64_t top_k;         // from 1 to classes
    double top_p;          // above 0, and at most 1
    double min_p;          // from 0 to 1
    const uint64_t *seeds; // (rows)
    int64_t *drawn;        // (rows)
} fp_sample_job;
FP_KERNEL(fp_sample, fp_sample_job)
