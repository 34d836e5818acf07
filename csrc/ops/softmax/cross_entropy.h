// The formulas of the cross-entropy, for a vector of rows with one row in each lane. They are inline, so that
// a model can fuse them with its own pass over the logits. batch.h defines a row's `rest`.
//
// With s = logits - max and a target distribution t:
//     p = exp(s) / (1 + rest),    loss = log1p(rest) - sum(t s),    d loss / d logits = p - t
#pragma once

#include "simd/exp_log.h"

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
