// Bins a tile of rows, a column at a time. `real` is the type of X.
#include "data/quantiles.h"
#include "runtime/lookahead.h"
#include "simd/vector.h"

// The edges lie in GROUP groups of GROUP. A value meets the last edge of each group, and then one group.
enum { GROUP = 16 };
enum { MOST_PREFETCHED_ROW = 2048 }; // bytes, so that two tiles fit an L2 cache of 1 MB
_Static_assert(MAX_EDGES < GROUP * GROUP, "the last edge must be padding");

// The largest `real` not above an edge. The same values of X exceed both.
INLINE real rounded_down(double edge) {
    union {
        real value;
        real_int bits;
    } x = {(real)edge};
    x.bits -= x.value > edge ? (x.bits < 0 ? -1 : 1) : 0;
    return x.value;
}

// How many of GROUP rising edges are below x.
INLINE int count_below(const real *edges, vreal x) {
    unsigned bits = 0;
    UNROLL
    for (int i = 0; i < GROUP; i += LANES) bits |= v_mask_bits(x > v_load(edges + i)) << i;
    return __builtin_ctz(~bits);
}

static void search_groups(const double *edges, int n_edges, const real *values, int64_t n, real_int *bins) {
    _Alignas(CACHE_LINE) real groups[GROUP * GROUP], lasts[GROUP];
    for (int i = 0; i < GROUP * GROUP; i++) groups[i] = INFINITY;
    for (int i = 0; i < n_edges; i++) groups[i] = rounded_down(edges[i]);
    for (int i = 0; i < GROUP; i++) lasts[i] = groups[(i + 1) * GROUP - 1];
    for (int64_t i = 0; i < n; i++) {
        int start = GROUP * count_below(lasts, v_splat(values[i]));
        bins[i] = start + count_below(groups + start, v_splat(values[i]));
    }
}

static void bin_column(const double *edges, int n_edges, const real *restrict values, int64_t n,
                       uint8_t *restrict out) {
    _Alignas(CACHE_LINE) real_int bins[TILE_ROWS];
    if (n_edges > LANES) {
        search_groups(edges, n_edges, values, n, bins);
    } else {
        memset(bins, 0, sizeof bins);
        for (int e = 0; e < n_edges; e++) {
            real edge = rounded_down(edges[e]);
            for (int64_t i = 0; i < n; i++) bins[i] += values[i] > edge;
        }
    }
    for (int64_t i = 0; i < n; i++) out[i] = (uint8_t)(values[i] != values[i] ? n_edges + 1 : bins[i]);
}

fp_status FP_VARIANT(fp_bin_tile)(const fp_tile_job *job) {
    const fp_binning *binning = job->binning;
    const fp_matrix *X = job->X;
    int64_t n = job->n_rows;
    const real *rows[TILE_ROWS];
    _Alignas(CACHE_LINE) real values[TILE_ROWS];
    for (int64_t i = 0; i < n; i++) rows[i] = (const real *)X->values + dense_entry(X, job->first + i, 0);
    if (n < TILE_ROWS) memset(job->tile, 0, (size_t)binning->n_columns * TILE_ROWS);
    // The hardware does not prefetch for a walk down the columns, so each column asks for some of the next
    // tile.
    int64_t row_bytes = X->n_columns * (int64_t)sizeof(real), next = job->first + n;
    int64_t n_lines = row_bytes <= MOST_PREFETCHED_ROW ? ceil_div(n * row_bytes, CACHE_LINE) : 0;
    lookahead ahead = {X->values, row_bytes, X->selected, next, .end = min_i64(next + n, X->n_rows)};
    for (int64_t j = 0; j < binning->n_columns; j++) {
        fetch_ahead(&ahead, ceil_div(n_lines, binning->n_columns));
        int64_t column = binning->columns[j];
#pragma GCC unroll 4
        for (int64_t i = 0; i < n; i++) values[i] = rows[i][column];
        bin_column(binning->edges + binning->starts[j], edge_count(binning, j), values, n,
                   job->tile + j * TILE_ROWS);
    }
    return FP_OK;
}
