// Copies rows into a given order, on the pool.
#include <string.h>

#include "neighbors/neighbors.h"
#include "runtime/pool.h"

enum { TASK_ROWS = 4096, AHEAD = 16 };

static fp_status gather_some(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_gather_job *job = context;
    int64_t size = job->row_bytes, end = min_i64(job->n, (task + 1) * TASK_ROWS);
    for (int64_t i = task * TASK_ROWS; i < end; i++) {
        __builtin_prefetch(job->rows + job->order[min_i64(i + AHEAD, end - 1)] * size);
        memcpy(job->gathered + i * size, job->rows + job->order[i] * size, (size_t)size);
    }
    return FP_OK;
}

fp_status fp_gather_rows(const fp_gather_job *job) {
    return fp_parallel_for(ceil_div(job->n, TASK_ROWS), 0, gather_some, job);
}
