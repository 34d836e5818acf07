// How one call of fp_softmax is cut up, and the step from a row's max and rest to its output.
// A row is the `width` values at one outer and one inner position. A slab is all rows at one outer position.
#pragma once

#include "ops/softmax/softmax.h"
#include "ops/softmax/strip.h"

typedef struct {
    fp_softmax_kind kind;
    const void *x;
    real *out;     // NULL if the result is rounded
    void *rounded; // a result of x's half-precision type, or NULL
    int64_t outer, width, inner;
    fp_dtype dtype; // of x
    inverse_temperature inverse;
    bool streams;                  // see streaming.h
    int64_t fold;                  // lines of a slab that count as one: see tiles.simd.c
    int64_t pieces;                // of each row
    int64_t strip, strips;         // a slab's rows are cut into `strips` groups of `strip`
    int64_t per_task;              // short rows, or thin slabs
    real *maxima, *rests, *scales; // (pieces, inner) for one slab; the merge turns the rests into offsets
} plan;

INLINE stored_form form_for(fp_softmax_kind kind) { return kind == FP_SOFTMAX ? STORE_EXP : STORE_NOTHING; }

INLINE real *stored_at(const plan *p, int64_t start) {
    return p->kind == FP_LOGSUMEXP || p->rounded ? NULL : p->out + start;
}

INLINE void *rounded_at(const plan *p, int64_t start) {
    return p->rounded ? address_at(p->rounded, p->dtype, start) : NULL;
}

// For softmax, the factor of a row's stored values. Otherwise the log of its inverse.
INLINE vreal normalizer(fp_softmax_kind kind, vreal max, vreal rest) {
    rest = rest_or_nan(max, rest);
    return kind == FP_SOFTMAX ? 1 / (1 + rest) : v_log1p_in_range(rest);
}

INLINE void store_logsumexp(real *to, vreal max, vreal rest, int64_t count) {
    v_store_first(to, max + v_log1p_in_range(rest), min_i64(LANES, count));
}

// Finds whole rows' scales, turns their rests into offsets, and returns true. For logsumexp it
// writes the output instead, from `first_row` on, and returns false.
INLINE bool prepare_rescaling(const plan *p, int64_t first_row, int64_t rows, const real *max, real *rest,
                              real *scale) {
    if (p->kind == FP_LOGSUMEXP) {
        for (int64_t i = 0; i < rows; i += LANES)
            store_logsumexp(p->out + first_row + i, v_load(max + i), v_load(rest + i), rows - i);
        return false;
    }
    for (int64_t i = 0; i < rows; i += LANES) {
        vreal norm = normalizer(p->kind, v_load(max + i), v_load(rest + i));
        v_store(scale + i, p->kind == FP_SOFTMAX ? norm : v_splat(1));
        v_store(rest + i, p->kind == FP_SOFTMAX ? v_splat(0) : -norm);
    }
    return true;
}

// The last pass of a softmax or log-softmax.
INLINE void finish_batch(const plan *p, const batch *b, const real *max, const real *scale,
                         const real *offset) {
    p->kind == FP_SOFTMAX ? rescale_batch(b, scale, offset) : shift_batch(b, max, offset);
}

INLINE void finish_strip(const plan *p, const strip *s, const real *max, const real *scale,
                         const real *offset) {
    p->kind == FP_SOFTMAX ? rescale_strip(s, scale) : shift_strip(s, max, offset);
}

// Rows that are long, or lie side by side in wide slabs.
#define softmax_in_tiles FP_VARIANT(fp_finish_in_units)
fp_status softmax_in_tiles(plan *p);
