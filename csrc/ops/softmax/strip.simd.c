// The passes over a strip. Each goes from left to right along a band of BAND lines, and then on to the next
// band, so that memory is read in long runs.
#include "ops/softmax/strip.h"

#include "ops/softmax/exp_sum.h"

enum { BAND = 8 }; // more lines share a load of the running sums, but each is a stream to prefetch

INLINE vreal band_maxima(strip s, int64_t at, int64_t height, int64_t lanes, vreal max) {
    for (int64_t j = 0; j < height; j++)
        max = v_max(v_load_some_as(s.x, s.dtype, at + j * s.stride, lanes, 0), max);
    return max;
}

// Returns whether every max is finite.
INLINE bool find_maxima(strip s, per_column max, fp_dtype dtype) {
    s.dtype = dtype;
    for (int64_t i = 0; i < s.columns; i += LANES) v_store(max + i, v_splat(-INFINITY));
    for (int64_t j = 0; j < s.height; j += BAND) {
        int64_t height = min_i64(BAND, s.height - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            v_store(max + i, band_maxima(s, j * s.stride + i, height, LANES, v_load(max + i)));
        if (i < s.columns)
            v_store(max + i, band_maxima(s, j * s.stride + i, height, s.columns - i, v_load(max + i)));
    }
    return are_finite(max, s.columns);
}

typedef struct {
    kahan_vector small_terms;
    vint ones;
} column_sums;

INLINE void sum_band(strip s, int64_t at, int64_t height, int64_t lanes, exp_pass pass, column_sums *sums) {
    pass.small_terms = sums->small_terms, pass.ones = sums->ones;
    for (int64_t j = 0; j < height; j++, at += s.stride) {
        vreal stored = add_terms(&pass, v_load_some_as(s.x, pass.dtype, at, lanes, 0), (vint){0});
        if (s.out) prefetch_line((uintptr_t)s.out, at + BAND * s.stride, sizeof(real));
        if (pass.form != STORE_NOTHING) v_store_some(s.out + at, stored, lanes);
    }
    flush_recent(&pass);
    *sums = (column_sums){pass.small_terms, pass.ones};
}

INLINE void sum_bands(strip s, const per_column max, column_sums *sums, stored_form form, bool plain,
                      fp_dtype dtype) {
    for (int64_t j = 0; j < s.height; j += BAND) {
        int64_t height = min_i64(BAND, s.height - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            sum_band(s, j * s.stride + i, height, LANES,
                     (exp_pass){form, plain, dtype, s.inverse, .max = v_load(max + i)}, &sums[i / LANES]);
        if (i < s.columns)
            sum_band(s, j * s.stride + i, height, s.columns - i,
                     (exp_pass){form, plain, dtype, s.inverse, .max = v_load(max + i)}, &sums[i / LANES]);
    }
}

void reduce_strip(const strip *s, stored_form form, per_column max, per_column rest) {
    column_sums sums[STRIP_COLUMNS / LANES];
    int64_t n_vectors = ceil_div(s->columns, LANES);
    for (int64_t v = 0; v < n_vectors; v++) sums[v] = (column_sums){0};
    bool plain = WITH_CONSTANT_DTYPE(s->dtype, find_maxima, *s, max) && !s->inverse.first;
    WITH_CONSTANT_FORM(form, plain, s->dtype, sum_bands, *s, max, sums);
    for (int64_t v = 0; v < n_vectors; v++)
        v_store(rest + v * LANES, (counts_as_reals(sums[v].ones) - 1) + sums[v].small_terms.value);
}

// The last pass multiplies by a factor, or shifts and adds an offset. A plain shift is as in exp_pass.
typedef enum { RESCALE, PLAIN_SHIFT, SHIFT } last_pass;

INLINE void finish_band(strip s, int64_t at, int64_t height, int64_t lanes, last_pass pass, vreal max,
                        vreal by) {
    // All are read before any is written: a load waits long for a store that it only partly overlaps.
    vreal values[BAND];
    UNROLL
    for (int j = 0; j < BAND; j++) {
        vreal x = j < height ? v_load_some_as(s.x, s.dtype, at + j * s.stride, lanes, 0) : by;
        values[j] = pass == RESCALE ? x * by
                                    : (pass == SHIFT ? tempered(minus_max(x, max), s.inverse) : x - max) + by;
    }
    UNROLL
    for (int j = 0; j < BAND; j++)
        if (j < height) v_store_some(s.out + at + j * s.stride, values[j], lanes);
}

INLINE void finish_bands(strip s, last_pass pass, const per_column max, const per_column by, fp_dtype dtype) {
    s.dtype = dtype;
    for (int64_t j = 0; j < s.height; j += BAND) {
        int64_t height = min_i64(BAND, s.height - j), i = 0;
        for (; i + LANES <= s.columns; i += LANES)
            finish_band(s, j * s.stride + i, height, LANES, pass, v_load(max + i), v_load(by + i));
        if (i < s.columns)
            finish_band(s, j * s.stride + i, height, s.columns - i, pass, v_load(max + i), v_load(by + i));
    }
}

void rescale_strip(const strip *s, const per_column scale) {
    strip stored = *s;
    stored.x = s->out;
    finish_bands(stored, RESCALE, scale, scale, REAL_DTYPE);
}

void shift_strip(const strip *s, const per_column max, const per_column offset) {
    if (s->inverse.first || is_half(s->dtype) || !are_finite(max, s->columns))
        finish_bands(*s, SHIFT, max, offset, s->dtype);
    else
        finish_bands(*s, PLAIN_SHIFT, max, offset, REAL_DTYPE);
}
