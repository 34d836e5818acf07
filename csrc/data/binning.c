// Bins a matrix in one read. A hash table for each column numbers its distinct values as they turn up, and
// sorting those few values turns the numbers into bins. A column that overflows its table is presorted.
#include "data/binning.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/pool.h"

// X is read in tiles, so that each of its cache lines is fetched once.
enum {
    TILE_ROWS = 1024,
    TILE_STEP = TILE_ROWS + 8,
    MAX_TILE_COLUMNS = 16,
    MIN_TILES = 4,
    PREFETCH_ROWS = 16
};
// A column is binned if it has ROWS_PER_BIN rows for each bin. Its hash table is at most a quarter full.
enum { MIN_BINS = 16, ROWS_PER_BIN = 16, BUCKETS_PER_BIN = 4 };

typedef struct {
    const fp_matrix *X;
    uint16_t *bins;
    column *binned, *presorted; // by feature, until they are put in order
    int64_t tile_columns, max_bins;
    int bucket_bits;
    bool coarse;
} binning;

// A hash table with linear probing. It numbers the bit patterns of a column from 1, as they turn up.
typedef struct {
    uint64_t *patterns;
    uint16_t *buckets;
    uint16_t *numbers; // for each row; NULL once the column has too many bins
    uint16_t *bins;    // for each number
    int64_t size;
} dictionary;

typedef struct {
    uint64_t *tile, *keys;
    entry *ranked, *spare;
    dictionary dictionaries[MAX_TILE_COLUMNS];
} workspace;

static workspace allocate_workspace(const binning *job, arena *memory) {
    workspace space = {.tile = arena_take(memory, job->tile_columns * TILE_STEP, sizeof(uint64_t))};
    space.keys = arena_take(memory, job->max_bins, sizeof(uint64_t));
    space.ranked = arena_take(memory, job->max_bins, sizeof(entry));
    space.spare = arena_take(memory, job->max_bins, sizeof(entry));

    for (int64_t j = 0; j < job->tile_columns; j++) {
        space.dictionaries[j].patterns = arena_take(memory, job->max_bins + 1, sizeof(uint64_t));
        space.dictionaries[j].buckets = arena_take(memory, 1 << job->bucket_bits, sizeof(uint16_t));
        space.dictionaries[j].numbers = arena_take(memory, job->X->n_rows, sizeof(uint16_t));
        space.dictionaries[j].bins = arena_take(memory, job->max_bins + 1, sizeof(uint16_t));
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

INLINE uint64_t key_of(uint64_t pattern) { return ordered_key(value_of(pattern)); }

INLINE void read_tile_as(fp_dtype dtype, fp_matrix X, int64_t first_row, int64_t n_rows, int64_t first_column,
                         int64_t n_columns, uint64_t *tile) {
    int64_t size = dtype_bytes(dtype);
    X.dtype = dtype;
    for (int64_t i = 0; i < n_rows; i++) {
        int64_t later = min_i64(first_row + i + PREFETCH_ROWS, X.n_rows - 1);
        const char *ahead = (const char *)X.values + dense_entry(&X, later, first_column) * size;
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + n_columns / 2 * size);
        __builtin_prefetch(ahead + (n_columns - 1) * size);
        int64_t offset = dense_entry(&X, first_row + i, first_column);
#pragma GCC unroll 4
        for (int64_t j = 0; j < n_columns; j++)
            tile[j * TILE_STEP + i] = pattern_of(matrix_value(&X, offset + j));
    }
}

static int64_t read_tile(const fp_matrix *X, int64_t first_row, int64_t first_column, int64_t n_columns,
                         uint64_t *tile) {
    int64_t n_rows = min_i64(TILE_ROWS, X->n_rows - first_row);
    if (X->dtype == FP_FLOAT32)
        read_tile_as(FP_FLOAT32, *X, first_row, n_rows, first_column, n_columns, tile);
    else
        read_tile_as(FP_FLOAT64, *X, first_row, n_rows, first_column, n_columns, tile);
    return n_rows;
}

// False once the column has too many bins.
static bool hash_tile(const binning *job, dictionary *known, const uint64_t *patterns, int64_t n,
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
                if (known->size == job->max_bins) return false;
                seen[++known->size] = pattern;
                buckets[bucket] = (uint16_t)known->size;
            }
        }
        numbers[i] = buckets[bucket];
    }
    return true;
}

static void count_bins(column *target, const uint64_t *keys, entry last) {
    target->n_bins = bin_of(last) + 1;
    target->missing_bin = target->n_bins - (keys[index_of(last)] == UINT64_MAX);
}

static fp_status hash_values(const binning *job, int64_t first, int64_t count, workspace *space) {
    int64_t n_binned = count;
    for (int64_t j = 0; j < count; j++)
        memset(space->dictionaries[j].buckets, 0, sizeof(uint16_t) << job->bucket_bits);
    for (int64_t row = 0; row < job->X->n_rows && n_binned; row += TILE_ROWS) {
        int64_t n = read_tile(job->X, row, first, count, space->tile);
        for (int64_t j = 0; j < count; j++) {
            dictionary *known = &space->dictionaries[j];
            if (!known->numbers ||
                hash_tile(job, known, space->tile + j * TILE_STEP, n, known->numbers + row))
                continue;
            known->numbers = NULL;
            n_binned--;
        }
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

static fp_status sort_bins(column *target, const dictionary *known, const workspace *space) {
    for (int64_t i = 0; i < known->size; i++) space->keys[i] = key_of(known->patterns[i + 1]);
    TRY(fp_rank_keys(space->keys, known->size, space->ranked, space->spare));
    count_bins(target, space->keys, space->ranked[known->size - 1]);
    if (!(target->bin_values = malloc(target->n_bins * sizeof(double)))) return FP_NO_MEMORY;
    for (int64_t i = 0; i < known->size; i++) {
        uint32_t bin = bin_of(space->ranked[i]), number = index_of(space->ranked[i]) + 1;
        known->bins[number] = (uint16_t)bin;
        target->bin_values[bin] = value_of(known->patterns[number]);
    }
    return FP_OK;
}

static int by_bin_count(const void *first, const void *second) {
    const column *a = first, *b = second;
    return a->n_bins != b->n_bins ? (int)a->n_bins - (int)b->n_bins : a->feature - b->feature;
}

static int by_last_bin_count(const void *first, const void *second) {
    return by_bin_count((const column *)first + GROUP - 1, (const column *)second + GROUP - 1);
}

// `dictionaries` go by feature, from `first`. A member that does not vary gets the bin 0.
static void pack_group(column *group, uint16_t *bins, int64_t n_rows, const dictionary *dictionaries,
                       int64_t first) {
    static const uint16_t zeros[MAX_BINS + 1];
    const uint16_t *numbers[GROUP], *bin_by_number[GROUP];
    for (int j = 0; j < GROUP; j++) {
        bool varies = group[j].n_bins > 1;
        const dictionary *known = &dictionaries[group[varies ? j : GROUP - 1].feature - first];
        numbers[j] = known->numbers;
        bin_by_number[j] = varies ? known->bins : zeros;
        group[j].bins = bins + j;
        if (!varies) group[j].n_bins = group[j].missing_bin = 1;
    }
    for (int64_t i = 0; i < n_rows; i++) {
        uint64_t fields = 0;
        UNROLL
        for (int j = 0; j < GROUP; j++) fields |= (uint64_t)bin_by_number[j][numbers[j][i]] << 16 * j;
        memcpy(bins + i * GROUP, &fields, sizeof fields);
    }
}

static fp_status bin_columns(const binning *job, int64_t first, int64_t count, const workspace *space) {
    int64_t n_rows = job->X->n_rows, padded = round_up(count, GROUP);
    column *columns = job->binned + first;
    for (int64_t j = 0; j < count; j++) {
        columns[j].feature = (int32_t)(first + j);
        if (space->dictionaries[j].numbers) TRY(sort_bins(&columns[j], &space->dictionaries[j], space));
    }
    qsort(columns, (size_t)padded, sizeof *columns, by_bin_count);
    for (int64_t j = 0; j < padded; j += GROUP)
        if (columns[j + GROUP - 1].n_bins > 1)
            pack_group(columns + j, job->bins + (first + j) * n_rows, n_rows, space->dictionaries, first);
    return FP_OK;
}

// Until it is sorted, a column's `sorted` holds the sort key of each row.
static fp_status copy_keys(const binning *job, int64_t first, int64_t count, const workspace *space) {
    int64_t n_rows = job->X->n_rows, n_presorted = 0;
    column *columns = job->presorted + first;
    for (int64_t j = 0; j < count; j++) {
        if (space->dictionaries[j].numbers) continue;
        columns[j].feature = (int32_t)(first + j);
        if (!(columns[j].sorted = malloc((size_t)n_rows * sizeof(entry)))) return FP_NO_MEMORY;
        n_presorted++;
    }
    for (int64_t row = 0; row < n_rows && n_presorted && !job->coarse; row += TILE_ROWS) {
        int64_t n = read_tile(job->X, row, first, count, space->tile);
        for (int64_t j = 0; j < count; j++)
            for (int64_t i = 0; columns[j].sorted && i < n; i++)
                columns[j].sorted[row + i] = key_of(space->tile[j * TILE_STEP + i]);
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

static fp_status read_columns(const void *context, int64_t task, void *scratch) {
    const binning *job = context;
    workspace space = allocate_workspace(job, &(arena){.block = scratch});
    int64_t first = task * job->tile_columns;
    int64_t count = min_i64(job->tile_columns, job->X->n_columns - first);
    TRY(hash_values(job, first, count, &space));
    TRY(bin_columns(job, first, count, &space));
    return copy_keys(job, first, count, &space);
}

static fp_status presort_column(const void *context, int64_t feature, void *scratch) {
    const binning *job = context;
    column *target = &job->presorted[feature];
    int64_t n_rows = job->X->n_rows;
    if (!target->sorted) return FP_OK;
    if (job->coarse) {
        target->n_bins = target->missing_bin = UINT32_MAX;
        return FP_OK;
    }
    uint64_t *keys = memcpy(scratch, target->sorted, (size_t)n_rows * sizeof *keys);
    TRY(fp_rank_keys(keys, n_rows, target->sorted, keys + n_rows));
    count_bins(target, keys, target->sorted[n_rows - 1]);
    return FP_OK;
}

// Moves the columns that vary to the front, by swaps, so that no allocation is lost.
static int64_t gather_varying(column *to, column *from, int64_t count, int64_t stride) {
    int64_t n_moved = 0;
    for (int64_t j = 0; j < count; j++) {
        if (from[round_up(j + 1, stride) - 1].n_bins < 2) continue;
        column displaced = to[n_moved];
        to[n_moved++] = from[j];
        from[j] = displaced;
    }
    return n_moved;
}

fp_status fp_bin_columns(const fp_binning_job *task, column_counts *counts) {
    const fp_matrix *X = task->X;
    column *columns = task->columns;
    int64_t padded = round_up(X->n_columns, GROUP);
    binning job = {X, task->bins, columns, .presorted = columns + 2 * padded, .coarse = task->coarse};
    job.tile_columns = min_i64(MAX_TILE_COLUMNS, round_up(padded / MIN_TILES, GROUP));
    job.max_bins = min_i64(MAX_BINS, max_i64(max_i64(MIN_BINS, task->min_bins), X->n_rows / ROWS_PER_BIN));
    while (1 << job.bucket_bits < BUCKETS_PER_BIN * job.max_bins) job.bucket_bits++;
    arena sizing = {0};
    allocate_workspace(&job, &sizing);
    TRY(fp_parallel_for(ceil_div(X->n_columns, job.tile_columns), sizing.used, read_columns, &job));
    TRY(fp_parallel_for(X->n_columns, 2 * (size_t)X->n_rows * sizeof(entry), presort_column, &job));
    qsort(columns, (size_t)padded / GROUP, GROUP * sizeof *columns, by_last_bin_count);
    counts->exact = gather_varying(columns, columns, padded, GROUP);
    counts->presorted = gather_varying(job.presorted, job.presorted, padded, 1);
    counts->coarse = task->coarse ? round_up(counts->presorted, GROUP) : 0;
    column *coarse = columns + counts->exact, *presorted = coarse + counts->coarse;
    gather_varying(presorted, job.presorted, counts->presorted, 1);
    if (!counts->coarse) return FP_OK;
    return fp_bin_coarsely(X, presorted, counts->presorted, task->bins + padded * X->n_rows, coarse);
}
