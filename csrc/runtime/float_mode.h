// The thread's floating-point control register. The pool runs every task in the standard mode (round to
// nearest, subnormals kept, no traps), and gives each thread its own mode back afterwards.
#pragma once

#include "runtime/common.h"

#if defined(__x86_64__)
typedef uint32_t float_mode; // MXCSR; flushing sets its FTZ and DAZ bits
enum { STANDARD_MODE = 0x1f80, FLUSH_MODE = 0x9fc0, EXCEPTION_FLAGS = 0x3f };

INLINE float_mode get_float_mode(void) {
    float_mode mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}
INLINE void write_float_mode(float_mode mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
typedef uint64_t float_mode; // FPCR; flushing sets its FZ bit
enum { STANDARD_MODE = 0, FLUSH_MODE = 1 << 24, EXCEPTION_FLAGS = 0 };

INLINE float_mode get_float_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}
INLINE void write_float_mode(float_mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

// A write stalls the pipeline, and the mode is nearly always right already.
INLINE void set_float_mode(float_mode mode) {
    if ((get_float_mode() ^ mode) & ~(float_mode)EXCEPTION_FLAGS) write_float_mode(mode);
}

// For a task in which subnormals are noise that would only slow it down. Lasts until the job ends.
INLINE void flush_subnormals(void) { set_float_mode(FLUSH_MODE); }
