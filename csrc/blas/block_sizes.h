// The block sizes of the matrix products, under the names that BLIS gives them (Van Zee and van de Geijn,
// "BLIS: A Framework for Rapidly Instantiating BLAS Functionality", 2015). None changes a bit of a result.
// They follow from the sizes of the caches, and bench/test_gemm.py measures their effect.
#pragma once

#include "simd/vector.h"

enum {
    // The micro-kernel's tile of C is MR x NR: the largest whose sums, one row of B and one broadcast value
    // of A all fit in the registers.
    MR = REGISTERS == 32 ? 12 : 6,
    NR_VECTORS = 2,
    NR = NR_VECTORS * LANES,
    // k is cut into blocks of at most KC, so that the panel that several tiles share stays in the L1 cache.
    KC = 256,
    // A packed KC x NC block of B takes half of the L2 cache: 1 MB with AVX-512, and often 512 KB without.
    NC = (VECTOR_BYTES == 64 ? 512 << 10 : 256 << 10) / (KC * sizeof(real)),
};

// A long sum in `real` is made of partial sums of at most this many terms, which bounds its rounding error.
// Unlike the sizes above, it is part of a result.
enum { PARTIAL_SUM_TERMS = 1024 };

// The size of the fewest equal blocks of at most `most` that cover `total` > 0.
INLINE int64_t even_block(int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); }
