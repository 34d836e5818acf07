// Coarse bins: edges at the quantiles of a sample, and a binary search among them for each value.
#include <stdlib.h>

#include "data/binning.h"
#include "runtime/pool.h"

// A task's rows stay in the L2 cache while it goes through the groups. The searches of SEARCH_ROWS rows of a
// group take their steps in turn, which hides the latency of each.
enum { SAMPLE_ROWS = 8 * COARSE_BINS, TASK_ROWS = 1024, SEARCH_ROWS = 2 };

typedef struct {
    const fp_matrix *X;
    column *columns;
    int64_t n_columns;
} coarse_binning;

static fp_status choose_edges(const void *context, int64_t index, void *scratch) {
    const coarse_binning *job = context;
    column *target = &job->columns[index];
    uint64_t *keys = scratch, *edges = target->edges = malloc(COARSE_BINS * sizeof *edges);
    if (!edges) return FP_NO_MEMORY;
    int64_t n = 0, last = 1;
    for (uint32_t i = 0; i < SAMPLE_ROWS && target->n_bins > 1; i++) {
        // Multiples of the golden ratio spread evenly over the rows, and follow no period in them.
        uint64_t row = (uint64_t)(i * 0x9e3779b9u) * (uint64_t)job->X->n_rows >> 32;
        keys[n] = key_at(job->X, target, (int64_t)row);
        n += keys[n] != UINT64_MAX;
    }
    entry *ranked = keys + SAMPLE_ROWS;
    if (n) TRY(fp_rank_keys(keys, n, ranked, ranked + SAMPLE_ROWS));
    edges[0] = edges[1] = 0;
    for (int64_t i = 1; n && i < COARSE_BINS - 2; i++) {
        uint64_t key = keys[index_of(ranked[i * n / (COARSE_BINS - 2)])];
        key += key == edges[last]; // A value that spans two quantiles gets a bin to itself.
        if (key > edges[last]) edges[++last] = key;
    }
    while (++last < COARSE_BINS) edges[last] = UINT64_MAX;
    return FP_OK;
}

INLINE void bin_group(fp_dtype dtype, fp_matrix X, const column *group, int64_t first, int64_t end) {
    X.dtype = dtype;
    uint64_t edges[GROUP][COARSE_BINS];
    uint16_t masks[GROUP];
    for (int j = 0; j < GROUP; j++) {
        memcpy(edges[j], group[j].edges, sizeof edges[j]);
        masks[j] = (uint16_t)(group[j].n_bins - 1); // A constant that fills up the group gets the bin 0.
    }
    for (int64_t row = first; row < end; row += SEARCH_ROWS) {
        uint64_t keys[SEARCH_ROWS * GROUP], bins[SEARCH_ROWS * GROUP] = {0};
        UNROLL
        for (int i = 0; i < SEARCH_ROWS * GROUP; i++)
            keys[i] = key_at(&X, &group[i % GROUP], min_i64(row + i / GROUP, end - 1));
        UNROLL
        for (uint64_t step = COARSE_BINS / 2; step; step /= 2) {
            UNROLL
            for (int i = 0; i < SEARCH_ROWS * GROUP; i++)
                bins[i] += step & -(uint64_t)(edges[i % GROUP][bins[i] + step] <= keys[i]);
        }
        UNROLL
        for (int i = 0; i < SEARCH_ROWS * GROUP; i++)
            group->bins[min_i64(row + i / GROUP, end - 1) * GROUP + i % GROUP] = bins[i] & masks[i % GROUP];
    }
}

static fp_status bin_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const coarse_binning *job = context;
    int64_t first = task * TASK_ROWS, end = min_i64(first + TASK_ROWS, job->X->n_rows);
    for (const column *group = job->columns; group < job->columns + job->n_columns; group += GROUP) {
        if (job->X->dtype == FP_FLOAT32)
            bin_group(FP_FLOAT32, *job->X, group, first, end);
        else
            bin_group(FP_FLOAT64, *job->X, group, first, end);
    }
    return FP_OK;
}

fp_status fp_bin_coarsely(const fp_matrix *X, const column *originals, int64_t n, uint16_t *bins,
                          column *twins) {
    coarse_binning job = {X, twins, round_up(n, GROUP)};
    for (int64_t j = 0, n_fillers = job.n_columns - n; j < job.n_columns; j++) {
        bool fills = j < n_fillers;
        free(twins[j].bin_values); // of a constant column that was left out
        twins[j] = (column){.feature = originals[fills ? 0 : j - n_fillers].feature,
                            .n_bins = fills ? 1 : COARSE_BINS,
                            .missing_bin = fills ? 1 : COARSE_BINS - 1,
                            .bins = bins + (j - j % GROUP) * X->n_rows + j % GROUP};
    }
    TRY(fp_parallel_for(job.n_columns, 3 * SAMPLE_ROWS * sizeof(entry), choose_edges, &job));
    return fp_parallel_for(ceil_div(X->n_rows, TASK_ROWS), 0, bin_rows, &job);
}
