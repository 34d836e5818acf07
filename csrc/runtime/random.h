// Counter-based random numbers (SplitMix64): a draw depends on its seed and position, and not on the thread.
#pragma once

#include "runtime/common.h"

INLINE uint64_t mix_bits(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

INLINE uint64_t random_at(uint64_t seed, int64_t position) {
    return mix_bits(seed + ((uint64_t)position + 1) * 0x9e3779b97f4a7c15u);
}

// From random bits: a number in [0, 1), and a whole number under end <= 2^32.
INLINE double random_fraction(uint64_t bits) { return (double)(int64_t)(bits >> 11) * 0x1p-53; }
INLINE int64_t random_below(uint64_t bits, int64_t end) {
    return (int64_t)((bits >> 32) * (uint64_t)end >> 32);
}
