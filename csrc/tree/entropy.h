// w log w for weighted rows. Counts look theirs up in a table, which weights cannot.
#pragma once

#include "runtime/dispatch.h"

// Replaces each x by x log x, or by 0 unless x is a positive normal number.
typedef struct {
    void *values;
    int64_t size;
} fp_terms_job;
FP_KERNEL(fp_entropy_terms, fp_terms_job)
