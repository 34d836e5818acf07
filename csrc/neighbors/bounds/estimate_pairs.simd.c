// The estimates of estimate.h from approximate distances, for rows that few queries of a block still want.
#include "neighbors/bounds/approximate.h"
#include "neighbors/bounds/estimate.h"

enum { GROUP_BYTES = 26 << 10 };

INLINE void estimate_row(const estimator *e, lane_set lanes, int64_t row, int64_t ahead, estimates *out,
                         int i, fp_metric metric) {
    const fp_search *search = e->batch->search;
    real scale = (real)TO_REDUCED(e->scale, is_l1(metric));
    // The second term is for the reduced distance itself.
    real error = (real)(UNIT_ROUNDOFF * (double)count_roundings(search->rows.matrix.n_columns) +
                        0x1p-53 * (double)(search->rows.matrix.n_columns + 64));
    real *values = (real *)&out->values[i], *error_bounds = (real *)&out->error_bounds[i];
    while (lanes) {
        int64_t queries[MOST_APPROX_QUERIES];
        real rdists[MOST_APPROX_QUERIES];
        int count = 0, places[MOST_APPROX_QUERIES];
        for (; lanes && count < MOST_APPROX_QUERIES; lanes &= lanes - 1, count++)
            queries[count] = query_in(e->batch, out->slot + (places[count] = __builtin_ctz(lanes)));
        UNROLL
        for (int constant = 1; constant <= MOST_APPROX_QUERIES; constant++)
            if (count == constant) approx_rdists(search, queries, constant, row, ahead, rdists, metric);
        for (int j = 0; j < count; j++) {
            real rdist = has_unit_rows(metric) ? 2 + 2 * rdists[j] / approx_norm(&search->queries, queries[j])
                                               : rdists[j];
            real error_bound = has_unit_rows(metric)
                                   ? 2 * error + 8 * UNIT_ROUNDOFF + (real)0x1p-43
                                   : error * rdist + BY_TYPE(0x1p-110f, 0x1p-1000); // for underflow
            values[places[j]] = rdist * scale;
            error_bounds[places[j]] =
                rdist * scale < largest_estimate(metric) ? error_bound * scale + REAL_MIN : NAN;
        }
    }
}

void estimate_pairs(const estimator *e, const survivors *rows, int first, estimates *out) {
    const lane_set one_vector = (1u << LANES) - 1;
    uint8_t places[FP_SCAN_LEAF];
    out->count = find_wanted(rows, one_vector << first, places);
    for (int i = 0; i < out->count; i++) {
        out->members[i] = rows->members[places[i]];
        out->values[i] = v_splat(INFINITY), out->error_bounds[i] = v_splat(0);
    }
    // With few queries a row takes less time than the memory needs to answer.
    int64_t rows_ahead =
        e->batch->size <= MOST_APPROX_QUERIES ? 1 + 4096 / row_bytes(&e->batch->search->rows) : 1;
    // Long queries take turns, a group at a time, so that they stay in the L1 cache while the rows pass.
    int group = LANES;
    while (group > MOST_APPROX_QUERIES && group * row_bytes(&e->batch->search->queries) > GROUP_BYTES)
        group /= 2;
    for (int lane = 0; lane < LANES; lane += group) {
        lane_set in_group = ((1u << group) - 1) << lane;
        uint8_t wanted[FP_SCAN_LEAF];
        int count = 0;
        for (int i = 0; i < out->count; i++)
            wanted[count] = (uint8_t)i, count += (rows->lanes[places[i]] >> first & in_group) != 0;
        for (int at = 0; at < count; at++) {
            int i = wanted[at];
            int64_t row = e->leaf_rows[out->members[i]],
                    ahead = e->leaf_rows[out->members[wanted[min_i64(at + rows_ahead, count - 1)]]];
            lane_set lanes = rows->lanes[places[i]] >> first & in_group;
            WITH_CONSTANT_METRIC(e->batch->search->rows.metric, estimate_row, e, lanes, row, ahead, out, i);
        }
    }
}
