#include "neighbors/bounds.h"

#include "neighbors/codes.h"
#include "neighbors/sketch.h"

struct packet_bounds {
    const fp_search *search;
    lane_set lanes;
    packet_codes *codes[FP_CODE_LEVELS];
    vreal growth[PACKET_VECTORS], slack[PACKET_VECTORS], largest_radius[PACKET_VECTORS];
    vreal guides[FP_MAX_GUIDES][PACKET_VECTORS];
};

static void carve(arena *from, const fp_frame *frame, packet_codes **codes) {
    arena_take(from, 1, sizeof(packet_bounds));
    for (int level = 0; level < FP_CODE_LEVELS; level++)
        codes[level] =
            frame->code_widths[level] ? arena_take(from, 1, codes_bytes(frame->code_widths[level])) : NULL;
}

size_t bounds_bytes(const fp_frame *frame) {
    arena sizing = {0};
    carve(&sizing, frame, (packet_codes *[FP_CODE_LEVELS]){0});
    return sizing.used;
}

void prepare_bounds(packet_bounds *bounds, const batch *b, int64_t first) {
    const fp_search *search = b->search;
    int64_t n_guides = search->frame.n_guides;
    bounds->search = search;
    bounds->lanes = (lane_set)((UINT64_C(1) << min_i64(PACKET, b->size - first)) - 1);
    carve(&(arena){.block = (char *)bounds}, &search->frame, bounds->codes);
    for (int level = 0; level < FP_CODE_LEVELS; level++)
        if (bounds->codes[level]) prepare_codes(bounds->codes[level], b, first, level);
    for (int slot = 0; slot < PACKET; slot++) {
        int64_t query = query_in(b, first + slot), v = slot / LANES, lane = slot % LANES;
        reach_terms reach = search->query_sketch.norms ? reach_of(search, query) : (reach_terms){0};
        bounds->growth[v][lane] = reach.growth;
        bounds->slack[v][lane] = reach.slack;
        bounds->largest_radius[v][lane] = reach.largest_radius;
        for (int64_t j = 0; j < n_guides; j++)
            bounds->guides[j][v][lane] = search->query_sketch.guides[query * n_guides + j];
    }
}

int find_wanted(const survivors *rows, lane_set lanes, uint8_t *places) {
    int count = 0;
    for (int start = 0; start < rows->count; start += 64) {
        int size = (int)min_i64(64, rows->count - start);
        uint64_t wanted = 0;
        for (int i = 0; i < size; i += LANES) {
            vuint sets;
            memcpy(&sets, rows->lanes + start + i, sizeof sets);
            wanted |= (uint64_t)v_mask_bits((sets & lanes) != 0) << i;
        }
        for (wanted &= UINT64_MAX >> (64 - size); wanted; wanted &= wanted - 1)
            places[count++] = (uint8_t)(start + __builtin_ctzll(wanted));
    }
    return count;
}

// No point of a box is nearer than the query's own guides, clamped to the box.
INLINE lane_set test_box(const packet_bounds *bounds, int64_t leaf, const vreal *reach, bool manhattan) {
    int64_t n_guides = bounds->search->frame.n_guides;
    const float *low = bounds->search->leaves.boxes + leaf * 2 * n_guides, *high = low + n_guides;
    vreal sums[PACKET_VECTORS] = {0};
    for (int64_t j = 0; j < n_guides; j++) {
        UNROLL
        for (int v = 0; v < PACKET_VECTORS; v++) {
            vreal q = bounds->guides[j][v], gap = q - v_min(v_max(q, v_splat(low[j])), v_splat(high[j]));
            sums[v] = manhattan ? sums[v] + v_abs(gap) : v_fma(gap, gap, sums[v]);
        }
    }
    lane_set lanes = 0;
    for (int v = 0; v < PACKET_VECTORS; v++)
        lanes |= v_mask_bits(sums[v] <= (manhattan ? reach[v] : reach[v] * reach[v])) << v * LANES;
    return lanes;
}

void filter_leaf(packet_bounds *bounds, int64_t leaf, const float *radii, survivors *out) {
    const fp_search *search = bounds->search;
    lane_set wanted = bounds->lanes;
    vreal reach[PACKET_VECTORS];
    for (int v = 0; v < PACKET_VECTORS; v++) {
        vreal radius = v_load(radii + v * LANES),
              widened = v_fma(radius, bounds->growth[v], bounds->slack[v]);
        reach[v] = v_select(radius <= bounds->largest_radius[v], widened, v_splat(INFINITY));
    }
    if (search->frame.n_guides)
        wanted &= search->rows.metric == FP_MANHATTAN ? test_box(bounds, leaf, reach, true)
                                                      : test_box(bounds, leaf, reach, false);
    out->count = wanted ? search->leaves.starts[leaf + 1] - search->leaves.starts[leaf] : 0;
    out->pairs = out->count * __builtin_popcount(wanted);
    if (!wanted) return;
    for (int member = 0; member < FP_SWEEP_LEAF; member++)
        out->members[member] = (uint8_t)member, out->lanes[member] = wanted;
    for (int level = 0; level < FP_CODE_LEVELS && out->count; level++)
        if (bounds->codes[level])
            filter_by_codes(bounds->codes[level], search->leaves.starts[leaf], reach, wanted, out);
}

int64_t order_leaves(const batch *b, neighbor *leaves) {
    const fp_search *search = b->search;
    int64_t n_guides = search->frame.n_guides, n_leaves = search->leaves.count, count = 0;
    float twice_mean[FP_MAX_GUIDES] = {0};
    for (int64_t slot = 0; slot < b->size; slot++)
        for (int64_t j = 0; j < n_guides; j++)
            twice_mean[j] +=
                search->query_sketch.guides[query_in(b, slot) * n_guides + j] * (2 / (float)b->size);
    for (int64_t leaf = b->part; leaf < n_leaves; leaf += search->n_parts) {
        vreal squares = v_splat(0);
        for (int64_t j = 0; j < n_guides; j += LANES) {
            const float *low = search->leaves.boxes + leaf * 2 * n_guides + j;
            int64_t lanes = min_i64(LANES, n_guides - j);
            vreal gap =
                v_load_first(low, lanes, 0) + v_load_first(low + n_guides, lanes, 0) - v_load(twice_mean + j);
            squares = v_fma(gap, gap, squares);
        }
        leaves[count++] = make_neighbor(v_sum(squares), leaf);
    }
    if (n_guides) fp_select_neighbors(leaves, count, count, true);
    return count;
}
