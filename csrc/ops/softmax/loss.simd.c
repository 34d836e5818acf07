// The threaded cross-entropy, around loss_block.h. Two passes go over the same chunks of rows: the first
// checks the targets and sums the weights, the second computes. The chunks' sums are added in order.
#include "ops/softmax/loss.h"

#include <stdlib.h>

#include "ops/softmax/batch.h"
#include "ops/softmax/kahan.h"
#include "ops/softmax/loss_block.h"
#include "ops/softmax/targets.h"
#include "runtime/pool.h"

// Weights are converted WEIGHT_ROWS at a time, which fit the pool's scratch on the stack, and added
// PLAIN_TERMS at a time: a Kahan step for every row would be the slowest part of the kernel.
enum { WEIGHT_ROWS = 1024, PLAIN_TERMS = 8 };

typedef struct {
    double weight, loss;
    int64_t bad_row;
} chunk_result;

typedef struct {
    fp_loss_job job;
    int64_t chunk_rows;
    chunk_result *chunks;
    double divisor;
} plan;

INLINE bool is_weighted(const fp_loss_job *job) { return job->weights || job->ignored_label; }

static fp_status check_chunk(const void *context, int64_t chunk, void *scratch) {
    (void)scratch;
    const plan *p = context;
    const fp_loss_job *job = &p->job;
    int64_t first = chunk * p->chunk_rows, end = min_i64(job->rows, first + p->chunk_rows);
    chunk_result *result = &p->chunks[chunk];
    *result = (chunk_result){.weight = (double)(end - first), .bad_row = -1};
    bool all_valid = targets_are_valid(job, first, end);
    if (all_valid && !is_weighted(job)) return FP_OK;
    kahan_sum sum = {0};
    for (int64_t row = first; row < end;) {
        double few = 0;
        for (int64_t stop = min_i64(end, row + PLAIN_TERMS); row < stop; row++) {
            double weight = weight_of(job, row);
            few += weight;
            if (all_valid || weight == 0 || targets_are_valid(job, row, row + 1)) continue;
            result->bad_row = row;
            return FP_OK;
        }
        kahan_add(&sum, few);
    }
    result->weight = sum.value;
    return FP_OK;
}

static double finish_rows(const fp_loss_job *job, int64_t first, int64_t rows, const real *weights,
                          real scale, real *unrounded) {
    int64_t classes = job->classes, start = first * classes;
    loss_storage storage = {storage_type(job->logits_dtype), storage_type(job->targets_dtype), NULL};
    const void *logits = address_at(job->logits, storage.logits, start);
    const void *targets = job->labels ? NULL : address_at(job->targets, storage.targets, start);
    real *gradient = job->rounds ? unrounded : job->gradient ? (real *)job->gradient + start : NULL;
    if (job->rounds) storage.rounded = address_at(job->gradient, storage.logits, start);
    real *losses = job->losses ? (real *)job->losses + first : NULL;
    if (job->binary)
        return binary_cross_entropy_block(
            &(binary_loss_block){rows, logits, targets, gradient, weights, scale, losses}, storage);
    const int64_t *labels = job->labels ? job->labels + first : NULL;
    return stored_cross_entropy_block(&(loss_block){rows, classes, logits, classes, gradient, classes, labels,
                                                    targets, classes, weights, scale, job->smoothing, losses},
                                      storage);
}

static fp_status finish_chunk(const void *context, int64_t chunk, void *scratch) {
    const plan *p = context;
    const fp_loss_job *job = &p->job;
    int64_t first = chunk * p->chunk_rows, end = min_i64(job->rows, first + p->chunk_rows);
    real *weights = scratch, *unrounded = weights + WEIGHT_ROWS;
    if (!is_weighted(job)) {
        p->chunks[chunk].loss =
            finish_rows(job, first, end - first, NULL, (real)(1 / p->divisor), unrounded) / p->divisor;
        return FP_OK;
    }
    kahan_sum sum = {0};
    for (; first < end; first += WEIGHT_ROWS) {
        int64_t rows = min_i64(WEIGHT_ROWS, end - first);
        // Divided before they are rounded to `real`, so that the mean does not depend on their unit.
        for (int64_t i = 0; i < rows; i++) weights[i] = (real)(weight_of(job, first + i) / p->divisor);
        kahan_add(&sum, finish_rows(job, first, rows, weights, 1, unrounded));
    }
    p->chunks[chunk].loss = sum.value;
    return FP_OK;
}

static fp_status run_passes(plan *p, int64_t n_chunks, fp_loss_result *result) {
    kahan_sum weight = {0}, loss = {0};
    TRY(fp_parallel_for(n_chunks, 0, check_chunk, p));
    for (int64_t i = 0; i < n_chunks; i++) {
        if ((result->bad_row = p->chunks[i].bad_row) >= 0) return FP_OK;
        kahan_add(&weight, p->chunks[i].weight);
    }
    if (p->job.mean && weight.value > 0) p->divisor = weight.value;
    if ((result->weights_overflow = isinf(p->divisor))) return FP_OK;
    int64_t unrounded = p->job.rounds ? max_i64(BATCH_VALUES, p->job.classes) : 0;
    TRY(fp_parallel_for(n_chunks, (size_t)(WEIGHT_ROWS + unrounded) * sizeof(real), finish_chunk, p));
    for (int64_t i = 0; i < n_chunks; i++) kahan_add(&loss, p->chunks[i].loss);
    result->loss = (real)loss.value;
    return FP_OK;
}

fp_status FP_VARIANT(fp_cross_entropy)(const fp_loss_job *job) {
    plan p = {*job, rows_per_task(job->rows, job->classes), .divisor = 1};
    int64_t n_chunks = ceil_div(job->rows, p.chunk_rows);
    *job->result = (fp_loss_result){.bad_row = -1};
    p.chunks = malloc((size_t)max_i64(1, n_chunks) * sizeof *p.chunks);
    fp_status status = p.chunks ? run_passes(&p, n_chunks, job->result) : FP_NO_MEMORY;
    free(p.chunks);
    return status;
}
