// Row hashes: the sum over a row of each value's bits times its column's multiplier, folded to 64 bits.
#include "data/row_hash.h"

#include <string.h>

#include "runtime/pool.h"

enum { TASK_VALUES = 1 << 16 };

typedef struct {
    const fp_row_hash_job *job;
    int64_t task_rows;
} hashing;

// A zero gives 0, so a sparse row need not visit its zeros.
INLINE uint64_t hash_value(double value, uint64_t multiplier) {
    uint64_t bits;
    value += 0.0; // -0 becomes 0
    memcpy(&bits, &value, sizeof bits);
    if (UNLIKELY(value != value)) bits = UINT64_MAX;
    // Round numbers end in many zero bits, so the high half is copied down before the product.
    unsigned __int128 product = (unsigned __int128)(bits ^ bits >> 32) * multiplier;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static uint64_t hash_row(const fp_row_hash_job *job, int64_t row) {
    uint64_t sum = 0;
    if (job->indptr) {
        int64_t end = integer_at(job->indptr, job->wide_indices, row + 1);
        for (int64_t i = integer_at(job->indptr, job->wide_indices, row); i < end; i++)
            sum += hash_value(number_at(job->values, job->dtype, i),
                              job->multipliers[integer_at(job->indices, job->wide_indices, i)]);
    } else {
        for (int64_t j = 0; j < job->n_columns; j++)
            sum +=
                hash_value(number_at(job->values, job->dtype, row * job->n_columns + j), job->multipliers[j]);
    }
    return sum;
}

static fp_status hash_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const hashing *plan = context;
    int64_t end = min_i64((task + 1) * plan->task_rows, plan->job->n_rows);
    for (int64_t row = task * plan->task_rows; row < end; row++)
        plan->job->hashes[row] = hash_row(plan->job, row);
    return FP_OK;
}

fp_status fp_hash_rows(const fp_row_hash_job *job) {
    if (!job->n_rows) return FP_OK;
    int64_t n_values =
        job->indptr ? integer_at(job->indptr, job->wide_indices, job->n_rows) : job->n_rows * job->n_columns;
    hashing plan = {job, ceil_div(TASK_VALUES, n_values / job->n_rows + 1)};
    return fp_parallel_for(ceil_div(job->n_rows, plan.task_rows), 0, hash_task, &plan);
}
