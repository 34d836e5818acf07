// Cross-entropy and its gradient, a batch at a time. cross_entropy.h has the formulas.
// A row's target has up to two parts: a share on its label, and a dense part from soft targets or smoothing.
// With a label alone, the gradient is the stored exp rescaled, but for the one entry at the label.
#include "ops/softmax/loss_block.h"

#include "ops/softmax/batch.h"
#include "ops/softmax/cross_entropy.h"
#include "ops/softmax/kahan.h"
#include "ops/softmax/rounding.h"

typedef struct {
    per_row weight, max, rest, log_sum, loss;
    per_row label_logit, label_gradient;
} row_values;

INLINE bool is_class(int64_t label, int64_t classes) { return (uint64_t)label < (uint64_t)classes; }

// Reads each row's weight and the logit of its label, before the gradient overwrites the logits.
INLINE void read_rows(loss_block block, int64_t first, int64_t rows, row_values *r, fp_dtype dtype) {
    for (int64_t i = 0; i < rows; i += LANES) {
        int64_t count = min_i64(LANES, rows - i);
        v_store(r->weight + i, block.weights ? v_load_first(block.weights + first + i, count, 0)
                                             : v_keep(v_first_lanes(count), v_splat(1)));
    }
    if (!block.labels) return;
    pad_rows(r->label_logit, rows);
    for (int64_t i = 0, start = first * block.logits_stride; i < rows; i++, start += block.logits_stride) {
        int64_t label = block.labels[first + i];
        if (UNLIKELY(!is_class(label, block.classes))) r->weight[i] = 0, label = 0;
        r->label_logit[i] = load_as(block.logits, dtype, start + label);
    }
}

static void find_log_sums(int64_t rows, row_values *r) {
    for (int64_t i = 0; i < rows; i += LANES) {
        vreal rest = rest_or_nan(v_load(r->max + i), v_load(r->rest + i));
        v_store(r->rest + i, rest);
        v_store(r->log_sum + i, v_log1p_in_range(rest));
    }
}

INLINE vreal shifted_label_logit(const row_values *r, int64_t i) {
    return minus_max(v_load(r->label_logit + i), v_load(r->max + i));
}

static void finish_labels(const loss_block *block, const batch *b, row_values *r) {
    static const per_row zeros;
    per_row scales;
    for (int64_t i = 0; i < b->rows; i += LANES) {
        vreal shifted = shifted_label_logit(r, i), rest = v_load(r->rest + i);
        v_store(r->loss + i, v_load(r->log_sum + i) - shifted);
        if (!block->gradient) continue;
        vreal scale = weigh(v_load(r->weight + i), block->scale / (1 + rest));
        v_store(scales + i, scale);
        v_store(r->label_gradient + i, weigh(scale, unnormalized_gradient(v_exp(shifted), v_splat(1), rest)));
    }
    if (!block->gradient) return;
    if (!b->spans.rounded) {
        rescale_batch(b, scales, zeros);
        return;
    }
    row_block spans = b->spans;
    for (int64_t i = 0; i < b->rows; i++)
        round_scaled(address_at(spans.rounded, spans.dtype, i * spans.width), spans.dtype,
                     spans.out + i * spans.width, spans.width, scales[i]);
}

// The dense part of one span's target: kept * targets, plus `spread` on each unmasked class.
typedef struct {
    const void *x, *targets;
    fp_dtype x_dtype, targets_dtype;
    real *out;
    vreal kept, spread, max, log_sum, weight, mass_over_sum;
} dense_span;

// Counts each row's unmasked classes, and sums its soft target.
INLINE void sum_targets(const batch *b, const batch *targets, per_row unmasked, per_row mass,
                        bool has_halves) {
    fp_dtype x_dtype = has_halves ? b->spans.dtype : REAL_DTYPE;
    fp_dtype targets_dtype = has_halves && targets ? targets->spans.dtype : REAL_DTYPE;
    int64_t length = b->spans.width;
    for (int64_t span = 0; span < b->spans.rows; span++) {
        const void *x = span_at(b, span), *target = targets ? span_at(targets, span) : NULL;
        vreal count = {0};
        kahan_vector sum = {0};
        for (int64_t i = 0; i < length; i += LANES) {
            count += v_keep(v_load_some_as(x, x_dtype, i, length - i, -INFINITY) != -INFINITY, v_splat(1));
            if (targets) kahan_add_finite(&sum, v_load_some_as(target, targets_dtype, i, length - i, 0));
        }
        store_span_sums(b, unmasked, span, count);
        store_span_sums(b, mass, span, sum.value);
    }
}

// Writes the gradient, and returns the loss in each lane.
INLINE vreal finish_dense_span(dense_span s, int64_t length) {
    kahan_vector loss = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        vreal x = v_load_some_as(s.x, s.x_dtype, i, length - i, -INFINITY), shifted = minus_max(x, s.max);
        vreal target = v_keep(x != -INFINITY, s.spread);
        if (s.targets)
            target = v_fma(s.kept, v_load_some_as(s.targets, s.targets_dtype, i, length - i, 0), target);
        kahan_add_unbounded(&loss, weigh(target, s.log_sum - shifted));
        if (s.out)
            v_store_some(s.out + i, weigh(s.weight, v_fma(v_exp(shifted), s.mass_over_sum, -target)),
                         length - i);
    }
    return loss.value;
}

INLINE void finish_dense_as(const loss_block *block, const batch *b, const batch *targets, row_values *r,
                            bool has_halves) {
    per_row unmasked, mass;
    vreal kept = v_splat((real)(1 - block->smoothing)), smoothing = v_splat((real)block->smoothing);
    sum_targets(b, targets, unmasked, mass, has_halves);
    pad_rows(r->loss, b->rows);
    for (int64_t i = 0; i < b->spans.rows; i++) {
        vreal whole_mass = targets ? v_fma(kept, span_values(b, mass, i), smoothing) : v_splat(1);
        dense_span span = {
            .x = span_at(b, i),
            .targets = targets ? span_at(targets, i) : NULL,
            .x_dtype = has_halves ? b->spans.dtype : REAL_DTYPE,
            .targets_dtype = has_halves && targets ? targets->spans.dtype : REAL_DTYPE,
            .out = block->gradient ? b->spans.out + i * b->spans.out_stride : NULL,
            .kept = kept,
            .spread = smoothing / span_values(b, unmasked, i),
            .max = span_values(b, r->max, i),
            .log_sum = span_values(b, r->log_sum, i),
            .weight = span_values(b, r->weight, i) * block->scale,
            .mass_over_sum = whole_mass / (1 + span_values(b, r->rest, i)),
        };
        store_span_sums(b, r->loss, i, finish_dense_span(span, b->spans.width));
    }
    for (int64_t i = 0; i < b->rows; i += LANES) {
        // A NaN row stays NaN even if its target is all zeros.
        vreal log_sum = v_load(r->log_sum + i), loss = v_load(r->loss + i) + 0 * log_sum;
        v_store(r->loss + i, targets ? loss : loss + weigh(kept, log_sum - shifted_label_logit(r, i)));
        v_store(r->label_gradient + i, -kept * v_load(r->weight + i) * block->scale);
    }
}

static void finish_dense(const loss_block *block, const batch *b, const batch *targets, row_values *r) {
    if (is_half(b->spans.dtype) || (targets && is_half(targets->spans.dtype)))
        finish_dense_as(block, b, targets, r, true);
    else
        finish_dense_as(block, b, targets, r, false);
}

// For a gradient that finish_labels has rounded already.
static void round_label_gradients(const batch *b, const int64_t *labels, const row_values *r) {
    row_block spans = b->spans;
    for (int64_t i = 0; i < b->rows; i++)
        if (is_class(labels[i], spans.width))
            v_store_some_as(spans.rounded, spans.dtype, i * spans.width + labels[i],
                            v_splat(r->label_gradient[i]), 1);
}

static void write_label_gradients(loss_block block, int64_t first, int64_t rows, const row_values *r,
                                  real *gradient) {
    for (int64_t i = 0; i < rows; i++, gradient += block.gradient_stride) {
        int64_t label = block.labels[first + i];
        if (UNLIKELY(!is_class(label, block.classes))) continue;
        gradient[label] = block.smoothing ? gradient[label] + r->label_gradient[i] : r->label_gradient[i];
    }
}

double cross_entropy_block(const loss_block *block) {
    return stored_cross_entropy_block(block, (loss_storage){REAL_DTYPE, REAL_DTYPE, NULL});
}

double stored_cross_entropy_block(const loss_block *block, loss_storage storage) {
    _Alignas(CACHE_LINE) real panels[BATCH_VALUES], target_panels[BATCH_VALUES];
    _Alignas(CACHE_LINE) row_values r;
    row_block logits = {block->logits,  block->gradient,           block->rows,
                        block->classes, block->logits_stride,      block->gradient_stride,
                        storage.logits, .rounded = storage.rounded};
    row_block targets = {block->targets,          NULL, block->rows, block->classes, block->targets_stride,
                         .dtype = storage.targets};
    bool dense = !block->labels || block->smoothing;
    kahan_sum sum = {0};
    for (int64_t first = 0; first < block->rows;) {
        batch b = open_batch(&logits, first, panels);
        WITH_CONSTANT_DTYPE(storage.logits, read_rows, *block, first, b.rows, &r);
        reduce_batch(&b, block->gradient && !dense ? STORE_EXP : STORE_NOTHING, r.max, r.rest);
        find_log_sums(b.rows, &r);
        if (!dense) {
            finish_labels(block, &b, &r);
        } else if (block->labels) {
            finish_dense(block, &b, NULL, &r);
        } else {
            batch soft = open_batch(&targets, first, target_panels);
            finish_dense(block, &b, &soft, &r);
        }
        if (b.spans.rounded && !dense) {
            round_label_gradients(&b, block->labels + first, &r);
        } else if (block->gradient) {
            close_batch(&b, &logits, first);
            if (block->labels) write_label_gradients(*block, first, b.rows, &r, batch_output(&logits, first));
            round_batch(&b, &logits, first);
        }

        for (int64_t i = 0; i < b.rows; i += LANES)
            v_store(r.loss + i, weigh(v_load(r.weight + i), v_load(r.loss + i)));
        if (block->losses) memcpy(block->losses + first, r.loss, (size_t)b.rows * sizeof(real));
        kahan_add_vectors(&sum, r.loss, b.rows);
        first += b.rows;
    }
    return sum.value;
}

INLINE const real *as_reals(const void *values, fp_dtype dtype, int64_t first, int64_t rows,
                            per_row widened) {
    if (!is_half(dtype)) return (const real *)values + first;
    widen_values(widened, address_at(values, dtype, first), dtype, rows);
    return widened;
}

INLINE void finish_binary_batch(binary_loss_block block, loss_storage storage, int64_t first, int64_t rows,
                                per_row losses) {
    per_row widened_logits, widened_targets;
    const real *logits = as_reals(block.logits, storage.logits, first, rows, widened_logits);
    const real *targets = as_reals(block.targets, storage.targets, first, rows, widened_targets);
    real *gradient = !block.gradient || storage.rounded ? block.gradient : block.gradient + first;
    // The exp has a loop of its own: with the log, the chain would be too long for iterations to overlap.
    for (int64_t i = 0; i < rows; i += LANES)
        v_store(losses + i, v_exp(-v_abs(v_load_some(logits + i, rows - i, 0))));
    for (int64_t i = 0; i < rows; i += LANES) {
        int64_t at = first + i, count = min_i64(LANES, rows - i);
        vreal z = v_load_some(logits + i, count, 0), target = v_load_some(targets + i, count, 0);
        vreal weight = block.weights ? v_load_some(block.weights + at, count, 0)
                                     : v_keep(v_first_lanes(count), v_splat(1));
        binary_terms terms = binary_cross_entropy(z, v_load(losses + i), 1 - target, target);
        v_store(losses + i, weigh(weight, terms.loss));
        if (gradient) v_store_some(gradient + i, weigh(weight, terms.gradient * block.scale), count);
    }
    if (storage.rounded)
        narrow_values(address_at(storage.rounded, storage.logits, first), storage.logits, gradient, rows);
}

double binary_cross_entropy_block(const binary_loss_block *block, loss_storage storage) {
    kahan_sum sum = {0};
    for (int64_t first = 0; first < block->rows; first += BATCH_ROWS) {
        int64_t rows = min_i64(BATCH_ROWS, block->rows - first);
        per_row losses;
        finish_binary_batch(*block, storage, first, rows, losses);
        if (block->losses) memcpy(block->losses + first, losses, (size_t)rows * sizeof(real));
        kahan_add_vectors(&sum, losses, rows);
    }
    return sum.value;
}
