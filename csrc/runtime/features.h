// CPU features: optional instructions that serve single kernels and leave the vector width alone. A tier
// compiles the whole library again, but a feature only the file that `add_feature_copy` in CMakeLists.txt
// names. In that copy FP_FEATURE_COPY is defined, and FP_VARIANT names functions after the feature.
#pragma once

#include "runtime/dispatch.h"

#define FP_EACH_FEATURE(apply) apply(avx_vnni) apply(avx512_vnni) apply(avx512_bf16) apply(dotprod)
#define FP_FEATURE_ID_(name) FP_FEATURE_##name,
typedef enum { FP_EACH_FEATURE(FP_FEATURE_ID_) FP_N_FEATURES } fp_feature;

const char *fp_feature_name(fp_feature feature);

// Sets of features, a bit for each. None is in use until fp_set_features, which ignores those the CPU lacks.
unsigned fp_cpu_features(void);
unsigned fp_get_features(void);
void fp_set_features(unsigned features);

// The first statement of such a kernel: hands the job to the feature's copy, if this tier has one and the
// feature is in use. The build names that feature in FP_PREFERRED.
#ifdef FP_PREFERRED
#define FP_PREFER_FEATURE(name, job) FP_EXPAND_FEATURE_(name, job, FP_PREFERRED)
#define FP_EXPAND_FEATURE_(name, job, feature) FP_FORWARD_(name, job, feature)
#define FP_FORWARD_(name, job, feature)                                                                      \
    name##_variant FP_EXPAND_(name, feature, FP_BITS);                                                       \
    if (fp_get_features() >> FP_FEATURE_##feature & 1) return FP_EXPAND_(name, feature, FP_BITS)(job)
#else
#define FP_PREFER_FEATURE(name, job) (void)0
#endif
