// The passes of batch.h for an axis that is not the last. There, each row is a column of a strip in memory,
// and has a lane without any transposing.
#pragma once

#include "ops/softmax/batch.h"

enum { STRIP_COLUMNS = 2048 / sizeof(real) };

typedef struct {
    const real *x;
    real *out; // may be x
    int64_t depth, columns, stride;
} strip;

// One value for each column. Lanes past the last may be read and written.
typedef real per_column[STRIP_COLUMNS];

#define measure_strip FP_VARIANT(fp_measure_strip)
void measure_strip(const strip *s, stored_form form, per_column top, per_column rest);

// out = out * scale + offset
#define rescale_strip FP_VARIANT(fp_rescale_strip)
void rescale_strip(const strip *s, const per_column scale, const per_column offset);
