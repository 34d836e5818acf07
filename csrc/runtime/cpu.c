// Asks the CPU and the operating system which tiers and features can run, and keeps those in use.
#include <stdatomic.h>

#include "runtime/features.h"

static atomic_int active_tier;
static atomic_uint active_features;

#ifdef __APPLE__
#include <sys/sysctl.h>

static bool apple_has(const char *name) {
    int enabled = 0;
    size_t size = sizeof enabled;
    return sysctlbyname(name, &enabled, &size, NULL, 0) == 0 && enabled;
}
#else
#define apple_has(name) false
#endif

#if defined(__x86_64__)
#include <cpuid.h>

enum { BASELINE, AVX2, AVX512 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_result;

// All zeros for a leaf that the CPU does not have.
static cpuid_result read_cpuid(unsigned leaf, unsigned subleaf) {
    cpuid_result r = {0};
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int best_tier(void) {
    if (!has_all(read_cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT))
        return BASELINE;
    // A wide register is usable only if the operating system saves it on a task switch, as XCR0 tells.
    const unsigned ymm_state = 0x06, zmm_state = 0xe0;
    unsigned xcr0, xcr0_high, extended = read_cpuid(7, 0).ebx;
    __asm__ volatile("xgetbv" : "=a"(xcr0), "=d"(xcr0_high) : "c"(0));
    if (!has_all(xcr0, ymm_state) || !has_all(extended, bit_AVX2 | bit_BMI | bit_BMI2)) return BASELINE;
    if (FP_EMULATE_AVX512) return AVX512;
    if (!has_all(extended, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) return AVX2;
    // macOS starts to save a thread's AVX-512 registers when it first uses one, so XCR0 does not show them.
    return has_all(xcr0, zmm_state) || apple_has("hw.optional.avx512f") ? AVX512 : AVX2;
}

unsigned fp_cpu_features(void) {
    // Bit numbers from CPUID in Intel's manual, volume 2A. Older compilers have no names for these.
    enum { LEAF7_ECX_AVX512_VNNI = 11, LEAF7_1_EAX_AVX_VNNI = 4, LEAF7_1_EAX_AVX512_BF16 = 5 };
    int tier = best_tier();
    if (tier == BASELINE) return 0;
    cpuid_result leaf7 = read_cpuid(7, 0);
    unsigned leaf7_1 = leaf7.eax >= 1 ? read_cpuid(7, 1).eax : 0; // leaf7.eax is the last subleaf
    if (FP_EMULATE_AVX512)
        return 1 << FP_FEATURE_avx_vnni | 1 << FP_FEATURE_avx512_vnni | 1 << FP_FEATURE_avx512_bf16;
    unsigned features = (leaf7_1 >> LEAF7_1_EAX_AVX_VNNI & 1) << FP_FEATURE_avx_vnni;
    if (tier == AVX2) return features;
    return features | (leaf7.ecx >> LEAF7_ECX_AVX512_VNNI & 1) << FP_FEATURE_avx512_vnni |
           (leaf7_1 >> LEAF7_1_EAX_AVX512_BF16 & 1) << FP_FEATURE_avx512_bf16;
}
#elif defined(__linux__)
#include <sys/auxv.h>

unsigned fp_cpu_features(void) {
    enum { HWCAP_BIT_ASIMDDP = 20 }; // from the kernel's asm/hwcap.h, which older systems have without it
    return (getauxval(AT_HWCAP) >> HWCAP_BIT_ASIMDDP & 1) << FP_FEATURE_dotprod;
}
#else
unsigned fp_cpu_features(void) { return apple_has("hw.optional.arm.FEAT_DotProd") << FP_FEATURE_dotprod; }
#endif

#if defined(__x86_64__) && !defined(FP_ONLY_TIER)
int fp_tier_count(void) { return best_tier() + 1; }
#else
int fp_tier_count(void) { return 1; }
#endif

const char *fp_tier_name(int tier) {
#define TIER_NAME(unused, name) #name,
    static const char *const names[] = {FP_EACH_TIER(TIER_NAME, )};
    return names[tier];
}

const char *fp_feature_name(fp_feature feature) {
#define FEATURE_NAME(name) #name,
    static const char *const names[] = {FP_EACH_FEATURE(FEATURE_NAME)};
    return names[feature];
}

int fp_get_tier(void) { return atomic_load_explicit(&active_tier, memory_order_relaxed); }
void fp_set_tier(int tier) { atomic_store(&active_tier, tier); }
unsigned fp_get_features(void) { return atomic_load_explicit(&active_features, memory_order_relaxed); }
void fp_set_features(unsigned features) { atomic_store(&active_features, features & fp_cpu_features()); }
