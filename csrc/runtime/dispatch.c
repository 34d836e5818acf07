#include "runtime/dispatch.h"

#include <stdatomic.h>

static atomic_int active_tier;

#if defined(__x86_64__) && !defined(FP_ONLY_TIER)
#include <cpuid.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// macOS starts to save a thread's AVX-512 registers when it first uses one, so XCR0 does not show them yet.
static bool saves_zmm_on_demand(void) {
#ifdef __APPLE__
    int enabled = 0;
    size_t size = sizeof enabled;
    return sysctlbyname("hw.optional.avx512f", &enabled, &size, NULL, 0) == 0 && enabled;
#else
    return false;
#endif
}

int fp_tier_count(void) {
    unsigned eax, ebx, ecx, edx, saved_by_os;
    __cpuid(1, eax, ebx, ecx, edx);
    if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT)) return 1;
    // A wide register is usable only if the operating system saves it on a task switch.
    const unsigned ymm_state = 0x06, zmm_state = 0xe0;
    __asm__("xgetbv" : "=a"(saved_by_os), "=d"(edx) : "c"(0));
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    if (!has_all(saved_by_os, ymm_state) || !has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2)) return 1;
    if (FP_EMULATE_AVX512) return 3;
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    return has_all(ebx, avx512) && (has_all(saved_by_os, zmm_state) || saves_zmm_on_demand()) ? 3 : 2;
}
#else
int fp_tier_count(void) { return 1; }
#endif

const char *fp_tier_name(int tier) {
#define TIER_NAME(unused, name) #name,
    static const char *const names[] = {FP_EACH_TIER(TIER_NAME, )};
    return names[tier];
}

int fp_get_tier(void) { return atomic_load_explicit(&active_tier, memory_order_relaxed); }
void fp_set_tier(int tier) { atomic_store(&active_tier, tier); }
