// The check that an array holds only finite values.
#pragma once

#include <stdatomic.h>

#include "runtime/dispatch.h"

// Clears *all_finite on meeting a NaN or an infinity. With `copy`, the same pass copies the values there.
typedef struct {
    const void *values;
    void *copy;
    int64_t size;
    atomic_bool *all_finite;
} fp_finite_job;
FP_KERNEL(fp_check_finite, fp_finite_job)
