// The passes of batch.h over spans: maxima, sums of exp, and the output. A span has at least LANES values.
// Unless it ends on a whole vector, its last vector overlaps the one before.
#include "ops/softmax/exp_sum.h"
#include "ops/softmax/streaming.h"

enum { RECENT_VECTORS = 16 }; // plain additions between two Kahan steps: more are faster, fewer more exact

INLINE vreal lane_maxima(const void *x, int64_t length, fp_dtype dtype) {
    // v_max passes over a NaN on its left. The sum will find it.
    vreal lowest = v_splat(-INFINITY);
    vreal even = v_max(v_load_as(x, dtype, 0), lowest),
          odd = v_max(v_load_as(x, dtype, length - LANES), lowest);
    int64_t i = LANES - (int64_t)((uintptr_t)x / (uintptr_t)dtype_bytes(dtype) % LANES); // aligned from here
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
    else if (pass->form != STORE_NOTHING || b->prefetch_write)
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

// Long rows come so few to a batch that they are quicker to reduce one by one. The bits are the same.
enum { FEW_ROWS = LANES / 4 };

// Reduces each span's lanes to its rows' sums or maxima. Lanes past the last row get the first row's.
INLINE void reduce_lanes(const batch *b, vreal *spans, bool sums, per_row result) {
    if (b->in_panels) {
        for (int64_t span = 0; span < b->spans.rows; span++) v_store(result + span * LANES, spans[span]);
    } else if (b->rows <= FEW_ROWS) {
        vreal rows = v_splat(sums ? v_sum(spans[0]) : v_largest(spans[0]));
        for (int row = 1; row < b->rows; row++)
            rows = v_select(v_lane_numbers() == row,
                            v_splat(sums ? v_sum(spans[row]) : v_largest(spans[row])), rows);
        v_store(result, rows);
    } else {
        for (int64_t span = b->rows; span % LANES; span++) spans[span] = spans[0];
        for (int64_t row = 0; row < b->rows; row += LANES)
            v_store(result + row, sums ? v_sum_each(spans + row) : v_largest_each(spans + row));
    }
}

INLINE void find_maxima(batch b, per_row max, fp_dtype dtype) {
    vreal by_lane[BATCH_ROWS];
    for (int64_t span = 0; span < b.spans.rows; span++)
        by_lane[span] =
            lane_maxima(address_at(b.spans.x, dtype, span * b.spans.x_stride), b.spans.width, dtype);
    reduce_lanes(&b, by_lane, false, max);
    // A max of zero becomes -0, whichever zero came first. Then x - max is +0 for both.
    for (int64_t row = 0; row < b.rows; row += LANES) v_store(max + row, -(0 - v_load(max + row)));
}

void reduce_batch(const batch *b, stored_form form, per_row max, per_row rest) {
    span_sums sums;
    per_row ones;
    WITH_CONSTANT_DTYPE(b->spans.dtype, find_maxima, *b, max);
    bool plain = !b->spans.inverse.first && are_finite(max, b->rows);
    WITH_CONSTANT_FORM(form, plain, b->spans.dtype, sum_spans, *b, max, &sums);
    reduce_lanes(b, sums.ones, true, ones);
    reduce_lanes(b, sums.small, true, rest);
    for (int64_t row = 0; row < b->rows; row += LANES)
        v_store(rest + row, (v_load(ones + row) - 1) + v_load(rest + row));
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

typedef struct {
    const void *x;
    fp_dtype dtype;
    vreal max, offset;
    inverse_temperature inverse;
    bool plain; // as in exp_pass
} shifted_span;

INLINE vreal shifted_from(shifted_span s, int64_t i, int64_t count) {
    vreal x = v_load_some_as(s.x, s.dtype, i, count, 0);
    return (s.plain ? x - s.max : tempered(minus_max(x, s.max), s.inverse)) + s.offset;
}

// As rescale_span.
INLINE void shift_span(real *out, int64_t length, shifted_span s) {
    int64_t end = length - LANES;
    vreal first = shifted_from(s, 0, LANES), last = shifted_from(s, end, LANES);
#pragma GCC unroll 4
    for (int64_t i = -(uintptr_t)out % VECTOR_BYTES / sizeof(real); i < end; i += LANES)
        v_store(out + i, shifted_from(s, i, LANES));
    v_store(out, first);
    v_store(out + end, last);
}

// No cache line gets both kinds of store. The span is longer than a line.
INLINE void stream_span(real *out, int64_t length, shifted_span s) {
    int64_t start = -(uintptr_t)out % CACHE_LINE / sizeof(real), end = length - (length - start) % LINE;
    __builtin_prefetch(out + end);
    for (int64_t i = 0; i < start; i += LANES)
        v_store_some(out + i, shifted_from(s, i, start - i), start - i);
    for (int64_t i = start; i < end; i += LANES) v_stream(out + i, shifted_from(s, i, LANES));
    for (int64_t i = end; i < length; i += LANES)
        v_store_some(out + i, shifted_from(s, i, length - i), length - i);
}

INLINE void shift_spans(batch b, const per_row max, const per_row offset, bool plain, fp_dtype dtype) {
    for (int64_t span = 0; span < b.spans.rows; span++) {
        real *out = b.spans.out + span * b.spans.out_stride;
        shifted_span s = {span_at(&b, span), dtype, span_values(&b, max, span), span_values(&b, offset, span),
                          b.spans.inverse,   plain};
        b.spans.streams ? stream_span(out, b.spans.width, s) : shift_span(out, b.spans.width, s);
    }
}

void shift_batch(const batch *b, const per_row max, const per_row offset) {
    bool plain = !b->spans.inverse.first && are_finite(max, b->rows);
    if (plain)
        WITH_CONSTANT_DTYPE(b->spans.dtype, shift_spans, *b, max, offset, true);
    else
        shift_spans(*b, max, offset, false, b->spans.dtype);
}
