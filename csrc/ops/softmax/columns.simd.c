// Each pass walks along a band of a few lines of the strip, so that memory is read in long runs.
#include "ops/softmax/columns.h"

#include "ops/softmax/terms.h"

enum { BAND = 8 };

INLINE vreal band_maxima(const real *x, int64_t depth, int64_t stride, int64_t lanes, vreal top) {
    for (int64_t j = 0; j < depth; j++) top = v_max(v_load_some(x + j * stride, lanes, 0), top);
    return top;
}

// Returns whether every top is finite.
static bool find_tops(strip s, per_column top) {
    for (int64_t i = 0; i < s.columns; i += LANES) v_store(top + i, v_splat(-INFINITY));
    for (int64_t j = 0; j < s.depth; j += BAND) {
        const real *x = s.x + j * s.stride;
        int64_t depth = min_i64(BAND, s.depth - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            v_store(top + i, band_maxima(x + i, depth, s.stride, LANES, v_load(top + i)));
        if (i < s.columns)
            v_store(top + i, band_maxima(x + i, depth, s.stride, s.columns - i, v_load(top + i)));
    }
    vint infinite = {0};
    for (int64_t i = 0; i < s.columns; i += LANES) infinite |= v_abs(v_load(top + i)) > REAL_MAX;
    return !v_any(infinite);
}

typedef struct {
    lane_sum small_terms;
    vint ones;
} column_sums;

INLINE void sum_band(strip s, int64_t at, int64_t depth, int64_t lanes, exp_pass pass, column_sums *sums) {
    pass.small_terms = sums->small_terms, pass.ones = sums->ones;
    for (int64_t j = 0; j < depth; j++, at += s.stride) {
        vreal stored = add_terms(&pass, v_load_some(s.x + at, lanes, 0), (vint){0});
        if (pass.form == STORE_NOTHING) continue;
        prefetch_line((uintptr_t)s.out, at + BAND * s.stride);
        v_store_some(s.out + at, stored, lanes);
    }
    settle_recent(&pass);
    *sums = (column_sums){pass.small_terms, pass.ones};
}

INLINE void sum_bands(strip s, const per_column top, column_sums *sums, stored_form form,
                      bool top_is_finite) {
    for (int64_t j = 0; j < s.depth; j += BAND) {
        int64_t depth = min_i64(BAND, s.depth - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            sum_band(s, j * s.stride + i, depth, LANES,
                     (exp_pass){form, top_is_finite, .top = v_load(top + i)}, &sums[i / LANES]);
        if (i < s.columns)
            sum_band(s, j * s.stride + i, depth, s.columns - i,
                     (exp_pass){form, top_is_finite, .top = v_load(top + i)}, &sums[i / LANES]);
    }
}

void measure_strip(const strip *s, stored_form form, per_column top, per_column rest) {
    column_sums sums[STRIP_COLUMNS / LANES];
    int64_t n_vectors = ceil_div(s->columns, LANES);
    for (int64_t v = 0; v < n_vectors; v++) sums[v] = (column_sums){0};
    bool top_is_finite = find_tops(*s, top);
    WITH_CONSTANT_FORM(form, top_is_finite, sum_bands, *s, top, sums);
    for (int64_t v = 0; v < n_vectors; v++)
        v_store(rest + v * LANES, (counts_as_reals(sums[v].ones) - 1) + sums[v].small_terms.value);
}

INLINE void rescale_band(real *out, int64_t depth, int64_t stride, int64_t lanes, vreal times, vreal plus) {
    // All are read before any is written: a load waits long for a store that it only partly overlaps.
    vreal values[BAND];
    UNROLL
    for (int j = 0; j < BAND; j++) values[j] = j < depth ? v_load_some(out + j * stride, lanes, 0) : plus;
    UNROLL
    for (int j = 0; j < BAND; j++)
        if (j < depth) v_store_some(out + j * stride, v_fma(values[j], times, plus), lanes);
}

void rescale_strip(const strip *whole, const per_column scale, const per_column offset) {
    strip s = *whole;
    for (int64_t j = 0; j < s.depth; j += BAND) {
        real *out = s.out + j * s.stride;
        int64_t depth = min_i64(BAND, s.depth - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            rescale_band(out + i, depth, s.stride, LANES, v_load(scale + i), v_load(offset + i));
        if (i < s.columns)
            rescale_band(out + i, depth, s.stride, s.columns - i, v_load(scale + i), v_load(offset + i));
    }
}
