// Each column is ranked once. A value's code is its rank among the column's distinct values, with NaN last.
#pragma once

#include "tree/sort.h"
#include "tree/tree.h"

enum { MAX_LEVELS = 2048 };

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

// `columns` starts zeroed. The caller frees each one's `levels` and `list`, also after a failure.
fp_status fp_rank_columns(const fp_table *table, uint16_t *codes, column *columns);
