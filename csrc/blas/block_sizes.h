// The block sizes of the matrix products, under the names that BLIS gives them (Van Zee and van de Geijn,
// "BLIS: A Framework for Rapidly Instantiating BLAS Functionality", 2015). None changes a bit of a result.
#pragma once

#include "simd/vector.h"

enum {
    // The micro-kernel's tile of C is MR x NR: the largest whose sums, one row of B and one broadcast value
    // of A all fit in the registers.
    MR = REGISTERS == 32 ? 12 : 6,
    NR_VECTORS = 2,
    NR = NR_VECTORS * LANES,
    // k is cut into blocks of at most KC, so that a KC x NR panel of B stays in the L1 cache.
    KC = 256,
};
