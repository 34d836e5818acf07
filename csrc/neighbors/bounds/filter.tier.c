// The filter of filter.h: a leaf's bounding box first, and then each level of quantized vectors.
#include "neighbors/bounds/filter.h"

#include "neighbors/bounds/quantized.h"
#include "neighbors/bounds/sketch.h"

struct block_bounds {
    const fp_search *search;
    lane_set lanes;
    quantized_block *quantized[FP_QUANTIZED_LEVELS];
    vreal growth[BLOCK_VECTORS], slack[BLOCK_VECTORS], largest_radius[BLOCK_VECTORS];
    vreal coords[FP_MAX_COORDS][BLOCK_VECTORS];
};

static void allocate_scratch(arena *from, const fp_transform *transform, quantized_block **quantized) {
    arena_take(from, 1, sizeof(block_bounds));
    for (int level = 0; level < FP_QUANTIZED_LEVELS; level++)
        quantized[level] =
            transform->quantized_widths[level]
                ? arena_take(from, 1, quantized_block_bytes(transform->quantized_widths[level]))
                : NULL;
}

size_t bounds_bytes(const fp_transform *transform) {
    arena sizing = {0};
    allocate_scratch(&sizing, transform, (quantized_block *[FP_QUANTIZED_LEVELS]){0});
    return sizing.used;
}

void prepare_bounds(block_bounds *bounds, const batch *b, int64_t first) {
    const fp_search *search = b->search;
    int64_t n_coords = search->transform.n_coords;
    bounds->search = search;
    bounds->lanes = (lane_set)((UINT64_C(1) << min_i64(QUERY_BLOCK, b->size - first)) - 1);
    allocate_scratch(&(arena){.block = (char *)bounds}, &search->transform, bounds->quantized);
    for (int level = 0; level < FP_QUANTIZED_LEVELS; level++)
        if (bounds->quantized[level]) prepare_quantized(bounds->quantized[level], b, first, level);
    for (int slot = 0; slot < QUERY_BLOCK; slot++) {
        int64_t query = query_in(b, first + slot), v = slot / LANES, lane = slot % LANES;
        radius_margin margin = search->query_sketch.norms ? margin_of(search, query) : (radius_margin){0};
        bounds->growth[v][lane] = margin.growth;
        bounds->slack[v][lane] = margin.slack;
        bounds->largest_radius[v][lane] = margin.largest_radius;
        for (int64_t j = 0; j < n_coords; j++)
            bounds->coords[j][v][lane] = search->query_sketch.coords[query * n_coords + j];
    }
}

#if VECTOR_BYTES == 64
int list_wanted(const survivors *rows, lane_set lanes, uint8_t *members, lane_set *sets) {
    int count = 0;
    for (int i = 0, end = rows->count; i < end; i += LANES) {
        __m512i some = _mm512_loadu_si512(rows->lanes + i) & _mm512_set1_epi32((int)lanes),
                places = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(rows->members + i)));
        uint16_t wanted = (uint16_t)v_mask_bits(((vuint)some != 0) & v_first_lanes(end - i));
        _mm_storeu_si128((__m128i *)(members + count),
                         _mm512_cvtepi32_epi8(_mm512_maskz_compress_epi32(wanted, places)));
        if (sets) _mm512_storeu_si512(sets + count, _mm512_maskz_compress_epi32(wanted, some));
        count += __builtin_popcount(wanted);
    }
    return count;
}
#else
int list_wanted(const survivors *rows, lane_set lanes, uint8_t *members, lane_set *sets) {
    int count = 0;
    for (int start = 0, end = rows->count; start < end; start += 64) {
        int size = (int)min_i64(64, end - start);
        uint64_t wanted = 0;
        for (int i = 0; i < size; i += LANES) {
            vuint some;
            memcpy(&some, rows->lanes + start + i, sizeof some);
            wanted |= (uint64_t)v_mask_bits((some & lanes) != 0) << i;
        }
        for (wanted &= UINT64_MAX >> (64 - size); wanted; wanted &= wanted - 1, count++) {
            int place = start + __builtin_ctzll(wanted);
            members[count] = rows->members[place];
            if (sets) sets[count] = rows->lanes[place] & lanes;
        }
    }
    return count;
}
#endif

// Returns the queries within their radius of the leaf's box. Its nearest point is the query, clamped to it.
INLINE lane_set test_box(const block_bounds *bounds, int64_t leaf, const vreal *image_radius, bool l1) {
    int64_t n_coords = bounds->search->transform.n_coords;
    const float *low = bounds->search->leaves.boxes + leaf * 2 * n_coords, *high = low + n_coords;
    vreal sums[BLOCK_VECTORS] = {0};
    for (int64_t j = 0; j < n_coords; j++) {
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) {
            vreal q = bounds->coords[j][v], gap = q - v_min(v_max(q, v_splat(low[j])), v_splat(high[j]));
            sums[v] = add_gap(sums[v], gap, l1);
        }
    }
    lane_set lanes = 0;
    for (int v = 0; v < BLOCK_VECTORS; v++)
        lanes |= v_mask_bits(sums[v] <= TO_REDUCED(image_radius[v], l1)) << v * LANES;
    return lanes;
}

static void keep_allowed(const fp_search *search, int64_t leaf, survivors *rows) {
    const int32_t *order = search->leaves.order + search->leaves.starts[leaf];
    int count = 0;
    for (int member = 0; member < rows->count; member++) {
        rows->members[count] = (uint8_t)member;
        count += search->allowed[order[member]] != 0;
    }
    rows->count = count;
}

void filter_leaf(block_bounds *bounds, int64_t leaf, const float *radii, survivors *out) {
    const fp_search *search = bounds->search;
    lane_set wanted = bounds->lanes;
    vreal image_radius[BLOCK_VECTORS];
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        vreal radius = v_load(radii + v * LANES),
              widened = v_fma(radius, bounds->growth[v], bounds->slack[v]);
        image_radius[v] = v_select(radius <= bounds->largest_radius[v], widened, v_splat(INFINITY));
    }
    if (search->transform.n_coords)
        wanted &= is_l1(search->rows.metric) ? test_box(bounds, leaf, image_radius, true)
                                             : test_box(bounds, leaf, image_radius, false);
    out->count = wanted ? search->leaves.starts[leaf + 1] - search->leaves.starts[leaf] : 0;
    out->pairs = 0;
    if (!wanted) return;
    for (int member = 0; member < FP_SCAN_LEAF; member++)
        out->members[member] = (uint8_t)member, out->lanes[member] = wanted;
    if (search->allowed) keep_allowed(search, leaf, out);
    out->pairs = out->count * __builtin_popcount(wanted);
    for (int level = 0; level < FP_QUANTIZED_LEVELS && out->count; level++)
        if (bounds->quantized[level])
            filter_by_quantized(bounds->quantized[level], search->leaves.starts[leaf], image_radius, wanted,
                                out);
}

int64_t order_leaves(const batch *b, neighbor *leaves) {
    const fp_search *search = b->search;
    int64_t n_coords = search->transform.n_coords, n_leaves = search->leaves.count, count = 0;
    bool by_product = is_product(search->rows.metric);
    float twice_mean[FP_MAX_COORDS] = {0};
    for (int64_t slot = 0; slot < b->size; slot++)
        for (int64_t j = 0; j < n_coords; j++)
            twice_mean[j] +=
                search->query_sketch.coords[query_in(b, slot) * n_coords + j] * (2 / (float)b->size);
    for (int64_t leaf = b->part; leaf < n_leaves; leaf += search->n_parts) {
        vreal squares = v_splat(0);
        for (int64_t j = 0; j < n_coords; j += LANES) {
            const float *low = search->leaves.boxes + leaf * 2 * n_coords + j;
            int64_t lanes = min_i64(LANES, n_coords - j);
            vreal gap =
                v_load_first(low, lanes, 0) + v_load_first(low + n_coords, lanes, 0) - v_load(twice_mean + j);
            squares = v_fma(gap, gap, squares);
        }
        // For inner products, -2 q.x = |q - x|^2 - |x|^2 - |q|^2.
        double square = v_sum(squares) / 4, scale = search->transform.scale;
        if (by_product) square -= search->leaves.largest_squares[leaf] * scale * scale;
        leaves[count++] = make_neighbor(square, leaf);
    }
    if (!n_coords && !by_product) return count;
    // A few queries are bound by memory, which is best read in order once the nearest leaves set the radii.
    enum { LEAVES_PER_NEAR_ONE = 16 };
    bool is_few = search->queries.matrix.n_rows <= QUERY_BLOCK && !by_product;
    int64_t near = is_few ? ceil_div(count, LEAVES_PER_NEAR_ONE) : count;
    fp_select_neighbors(leaves, count, near, true);
    for (int64_t i = near; i < count; i++) leaves[i] = make_neighbor(0, (int64_t)leaves[i]);
    fp_select_neighbors(leaves + near, count - near, count - near, true);
    return count;
}
