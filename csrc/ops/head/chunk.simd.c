// The arithmetic of chunk.h. Blocks are summarized apart and merged as in Milakov and Gimelshein, "Online
// normalizer calculation for softmax" (2018), so no thread waits for another's maximum.
#include "ops/head/chunk.h"

#include "ops/softmax/batch.h"
#include "ops/softmax/cross_entropy.h"
#include "ops/softmax/kahan.h"
#include "simd/half.h"

INLINE bool is_dense(const fp_loss_job *job) { return !job->labels || job->smoothing; }

// Where a row's label lies in the block, or -1.
INLINE int64_t label_position(const chunk *c, class_block block, int64_t row) {
    int64_t k = c->labels[row] - block.first;
    return k >= 0 && k < block.classes ? k * c->stride + row : -1;
}

// The soft targets of class k, for the vector of rows from `row`.
INLINE vreal soft_targets(const chunk *c, int64_t k, int64_t row) {
    const fp_loss_job *job = &c->job->loss;
    vreal targets = {0};
    for (int64_t lane = 0; lane < min_i64(LANES, c->rows - row); lane++)
        targets[lane] = load_as(job->targets, job->targets_dtype, c->source[row + lane] * job->classes + k);
    return targets;
}

void add_bias(const chunk *c, class_block block) {
    const real *bias = (const real *)c->job->bias + block.first;
    for (int64_t k = 0; k < block.classes; k++) {
        real *logits = block.values + k * c->stride;
        for (int64_t i = 0; i < c->rows; i += LANES) v_store(logits + i, v_load(logits + i) + bias[k]);
    }
}

static void summarize_dense(const chunk *c, class_block block, block_summary *summary) {
    for (int64_t i = 0; i < c->rows; i += LANES) {
        vreal max = v_load(summary->max + i), unmasked = {0}, unmasked_gap = {0}, mass = {0}, mass_gap = {0};
        for (int64_t k = 0; k < block.classes; k++) {
            vreal logits = v_load(block.values + k * c->stride + i), gap = -minus_max(logits, max);
            unmasked += v_keep(logits != -INFINITY, v_splat(1));
            unmasked_gap += v_keep(logits != -INFINITY, gap);
            if (c->job->loss.labels) continue;
            vreal targets = soft_targets(c, block.first + k, i);
            mass += targets;
            mass_gap += weigh(targets, gap);
        }
        v_store(summary->unmasked + i, unmasked);
        v_store(summary->unmasked_gap + i, unmasked_gap);
        v_store(summary->mass + i, mass);
        v_store(summary->mass_gap + i, mass_gap);
    }
}

// For one vector of rows. Their maxima are counted apart, so as not to swamp the small terms.
INLINE void sum_exponentials(const real *logits, int64_t classes, int64_t stride, real *max_out,
                             real *rest_out) {
    vreal max = v_splat(-INFINITY), ties = {0};
    kahan_vector rest = {0};
    for (int64_t k = 0; k < classes; k++) max = v_max(v_load(logits + k * stride), max);
    for (int64_t k = 0; k < classes; k++) {
        vreal shifted = minus_max(v_load(logits + k * stride), max);
        ties += v_keep(shifted == 0, v_splat(1));
        kahan_add_finite(&rest, v_drop(shifted == 0, v_exp(shifted)));
    }
    v_store(max_out, max);
    v_store(rest_out, (ties - 1) + rest.value);
}

void summarize_block(chunk *c, class_block block, block_summary *summary) {
    for (int64_t i = 0; i < c->rows; i += LANES)
        sum_exponentials(block.values + i, block.classes, c->stride, summary->max + i, summary->rest + i);
    if (is_dense(&c->job->loss)) summarize_dense(c, block, summary);
    for (int64_t row = 0; row < c->rows; row++) {
        int64_t at = label_position(c, block, row);
        if (at >= 0) c->label_logit[row] = block.values[at];
    }
}

// The scalar forms of -minus_max and weigh.
INLINE double below(double max, double x) { return x == max ? 0 : max - x; }
INLINE double times(double a, double b) { return a ? a * b : 0; }

// The summary of the classes of both, where `high` has the larger max.
INLINE row_summary merged(row_summary high, row_summary low) {
    double gap = below(high.max, low.max);
    high.rest += (1 + low.rest) * exp(-gap);
    high.unmasked += low.unmasked;
    high.unmasked_gap += low.unmasked_gap + times(low.unmasked, gap);
    high.mass += low.mass;
    high.mass_gap += low.mass_gap + times(low.mass, gap);
    return high;
}

void merge_summaries(chunk *c, int64_t row, const block_summary *blocks, int64_t count) {
    row_summary all = c->summaries[row];
    for (const block_summary *b = blocks; b < blocks + count; b++) {
        row_summary next = {.max = b->max[row], .rest = b->rest[row]};
        if (is_dense(&c->job->loss))
            next = (row_summary){next.max,     next.rest,       b->unmasked[row], b->unmasked_gap[row],
                                 b->mass[row], b->mass_gap[row]};
        all = next.max > all.max ? merged(next, all) : merged(all, next);
    }
    c->summaries[row] = all;
}

double finish_row(chunk *c, int64_t row) {
    const fp_loss_job *job = &c->job->loss;
    row_summary s = c->summaries[row];
    double rest = s.max == -INFINITY ? NAN : s.rest, kept = 1 - job->smoothing;
    double spread = job->smoothing ? job->smoothing / s.unmasked : 0;
    double mass = job->labels ? 1 : kept * s.mass + job->smoothing;
    double gap = job->labels ? below(s.max, c->label_logit[row]) : s.mass_gap;
    c->max[row] = (real)s.max;
    c->scale[row] = (real)(mass / (1 + rest));
    c->spread[row] = (real)spread;
    if (job->labels) {
        // p - 1 in this form keeps its relative accuracy where p is near 1.
        double missed = (expm1(-gap) - rest) / (1 + rest);
        double smoothed = job->smoothing - (c->label_logit[row] == -INFINITY ? 0 : spread);
        c->label_gradient[row] = (real)(c->weight[row] * (missed + smoothed));
    }
    return c->weight[row] * (mass * log1p(rest) + times(kept, gap) + times(spread, s.unmasked_gap));
}

// Terms below exp(-64) in float, or exp(-640) in double, become 0. They are far below the rounding error of
// the largest, which is 1, and would lead to subnormal gradients, on which many CPUs are a hundred times as
// slow.
INLINE vreal exp_or_zero(vreal shifted) {
    vreal least = v_splat(BY_TYPE(-64, -640)), power = v_max(least, shifted);
    v_exp_in_range(&power, 1);
    return v_drop(shifted < least, power);
}

INLINE void write_gradient(const chunk *c, class_block block, real *gradient, bool dense) {
    vreal kept = v_splat((real)(1 - c->job->loss.smoothing));
    int64_t rows = c->rows, stride = c->stride;
    for (int64_t k = 0; k < block.classes; k++) {
        for (int64_t i = 0; i < rows; i += LANES) {
            vreal logits = v_load(block.values + k * stride + i);
            vreal slope = exp_or_zero(minus_max(logits, v_load(c->max + i))) * v_load(c->scale + i);
            if (dense) slope -= v_keep(logits != -INFINITY, v_load(c->spread + i));
            if (dense && !c->job->loss.labels) slope -= kept * soft_targets(c, block.first + k, i);
            v_store(gradient + k * stride + i, slope * v_load(c->weight + i));
        }
    }
}

void block_gradient(const chunk *c, class_block block, real *gradient) {
    if (is_dense(&c->job->loss))
        write_gradient(c, block, gradient, true);
    else
        write_gradient(c, block, gradient, false);
    for (int64_t row = 0; row < c->rows; row++) {
        int64_t at = label_position(c, block, row);
        if (at >= 0) gradient[at] = c->label_gradient[row];
    }
    for (int64_t k = 0; c->job->d_bias && k < block.classes; k++) {
        vreal sum = {0};
        for (int64_t i = 0; i < c->rows; i += LANES)
            sum += v_load_some(gradient + k * c->stride + i, c->rows - i, 0);
        ((real *)c->job->d_bias)[block.first + k] += v_sum(sum);
    }
}
