// The passes of batch.h for an axis that is not the last. They work on a strip: a matrix in memory whose
// columns are the softmax's rows, so that each has a SIMD lane without any transposing.
#pragma once

#include "ops/softmax/batch.h"

enum { STRIP_COLUMNS = 2048 / sizeof(real) }; // long runs for the prefetcher, and sums that stay in L1

typedef struct {
    const void *x;
    real *out;                       // may be x
    int64_t height, columns, stride; // the height is the number of classes
    fp_dtype dtype;                  // of x
    inverse_temperature inverse;
} strip;

// One value for each column. Lanes past the last may be read and written.
typedef real per_column[STRIP_COLUMNS];

#define reduce_strip FP_VARIANT(fp_measure_strip)
void reduce_strip(const strip *s, stored_form form, per_column max, per_column rest);

// out = out * scale
#define rescale_strip FP_VARIANT(fp_rescale_strip)
void rescale_strip(const strip *s, const per_column scale);

// out = (x - max) / temperature + offset
#define shift_strip FP_VARIANT(fp_shift_strip)
void shift_strip(const strip *s, const per_column max, const per_column offset);
