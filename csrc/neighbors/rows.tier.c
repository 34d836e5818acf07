// Widens the values of narrow rows.
#include "neighbors/rows.h"

#include "simd/half.h"

void widen_columns(float *restrict to, const void *restrict row, fp_dtype dtype, int64_t first,
                   int64_t count) {
    if (dtype == FP_INT8)
        for (int64_t j = 0; j < count; j++) to[j] = ((const int8_t *)row)[first + j];
    else if (dtype == FP_UINT8)
        for (int64_t j = 0; j < count; j++) to[j] = ((const uint8_t *)row)[first + j];
    else
        widen_values(to, address_at(row, dtype, first), dtype, count);
}
