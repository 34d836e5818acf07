// Groups equal rows with a hash table.
#include <math.h>
#include <string.h>

#include "neighbors/rows.h"
#include "runtime/pool.h"

enum { CHECKPOINT_WORK = 1 << 22 };

// Reads a row so that rows with the same reduced distance to every query read the same: -0 as 0 and, for
// cosine, the primitive row (distance.h) times the power of two that brings its norm into [0.5, 1).
typedef struct {
    const fp_rows *rows;
    int64_t first;
    double shrink, divisor;
} canonical_row;

INLINE canonical_row canonical(const fp_rows *rows, int64_t i) {
    if (!has_unit_rows(rows->metric)) return (canonical_row){rows, i * rows->matrix.n_columns, 1, 1};
    int exponent;
    frexp(rows->lengths[i].norm, &exponent);
    return (canonical_row){rows, i * rows->matrix.n_columns, rows->lengths[i].shrink,
                           ldexp(rows->lengths[i].divisor, exponent)};
}

INLINE uint64_t bits_at(canonical_row row, int64_t j) {
    float widened = 0;
    fp_dtype dtype = row.rows->matrix.dtype;
    if (is_narrow(dtype)) widen_columns(&widened, row.rows->matrix.values, dtype, row.first + j, 1);
    double value = is_narrow(dtype) ? widened : number_at(row.rows->matrix.values, dtype, row.first + j);
    if (has_unit_rows(row.rows->metric)) value = value * row.shrink / row.divisor;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value == 0 ? 0 : bits;
}

// Each column is mixed with its position and then added, so that no column waits for the one before.
static uint64_t hash_of(canonical_row row) {
    uint64_t hash = 0;
    for (int64_t j = 0; j < row.rows->matrix.n_columns; j++) {
        uint64_t bits = bits_at(row, j) + (uint64_t)(j + 1) * 0x9e3779b97f4a7c15u;
        bits = (bits ^ bits >> 32) * 0xbf58476d1ce4e5b9u;
        bits = (bits ^ bits >> 32) * 0x94d049bb133111ebu;
        hash += bits ^ bits >> 32;
    }
    return hash;
}

static bool are_equal(canonical_row a, canonical_row b) {
    for (int64_t j = 0; j < a.rows->matrix.n_columns; j++)
        if (bits_at(a, j) != bits_at(b, j)) return false;
    return true;
}

// Open addressing with linear probing, at most half full. A slot holds the first row of a group, or -1.
static fp_status number_rows(const void *context, int64_t task, void *scratch) {
    (void)task, (void)scratch;
    const fp_equal_rows_job *job = context;
    const fp_rows *rows = &job->rows;
    uint64_t n_slots = 2 * (uint64_t)rows->matrix.n_rows;
    int64_t between_checks = ceil_div(CHECKPOINT_WORK, rows->matrix.n_columns + 64);
    int32_t n_groups = 0, *slots = job->slots;
    memset(slots, -1, n_slots * sizeof *slots);
    for (int64_t i = 0; i < rows->matrix.n_rows; i++) {
        canonical_row row = canonical(rows, i);
        uint64_t at = (hash_of(row) >> 32) * n_slots >> 32;
        while (slots[at] >= 0 && !are_equal(row, canonical(rows, slots[at])))
            at = at + 1 < n_slots ? at + 1 : 0;
        job->numbers[i] = slots[at] < 0 ? n_groups++ : job->numbers[slots[at]];
        if (slots[at] < 0) slots[at] = (int32_t)i;
        if (i % between_checks == 0) TRY(fp_checkpoint());
    }
    // A counting sort, with the slots as each group's next place.
    memset(slots, 0, ((size_t)n_groups + 1) * sizeof *slots);
    for (int64_t i = 0; i < rows->matrix.n_rows; i++) slots[job->numbers[i] + 1]++;
    for (int32_t group = 0; group < n_groups; group++) slots[group + 1] += slots[group];
    for (int64_t i = 0; i < rows->matrix.n_rows; i++) job->members[slots[job->numbers[i]]++] = (int32_t)i;
    return FP_OK;
}

fp_status FP_VARIANT(fp_group_equal_rows)(const fp_equal_rows_job *job) {
    return fp_parallel_for(job->rows.matrix.n_rows > 0, 0, number_rows, job);
}
