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

#include "blas/gemm_int8.h"
#include "neighbors/sketch.h"

enum { LONGEST_REST = 64 };

struct packet_codes {
    const uint8_t *row_codes;
    int64_t width;
    int rest, next_rest; // leaves to pass over, because the codes have lately dropped no row
    vreal double_step[PACKET_VECTORS], square[PACKET_VECTORS], norm[PACKET_VECTORS], residual[PACKET_VECTORS];
    _Alignas(CACHE_LINE) char panel[]; // the queries, packed for the int8 GEMM
};

size_t codes_bytes(int64_t width) {
    return width ? sizeof(packet_codes) + (size_t)fp_int8_panel_bytes(PACKET, width) : 0;
}

void prepare_codes(packet_codes *codes, const batch *b, int64_t first, int level) {
    const fp_search *search = b->search;
    int64_t width = search->frame.code_widths[level];
    codes->row_codes = search->leaves.codes[level];
    codes->width = width;
    codes->rest = codes->next_rest = 0;
    const uint8_t *queries[PACKET];
    for (int slot = 0; slot < PACKET; slot++) {
        queries[slot] = search->query_sketch.codes[level] + query_in(b, first + slot) * code_bytes(width);
        const fp_code_terms *terms = (const fp_code_terms *)(queries[slot] + width);
        codes->double_step[slot / LANES][slot % LANES] = 2 * terms->step;
        codes->square[slot / LANES][slot % LANES] = terms->residual * terms->residual - terms->row_term;
        codes->norm[slot / LANES][slot % LANES] = level == FP_WHOLE ? terms->norm : INFINITY;
        codes->residual[slot / LANES][slot % LANES] = terms->residual;
    }
    FP_VARIANT(fp_pack_int8)(&(fp_pack_int8_job){queries, width, codes->panel});
}

// The GEMM reads a row's terms under its own names.
#define SAME_PLACE(ours, its) (offsetof(fp_code_terms, ours) == offsetof(fp_int8_row_terms, its))
_Static_assert(SAME_PLACE(step, scale) && SAME_PLACE(residual, u) && SAME_PLACE(norm, v) &&
                   SAME_PLACE(row_term, bias),
               "fp_code_terms must match fp_int8_row_terms");

// Either test, multiplied out for the GEMM's epilogue: 2 q'.x' + u r_x + v |x'| + (r_x^2 - |x'|^2) >=
// threshold.
INLINE void fill_terms(const packet_codes *codes, int v, vreal reach, vreal terms[][PACKET_VECTORS]) {
    vreal widened = reach + codes->residual[v];
    vint long_reach = widened > codes->norm[v];
    // An infinite reach passes every row through the threshold; as a factor it would meet residuals of 0.
    vreal lever = v_min(v_min(widened, codes->norm[v]), v_splat(SKETCH_RANGE * SKETCH_RANGE));
    vreal radius = v_select(long_reach, reach, widened);
    terms[FP_INT8_SCALE][v] = codes->double_step[v];
    terms[FP_INT8_U][v] = 2 * lever;
    terms[FP_INT8_V][v] = v_keep(long_reach, 2 * codes->residual[v]);
    terms[FP_INT8_THRESHOLD][v] = codes->square[v] - radius * radius;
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
    int before = rows->count, pairs_before = rows->pairs;
    vreal terms[FP_INT8_N_TERMS][PACKET_VECTORS];
    for (int v = 0; v < PACKET_VECTORS; v++) fill_terms(codes, v, reach[v], terms);
    fp_gemm_int8_job job = {.m = rows->count,
                            .k = codes->width,
                            .a = leaf,
                            .a_stride = code_bytes(codes->width),
                            .rows = rows->members,
                            .wanted = rows->lanes,
                            .any_wanted = wanted,
                            .n_wanted = rows->pairs,
                            .panel = codes->panel,
                            .b_terms = (const float *)terms};
    FP_VARIANT(fp_gemm_int8)(&job);
    drop_unwanted(rows);
    // Each time in a row that the codes drop little, they rest about four times as long.
    bool useless = rows->count == before && 2 * rows->pairs > pairs_before;
    codes->rest = useless ? codes->next_rest / 2 : 0;
    codes->next_rest = useless ? (int)min_i64(4 * codes->next_rest + 2, 2 * LONGEST_REST) : 0;
}
