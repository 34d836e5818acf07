// Softmax, log-softmax and logsumexp over the middle axis of a contiguous array (outer, width, inner).
#pragma once

#include "runtime/dispatch.h"

typedef enum { FP_SOFTMAX, FP_LOG_SOFTMAX, FP_LOGSUMEXP } fp_softmax_kind;

// `out` has the shape of x and may be x; for logsumexp it is (outer, inner). No size is 0.
typedef struct {
    fp_softmax_kind kind;
    const void *x;
    void *out;
    int64_t outer, width, inner;
    fp_dtype x_dtype;   // read only if it is a half-precision type
    bool rounds;        // `out` has that type too; not for logsumexp
    double temperature; // not for logsumexp; 0 counts as 1
} fp_softmax_job;
FP_KERNEL(fp_softmax, fp_softmax_job)
