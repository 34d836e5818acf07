// AArch64 NEON for simd/vector.h.
#pragma once

#include <arm_neon.h>

typedef BY_TYPE(float32x4_t, float64x2_t) neon_real;
#define NEON(name) BY_TYPE(name##_f32, name##_f64)

INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return (vreal)NEON(vfmaq)((neon_real)c, (neon_real)a, (neon_real)b);
}
INLINE vreal v_sqrt(vreal x) { return (vreal)NEON(vsqrtq)((neon_real)x); }
INLINE vreal v_select(vint mask, vreal yes, vreal no) {
    return (vreal)((mask & (vint)yes) | (~mask & (vint)no));
}
INLINE vreal v_keep(vint mask, vreal x) { return (vreal)((vint)x & mask); }
INLINE vreal v_drop(vint mask, vreal x) { return (vreal)((vint)x & ~mask); }

// NEON's own maximum treats NaN otherwise than x86's, and kernels rely on one rule.
INLINE vreal v_max(vreal a, vreal b) { return v_select(a > b, a, b); }
INLINE vreal v_min(vreal a, vreal b) { return v_select(a < b, a, b); }

INLINE unsigned v_mask_bits(vint mask) {
    vint bits = mask & (1 << v_lane_numbers());
    return (unsigned)BY_TYPE(vaddvq_u32((uint32x4_t)bits), vaddvq_u64((uint64x2_t)bits));
}
INLINE bool v_any(vint mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

INLINE vreal v_zip_low(vreal a, vreal b) { return (vreal)NEON(vzip1q)((neon_real)a, (neon_real)b); }
INLINE vreal v_zip_high(vreal a, vreal b) { return (vreal)NEON(vzip2q)((neon_real)a, (neon_real)b); }
INLINE vreal v_load_parts(const real *from, int64_t stride) { return (void)stride, v_load(from); }
INLINE void v_store_parts(real *to, int64_t stride, vreal x) { (void)stride, v_store(to, x); }
