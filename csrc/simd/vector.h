// Portable SIMD: the scalar `real` and the vector `vreal`, for the tier and float type being compiled.
// Arithmetic, comparisons and bit operations are the vector extensions of GCC and Clang. A comparison gives a
// `vint` mask, each lane all ones or zero.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/dispatch.h"

#if FP_BITS == 32
typedef float real;
typedef int32_t real_int;
typedef uint32_t real_uint;
#define BY_TYPE(f32, f64) f32
#else
typedef double real;
typedef int64_t real_int;
typedef uint64_t real_uint;
#define BY_TYPE(f32, f64) f64
#endif

#define REAL_DTYPE BY_TYPE(FP_FLOAT32, FP_FLOAT64)
#define REAL_MAX BY_TYPE(FLT_MAX, DBL_MAX)
#define REAL_MIN BY_TYPE(FLT_MIN, DBL_MIN)
#define UNIT_ROUNDOFF BY_TYPE(0x1p-24f, 0x1p-53)
#define MANTISSA_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define REGISTERS 32
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define REGISTERS 16
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define REGISTERS 32
#else
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif
#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif
#define LANES (VECTOR_BYTES * 8 / FP_BITS)
#define PART_LANES (128 / FP_BITS) // a part is 16 bytes of a vector: x86's cheap shuffles stay inside one

typedef real vreal __attribute__((vector_size(VECTOR_BYTES)));
typedef real_int vint __attribute__((vector_size(VECTOR_BYTES)));
typedef real_uint vuint __attribute__((vector_size(VECTOR_BYTES)));
typedef real vreal_unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

INLINE vreal v_splat(real x) { return x - (vreal){0}; }
INLINE vreal v_load(const real *from) { return *(const vreal_unaligned *)from; }
INLINE void v_store(real *to, vreal x) { *(vreal_unaligned *)to = x; }

INLINE vint v_lane_numbers(void) {
    vint numbers = {0};
    UNROLL
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}
INLINE vint v_first_lanes(int64_t n) { return v_lane_numbers() < (real_int)n; }

// Each instruction set's header gives:
//   v_fma(a, b, c)                  a * b + c, rounded once where the tier has FMA
//   v_max(a, b), v_min(a, b)        b if either is NaN
//   v_sqrt(x)
//   v_select(mask, yes, no)
//   v_keep(mask, x), v_drop(mask, x)   x where the mask is set (keep) or clear (drop), and 0 elsewhere
//   v_mask_bits(mask)               bit i is lane i
//   v_any(mask)
//   v_zip_low(a, b), v_zip_high(a, b)   within each 16-byte part, a half of a interleaved with that of b
//   v_load_parts(from, stride), v_store_parts(to, stride, x)   part i lies i * stride values on
// and, with HAS_MASKED_MEMORY, v_load_masked and v_store_masked.
#if defined(__aarch64__)
#include "simd/isa_neon.h"
#else
#include "simd/isa_x86.h"
#endif

// Bit i says whether a >= b in lane i. For AVX-512, GCC would widen the comparison to a vector and narrow it
// again.
INLINE unsigned v_bits_at_least(vreal a, vreal b) {
#if VECTOR_BYTES == 64
    return BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GE_OQ);
#else
    return v_mask_bits(a >= b);
#endif
}

// The first n <= LANES lanes. Neither touches memory beyond them.
INLINE vreal v_load_first(const real *from, int64_t n, real fill) {
#ifdef HAS_MASKED_MEMORY
    return v_select(v_first_lanes(n), v_load_masked(from, n), v_splat(fill));
#else
    vreal x = v_splat(fill);
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < n) x[lane] = from[lane];
    return x;
#endif
}

INLINE void v_store_first(real *to, vreal x, int64_t n) {
#ifdef HAS_MASKED_MEMORY
    v_store_masked(to, x, n);
#else
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < n) to[lane] = x[lane];
#endif
}

// The same for any n >= 1, in a loop whose vectors are mostly whole.
INLINE vreal v_load_some(const real *from, int64_t n, real fill) {
    return n >= LANES ? v_load(from) : v_load_first(from, n, fill);
}

INLINE void v_store_some(real *to, vreal x, int64_t n) {
    if (n >= LANES)
        v_store(to, x);
    else
        v_store_first(to, x, n);
}

INLINE vreal v_abs(vreal x) { return v_keep(~(vint)v_splat(-0.0), x); }

// Lane i takes lane i ^ distance. The compiler turns this into one shuffle.
INLINE vreal v_swap_lanes(vreal x, int distance) {
#if defined(__clang__)
    vreal swapped = x;
    UNROLL
    for (int lane = 0; lane < LANES; lane++) swapped[lane] = x[lane ^ distance];
    return swapped;
#else
    return __builtin_shuffle(x, v_lane_numbers() ^ distance);
#endif
}

// Transposes the square that these PART_LANES vectors hold in each 16-byte part.
INLINE void v_transpose_parts(vreal *x) {
    UNROLL
    for (int round = 0; round < PART_LANES / 2; round++) {
        vreal zipped[PART_LANES];
        UNROLL
        for (int i = 0; i < PART_LANES; i++)
            zipped[i] = i % 2 ? v_zip_high(x[i / 2], x[(i + PART_LANES) / 2])
                              : v_zip_low(x[i / 2], x[(i + PART_LANES) / 2]);
        UNROLL
        for (int i = 0; i < PART_LANES; i++) x[i] = zipped[i];
    }
}

// Horizontal reductions, as butterflies. `one` reduces a vector to a scalar. `each` reduces LANES vectors at
// once, and lane i of its result belongs to vector i: every round folds two vectors into the halves of one.
#define DEFINE_REDUCTIONS(one, each, combine)                                                                \
    INLINE real one(vreal x) {                                                                               \
        if (LANES > 8) x = combine(x, v_swap_lanes(x, 8 % LANES));                                           \
        if (LANES > 4) x = combine(x, v_swap_lanes(x, 4 % LANES));                                           \
        if (LANES > 2) x = combine(x, v_swap_lanes(x, 2 % LANES));                                           \
        return combine(x, v_swap_lanes(x, 1))[0];                                                            \
    }                                                                                                        \
    INLINE vreal each(const vreal *vectors) {                                                                \
        vreal x[LANES];                                                                                      \
        UNROLL                                                                                               \
        for (int i = 0; i < LANES; i++) x[i] = vectors[i];                                                   \
        UNROLL                                                                                               \
        for (int round = __builtin_ctz(LANES) - 1; round >= 0; round--) {                                    \
            int half = 1 << round;                                                                           \
            vint upper = (v_lane_numbers() & half) != 0;                                                     \
            UNROLL                                                                                           \
            for (int i = 0; i < half; i++)                                                                   \
                x[i] = combine(v_select(upper, x[i + half], x[i]),                                           \
                               v_swap_lanes(v_select(upper, x[i], x[i + half]), half));                      \
        }                                                                                                    \
        return x[0];                                                                                         \
    }

INLINE vreal v_add(vreal a, vreal b) { return a + b; }
DEFINE_REDUCTIONS(v_sum, v_sum_each, v_add)
DEFINE_REDUCTIONS(v_largest, v_largest_each, v_max)
DEFINE_REDUCTIONS(v_smallest, v_smallest_each, v_min)
