// The k largest of each contiguous row, largest first. Ties go to the lower index, and NaN comes last.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    const void *scores;
    int64_t rows, width, k; // 1 <= k <= width
    void *values;           // (rows, k)
    int64_t *indices;       // (rows, k)
    fp_dtype scores_dtype;  // read only if it is a half-precision type; the values are float32 then
} fp_top_k_job;
FP_KERNEL(fp_top_k, fp_top_k_job)
