#include "blas/gemm.h"
#include "neighbors/neighbors.h"
#include "runtime/pool.h"

enum { TASK_ROWS = 48, DEPTH = 64 };

static fp_status multiply_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_pooled_product_job *job = context;
    int64_t row = task * TASK_ROWS;
    for (int64_t start = 0; start < job->depth; start += DEPTH)
        gemm_direct(&(gemm_args){.m = min_i64(TASK_ROWS, job->rows - row),
                                 .n = job->columns,
                                 .k = min_i64(DEPTH, job->depth - start),
                                 .a = job->a + row * job->a_row_step + start * job->a_depth_step,
                                 .a_row_stride = job->a_row_step,
                                 .a_column_stride = job->a_depth_step,
                                 .b = job->b + start * job->columns,
                                 .b_row_stride = job->columns,
                                 .c = job->c + row * job->columns,
                                 .c_row_stride = job->columns,
                                 .accumulate = start > 0});
    return FP_OK;
}

fp_status FP_VARIANT(fp_pooled_product)(const fp_pooled_product_job *job) {
    return fp_parallel_for(ceil_div(job->rows, TASK_ROWS), 0, multiply_rows, job);
}
