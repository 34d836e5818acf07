#include "neighbors/bounds.h"

#include "neighbors/sketch.h"
#include "simd/bytes.h"

enum {
    VECTORS = PACKET / LANES,
    CODE_ROWS = REGISTERS == 32 ? 8
    : VECTOR_BYTES == 32        ? 5
                                : 3,
    LONGEST_REST = 16
};

struct packet_bounds {
    const fp_search *search;
    lane_set lanes;
    int rest, last_rest; // leaves for which the codes are passed over, as they have lately pruned nothing
    vreal growth[VECTORS], slack[VECTORS], largest_radius[VECTORS];
    vreal double_step[VECTORS], square[VECTORS], residual[VECTORS];
    vreal guides[FP_MAX_GUIDES][VECTORS];
    // For each segment: the sums' starting values, which cancel the rows' CODE_OFFSET, and then four columns
    // a line.
    vpairs codes[][VECTORS];
};

static int64_t code_lines(const fp_frame *frame) {
    return frame->code_width / 4 + ceil_div(frame->code_width, CODE_SEGMENT);
}

size_t bounds_bytes(const fp_frame *frame) {
    return (size_t)round_up((int64_t)sizeof(packet_bounds) + code_lines(frame) * VECTORS * VECTOR_BYTES,
                            CACHE_LINE);
}

static void pack_codes(packet_bounds *bounds, const uint8_t *const *codes) {
    int64_t width = bounds->search->frame.code_width;
    vpairs(*line)[VECTORS] = bounds->codes, *start = NULL;
    for (int64_t j = 0; j < width; j += 4, line++) {
        if (j % CODE_SEGMENT == 0) start = memset(line++, 0, sizeof *line);
        for (int lane = 0; lane < PACKET; lane++) memcpy((uint8_t *)line + 4 * lane, codes[lane] + j, 4);
        for (int v = 0; v < VECTORS; v++) {
            vpairs offsets = (vpairs){0} + (CODE_OFFSET << 8 | CODE_OFFSET);
            (*line)[v] ^= offsets;
            start[v] -= bytes_multiply_add((vpairs){0}, offsets, (*line)[v]);
        }
    }
}

void prepare_bounds(packet_bounds *bounds, const batch *b, int64_t first) {
    const fp_search *search = b->search;
    const fp_frame *frame = &search->frame;
    const uint8_t *codes[PACKET];
    bounds->search = search;
    bounds->lanes = (lane_set)((UINT64_C(1) << min_i64(PACKET, b->size - first)) - 1);
    bounds->rest = bounds->last_rest = 0;
    if (!frame->n_guides && !frame->code_width) return;
    for (int slot = 0; slot < PACKET; slot++) {
        int64_t query = query_in(b, first + slot), v = slot / LANES, lane = slot % LANES;
        reach_terms reach = reach_of(search, query);
        bounds->growth[v][lane] = reach.growth;
        bounds->slack[v][lane] = reach.slack;
        bounds->largest_radius[v][lane] = reach.largest_radius;
        for (int64_t j = 0; j < frame->n_guides; j++)
            bounds->guides[j][v][lane] = search->query_sketch.guides[query * frame->n_guides + j];
        if (!frame->code_width) continue;
        codes[slot] = search->query_sketch.codes + query * code_bytes(frame);
        const fp_code_terms *terms = (const fp_code_terms *)(codes[slot] + frame->code_width);
        bounds->double_step[v][lane] = 2 * terms->step;
        bounds->square[v][lane] = terms->square;
        bounds->residual[v][lane] = terms->residual;
    }
    pack_codes(bounds, codes);
}

// No point of a box is nearer than the query's own guides, clamped to the box.
INLINE lane_set test_box(const packet_bounds *bounds, int64_t leaf, const vreal *reach, bool manhattan) {
    int64_t n_guides = bounds->search->frame.n_guides;
    const float *low = bounds->search->leaves.boxes + leaf * 2 * n_guides, *high = low + n_guides;
    vreal sums[VECTORS] = {0};
    for (int64_t j = 0; j < n_guides; j++) {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            vreal q = bounds->guides[j][v], gap = q - v_min(v_max(q, v_splat(low[j])), v_splat(high[j]));
            sums[v] = manhattan ? sums[v] + v_abs(gap) : v_fma(gap, gap, sums[v]);
        }
    }
    lane_set lanes = 0;
    for (int v = 0; v < VECTORS; v++)
        lanes |= v_mask_bits(sums[v] <= (manhattan ? reach[v] : reach[v] * reach[v])) << v * LANES;
    return lanes;
}

// The integer dot products of `rows` codes with `vectors` of the packet's, from its vector `first`.
INLINE void multiply_codes(const packet_bounds *bounds, const uint8_t *const *codes, int first, int vectors,
                           vint *dots) {
    int64_t width = bounds->search->frame.code_width;
    const vpairs *line = bounds->codes[0] + first;
    for (int64_t start = 0; start < width; start += CODE_SEGMENT) {
        vpairs sums[CODE_ROWS * VECTORS];
        UNROLL
        for (int i = 0; i < CODE_ROWS * vectors; i++) sums[i] = line[i % vectors];
        line += VECTORS;
        for (int64_t j = start; j < min_i64(width, start + CODE_SEGMENT); j += 16) {
            UNROLL
            for (int at = 0; at < 16; at += 4, line += VECTORS) {
                UNROLL
                for (int i = 0; i < CODE_ROWS * vectors; i++)
                    sums[i] = bytes_multiply_add(sums[i], bytes_splat(codes[i / vectors] + j + at),
                                                 line[i % vectors]);
            }
        }
        UNROLL
        for (int i = 0; i < CODE_ROWS * vectors; i++) dots[i] += bytes_widen(sums[i]);
    }
}

// With q' and x' the points that two codes stand for, the triangle inequality keeps a row within reach at
// |q' - x'| <= reach + r_q + r_x. Squared: (reach + r_q + r_x)^2 + 2 q'.x' - |x'|^2 >= |q'|^2. Each term's
// rounding here is a few units of the squares in it, and all of those were moved by 2^-15 in the row's
// favour.
INLINE void test_codes(const packet_bounds *bounds, int64_t leaf, const vreal *reach, lane_set wanted,
                       int first, int vectors, survivors *out) {
    const fp_search *search = bounds->search;
    int64_t start = search->leaves.starts[leaf], size = search->leaves.starts[leaf + 1] - start,
            step = code_bytes(&search->frame);
    int count = 0;
    for (int member = 0; member < size; member += CODE_ROWS) {
        const uint8_t *codes[CODE_ROWS];
        vint dots[CODE_ROWS * VECTORS] = {0};
        UNROLL
        for (int i = 0; i < CODE_ROWS; i++) codes[i] = search->leaves.codes + (start + member + i) * step;
        multiply_codes(bounds, codes, first, vectors, dots);
        UNROLL
        for (int i = 0; i < CODE_ROWS; i++) {
            const fp_code_terms *row = (const fp_code_terms *)(codes[i] + search->frame.code_width);
            lane_set lanes = 0;
            UNROLL
            for (int v = first; v < first + vectors; v++) {
                vreal dot = __builtin_convertvector(dots[i * vectors + v - first], vreal) * row->step,
                      allowed = reach[v] + row->residual;
                vreal score =
                    v_fma(allowed, allowed, v_fma(dot, bounds->double_step[v], v_splat(-row->square)));
                lanes |= v_mask_bits(score >= bounds->square[v]) << v * LANES;
            }
            out->members[count] = (uint8_t)(member + i);
            out->lanes[count] = lanes & wanted;
            count += (lanes & wanted) != 0;
        }
    }
    // The last tile runs into the next leaf, or into the padding after the last one.
    while (count > 0 && out->members[count - 1] >= size) count--;
    out->count = count;
}

static void filter_by_codes(packet_bounds *bounds, int64_t leaf, vreal *reach, lane_set wanted,
                            survivors *out) {
    for (int v = 0; v < VECTORS; v++) reach[v] += bounds->residual[v];
    if (wanted >> LANES == 0)
        test_codes(bounds, leaf, reach, wanted, 0, 1, out);
    else if (wanted << (32 - LANES) == 0)
        test_codes(bounds, leaf, reach, wanted, 1, 1, out);
    else
        test_codes(bounds, leaf, reach, wanted, 0, 2, out);
}

void filter_leaf(packet_bounds *bounds, int64_t leaf, const float *radii, survivors *out) {
    const fp_search *search = bounds->search;
    int size = search->leaves.starts[leaf + 1] - search->leaves.starts[leaf];
    lane_set wanted = bounds->lanes;
    vreal reach[VECTORS] = {0};
    out->count = 0;
    for (int v = 0; v < VECTORS && (search->frame.n_guides || search->frame.code_width); v++) {
        vreal radius = v_load(radii + v * LANES);
        reach[v] = v_select(radius <= bounds->largest_radius[v],
                            v_fma(radius, bounds->growth[v], bounds->slack[v]), v_splat(INFINITY));
    }
    if (search->frame.n_guides)
        wanted &= search->rows.metric == FP_MANHATTAN ? test_box(bounds, leaf, reach, true)
                                                      : test_box(bounds, leaf, reach, false);
    if (!wanted) return;
    if (search->frame.code_width && bounds->rest-- <= 0) {
        filter_by_codes(bounds, leaf, reach, wanted, out);
        // Each time in a row that the codes keep every row, they rest about twice as long.
        bounds->rest = out->count < size ? 0 : bounds->last_rest / 2;
        bounds->last_rest = out->count < size ? 0 : (int)min_i64(2 * bounds->last_rest + 1, 2 * LONGEST_REST);
        return;
    }
    for (int member = 0; member < size; member++)
        out->members[member] = (uint8_t)member, out->lanes[member] = wanted;
    out->count = size;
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
