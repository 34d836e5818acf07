// The passes of batch.h over spans: maxima, sums of exp, and rescaling. A span has at least LANES values.
// Unless it ends on a whole vector, its last vector overlaps the one before.
#include "ops/softmax/exp_sum.h"

enum { RECENT_VECTORS = 16 }; // plain additions between two Kahan steps: more are faster, fewer more exact

INLINE vreal lane_maxima(const void *x, int64_t length, fp_dtype dtype) {
    // v_max passes over a NaN on its left. The sum will find it.
    vreal even = v_splat(-INFINITY), odd = v_max(v_load_as(x, dtype, length - LANES), even);
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES) {
        even = v_max(v_load_as(x, dtype, i), v_max(v_load_as(x, dtype, i + 2 * LANES), even));
        odd = v_max(v_load_as(x, dtype, i + LANES), v_max(v_load_as(x, dtype, i + 3 * LANES), odd));
    }
    for (; i + LANES < length; i += LANES) even = v_max(v_load_as(x, dtype, i), even);
    return v_max(even, odd);
}

INLINE void take_vector(exp_pass *pass, vreal x, real *out, int64_t i, vint repeated) {
    vreal stored = add_terms(pass, x, repeated);
    if (pass->form != STORE_NOTHING) v_store(out + i, stored);
}

// What the exp pass leaves of each span.
typedef struct {
    vreal ones[BATCH_ROWS], small[BATCH_ROWS];
} span_sums;

INLINE void prefetch_span(const batch *b, const exp_pass *pass, int64_t x_at, int64_t out_at) {
    prefetch_line(b->prefetch_read, x_at, is_half(pass->dtype) ? 2 : sizeof(real));
    if (is_half(pass->dtype) && b->spans.rounded)
        prefetch_line(b->prefetch_write, out_at, 2);
    else if (pass->form != STORE_NOTHING)
        prefetch_line(b->prefetch_write, out_at, sizeof(real));
}

INLINE void sum_span(const batch *b, int64_t span, exp_pass pass, span_sums *sums) {
    int64_t length = b->spans.width, x_start = span * b->spans.x_stride,
            out_start = span * b->spans.out_stride, i = 0;
    fp_dtype dtype = pass.dtype;
    const void *x = address_at(b->spans.x, dtype, x_start);
    real *out = pass.form == STORE_NOTHING ? NULL : b->spans.out + out_start;
    vreal last = v_load_as(x, dtype, length - LANES); // read first, since out may be x
    vint none = {0};
    for (;; flush_recent(&pass)) {
        for (int64_t end = min_i64(i + RECENT_VECTORS * LANES, length - LINE + 1); i < end; i += LINE) {
            prefetch_span(b, &pass, x_start + i, out_start + i);
            UNROLL
            for (int at = 0; at < LINE; at += LANES)
                take_vector(&pass, v_load_as(x, dtype, i + at), out, i + at, none);
        }
        if (i + LINE > length) break;
    }
    prefetch_span(b, &pass, x_start + i, out_start + i);
    for (; i + LANES <= length; i += LANES) take_vector(&pass, v_load_as(x, dtype, i), out, i, none);
    if (i < length) take_vector(&pass, last, out, length - LANES, v_first_lanes(LANES - (length - i)));
    sums->ones[span] = counts_as_reals(pass.ones);
    sums->small[span] = pass.small_terms.value + pass.recent;
}

INLINE void sum_spans(batch b, const per_row max, span_sums *sums, stored_form form, bool plain,
                      fp_dtype dtype) {
    for (int64_t span = 0; span < b.spans.rows; span++)
        sum_span(&b, span, (exp_pass){form, plain, dtype, b.spans.inverse, .max = span_values(&b, max, span)},
                 sums);
}

// Rows are reduced LANES at a time. This gives those past the last a value.
INLINE void pad_spans(const batch *b, vreal *spans) {
    for (int64_t span = b->rows; !b->in_panels && span % LANES; span++) spans[span] = spans[0];
}

// Returns whether every max is finite.
INLINE bool find_maxima(batch b, per_row max, fp_dtype dtype) {
    vreal by_lane[BATCH_ROWS];
    vint infinite = {0};
    for (int64_t span = 0; span < b.spans.rows; span++)
        by_lane[span] =
            lane_maxima(address_at(b.spans.x, dtype, span * b.spans.x_stride), b.spans.width, dtype);
    pad_spans(&b, by_lane);
    for (int64_t row = 0; row < b.rows; row += LANES) {
        vreal maxima = b.in_panels ? by_lane[row / LANES] : v_largest_each(by_lane + row);
        v_store(max + row, maxima);
        infinite |= v_abs(maxima) > REAL_MAX;
    }
    return !v_any(infinite);
}

void reduce_batch(const batch *b, stored_form form, per_row max, per_row rest) {
    span_sums sums;
    bool plain = WITH_CONSTANT_DTYPE(b->spans.dtype, find_maxima, *b, max) && !b->spans.inverse.first;
    WITH_CONSTANT_FORM(form, plain, b->spans.dtype, sum_spans, *b, max, &sums);
    pad_spans(b, sums.ones);
    pad_spans(b, sums.small);
    for (int64_t row = 0; row < b->rows; row += LANES) {
        vreal ones = b->in_panels ? sums.ones[row / LANES] : v_sum_each(sums.ones + row);
        vreal small = b->in_panels ? sums.small[row / LANES] : v_sum_each(sums.small + row);
        v_store(rest + row, (ones - 1) + small);
    }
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
        rescale_span(spans.out + span * spans.out_stride, spans.width, times, span_values(b, offset, span));
    }
}
