// The inner step that batches and strips share: add exp(x - max) for one vector to a running sum.
#pragma once

#include "ops/softmax/batch.h"
#include "ops/softmax/kahan.h"

enum { LINE = CACHE_LINE / sizeof(real) };

typedef struct {
    stored_form form;
    bool plain; // the max is finite, and the temperature is 1
    fp_dtype dtype;
    inverse_temperature inverse;
    vreal max;
    vreal recent; // the latest few terms, before they join the compensated sum
    kahan_vector small_terms;
    vint ones; // terms of 1, from maxima, are counted apart so as not to swamp the small ones
} exp_pass;

// Reads whole vectors.
INLINE bool are_finite(const real *values, int64_t count) {
    vint infinite = {0};
    for (int64_t i = 0; i < count; i += LANES) infinite |= v_abs(v_load(values + i)) > REAL_MAX;
    return !v_any(infinite);
}

// Adds a vector's terms, but for the `repeated` lanes, which an earlier vector held. Returns them all.
INLINE vreal add_terms(exp_pass *pass, vreal x, vint repeated) {
    vreal shifted = pass->plain ? x - pass->max : tempered(minus_max(x, pass->max), pass->inverse), power;
    // An integer comparison may use any vector unit. SSE2 has none for 64 bits.
    vint is_max = LANES > 2 ? (vint)shifted == 0 : shifted == 0;
    pass->ones -= is_max & ~repeated;
    vreal mantissa = v_quick_exp(v_exp_clamp(shifted), &power);
    pass->recent = v_fma(mantissa, v_drop(is_max | repeated, power), pass->recent);
    return mantissa * power;
}

INLINE void flush_recent(exp_pass *pass) {
    kahan_add_finite(&pass->small_terms, pass->recent);
    pass->recent = v_splat(0);
}

// The lanes of an integer vector as reals. AVX2 cannot convert 64-bit integers.
INLINE vreal counts_as_reals(vint counts) {
    return BY_TYPE(__builtin_convertvector(counts, vreal),
                   (vreal)(counts | (vint)v_splat(ROUNDER)) - ROUNDER);
}

INLINE void prefetch_line(uintptr_t start, int64_t offset, int64_t value_bytes) {
    __builtin_prefetch((const void *)(start + (uintptr_t)(offset * value_bytes)));
}

// Calls an inline `function(..., form, plain, dtype)` with constants for the common cases, whose loops then
// have no tests.
#define WITH_CONSTANT_FORM(form, plain, dtype, function, ...)                                                \
    (UNLIKELY(!(plain))        ? function(__VA_ARGS__, form, false, dtype)                                   \
     : (form) == STORE_NOTHING ? WITH_CONSTANT_DTYPE(dtype, function, __VA_ARGS__, STORE_NOTHING, true)      \
                               : WITH_CONSTANT_DTYPE(dtype, function, __VA_ARGS__, STORE_EXP, true))
