#include "neighbors/estimate.h"
#include "neighbors/rough.h"

INLINE void estimate_row(const estimator *e, lane_set lanes, int64_t row, int64_t ahead, estimates *out,
                         int i, fp_metric metric) {
    const fp_search *search = e->batch->search;
    real scale = (real)(metric == FP_MANHATTAN ? e->scale : e->scale * e->scale);
    // The second term is for the key itself.
    real error = (real)(UNIT_ROUNDOFF * (double)count_roundings(search->rows.d) +
                        0x1p-53 * (double)(search->rows.d + 64));
    real *values = (real *)&out->values[i], *doubts = (real *)&out->doubts[i];
    while (lanes) {
        int64_t queries[MOST_ROUGH_QUERIES];
        real keys[MOST_ROUGH_QUERIES];
        int count = 0, places[MOST_ROUGH_QUERIES];
        for (; lanes && count < MOST_ROUGH_QUERIES; lanes &= lanes - 1, count++)
            queries[count] = query_in(e->batch, out->slot + (places[count] = __builtin_ctz(lanes)));
        UNROLL
        for (int constant = 1; constant <= MOST_ROUGH_QUERIES; constant++)
            if (count == constant) rough_keys(search, queries, constant, row, ahead, keys, metric);
        for (int j = 0; j < count; j++) {
            real key =
                metric == FP_COSINE ? 2 + 2 * keys[j] / rough_norm(&search->queries, queries[j]) : keys[j];
            real doubt = metric == FP_COSINE ? 2 * error + 8 * UNIT_ROUNDOFF + (real)0x1p-43
                                             : error * key + BY_TYPE(0x1p-110f, 0x1p-1000); // for underflow
            values[places[j]] = key * scale;
            doubts[places[j]] = key * scale < largest_estimate(metric) ? doubt * scale + REAL_MIN : NAN;
        }
    }
}

void estimate_pairs(const estimator *e, const survivors *rows, int first, estimates *out) {
    const lane_set one_vector = (1u << LANES) - 1;
    uint8_t places[FP_SWEEP_LEAF];
    out->count = find_wanted(rows, one_vector << first, places);
    for (int i = 0; i < out->count; i++) {
        out->members[i] = rows->members[places[i]];
        out->values[i] = v_splat(INFINITY), out->doubts[i] = v_splat(0);
    }
    for (int i = 0; i < out->count; i++) {
        int64_t row = e->leaf_rows[out->members[i]],
                ahead = e->leaf_rows[out->members[min_i64(i + 1, out->count - 1)]];
        lane_set lanes = rows->lanes[places[i]] >> first & one_vector;
        WITH_CONSTANT_METRIC(e->batch->search->rows.metric, estimate_row, e, lanes, row, ahead, out, i);
    }
}
