// Converts contiguous values between float32 and a half-precision type, in either direction.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    const void *x;
    void *out; // shares no memory with x
    fp_dtype x_dtype, out_dtype;
    int64_t size;
} fp_cast_job;
FP_TIER_KERNEL(fp_cast, fp_cast_job)
