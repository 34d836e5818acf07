#include "softmax/batch.h"
#include "softmax/sums.h"

enum { LINE = CACHE_LINE / sizeof(real), RECENT_VECTORS = 16 };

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
    vreal recent; // the latest few terms, before they join the compensated sum
    lane_sum small_terms;
    vint ones; // the tops' terms of 1 are counted apart, so that they do not swamp the small ones
} exp_pass;

// Takes in a vector, but for the `repeated` lanes.
INLINE void add_terms(exp_pass *pass, const real *x, real *out, vint repeated) {
    vreal shifted = pass->top_is_finite ? v_load(x) - pass->top : below_top(v_load(x), pass->top), power;
    if (pass->form == STORE_SHIFTED) v_store(out, shifted);
    // An integer comparison may use any vector unit. SSE2 has none for 64 bits.
    vint is_top = LANES > 2 ? (vint)shifted == 0 : shifted == 0;
    pass->ones -= is_top & ~repeated;
    vreal mantissa = v_quick_exp(v_exp_clamp(shifted), &power);
    if (pass->form == STORE_EXP) v_store(out, mantissa * power);
    pass->recent = v_fma(mantissa, v_drop(is_top | repeated, power), pass->recent);
}

INLINE void prefetch_line(uintptr_t start, int64_t offset) {
    __builtin_prefetch((const void *)(start + (uintptr_t)offset * sizeof(real)));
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
    while (i + LINE <= length) {
        for (int64_t end = min_i64(i + RECENT_VECTORS * LANES, length - LINE + 1); i < end; i += LINE) {
            prefetch_line(b->soon_read, x_start + i);
            if (pass.form != STORE_NOTHING) prefetch_line(b->soon_written, out_start + i);
            UNROLL
            for (int at = 0; at < LINE; at += LANES) add_terms(&pass, x + i + at, out + i + at, none);
        }
        add_finite(&pass.small_terms, pass.recent);
        pass.recent = v_splat(0);
    }
    prefetch_line(b->soon_read, x_start + i);
    for (; i + LANES <= length; i += LANES) add_terms(&pass, x + i, out + i, none);
    if (i < length) add_terms(&pass, last, out + length - LANES, v_first_lanes(LANES - (length - i)));

    vreal ones = counts_as_reals(pass.ones), small = pass.small_terms.value + pass.recent;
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

// The two ends are read first and written last, so that the vectors between them can be aligned.
INLINE void rescale_span(real *out, int64_t length, vreal times, vreal plus) {
    vint live = times != 0;
    real *end = out + length - LANES;
    vreal first = v_load(out), last = v_load(end);
#pragma GCC unroll 4
    for (real *at = out + -(uintptr_t)out % VECTOR_BYTES / sizeof(real); at < end; at += LANES)
        v_store(at, v_keep(live, v_fma(v_load(at), times, plus)));
    v_store(out, v_keep(live, v_fma(first, times, plus)));
    v_store(end, v_keep(live, v_fma(last, times, plus)));
}

void rescale_batch(const batch *b, const per_row scale, const per_row offset) {
    row_block spans = b->spans;
    for (int64_t span = 0; span < spans.rows; span++) {
        vreal times = span_values(b, scale, span);
        rescale_span(spans.out + span * spans.out_step, spans.width, times, span_values(b, offset, span));
    }
}
