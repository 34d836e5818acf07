// What every C file shares: status codes, float types, integer helpers and an arena allocator.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { FP_OK, FP_NO_MEMORY, FP_INTERRUPTED, FP_FORKED } fp_status;
// Kernels compute in the first two. The others are for storage, where a job says that it takes them.
typedef enum { FP_FLOAT32, FP_FLOAT64, FP_FLOAT16, FP_BFLOAT16, FP_INT8, FP_UINT8 } fp_dtype;

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
// Before a loop of constant length, so that the array it indexes can live in registers.
#define UNROLL _Pragma("GCC unroll 32")

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        fp_status status_ = (call);                                                                          \
        if (status_ != FP_OK) return status_;                                                                \
    } while (0)

enum { CACHE_LINE = 64 };

INLINE int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// For arrays whose type is known only at run time.
INLINE int64_t dtype_bytes(fp_dtype dtype) {
    return dtype == FP_FLOAT32 ? 4 : dtype == FP_FLOAT64 ? 8 : dtype < FP_INT8 ? 2 : 1;
}
INLINE void *address_at(const void *values, fp_dtype dtype, int64_t i) {
    return (char *)values + i * dtype_bytes(dtype);
}
// For float32 and float64. simd/half.h reads the half-precision types.
INLINE double number_at(const void *values, fp_dtype dtype, int64_t i) {
    return dtype == FP_FLOAT32 ? ((const float *)values)[i] : ((const double *)values)[i];
}
INLINE int64_t integer_at(const void *values, bool is_int64, int64_t i) {
    return is_int64 ? ((const int64_t *)values)[i] : ((const int32_t *)values)[i];
}

// An arena (bump) allocator of cache-aligned arrays. To size its block, make the same allocations first from
// an empty arena, `(arena){0}`, and read `used`.
typedef struct {
    char *block;
    size_t used;
} arena;

INLINE void *arena_take(arena *from, int64_t count, size_t size) {
    size_t start = from->used;
    from->used += (size_t)round_up(count * (int64_t)size, CACHE_LINE);
    return from->block ? from->block + start : NULL;
}
