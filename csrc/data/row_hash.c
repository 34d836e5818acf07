// Row hashes: the sum over a row of each value's bits times its column's multiplier, folded to 64 bits.
#include "data/row_hash.h"

#include <string.h>

#include "runtime/pool.h"

enum { TASK_VALUES = 1 << 16 };

typedef struct {
    const fp_matrix *X;
    const uint64_t *multipliers;
    uint64_t *hashes;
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

static uint64_t hash_row(const fp_matrix *X, int64_t row, const uint64_t *multipliers) {
    uint64_t sum = 0;
    if (X->indptr) {
        for (int64_t i = csr_start(X, stored_row(X, row)); i < csr_start(X, stored_row(X, row) + 1); i++)
            sum += hash_value(matrix_value(X, i), multipliers[csr_column(X, i)]);
    } else {
        for (int64_t j = 0, first = dense_entry(X, row, 0); j < X->n_columns; j++)
            sum += hash_value(matrix_value(X, first + j), multipliers[j]);
    }
    return sum;
}

static fp_status hash_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const hashing *job = context;
    for (int64_t row = task * job->task_rows; row < min_i64((task + 1) * job->task_rows, job->X->n_rows);
         row++)
        job->hashes[row] = hash_row(job->X, row, job->multipliers);
    return FP_OK;
}

fp_status fp_hash_rows(const fp_matrix *X, const uint64_t *multipliers, uint64_t *hashes) {
    hashing job = {X, multipliers, hashes, ceil_div(TASK_VALUES, X->n_values / (X->n_rows + 1) + 1)};
    return fp_parallel_for(ceil_div(X->n_rows, job.task_rows), 0, hash_task, &job);
}
