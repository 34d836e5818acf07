// Finds the edges of quantile bins from a sample of the rows, and bins rows by binary search.
#include "data/quantiles.h"

#include <math.h>
#include <string.h>

#include "data/sort.h"
#include "runtime/pool.h"

enum {
    TASK_COLUMNS = 8, // a cache line of doubles
    PREFETCH_ROWS = 16,
    SEARCHES = 8, // binary searches side by side, to hide the wait for each load
};

typedef struct {
    const fp_matrix *X;
    const double *weights;
    double *edges;
    int64_t *n_edges;
    int64_t n_sampled;
} edges_job;

typedef struct {
    double *sample, *sample_weights; // sample: TASK_COLUMNS columns of n_sampled values
    uint64_t *keys;
    entry *entries, *spare;
    int64_t *positions;             // of the keys in the sample
    double *values, *value_weights; // values: the distinct ones, rising
} workspace;

static workspace lay_out(arena *memory, int64_t n) {
    workspace w;
    w.sample = arena_take(memory, n * TASK_COLUMNS, sizeof(double));
    w.sample_weights = arena_take(memory, n, sizeof(double));
    w.keys = arena_take(memory, n, sizeof(uint64_t));
    w.entries = arena_take(memory, n, sizeof(entry));
    w.spare = arena_take(memory, n, sizeof(entry));
    w.positions = arena_take(memory, n, sizeof(int64_t));
    w.values = arena_take(memory, n + 2, sizeof(double));
    w.value_weights = arena_take(memory, n + 2, sizeof(double));
    return w;
}

// Fills `values` and `value_weights`, and counts them. The column's extremes are among them even if the
// sample missed them, so that a rare flag keeps its bin.
static fp_status find_distinct(const workspace *w, const double *sample, int64_t n, double lowest,
                               double highest, int64_t *n_distinct) {
    int64_t n_keys = 0, last = 0;
    w->values[0] = lowest;
    w->value_weights[0] = 0;
    for (int64_t i = 0; i < n; i++) {
        if (sample[i] == lowest) w->value_weights[0] += w->sample_weights[i];
        if (!(sample[i] > lowest)) continue;
        w->keys[n_keys] = ordered_key(sample[i]);
        w->positions[n_keys++] = i;
    }
    if (n_keys) TRY(fp_rank_keys(w->keys, n_keys, w->entries, w->spare));
    memset(w->value_weights + 1, 0, (size_t)(n_keys + 1) * sizeof(double));
    for (int64_t i = 0; i < n_keys; i++) {
        last = bin_of(w->entries[i]) + 1;
        int64_t position = w->positions[index_of(w->entries[i])];
        w->values[last] = sample[position];
        w->value_weights[last] += w->sample_weights[position];
    }
    if (highest > w->values[last]) w->values[++last] = highest;
    *n_distinct = last + 1;
    return FP_OK;
}

// A number in [low, high), which is the middle unless the two are neighbouring doubles.
static double between(double low, double high) {
    double middle = low / 2 + high / 2;
    return middle >= low && middle < high ? middle : low;
}

// A *heavy* value would fill a bin alone, and gets one. The light values share the other bins equally.
static int64_t choose_edges(const double *values, const double *weights, int64_t n, double *edges) {
    double total = 0, light = 0, in_bin = 0;
    for (int64_t i = 0; i < n; i++) total += weights[i];
    double heavy = n <= MAX_EDGES + 1 ? 0 : total / (MAX_EDGES + 1);
    int64_t n_heavy = 0, n_edges = 0;
    for (int64_t i = 0; i < n; i++) {
        n_heavy += weights[i] >= heavy;
        light += weights[i] >= heavy ? 0 : weights[i];
    }
    for (int64_t i = 0; i + 1 < n && n_edges < MAX_EDGES; i++) {
        if (weights[i] >= heavy) {
            n_heavy--;
        } else {
            in_bin += weights[i];
            // Each heavy value ahead takes a bin, and may cut the one before it short.
            int64_t n_free = MAX_EDGES + 1 - n_edges - 2 * n_heavy;
            bool is_full = in_bin * (double)n_free >= light;
            if (!is_full && weights[i + 1] < heavy) continue;
        }
        edges[n_edges++] = between(values[i], values[i + 1]);
        light -= in_bin;
        in_bin = 0;
    }
    return n_edges;
}

static fp_status find_edges(const void *context, int64_t task, void *scratch) {
    const edges_job *job = context;
    const fp_matrix *X = job->X;
    int64_t n = job->n_sampled, first = task * TASK_COLUMNS;
    int64_t width = min_i64(TASK_COLUMNS, X->n_columns - first);
    workspace w = lay_out(&(arena){.block = scratch}, n);
    double lowest[TASK_COLUMNS], highest[TASK_COLUMNS];
    for (int64_t j = 0; j < width; j++) lowest[j] = INFINITY, highest[j] = -INFINITY;
    for (int64_t i = 0; i < n; i++) {
        int64_t start = X->n_rows * i / n, end = X->n_rows * (i + 1) / n;
        for (int64_t row = start; row < end; row++) {
            int64_t ahead = dense_entry(X, min_i64(row + PREFETCH_ROWS, X->n_rows - 1), first + width - 1);
            __builtin_prefetch((const char *)X->values + ahead * dtype_bytes(X->dtype));
            for (int64_t j = 0, at = dense_entry(X, row, first); j < width; j++) {
                double x = matrix_value(X, at + j);
                lowest[j] = x < lowest[j] ? x : lowest[j];
                highest[j] = x > highest[j] ? x : highest[j];
            }
        }
        int64_t row = sampled_row(X->n_rows, n, i);
        for (int64_t j = 0; j < width; j++)
            w.sample[j * n + i] = matrix_value(X, dense_entry(X, row, first + j));
        w.sample_weights[i] = job->weights ? job->weights[row] : 1;
    }
    for (int64_t j = 0, n_distinct; j < width; j++) {
        TRY(find_distinct(&w, w.sample + j * n, n, lowest[j], highest[j], &n_distinct));
        double *edges = job->edges + (first + j) * MAX_EDGES;
        job->n_edges[first + j] = choose_edges(w.values, w.value_weights, n_distinct, edges);
    }
    return FP_OK;
}

fp_status fp_quantile_edges(const fp_matrix *X, const double *weights, int64_t n_sampled, double *edges,
                            int64_t *n_edges) {
    edges_job job = {X, weights, edges, n_edges, n_sampled};
    arena sizes = {0};
    lay_out(&sizes, job.n_sampled);
    return fp_parallel_for(ceil_div(X->n_columns, TASK_COLUMNS), sizes.used, find_edges, &job);
}

// Bins a constant count of rows in every column, without a branch on the values.
INLINE void bin_rows(const fp_binning *binning, const fp_matrix *X, fp_dtype dtype, int64_t first, int count,
                     int64_t stride, uint8_t *bins) {
    int64_t rows[SEARCHES];
    for (int i = 0; i < count; i++) rows[i] = dense_entry(X, first + i, 0);
    const void *values = X->values;
    for (int64_t j = 0; j < binning->n_columns; j++, bins += stride) {
        const double *edges = binning->edges + binning->starts[j];
        int64_t n_edges = edge_count(binning, j), column = binning->columns[j], below[SEARCHES] = {0};
        double x[SEARCHES], last = n_edges ? edges[0] : INFINITY;
        UNROLL
        for (int i = 0; i < count; i++) x[i] = number_at(values, dtype, rows[i] + column);
        if (n_edges <= 1) {
            UNROLL
            for (int i = 0; i < count; i++) bins[i] = (uint8_t)(isnan(x[i]) ? n_edges + 1 : x[i] > last);
            continue;
        }
        // The bin is one of the `length` from `below` on.
        for (int64_t length = n_edges + 1, half; (half = length / 2); length -= half) {
            UNROLL
            for (int i = 0; i < count; i++) below[i] += -(int64_t)(x[i] > edges[below[i] + half - 1]) & half;
        }
        UNROLL
        for (int i = 0; i < count; i++)
            bins[i] = (uint8_t)(below[i] + (-(int64_t)(x[i] != x[i]) & (n_edges + 1)));
    }
}

void fp_bin_few_rows(const fp_binning *binning, const fp_matrix *X, int64_t first, int64_t n_rows,
                     int64_t stride, uint8_t *tile) {
    if (n_rows < stride) memset(tile, 0, (size_t)(binning->n_columns * stride));
    int64_t i = 0;
    for (; i + SEARCHES <= n_rows; i += SEARCHES) {
        if (X->dtype == FP_FLOAT32)
            bin_rows(binning, X, FP_FLOAT32, first + i, SEARCHES, stride, tile + i);
        else
            bin_rows(binning, X, FP_FLOAT64, first + i, SEARCHES, stride, tile + i);
    }
    for (; i < n_rows; i++) bin_rows(binning, X, X->dtype, first + i, 1, stride, tile + i);
}
