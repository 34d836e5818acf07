// One call of fp_softmax. A row is the `width` values at one outer and one inner position.
#pragma once

#include "ops/softmax/columns.h"
#include "ops/softmax/softmax.h"

typedef struct {
    fp_softmax_kind kind;
    const real *x;
    real *out;
    int64_t outer, width, inner;
    int64_t pieces;        // of each row
    int64_t strip, strips; // a unit of work is one piece of `strip` rows, side by side along inner
    int64_t units, units_per_task;
    real *tops,
        *rests; // (pieces, inner) for one outer position; the merge turns them into scales and offsets
} plan;

INLINE stored_form form_for(fp_softmax_kind kind) {
    return kind == FP_SOFTMAX ? STORE_EXP : kind == FP_LOG_SOFTMAX ? STORE_SHIFTED : STORE_NOTHING;
}

INLINE real *stored_at(const plan *p, int64_t start) {
    return p->kind == FP_LOGSUMEXP ? NULL : p->out + start;
}

// What each row's stored values are rescaled by: a factor for softmax, otherwise the log of its inverse.
INLINE vreal normalizer(fp_softmax_kind kind, vreal top, vreal rest) {
    rest = rest_or_nan(top, rest);
    return kind == FP_SOFTMAX ? 1 / (1 + rest) : v_log1p_in_range(rest);
}

INLINE void store_logsumexp(real *to, vreal top, vreal rest, int64_t count) {
    v_store_first(to, top + v_log1p_in_range(rest), min_i64(LANES, count));
}

// Turns whole rows' tops into scales and their rests into offsets, and returns whether there is anything to
// rescale. For logsumexp it writes the output instead, from `first_row` on.
INLINE bool conclude(const plan *p, int64_t first_row, int64_t rows, real *top, real *rest) {
    if (p->kind == FP_LOGSUMEXP) {
        for (int64_t i = 0; i < rows; i += LANES)
            store_logsumexp(p->out + first_row + i, v_load(top + i), v_load(rest + i), rows - i);
        return false;
    }
    for (int64_t i = 0; i < rows; i += LANES) {
        vreal norm = normalizer(p->kind, v_load(top + i), v_load(rest + i));
        v_store(top + i, p->kind == FP_SOFTMAX ? norm : v_splat(1));
        v_store(rest + i, p->kind == FP_SOFTMAX ? v_splat(0) : -norm);
    }
    return true;
}

// Rows that are long, or lie side by side in wide slabs.
#define finish_in_units FP_VARIANT(fp_finish_in_units)
fp_status finish_in_units(plan *p);
