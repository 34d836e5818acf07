// With q' and x' the points that two codes stand for, and r_q and r_x their residuals, the triangle
// inequality puts a row within reach at |q' - x'| <= reach + r_q + r_x. Squared, that is the test:
//
//     (reach + r_q + r_x)^2 + 2 q'.x' - |x'|^2 >= |q'|^2
//
// A whole code's residual is also at right angles to its point, so only the other point's length can meet it:
// |q' - x'|^2 <= reach^2 + 2 |q'| r_x + 2 |x'| r_q. That is the tighter test once the reach exceeds |q'|, as
// it does in many dimensions without structure.
//
// The dot product is exact. Each other rounding is a few units of these squares, and all of them were moved
// by 2^-15 in the row's favour.
#include "neighbors/codes.h"

#include "neighbors/sketch.h"
#include "simd/bytes.h"

enum { TILE_CODES = REGISTERS == 32 ? 8 : VECTOR_BYTES == 32 ? 5 : 3, LONGEST_REST = 64 };

// The queries' codes are kept twice, as signed bytes: in `lines` for tiles, and `by_query` for single pairs.
struct packet_codes {
    const uint8_t *row_codes;
    int64_t width;
    int rest, next_rest; // leaves to pass over, because the codes have lately dropped no row
    vreal double_step[PACKET_VECTORS], square[PACKET_VECTORS], norm[PACKET_VECTORS], residual[PACKET_VECTORS];
    vint offset_sums[PACKET_VECTORS]; // what the rows' CODE_OFFSET adds to a dot product
    vpairs *by_query;
    // For each segment, a line that starts its sums and cancels CODE_OFFSET, then one for every 4 columns.
    vpairs lines[][PACKET_VECTORS];
};

static int64_t count_lines(int64_t width) { return width / 4 + ceil_div(width, CODE_SEGMENT); }

size_t codes_bytes(int64_t width) {
    int64_t vectors = count_lines(width) * PACKET_VECTORS + ceil_div(width, VECTOR_BYTES) * PACKET;
    return width ? (size_t)round_up((int64_t)sizeof(packet_codes) + vectors * VECTOR_BYTES, CACHE_LINE) : 0;
}

static void fill_lines(packet_codes *codes) {
    int64_t step = round_up(codes->width, VECTOR_BYTES);
    vpairs(*line)[PACKET_VECTORS] = codes->lines, offsets = (vpairs){0} + (CODE_OFFSET << 8 | CODE_OFFSET);
    memset(codes->offset_sums, 0, sizeof codes->offset_sums);
    for (int64_t start = 0; start < codes->width; start += CODE_SEGMENT) {
        vpairs *first_line = memset(line++, 0, sizeof *line);
        for (int64_t j = start; j < min_i64(codes->width, start + CODE_SEGMENT); j += 4, line++) {
            for (int slot = 0; slot < PACKET; slot++)
                memcpy((char *)line + 4 * slot, (char *)codes->by_query + slot * step + j, 4);
            for (int v = 0; v < PACKET_VECTORS; v++) {
                vpairs added = bytes_multiply_add((vpairs){0}, offsets, (*line)[v]);
                first_line[v] -= added;
                codes->offset_sums[v] += bytes_widen(added);
            }
        }
    }
}

void prepare_codes(packet_codes *codes, const batch *b, int64_t first, int level) {
    const fp_search *search = b->search;
    int64_t width = search->frame.code_widths[level], step = round_up(width, VECTOR_BYTES);
    codes->row_codes = search->leaves.codes[level];
    codes->width = width;
    codes->rest = codes->next_rest = 0;
    codes->by_query = codes->lines[count_lines(width)];
    for (int slot = 0; slot < PACKET; slot++) {
        const uint8_t *code =
            search->query_sketch.codes[level] + query_in(b, first + slot) * code_bytes(width);
        const fp_code_terms *terms = (const fp_code_terms *)(code + width);
        uint8_t *own = (uint8_t *)codes->by_query + slot * step;
        for (int64_t j = 0; j < width; j++) own[j] = code[j] ^ CODE_OFFSET;
        memset(own + width, 0, (size_t)(step - width));
        codes->double_step[slot / LANES][slot % LANES] = 2 * terms->step;
        codes->square[slot / LANES][slot % LANES] = terms->residual * terms->residual - terms->row_term;
        codes->norm[slot / LANES][slot % LANES] = level == FP_WHOLE ? terms->norm : INFINITY;
        codes->residual[slot / LANES][slot % LANES] = terms->residual;
    }
    fill_lines(codes);
}

INLINE const uint8_t *code_of(const uint8_t *leaf, int64_t width, int member) {
    return leaf + member * code_bytes(width);
}

// Either test, multiplied out: 2 q'.x' + a r_x + b |x'| + (r_x^2 - |x'|^2) >= bar.
typedef struct {
    vreal double_step, by_residual, by_norm, bar;
} query_terms;

INLINE query_terms terms_for(const packet_codes *codes, int v, vreal reach) {
    vreal widened = reach + codes->residual[v];
    vint long_reach = widened > codes->norm[v];
    // An infinite reach passes every row through the bar; as a factor it would meet residuals of 0.
    vreal lever = v_min(v_min(widened, codes->norm[v]), v_splat(SKETCH_RANGE * SKETCH_RANGE));
    vreal radius = v_select(long_reach, reach, widened);
    return (query_terms){codes->double_step[v], 2 * lever, v_keep(long_reach, 2 * codes->residual[v]),
                         codes->square[v] - radius * radius};
}

INLINE lane_set test_dots(const query_terms *q, const uint8_t *terms, vint dots) {
    const fp_code_terms *row = (const fp_code_terms *)terms;
    vreal rest = v_fma(q->by_residual, v_splat(row->residual), v_splat(row->row_term));
    rest = v_fma(q->by_norm, v_splat(row->norm), rest);
    vreal score = v_fma(__builtin_convertvector(dots, vreal) * row->step, q->double_step, rest);
    return v_mask_bits(score >= q->bar);
}

// The columns `start` to `end` of a segment, for a tile of rows and `vectors` of the packet.
INLINE void multiply_segment(const uint8_t *const *tile, const vpairs *line, int64_t start, int64_t end,
                             int vectors, vint *dots) {
    vpairs sums[TILE_CODES * PACKET_VECTORS];
    UNROLL
    for (int i = 0; i < TILE_CODES * vectors; i++) sums[i] = line[i % vectors];
    do {
        UNROLL
        for (int at = 0; at < 16; at += 4) {
            line += PACKET_VECTORS;
            UNROLL
            for (int i = 0; i < TILE_CODES; i++) {
                vpairs columns = bytes_splat(tile[i] + start + at);
                UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[i * vectors + v] = bytes_multiply_add(sums[i * vectors + v], columns, line[v]);
            }
        }
    } while ((start += 16) < end);
    UNROLL
    for (int i = 0; i < TILE_CODES * vectors; i++) dots[i] = bytes_widen(sums[i]);
}

// Tests the listed rows against `vectors` of the packet, from its vector `first`. If they are `consecutive`,
// the last tile runs on into the next leaf or the padding, and the CPU sees for itself what to fetch.
INLINE void test_tiles(const packet_codes *codes, const uint8_t *leaf, const query_terms *queries,
                       survivors *rows, int first, int vectors, bool consecutive) {
    int64_t width = codes->width;
    int count = rows->count;
    if (!consecutive) memset(rows->members + count, rows->members[0], 2 * TILE_CODES);
    for (int from = 0; from < count; from += TILE_CODES) {
        const uint8_t *tile[TILE_CODES];
        vint dots[TILE_CODES * PACKET_VECTORS], earlier[TILE_CODES * PACKET_VECTORS];
        UNROLL
        for (int i = 0; i < TILE_CODES; i++)
            tile[i] = code_of(leaf, width, consecutive ? from + i : rows->members[from + i]);
        const vpairs *line = codes->lines[0] + first;
        for (int64_t start = 0;; start += CODE_SEGMENT, line += (1 + CODE_SEGMENT / 4) * PACKET_VECTORS) {
            for (int i = TILE_CODES; i < 2 * TILE_CODES && !consecutive; i++) {
                const uint8_t *ahead = code_of(leaf, width, rows->members[from + i]) + start;
                __builtin_prefetch(ahead), __builtin_prefetch(ahead + CACHE_LINE);
            }
            multiply_segment(tile, line, start, min_i64(width, start + CODE_SEGMENT), vectors, dots);
            if (start) {
                UNROLL
                for (int i = 0; i < TILE_CODES * vectors; i++) dots[i] += ((volatile vint *)earlier)[i];
            }
            if (start + CODE_SEGMENT >= width) break;
            UNROLL
            for (int i = 0; i < TILE_CODES * vectors; i++)
                ((volatile vint *)earlier)[i] = dots[i]; // not in registers
        }
        UNROLL
        for (int i = 0; i < TILE_CODES; i++) {
            lane_set passed = 0;
            UNROLL
            for (int v = 0; v < vectors; v++)
                passed |= test_dots(&queries[first + v], tile[i] + width, dots[i * vectors + v])
                          << (first + v) * LANES;
            rows->lanes[from + i] &= passed;
        }
    }
}

INLINE void test_wanted_tiles(const packet_codes *codes, const uint8_t *leaf, const query_terms *queries,
                              survivors *rows, lane_set wanted, bool consecutive) {
    if (wanted >> LANES && wanted << (32 - LANES))
        test_tiles(codes, leaf, queries, rows, 0, 2, consecutive);
    else
        test_tiles(codes, leaf, queries, rows, wanted >> LANES != 0, 1, consecutive);
}

// The columns run across the lanes here. A last vector may read past the code, where the query has zeros.
static void test_pairs(const packet_codes *codes, const uint8_t *leaf, const query_terms *queries,
                       survivors *rows) {
    int64_t vectors = ceil_div(codes->width, VECTOR_BYTES);
    for (int from = 0; from < rows->count; from++) {
        const uint8_t *code = code_of(leaf, codes->width, rows->members[from]);
        const uint8_t *ahead = code_of(leaf, codes->width, rows->members[min_i64(from + 3, rows->count - 1)]);
        lane_set passed = 0;
        for (lane_set lanes = rows->lanes[from]; lanes; lanes &= lanes - 1) {
            int slot = __builtin_ctz(lanes);
            vint dots = {0};
            for (int64_t j = 0; j < vectors; j++) {
                vpairs columns;
                memcpy(&columns, code + j * VECTOR_BYTES, VECTOR_BYTES);
                __builtin_prefetch(ahead + j * VECTOR_BYTES);
                dots += bytes_widen(
                    bytes_multiply_add((vpairs){0}, columns, codes->by_query[slot * vectors + j]));
            }
            for (int distance = LANES / 2; distance; distance /= 2)
                dots += (vint)v_swap_lanes((vreal)dots, distance);
            int v = slot / LANES;
            passed |= test_dots(&queries[v], code + codes->width, dots - codes->offset_sums[v]) << v * LANES &
                      1u << slot;
        }
        rows->lanes[from] = passed;
    }
}

static void drop_unwanted(survivors *rows) {
    uint8_t places[FP_SWEEP_LEAF];
    int count = find_wanted(rows, ~(lane_set)0, places), pairs = 0;
    for (int i = 0; i < count; i++) {
        rows->members[i] = rows->members[places[i]];
        rows->lanes[i] = rows->lanes[places[i]];
        pairs += __builtin_popcount(rows->lanes[i]);
    }
    rows->count = count, rows->pairs = pairs;
}

void filter_by_codes(packet_codes *codes, int64_t leaf_start, const vreal *reach, lane_set wanted,
                     survivors *rows) {
    if (codes->rest-- > 0) return;
    const uint8_t *leaf = codes->row_codes + leaf_start * code_bytes(codes->width);
    query_terms queries[PACKET_VECTORS];
    for (int v = 0; v < PACKET_VECTORS; v++) queries[v] = terms_for(codes, v, reach[v]);
    bool both_vectors = wanted >> LANES && wanted << (32 - LANES);
    int before = rows->count, pairs_before = rows->pairs;
    // Cycles, roughly.
    int64_t by_pairs = rows->pairs * (codes->width * 3 / (2 * VECTOR_BYTES) + 16);
    int64_t by_tiles = round_up(before, TILE_CODES) * (codes->width / (both_vectors ? 4 : 6) + 8);
    if (by_pairs < by_tiles)
        test_pairs(codes, leaf, queries, rows);
    else if (rows->members[before - 1] == before - 1)
        test_wanted_tiles(codes, leaf, queries, rows, wanted, true);
    else
        test_wanted_tiles(codes, leaf, queries, rows, wanted, false);
    drop_unwanted(rows);
    // Each time in a row that the codes drop little, they rest about four times as long.
    bool useless = rows->count == before && 2 * rows->pairs > pairs_before;
    codes->rest = useless ? codes->next_rest / 2 : 0;
    codes->next_rest = useless ? (int)min_i64(4 * codes->next_rest + 2, 2 * LONGEST_REST) : 0;
}
