// With s = (x - max) / temperature and `rest` as in batch.h,
//
//     entropy = log1p(rest) + sum(-s exp(s)) / (1 + rest)
//
// No term is negative, so the entropy of a nearly certain row keeps its relative accuracy.
#include "ops/softmax/entropy.h"

#include "ops/softmax/batch.h"
#include "ops/softmax/kahan.h"
#include "runtime/pool.h"

enum { RECENT_VECTORS = 8 }; // plain additions between two Kahan steps

// sum(-s exp(s)) in each lane of a span.
INLINE vreal weighted_gaps(const batch *b, int64_t span, vreal max, fp_dtype dtype) {
    row_block spans = b->spans;
    kahan_vector sum = {0};
    for (int64_t i = 0; i < spans.width;) {
        vreal recent = {0}, power;
        for (int64_t end = min_i64(spans.width, i + RECENT_VECTORS * LANES); i < end; i += LANES) {
            vreal x = v_load_some_as(spans.x, dtype, span * spans.x_stride + i, spans.width - i, -INFINITY);
            vreal s = v_exp_clamp(tempered(minus_max(x, max), spans.inverse));
            vreal mantissa = v_quick_exp(s, &power);
            recent = v_fma(-s * mantissa, power, recent);
        }
        kahan_add_finite(&sum, recent);
    }
    return sum.value;
}

static fp_status entropy_of_rows(const void *context, int64_t task, void *panels) {
    const fp_softmax_entropy_job *job = context;
    int64_t per_task = rows_per_task(job->rows, job->classes), row = task * per_task;
    row_block block = {.x = job->logits,
                       .rows = min_i64(job->rows, row + per_task),
                       .width = job->classes,
                       .x_stride = job->classes,
                       .dtype = storage_type(job->logits_dtype),
                       .inverse = inverse_of(job->temperature)};
    while (row < block.rows) {
        batch b = open_batch(&block, row, panels);
        per_row max, rests, gaps;
        reduce_batch(&b, STORE_NOTHING, max, rests);
        pad_rows(gaps, b.rows);
        for (int64_t span = 0; span < b.spans.rows; span++)
            store_span_sums(
                &b, gaps, span,
                WITH_CONSTANT_DTYPE(b.spans.dtype, weighted_gaps, &b, span, span_values(&b, max, span)));
        for (int64_t i = 0; i < b.rows; i += LANES) {
            vreal rest = rest_or_nan(v_load(max + i), v_load(rests + i));
            vreal entropy = v_log1p_in_range(rest) + v_load(gaps + i) / (1 + rest);
            v_store_some((real *)job->entropies + row + i, entropy, b.rows - i);
        }
        row += b.rows;
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_softmax_entropy)(const fp_softmax_entropy_job *job) {
    int64_t n_tasks = ceil_div(job->rows, rows_per_task(job->rows, job->classes));
    return fp_parallel_for(n_tasks, BATCH_VALUES * sizeof(real), entropy_of_rows, job);
}
