// Each column is ranked once. A value's code is its rank among the column's distinct values, with NaN last.
#pragma once

#include "tree/sort.h"
#include "tree/tree.h"

// Coded columns come in groups, whose codes for a row lie together: one load fetches them all.
enum { MAX_LEVELS = 2048, GROUP = 4 };

// A column with few distinct values, its levels, is *coded*: it has a code for each row. Any other is
// *listed*: it has its rows in sorted order, and growth keeps each node's rows together in that list.
typedef struct {
    int32_t feature;
    uint32_t n_levels;
    uint32_t missing_code; // n_levels where nothing is missing
    uint16_t *codes;
    double *levels;
    entry *list;
} column;

INLINE uint32_t code_at(const column *source, int64_t row) { return source->codes[row * GROUP]; }

INLINE int64_t column_capacity(const fp_table *table) { return 2 * round_up(table->n_columns, GROUP); }

// Fills the zeroed `columns` with the coded ones and then the listed ones, and counts both. Constant columns
// are left out, or fill up groups. Levels ascend within a group, and from one group's last to the next's.
// The caller frees `levels` and `list` over the whole capacity, also after a failure.
fp_status fp_rank_columns(const fp_table *table, uint16_t *codes, column *columns, int64_t *n_coded,
                          int64_t *n_listed);
