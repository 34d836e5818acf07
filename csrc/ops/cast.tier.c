// The conversions of simd/half.h, on the thread pool.
#include "ops/cast.h"

#include "runtime/pool.h"
#include "simd/half.h"

enum { TASK_VALUES = 65536 }; // enough work to repay waking a thread

static fp_status cast_chunk(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_cast_job *job = context;
    int64_t first = task * TASK_VALUES, count = min_i64(TASK_VALUES, job->size - first);
    const void *x = address_at(job->x, job->x_dtype, first);
    void *out = address_at(job->out, job->out_dtype, first);
    if (job->out_dtype == FP_FLOAT32)
        widen_values(out, x, job->x_dtype, count);
    else
        narrow_values(out, job->out_dtype, x, count);
    return FP_OK;
}

fp_status FP_VARIANT(fp_cast)(const fp_cast_job *job) {
    return fp_parallel_for(ceil_div(job->size, TASK_VALUES), 0, cast_chunk, job);
}
