// The estimates of estimate.h from approximate distances, for rows that few queries of a block still want.
// There are two orders of the same sums: row by row, and by slices of columns where long queries are each
// wanted by many rows.
#include "neighbors/bounds/approximate.h"
#include "neighbors/bounds/estimate.h"

// A slice of a row stays in 16 registers. That of a vector of queries, and the pairs' totals, stay in L1.
enum { SLICE_CHUNKS = 2, CHUNK_COLUMNS = APPROX_CHUNK * LANES, MOST_TOTALS = 256 };
// Tuned on Fashion-MNIST, on Ice Lake. Slices paid only with AVX-512, and only with so many rows for each
// query.
enum { HAS_SLICES = VECTOR_BYTES == 64, LEAST_ROWS_PER_QUERY = 4, SLICE_ROWS_AHEAD = 3 };
// Row by row, long queries take turns in groups of this size, which stay in L1 while the rows pass.
enum { GROUP_BYTES = 26 << 10 };

// Pairs of one vector of queries: for each of the rows that `out` lists, a bit for each lane.
typedef struct {
    const estimator *estimator;
    estimates *out;
    lane_set lanes[FP_SCAN_LEAF], any_lanes;
    real scale, error;
} pair_list;

INLINE int64_t row_in(const pair_list *list, int64_t i) {
    return list->estimator->leaf_rows[list->out->members[min_i64(i, list->out->count - 1)]];
}

INLINE const real *columns_of(const pair_list *list, int64_t i) {
    return row_at(&list->estimator->batch->search->rows, row_in(list, i));
}

INLINE int64_t query_at(const pair_list *list, int lane) {
    return query_in(list->estimator->batch, list->out->slot + lane);
}

INLINE void store_estimate(const pair_list *list, int i, int lane, real approx, fp_metric metric) {
    const fp_rows *queries = &list->estimator->batch->search->queries;
    real rdist = has_unit_rows(metric) ? 2 + 2 * approx / approx_norm(queries, query_at(list, lane)) : approx;
    real error_bound = has_unit_rows(metric)
                           ? 2 * list->error + 8 * UNIT_ROUNDOFF + (real)0x1p-43
                           : list->error * rdist + BY_TYPE(0x1p-110f, 0x1p-1000); // for underflow
    ((real *)&list->out->values[i])[lane] = rdist * list->scale;
    ((real *)&list->out->error_bounds[i])[lane] =
        rdist * list->scale < largest_estimate(metric) ? error_bound * list->scale + REAL_MIN : NAN;
}

INLINE void estimate_row(const pair_list *list, int i, lane_set lanes, int64_t ahead, fp_metric metric) {
    const fp_search *search = list->estimator->batch->search;
    while (lanes) {
        int64_t queries[MOST_APPROX_QUERIES];
        real rdists[MOST_APPROX_QUERIES];
        int count = 0, places[MOST_APPROX_QUERIES];
        for (; lanes && count < MOST_APPROX_QUERIES; lanes &= lanes - 1, count++)
            queries[count] = query_at(list, places[count] = __builtin_ctz(lanes));
        UNROLL
        for (int constant = 1; constant <= MOST_APPROX_QUERIES; constant++)
            if (count == constant)
                approx_rdists(search, queries, constant, row_in(list, i), ahead, rdists, metric);
        for (int j = 0; j < count; j++) store_estimate(list, i, places[j], rdists[j], metric);
    }
}

INLINE void estimate_by_rows(const pair_list *list, fp_metric metric) {
    const batch *b = list->estimator->batch;
    // With few queries a row takes less time than the memory needs to answer.
    int64_t rows_ahead = b->size <= MOST_APPROX_QUERIES ? 1 + 4096 / row_bytes(&b->search->rows) : 1;
    int group = LANES;
    while (group > MOST_APPROX_QUERIES && group * row_bytes(&b->search->queries) > GROUP_BYTES) group /= 2;
    for (int lane = 0; lane < LANES; lane += group) {
        lane_set in_group = ((1u << group) - 1) << lane;
        uint8_t wanted[FP_SCAN_LEAF];
        int count = 0;
        for (int i = 0; i < list->out->count; i++)
            wanted[count] = (uint8_t)i, count += (list->lanes[i] & in_group) != 0;
        for (int at = 0; at < count; at++)
            estimate_row(list, wanted[at], list->lanes[wanted[at]] & in_group,
                         row_in(list, wanted[min_i64(at + rows_ahead, count - 1)]), metric);
    }
}

// Adds a constant count of chunks, from column `start` on, to the pairs' totals in rows `first` to `end`.
INLINE void add_slice(const pair_list *list, const real *const *whole_queries, int first, int end,
                      int64_t start, int chunks, vreal *totals, fp_metric metric) {
    const int vectors = chunks * APPROX_CHUNK;
    vreal queries[LANES][SLICE_CHUNKS * APPROX_CHUNK]; // copied, so that no load spans two cache lines
    for (lane_set lanes = list->any_lanes; lanes; lanes &= lanes - 1) {
        int lane = __builtin_ctz(lanes);
        UNROLL
        for (int v = 0; v < vectors; v++) queries[lane][v] = v_load(whole_queries[lane] + start + v * LANES);
    }
    for (int i = first; i < end; i++) {
        // The last rows fetch the first rows' next slice.
        int next = i + SLICE_ROWS_AHEAD;
        const real *row = columns_of(list, i) + start,
                   *ahead = next < end ? columns_of(list, next) + start
                                       : columns_of(list, next - end + first) + start + vectors * LANES;
        vreal x[SLICE_CHUNKS * APPROX_CHUNK];
        UNROLL
        for (int v = 0; v < vectors; v++) {
            x[v] = v_load(row + v * LANES);
            if (v * VECTOR_BYTES % CACHE_LINE == 0) __builtin_prefetch(ahead + v * LANES);
        }
        for (lane_set lanes = list->lanes[i]; lanes; lanes &= lanes - 1, totals++) {
            const vreal *q = queries[__builtin_ctz(lanes)];
            vreal sums[SLICE_CHUNKS] = {0}, total = start ? *totals : v_splat(0);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v / APPROX_CHUNK] = add_approx_terms(sums[v / APPROX_CHUNK], x[v], q[v], metric);
            UNROLL
            for (int chunk = 0; chunk < chunks; chunk++) total += sums[chunk];
            *totals = total;
        }
    }
}

// Adds the columns from `start` on, which are less than a chunk, and stores the estimates.
INLINE void finish_slices(const pair_list *list, const real *const *queries, int first, int end,
                          int64_t start, const vreal *totals, fp_metric metric) {
    const fp_rows *rows = &list->estimator->batch->search->rows;
    int64_t d = rows->matrix.n_columns;
    for (int i = first; i < end; i++) {
        const real *x = columns_of(list, i);
        real factor = approx_factor(rows, row_in(list, i), metric);
        for (lane_set lanes = list->lanes[i]; lanes; lanes &= lanes - 1) {
            int lane = __builtin_ctz(lanes);
            vreal rest = v_splat(0);
            for (int64_t j = start; j < d; j += LANES)
                rest = add_approx_terms(rest, v_load_some(queries[lane] + j, d - j, 0),
                                        v_load_some(x + j, d - j, 0), metric);
            store_estimate(list, i, lane, v_sum(*totals++ + rest) * factor, metric);
        }
    }
}

INLINE void estimate_by_slices(const pair_list *list, fp_metric metric) {
    const fp_search *search = list->estimator->batch->search;
    int64_t d = search->rows.matrix.n_columns;
    const real *queries[LANES];
    for (int lane = 0; lane < LANES; lane++) queries[lane] = row_at(&search->queries, query_at(list, lane));
    vreal totals[MOST_TOTALS];
    for (int first = 0, end = 0; first < list->out->count; first = end) {
        for (int pairs = 0; end < list->out->count && pairs + LANES <= MOST_TOTALS; end++)
            pairs += __builtin_popcount(list->lanes[end]);
        int64_t start = 0;
        for (; start + SLICE_CHUNKS * CHUNK_COLUMNS <= d; start += SLICE_CHUNKS * CHUNK_COLUMNS)
            add_slice(list, queries, first, end, start, SLICE_CHUNKS, totals, metric);
        for (; start + CHUNK_COLUMNS <= d; start += CHUNK_COLUMNS)
            add_slice(list, queries, first, end, start, 1, totals, metric);
        finish_slices(list, queries, first, end, start, totals, metric);
    }
}

void estimate_pairs(const estimator *e, const survivors *rows, int first, estimates *out) {
    const lane_set one_vector = (1u << LANES) - 1;
    const fp_rows *stored = &e->batch->search->rows;
    int64_t d = stored->matrix.n_columns, pairs = 0;
    pair_list list;
    list.estimator = e, list.out = out, list.any_lanes = 0;
    list.scale = (real)TO_REDUCED(e->scale, is_l1(stored->metric));
    // The second term is for the reduced distance itself.
    list.error = (real)(UNIT_ROUNDOFF * (double)count_roundings(d) + 0x1p-53 * (double)(d + 64));
    out->count = list_wanted(rows, one_vector << first, out->members, list.lanes);
    for (int i = 0; i < out->count; i++) {
        out->values[i] = v_splat(INFINITY), out->error_bounds[i] = v_splat(0);
        list.lanes[i] >>= first;
        list.any_lanes |= list.lanes[i];
        pairs += __builtin_popcount(list.lanes[i]);
    }
    // A few queries are bound by memory, which is best read in order.
    if (HAS_SLICES && d >= SLICE_CHUNKS * CHUNK_COLUMNS && e->batch->size > MOST_APPROX_QUERIES &&
        pairs >= LEAST_ROWS_PER_QUERY * __builtin_popcount(list.any_lanes))
        WITH_CONSTANT_METRIC(stored->metric, estimate_by_slices, &list);
    else
        WITH_CONSTANT_METRIC(stored->metric, estimate_by_rows, &list);
}
