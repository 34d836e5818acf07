// The formulas of the cross-entropy, for a vector of rows with one row in each lane. They are inline, so that
// a model can fuse them with its own pass over the logits. batch.h defines a row's `rest`.
//
// With s = logits - max and a target distribution t:
//     p = exp(s) / (1 + rest),    loss = log1p(rest) - sum(t s),    d loss / d logits = p - t
#pragma once

#include "simd/exp_log.h"

// `count` classes of the function below. It counts the largest logits in `ties`, and adds the rest to `rest`.
INLINE void exponentiate(real *logits, real *exps, int count, int64_t stride, vreal largest, vreal *rest,
                         vint *ties) {
    vreal powers[EXP_BATCH];
    UNROLL
    for (int i = 0; i < count; i++) {
        vreal shifted = v_load(logits + i * stride) - largest;
        v_store(logits + i * stride, shifted);
        powers[i] = v_exp_clamp(shifted);
    }
    v_exp_in_range(powers, count);
    UNROLL
    for (int i = 0; i < count; i++) {
        vint is_largest = powers[i] == 1;
        v_store(exps + i * LANES, powers[i]);
        *rest += v_keep(~is_largest, powers[i]);
        *ties -= is_largest;
    }
}

// A class's logits lie `stride` after the last's. Replaces them by s, writes exp(s), and gives `rest`.
// The 1 is never added, so a confident row keeps its relative accuracy.
INLINE vreal shift_and_exponentiate(real *logits, real *exps, int64_t n_classes, int64_t stride) {
    vreal largest = v_load(logits), rest = v_splat(0);
    vint ties = {0};
    int64_t k;
    for (k = 1; k < n_classes; k++) largest = v_max(largest, v_load(logits + k * stride));
    for (k = 0; k + EXP_BATCH <= n_classes; k += EXP_BATCH)
        exponentiate(logits + k * stride, exps + k * LANES, EXP_BATCH, stride, largest, &rest, &ties);
    for (; k < n_classes; k++)
        exponentiate(logits + k * stride, exps + k * LANES, 1, stride, largest, &rest, &ties);
    return rest + __builtin_convertvector(ties - 1, vreal);
}

// (p - t) (1 + rest), for a class with this exp(s) and target. Where p and t are both near 1, subtracting
// them would cancel; here exp(s) - t is exact, and the small `rest` keeps its relative accuracy.
INLINE vreal unnormalized_gradient(vreal exp_shifted, vreal target, vreal rest) {
    return v_fma(-target, rest, exp_shifted - target);
}

// a * b, where a zero `a` cancels even an infinity or a NaN.
INLINE vreal weigh(vreal a, vreal b) { return v_keep(a != 0, a * b); }

typedef struct {
    vreal loss, gradient;
    vreal lesser; // the smaller of the two probabilities, which keeps its relative accuracy
} binary_terms;

// Two classes with the logits 0 and z and the targets t0 and t1, given odds = exp(-|z|). If t is the target
// of the less likely class, the loss is log1p(odds) + t |z|, and its slope along |z| is t - lesser.
INLINE binary_terms binary_cross_entropy(vreal z, vreal odds, vreal t0, vreal t1) {
    vreal t = v_select(z < 0, t1, t0), lesser = odds / (1 + odds), slope = t - lesser;
    return (binary_terms){v_log1p_in_range(odds) + weigh(t, v_abs(z)), v_select(z < 0, -slope, slope),
                          lesser};
}
