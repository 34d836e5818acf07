// Functions of one value, over a contiguous array.
#pragma once

#include "runtime/dispatch.h"

// The last three are the functions of simd/exp_log.h as they are, so that tests can measure them.
typedef enum { FP_SIGMOID, FP_LOG_SIGMOID, FP_LOGIT, FP_EXP, FP_LOG, FP_LOG1P } fp_function;

typedef struct {
    fp_function function;
    const void *x;
    void *out; // may be x
    int64_t size;
} fp_elementwise_job;
FP_KERNEL(fp_elementwise, fp_elementwise_job)
