#include "softmax/batch.h"
#include "softmax/sums.h"

// A span has at least LANES values. Unless it ends on a whole vector, its last vector overlaps the one
// before.

INLINE vreal lane_maxima(const real *x, int64_t length) {
    // v_max passes over a NaN on its left. The sum will find it.
    vreal even = v_splat(-INFINITY), odd = v_max(v_load(x + length - LANES), even);
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES) {
        even = v_max(v_load(x + i), v_max(v_load(x + i + 2 * LANES), even));
        odd = v_max(v_load(x + i + LANES), v_max(v_load(x + i + 3 * LANES), odd));
    }
    for (; i + LANES < length; i += LANES) even = v_max(v_load(x + i), even);
    return v_max(even, odd);
}

typedef struct {
    stored_form form;
    bool top_is_finite;
    vreal top;
    lane_sum small_terms;
    vint ones; // terms of exactly 1 are counted apart, so that they do not swamp the small ones
} exp_pass;

// Takes in a constant number of vectors, but for the `repeated` lanes.
INLINE void add_terms(exp_pass *pass, const real *x, real *out, int count, vint repeated) {
    vreal terms[EXP_BATCH];
    UNROLL
    for (int i = 0; i < count; i++) {
        vreal values = v_load(x + i * LANES);
        vreal shifted = pass->top_is_finite ? values - pass->top : below_top(values, pass->top);
        if (pass->form == STORE_SHIFTED) v_store(out + i * LANES, shifted);
        terms[i] = v_exp_clamp(shifted);
    }
    v_exp_in_range(terms, count);
    UNROLL
    for (int i = 0; i < count; i++) {
        if (pass->form == STORE_EXP) v_store(out + i * LANES, terms[i]);
        // An integer comparison leaves the multiply-add units to the exp. SSE2 has none for 64 bits.
        vint is_one = LANES > 2 ? (vint)terms[i] == (vint)v_splat(1) : terms[i] == 1;
        pass->ones -= is_one & ~repeated;
        terms[i] = v_drop(is_one | repeated, terms[i]);
    }
    if (count == 4) terms[0] += terms[2], terms[1] += terms[3];
    add_finite(&pass->small_terms, count > 1 ? terms[0] + terms[1] : terms[0]);
}

INLINE void prefetch_batch(uintptr_t start, int64_t offset) {
    UNROLL
    for (int byte = 0; byte < EXP_BATCH * VECTOR_BYTES; byte += CACHE_LINE)
        __builtin_prefetch((const void *)(start + (uintptr_t)offset * sizeof(real) + (uintptr_t)byte));
}

// The lanes of an integer vector as reals. AVX2 cannot convert 64-bit integers.
INLINE vreal counts_as_reals(vint counts) {
    return BY_TYPE(__builtin_convertvector(counts, vreal),
                   (vreal)(counts | (vint)v_splat(ROUNDER)) - ROUNDER);
}

INLINE void sum_span(const batch *b, int64_t span, exp_pass pass, per_row rest) {
    int64_t length = b->spans.width, x_start = span * b->spans.x_step, out_start = span * b->spans.out_step,
            i = 0;
    const real *x = b->spans.x + x_start;
    // Without a stored form, nothing is written through `out`.
    real *out = pass.form == STORE_NOTHING ? (real *)x : b->spans.out + out_start;
    real last[LANES]; // read first, since out may be x
    v_store(last, v_load(x + length - LANES));
    vint none = {0};
    for (; i + EXP_BATCH * LANES <= length; i += EXP_BATCH * LANES) {
        prefetch_batch(b->soon_read, x_start + i);
        if (pass.form != STORE_NOTHING) prefetch_batch(b->soon_written, out_start + i);
        add_terms(&pass, x + i, out + i, EXP_BATCH, none);
    }
    prefetch_batch(b->soon_read, x_start + i);
    if (pass.form != STORE_NOTHING) prefetch_batch(b->soon_written, out_start + i);
    if (i + 2 * LANES <= length) add_terms(&pass, x + i, out + i, 2, none), i += 2 * LANES;
    if (i + LANES <= length) add_terms(&pass, x + i, out + i, 1, none), i += LANES;
    if (i < length) add_terms(&pass, last, out + length - LANES, 1, v_first_lanes(LANES - (length - i)));

    vreal ones = counts_as_reals(pass.ones), small = pass.small_terms.value;
    if (b->in_panels)
        v_store(rest + span * LANES, (ones - 1) + small);
    else
        rest[span] = (v_sum(ones) - 1) + v_sum(small);
}

INLINE void sum_spans(batch b, stored_form form, bool top_is_finite, const per_row top, per_row rest) {
    for (int64_t span = 0; span < b.spans.rows; span++)
        sum_span(&b, span, (exp_pass){form, top_is_finite, .top = span_values(&b, top, span)}, rest);
}

// Returns whether every top is finite.
static bool find_tops(batch b, per_row top) {
    vint infinite = {0};
    for (int64_t span = 0; span < b.spans.rows; span++) {
        vreal maxima = lane_maxima(b.spans.x + span * b.spans.x_step, b.spans.width);
        if (b.in_panels)
            v_store(top + span * LANES, maxima);
        else
            maxima = v_splat(top[span] = v_largest(maxima));
        infinite |= v_abs(maxima) > REAL_MAX;
    }
    return !v_any(infinite);
}

void measure_batch(const batch *b, stored_form form, per_row top, per_row rest) {
    pad_rows(top, b->rows);
    pad_rows(rest, b->rows);
    // The common cases get loops without tests.
    if (UNLIKELY(!find_tops(*b, top)))
        sum_spans(*b, form, false, top, rest);
    else if (form == STORE_NOTHING)
        sum_spans(*b, STORE_NOTHING, true, top, rest);
    else if (form == STORE_SHIFTED)
        sum_spans(*b, STORE_SHIFTED, true, top, rest);
    else
        sum_spans(*b, STORE_EXP, true, top, rest);
}

void rescale_batch(const batch *b, const per_row scale, const per_row offset) {
    row_block spans = b->spans;
    for (int64_t span = 0; span < spans.rows; span++) {
        vreal times = span_values(b, scale, span), plus = span_values(b, offset, span);
        vint live = times != 0;
        real *out = spans.out + span * spans.out_step, *end = out + spans.width - LANES;
        vreal last = v_load(end);
#pragma GCC unroll 4
        for (; out < end; out += LANES) v_store(out, v_keep(live, v_fma(v_load(out), times, plus)));
        v_store(end, v_keep(live, v_fma(last, times, plus)));
    }
}
