#include "tree/columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/pool.h"

// The table is read in tiles, so that each of its cache lines is fetched once.
enum { TILE_ROWS = 1024, TILE_STEP = TILE_ROWS + 8, MAX_TILE_COLUMNS = 16, PREFETCH_ROWS = 16 };
enum { MIN_LEVELS = 16, ROWS_PER_LEVEL = 16, BUCKETS_PER_LEVEL = 4, SMALL_TABLE = 1 << 12 };

typedef struct {
    const fp_table *table;
    uint16_t *codes;
    column *columns;
    int64_t tile_columns, max_levels;
    int bucket_bits;
} ranking;

// Numbers the bit patterns of a column from 1, in the order in which they turn up.
typedef struct {
    uint64_t *patterns;
    uint16_t *buckets;
    int64_t size;
} dictionary;

typedef struct {
    uint64_t *tile, *keys;
    entry *ranked, *spare;
    uint16_t *ranks;
    dictionary dictionaries[MAX_TILE_COLUMNS];
} workspace;

static workspace carve(const ranking *job, arena *memory) {
    workspace space = {.tile = arena_take(memory, job->tile_columns * TILE_STEP, sizeof(uint64_t))};
    space.keys = arena_take(memory, job->max_levels, sizeof(uint64_t));
    space.ranked = arena_take(memory, job->max_levels, sizeof(entry));
    space.spare = arena_take(memory, job->max_levels, sizeof(entry));
    space.ranks = arena_take(memory, job->max_levels + 1, sizeof(uint16_t));
    for (int64_t j = 0; j < job->tile_columns; j++) {
        space.dictionaries[j].patterns = arena_take(memory, job->max_levels + 1, sizeof(uint64_t));
        space.dictionaries[j].buckets = arena_take(memory, 1 << job->bucket_bits, sizeof(uint16_t));
    }
    return space;
}

INLINE uint64_t pattern_of(double value) {
    uint64_t pattern;
    memcpy(&pattern, &value, sizeof pattern);
    return pattern;
}

INLINE double value_of(uint64_t pattern) {
    double value;
    memcpy(&value, &pattern, sizeof value);
    return value;
}

// Keys order as the values do. Both zeros have one key, and every NaN the last.
INLINE uint64_t key_of(uint64_t pattern) {
    double value = value_of(pattern) + 0.0;
    pattern = pattern_of(value);
    return isnan(value) ? UINT64_MAX : pattern ^ (-(pattern >> 63) | 1ull << 63);
}

INLINE void read_tile_as(fp_dtype dtype, fp_table table, int64_t first_row, int64_t n_rows,
                         int64_t first_column, int64_t n_columns, uint64_t *tile) {
    int64_t size = dtype == FP_FLOAT32 ? sizeof(float) : sizeof(double);
    table.dtype = dtype;
    for (int64_t i = 0; i < n_rows; i++) {
        int64_t later = min_i64(first_row + i + PREFETCH_ROWS, table.n_rows - 1);
        const char *ahead = (const char *)table.values + table_offset(&table, later, first_column) * size;
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + n_columns / 2 * size);
        __builtin_prefetch(ahead + (n_columns - 1) * size);
        int64_t offset = table_offset(&table, first_row + i, first_column);
#pragma GCC unroll 4
        for (int64_t j = 0; j < n_columns; j++)
            tile[j * TILE_STEP + i] = pattern_of(table_value(&table, offset + j));
    }
}

static int64_t read_tile(const fp_table *table, int64_t first_row, int64_t first_column, int64_t n_columns,
                         uint64_t *tile) {
    int64_t n_rows = min_i64(TILE_ROWS, table->n_rows - first_row);
    if (table->dtype == FP_FLOAT32)
        read_tile_as(FP_FLOAT32, *table, first_row, n_rows, first_column, n_columns, tile);
    else
        read_tile_as(FP_FLOAT64, *table, first_row, n_rows, first_column, n_columns, tile);
    return n_rows;
}

// False once the column has too many levels.
static bool look_up(const ranking *job, dictionary *known, const uint64_t *patterns, int64_t n,
                    uint16_t *numbers) {
    uint64_t *seen = known->patterns, mask = (1u << job->bucket_bits) - 1;
    uint16_t *buckets = known->buckets;
    for (int64_t i = 0; i < n; i++) {
        // Patterns may differ in their top bits alone, which a product would not carry downward.
        uint64_t pattern = patterns[i], bucket = (pattern ^ pattern >> 29) * 0x9e3779b97f4a7c15 >> 48 & mask;
        while (UNLIKELY(!buckets[bucket] || seen[buckets[bucket]] != pattern)) {
            if (buckets[bucket]) {
                bucket = (bucket + 1) & mask;
            } else {
                if (known->size == job->max_levels) return false;
                seen[++known->size] = pattern;
                buckets[bucket] = (uint16_t)known->size;
            }
        }
        numbers[i] = buckets[bucket];
    }
    return true;
}

static void count_levels(column *target, const uint64_t *keys, entry last) {
    target->n_levels = code_of(last) + 1;
    target->missing_code = target->n_levels - (keys[index_of(last)] == UINT64_MAX);
}

static fp_status turn_numbers_into_codes(column *target, int64_t n_rows, const dictionary *known,
                                         const workspace *space) {
    for (int64_t i = 0; i < known->size; i++) space->keys[i] = key_of(known->patterns[i + 1]);
    fp_rank_keys(space->keys, known->size, space->ranked, space->spare);
    count_levels(target, space->keys, space->ranked[known->size - 1]);
    if (!(target->levels = malloc(target->n_levels * sizeof(double)))) return FP_NO_MEMORY;
    for (int64_t i = 0; i < known->size; i++) {
        uint32_t code = code_of(space->ranked[i]), number = index_of(space->ranked[i]) + 1;
        space->ranks[number] = (uint16_t)code;
        target->levels[code] = value_of(known->patterns[number]);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < n_rows; i++) target->codes[i] = space->ranks[target->codes[i]];
    return FP_OK;
}

// Leaves `codes` NULL in each column that has too many levels.
static fp_status code_columns(const ranking *job, int64_t first, int64_t count, workspace *space) {
    int64_t n_rows = job->table->n_rows, n_coded = count;
    column *columns = job->columns + first;
    for (int64_t j = 0; j < count; j++) {
        columns[j] = (column){.feature = (int32_t)(first + j), .codes = job->codes + (first + j) * n_rows};
        memset(space->dictionaries[j].buckets, 0, sizeof(uint16_t) << job->bucket_bits);
    }
    for (int64_t row = 0; row < n_rows && n_coded; row += TILE_ROWS) {
        int64_t n = read_tile(job->table, row, first, count, space->tile);
        for (int64_t j = 0; j < count; j++) {
            uint16_t *codes = columns[j].codes;
            if (!codes || look_up(job, &space->dictionaries[j], space->tile + j * TILE_STEP, n, codes + row))
                continue;
            columns[j].codes = NULL;
            n_coded--;
        }
        TRY(fp_checkpoint());
    }
    for (int64_t j = 0; j < count; j++)
        if (columns[j].codes)
            TRY(turn_numbers_into_codes(&columns[j], n_rows, &space->dictionaries[j], space));
    return FP_OK;
}

// Until it is sorted, a column's list holds the key of each row.
static fp_status copy_keys(const ranking *job, int64_t first, int64_t count, uint64_t *tile) {
    int64_t n_rows = job->table->n_rows, n_listed = 0;
    column *columns = job->columns + first;
    for (int64_t j = 0; j < count; j++) {
        if (columns[j].codes) continue;
        if (!(columns[j].list = malloc((size_t)n_rows * sizeof(entry)))) return FP_NO_MEMORY;
        n_listed++;
    }
    for (int64_t row = 0; row < n_rows && n_listed; row += TILE_ROWS) {
        int64_t n = read_tile(job->table, row, first, count, tile);
        for (int64_t j = 0; j < count; j++)
            for (int64_t i = 0; columns[j].list && i < n; i++)
                columns[j].list[row + i] = key_of(tile[j * TILE_STEP + i]);
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

static fp_status read_columns(const void *context, int64_t task, void *scratch) {
    const ranking *job = context;
    workspace space = carve(job, &(arena){.block = scratch});
    int64_t first = task * job->tile_columns;
    int64_t count = min_i64(job->tile_columns, job->table->n_columns - first);
    TRY(code_columns(job, first, count, &space));
    return copy_keys(job, first, count, space.tile);
}

static fp_status sort_list(const void *context, int64_t feature, void *scratch) {
    const ranking *job = context;
    column *target = &job->columns[feature];
    int64_t n_rows = job->table->n_rows;
    if (!target->list) return FP_OK;
    uint64_t *keys = memcpy(scratch, target->list, (size_t)n_rows * sizeof *keys);
    fp_rank_keys(keys, n_rows, target->list, keys + n_rows);
    count_levels(target, keys, target->list[n_rows - 1]);
    return FP_OK;
}

fp_status fp_rank_columns(const fp_table *table, uint16_t *codes, column *columns) {
    ranking job = {table, codes, columns, .tile_columns = MAX_TILE_COLUMNS};
    if (table->n_rows * table->n_columns > SMALL_TABLE)
        job.tile_columns = min_i64(MAX_TILE_COLUMNS, ceil_div(table->n_columns, fp_get_num_threads()));
    job.max_levels = min_i64(MAX_LEVELS, max_i64(MIN_LEVELS, table->n_rows / ROWS_PER_LEVEL));
    while (1 << job.bucket_bits < BUCKETS_PER_LEVEL * job.max_levels) job.bucket_bits++;
    arena sizing = {0};
    carve(&job, &sizing);
    TRY(fp_parallel_for(ceil_div(table->n_columns, job.tile_columns), sizing.used, read_columns, &job));
    return fp_parallel_for(table->n_columns, 2 * (size_t)table->n_rows * sizeof(entry), sort_list, &job);
}
