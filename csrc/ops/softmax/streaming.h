// Streaming (non-temporal) stores write whole cache lines to memory without reading them first, which saves
// a third of the traffic of a pass from one array to another.
#pragma once

#include "simd/vector.h"

// With its input, a result of this size overflows a usual last-level cache, so no reader would find it there.
enum { LEAST_STREAMED_BYTES = 24 << 20 };

// `to` is aligned. AArch64 cores detect a stream of plain stores themselves.
INLINE void v_stream(real *to, vreal x) {
#if defined(__x86_64__)
    X86_REAL(stream)(to, x);
#else
    v_store(to, x);
#endif
}

// Other threads may miss streamed values until this has run.
INLINE void finish_streaming(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}
