// The last pass for half-precision results, which have no room for a stored form in `real`. Each function
// gives the bits of the same pass in `real`, rounded once.
#pragma once

#include "ops/softmax/strip.h"

// to = from * scale; or 0, whatever `from` holds, where scale is 0. The length is at least LANES.
#define round_scaled FP_VARIANT(fp_round_scaled)
void round_scaled(void *to, fp_dtype dtype, const real *from, int64_t length, real scale);

// With s = (x - max) / temperature: to = exp(s) * scale if the form is STORE_EXP, and otherwise s + offset.
// `to` has the type and layout of x, and may be x. A strip of stride 1 is a piece of one contiguous row.
#define round_strip FP_VARIANT(fp_round_strip)
void round_strip(void *to, const strip *s, stored_form form, const per_column max, const per_column scale,
                 const per_column offset);
