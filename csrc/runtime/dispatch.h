// Run-time dispatch. A kernel's source is compiled once for each tier (a SIMD instruction set that fixes the
// vector width), and a call goes to the active tier's copy. Optional instructions are in runtime/features.h.
//
// A kernel takes one struct, its job, and is declared in a header:
//
//     FP_KERNEL(fp_scale, fp_scale_job)                             gives fp_scale(dtype, &job)
//
// and defined once, in a *.simd.c file:
//
//     fp_status FP_VARIANT(fp_scale)(const fp_scale_job *job) { ... }
//
// FP_TIER_KERNEL is the same for a *.tier.c file, and takes no dtype.
#pragma once

#include "runtime/common.h"

// Calls apply(name, tier) for each tier, slowest first.
#if defined(FP_ONLY_TIER)
#define FP_EACH_TIER(apply, name) FP_APPLY_(apply, name, FP_ONLY_TIER)
#define FP_APPLY_(apply, name, tier) apply(name, tier)
#elif defined(__aarch64__)
#define FP_EACH_TIER(apply, name) apply(name, neon)
#elif defined(__x86_64__)
#define FP_EACH_TIER(apply, name) apply(name, baseline) apply(name, avx2) apply(name, avx512)
#else
#error "fastprob runs on x86-64 and AArch64"
#endif

int fp_tier_count(void); // the tiers 0 .. count - 1 run on this CPU
const char *fp_tier_name(int tier);
int fp_get_tier(void);
void fp_set_tier(int tier);

#define FP_F32_(name, tier) name##_##tier##_f32,
#define FP_F64_(name, tier) name##_##tier##_f64,

// Declares every copy of a kernel, and the function that picks one. `name##_list_end_` absorbs the last
// comma.
#define FP_KERNEL(name, job_type)                                                                            \
    typedef fp_status name##_variant(const job_type *);                                                      \
    name##_variant FP_EACH_TIER(FP_F32_, name) FP_EACH_TIER(FP_F64_, name) name##_list_end_;                 \
    static inline fp_status name(fp_dtype dtype, const job_type *job) {                                      \
        static name##_variant *const f32[] = {FP_EACH_TIER(FP_F32_, name)};                                  \
        static name##_variant *const f64[] = {FP_EACH_TIER(FP_F64_, name)};                                  \
        return (dtype == FP_FLOAT64 ? f64 : f32)[fp_get_tier()](job);                                        \
    }

#define FP_TIER_KERNEL(name, job_type)                                                                       \
    typedef fp_status name##_variant(const job_type *);                                                      \
    name##_variant FP_EACH_TIER(FP_F32_, name) name##_list_end_;                                             \
    static inline fp_status name(const job_type *job) {                                                      \
        static name##_variant *const variants[] = {FP_EACH_TIER(FP_F32_, name)};                             \
        return variants[fp_get_tier()](job);                                                                 \
    }

// The name that a function takes in the tier and float type being compiled.
#define FP_VARIANT(name) FP_EXPAND_(name, FP_TIER, FP_BITS)
#define FP_EXPAND_(name, tier, bits) FP_JOIN_(name, tier, bits)
#define FP_JOIN_(name, tier, bits) name##_##tier##_f##bits
