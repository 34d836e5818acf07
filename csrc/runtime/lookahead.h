// Software prefetching, into the L2 cache, of rows that will soon be read. A caller asks for a few cache
// lines between two pieces of arithmetic, so that the memory works meanwhile. All at once they would stall
// the core.
#pragma once

#include "runtime/common.h"

typedef struct {
    const void *values;
    int64_t row_bytes;
    const int64_t *selected; // the stored position of each row; NULL: its own number
    int64_t row, end;        // the rows that are not started yet
    uintptr_t line, row_end; // the addresses that remain of the current row; both start at 0
} lookahead;

// Prefetches up to n_lines more cache lines, going on from where the last call stopped.
INLINE void fetch_ahead(lookahead *ahead, int64_t n_lines) {
    while (n_lines > 0) {
        if (ahead->line >= ahead->row_end) {
            if (ahead->row >= ahead->end) return;
            int64_t stored = ahead->selected ? ahead->selected[ahead->row] : ahead->row;
            uintptr_t start = (uintptr_t)ahead->values + (uintptr_t)(stored * ahead->row_bytes);
            // Starting on a line boundary reaches the last line too. Consecutive rows get it from the next.
            ahead->line = start - (ahead->selected ? start % CACHE_LINE : 0);
            ahead->row_end = start + (uintptr_t)ahead->row_bytes;
            ahead->row++;
        }
        uintptr_t line = ahead->line, end = ahead->row_end;
        for (; n_lines > 0 && line < end; n_lines--, line += CACHE_LINE)
            __builtin_prefetch((void *)line, 0, 2); // for reading, into L2
        ahead->line = line;
    }
}
