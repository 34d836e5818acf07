// Transposes LANES rows in registers, as squares of PART_LANES x PART_LANES values. A part is 16 bytes of a
// vector, since x86's cheap shuffles stay inside one.
#pragma once

#include "simd/vector.h"

// Column j of the LANES rows at `from` becomes the vector at to + j * to_stride. It takes PART_LANES columns
// at a time, so both sides need room for `columns` rounded up to that.
INLINE void transpose_rows(const real *from, int64_t from_stride, int64_t columns, real *to,
                           int64_t to_stride) {
    for (int64_t j = 0; j < columns; j += PART_LANES) {
        vreal square[PART_LANES]; // part p of square[i] is from row p * PART_LANES + i
        UNROLL
        for (int i = 0; i < PART_LANES; i++)
            square[i] = v_load_parts(from + i * from_stride + j, PART_LANES * from_stride);
        v_transpose_parts(square);
        UNROLL
        for (int i = 0; i < PART_LANES; i++) v_store(to + (j + i) * to_stride, square[i]);
    }
}
