// The passes of rounding.h.
#include "ops/softmax/rounding.h"

#if FP_BITS == 32
// v_round_to_bfloat16, for lanes that are not NaN.
INLINE vuint v_round_number_to_bfloat16(vreal x) { return (vuint)x + 0x7fff + ((vuint)x >> 16 & 1); }

// Stores the upper halves of the lanes of a, and then of b. AVX-512 packs two vectors with the shuffles that
// narrowing one takes. Its pack alternates between a and b every 64 bits, which the permutation undoes.
INLINE void store_upper_halves(uint16_t *to, vuint a, vuint b) {
#if VECTOR_BYTES == 64
    x86_int packed = _mm512_packus_epi32((x86_int)(a >> 16), (x86_int)(b >> 16));
    packed = _mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0), packed);
    memcpy(to, &packed, sizeof packed);
#else
    vhalf first = v_upper_halves(a), second = v_upper_halves(b);
    memcpy(to, &first, sizeof first);
    memcpy(to + LANES, &second, sizeof second);
#endif
}
#endif

INLINE void scale_span(void *to, const real *from, int64_t length, real scale, fp_dtype dtype) {
    int64_t last = length - LANES;
    vreal zero = {0}; // added as in rescale_batch, where it settles the sign of a zero
    int64_t i = 0;
#if FP_BITS == 32
    // A NaN anywhere in the row is in its scale too.
    for (; dtype == FP_BFLOAT16 && isfinite(scale) && i + LANES <= last; i += 2 * LANES) {
        vuint a = v_round_number_to_bfloat16(v_fma(v_load(from + i), v_splat(scale), zero));
        vuint b = v_round_number_to_bfloat16(v_fma(v_load(from + i + LANES), v_splat(scale), zero));
        store_upper_halves((uint16_t *)to + i, a, b);
    }
#endif
#pragma GCC unroll 2
    for (; i < last; i += LANES) v_store_as(to, dtype, i, v_fma(v_load(from + i), v_splat(scale), zero));
    v_store_as(to, dtype, last, v_fma(v_load(from + last), v_splat(scale), zero));
}

void round_scaled(void *to, fp_dtype dtype, const real *from, int64_t length, real scale) {
    if (scale == 0)
        memset(to, 0, (size_t)(length * dtype_bytes(dtype)));
    else if (is_half(dtype))
        WITH_CONSTANT_DTYPE(dtype, scale_span, to, from, length, scale);
}

typedef struct {
    vreal max, scale, offset;
    inverse_temperature inverse;
} row_constants;

INLINE vreal result_of(vreal x, row_constants row, stored_form form, bool plain) {
    vreal shifted = plain ? x - row.max : tempered(minus_max(x, row.max), row.inverse), power;
    if (form == STORE_NOTHING) return shifted + row.offset;
    vreal mantissa = v_quick_exp(v_exp_clamp(shifted), &power);
    return mantissa * power * row.scale;
}

// For bfloat16 rows without NaN. A lane holds two neighbours, which part and join with no shuffle. Returns
// how many values it has done.
INLINE int64_t round_pairs(uint16_t *to, const uint16_t *x, int64_t length, row_constants row,
                           stored_form form) {
    int64_t i = 0;
#if FP_BITS == 32
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        vuint pairs;
        memcpy(&pairs, x + i, sizeof pairs);
        vuint lower = v_round_number_to_bfloat16(result_of((vreal)(pairs << 16), row, form, true));
        vuint upper = v_round_number_to_bfloat16(result_of((vreal)(pairs & 0xffff0000), row, form, true));
        pairs = lower >> 16 | (upper & 0xffff0000);
        memcpy(to + i, &pairs, sizeof pairs);
    }
#else
    (void)to, (void)x, (void)length, (void)row, (void)form;
#endif
    return i;
}

INLINE void round_piece(void *to, const void *x, int64_t length, row_constants row, stored_form form,
                        bool plain, fp_dtype dtype) {
    vreal last = v_load_as(x, dtype, length - LANES); // read first, since `to` may be x
    // A NaN anywhere in the row is in its scale or its offset too.
    bool in_pairs = plain && dtype == FP_BFLOAT16 && !isnan(row.scale[0] + row.offset[0]);
    int64_t i = in_pairs ? round_pairs(to, x, length, row, form) : 0;
#pragma GCC unroll 2
    for (; i < length - LANES; i += LANES)
        v_store_as(to, dtype, i, result_of(v_load_as(x, dtype, i), row, form, plain));
    v_store_as(to, dtype, length - LANES, result_of(last, row, form, plain));
}

void round_strip(void *to, const strip *whole, stored_form form, const per_column max, const per_column scale,
                 const per_column offset) {
    strip s = *whole;
    if (!is_half(s.dtype)) return;
    if (s.stride == 1) {
        row_constants row = {v_splat(max[0]), v_splat(scale[0]), v_splat(offset[0]), s.inverse};
        if (!isfinite(max[0]) || s.inverse.first)
            round_piece(to, s.x, s.height, row, form, false, s.dtype);
        else if (form == STORE_NOTHING)
            WITH_CONSTANT_DTYPE(s.dtype, round_piece, to, s.x, s.height, row, STORE_NOTHING, true);
        else
            WITH_CONSTANT_DTYPE(s.dtype, round_piece, to, s.x, s.height, row, STORE_EXP, true);
        return;
    }
    for (int64_t line = 0; line < s.height * s.stride; line += s.stride) {
        for (int64_t i = 0; i < s.columns; i += LANES) {
            row_constants rows = {v_load(max + i), v_load(scale + i), v_load(offset + i), s.inverse};
            vreal x = v_load_some_as(s.x, s.dtype, line + i, s.columns - i, 0);
            v_store_some_as(to, s.dtype, line + i, result_of(x, rows, form, false), s.columns - i);
        }
    }
}
