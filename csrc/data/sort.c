// Least-significant-digit radix sort, and dense ranking of 64-bit sort keys on top of it.
#include "data/sort.h"

#include <string.h>

#include "runtime/pool.h"

// Up to FEW_ENTRIES, clearing the counters would cost more than the sort. 2^11 counters stay in the L1 cache.
enum { FEW_ENTRIES = 24, MAX_DIGIT_BITS = 11, CHECKPOINT_ENTRIES = 1 << 18 };

INLINE int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

// Rank sort: an entry's place is the number of smaller ones. That is quadratic, but has no branch to
// mispredict.
static void sort_few(entry *entries, int64_t n, entry *spare) {
    for (int64_t i = 0; i < n; i++) spare[i] = entries[i];
    for (int64_t i = 0; i < n; i++) {
        int64_t place = 0;
        for (int64_t j = 0; j < n; j++) place += spare[j] < spare[i];
        entries[place] = spare[i];
    }
}

static void sort_by_digit(const entry *from, entry *to, int64_t n, int shift, int bits) {
    uint32_t starts[1 << MAX_DIGIT_BITS], mask = (1u << bits) - 1;
    memset(starts, 0, sizeof *starts << bits);
    for (int64_t i = 0; i < n; i++) starts[from[i] >> shift & mask]++;
    for (uint32_t digit = 0, sum = 0; digit <= mask; digit++) {
        uint32_t count = starts[digit];
        starts[digit] = sum;
        sum += count;
    }
    for (int64_t i = 0; i < n; i++) to[starts[from[i] >> shift & mask]++] = from[i];
}

void fp_sort_by_bin(entry *entries, int64_t n, uint32_t largest, entry *spare) {
    if (n <= FEW_ENTRIES) {
        sort_few(entries, n, spare);
        return;
    }
    int bits = bit_length(largest | 1);
    int n_passes = (int)ceil_div(bits, min_i64(MAX_DIGIT_BITS, bit_length((uint64_t)n) + 2));
    int digit_bits = (int)ceil_div(bits, n_passes);
    for (int pass = 0; pass < n_passes; pass++)
        sort_by_digit(pass % 2 ? spare : entries, pass % 2 ? entries : spare, n, 32 + pass * digit_bits,
                      digit_bits);
    if (n_passes % 2) memcpy(entries, spare, (size_t)n * sizeof *entries);
}

// Sorts by the leading 32 bits of the keys' range, and then each run that these leave tied by the rest.
static fp_status sort_by_key(const uint64_t *keys, entry *entries, int64_t n, entry *spare) {
    uint64_t low = UINT64_MAX, high = 0;
    for (int64_t i = 0; i < n; i++) {
        uint64_t key = keys[index_of(entries[i])];
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    if (low == high) return FP_OK;
    int shift = (int)max_i64(0, bit_length(high - low) - 32);
    for (int64_t i = 0; i < n; i++)
        entries[i] = make_entry((keys[index_of(entries[i])] - low) >> shift, index_of(entries[i]));
    if (n > CHECKPOINT_ENTRIES) TRY(fp_checkpoint());
    fp_sort_by_bin(entries, n, (uint32_t)((high - low) >> shift), spare);
    for (int64_t start = 0, end; shift && start < n; start = end) {
        for (end = start + 1; end < n && bin_of(entries[end]) == bin_of(entries[start]);) end++;
        if (end - start > 1) TRY(sort_by_key(keys, entries + start, end - start, spare));
        if (start / CHECKPOINT_ENTRIES != end / CHECKPOINT_ENTRIES) TRY(fp_checkpoint());
    }
    return FP_OK;
}

fp_status fp_rank_keys(const uint64_t *keys, int64_t n, entry *entries, entry *spare) {
    for (int64_t i = 0; i < n; i++) entries[i] = make_entry(0, i);
    TRY(sort_by_key(keys, entries, n, spare));
    uint64_t rank = 0, previous = keys[index_of(entries[0])];
    for (int64_t i = 0; i < n; i++) {
        uint64_t key = keys[index_of(entries[i])];
        rank += key != previous;
        previous = key;
        entries[i] = make_entry(rank, index_of(entries[i]));
        if (UNLIKELY((i + 1) % CHECKPOINT_ENTRIES == 0)) TRY(fp_checkpoint());
    }
    return FP_OK;
}
