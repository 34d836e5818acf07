// Rules out pairs of a query and a row by the integer dot product of their quantized vectors.
//
// Let q' and x' be the points that the two stand for, r_q and r_x their residuals, and R the image radius
// (sketch.h). By the triangle inequality, a row within R has |q' - x'| <= R + r_q + r_x. Squared, that is:
//
//     (R + r_q + r_x)^2 + 2 q'.x' - |x'|^2 >= |q'|^2
//
// At the level FP_WHOLE a residual is also orthogonal to its own point, which gives a second test:
//
//     |q' - x'|^2 <= R^2 + 2 |q'| r_x + 2 |x'| r_q
//
// That is the tighter one once R exceeds |q'|, as it does in many dimensions without structure.
//
// The dot product is exact. Each other rounding is a few units of these squares, and all of them were moved
// by 2^-15 in the row's favour.
#include "neighbors/bounds/quantized.h"

#include "blas/gemm_int8.h"
#include "neighbors/bounds/sketch.h"

enum { LONGEST_REST = 64 };

struct quantized_block {
    const uint8_t *quantized_rows;
    int64_t width;
    bool is_alone;       // no other query block of the batch reads the same leaves
    int rest, next_rest; // leaves to pass over, because the quantized vectors have lately dropped no row
    vreal double_step[BLOCK_VECTORS], square[BLOCK_VECTORS], norm[BLOCK_VECTORS], residual[BLOCK_VECTORS];
    _Alignas(CACHE_LINE) char panel[]; // the queries, packed for the int8 GEMM
};

size_t quantized_block_bytes(int64_t width) {
    return width ? sizeof(quantized_block) + (size_t)fp_int8_panel_bytes(QUERY_BLOCK, width) : 0;
}

void prepare_quantized(quantized_block *quantized, const batch *b, int64_t first, int level) {
    const fp_search *search = b->search;
    int64_t width = search->transform.quantized_widths[level];
    quantized->quantized_rows = search->leaves.quantized[level];
    quantized->width = width;
    quantized->is_alone = b->size <= QUERY_BLOCK;
    quantized->rest = quantized->next_rest = 0;
    const uint8_t *queries[QUERY_BLOCK];
    for (int slot = 0; slot < QUERY_BLOCK; slot++) {
        queries[slot] =
            search->query_sketch.quantized[level] + query_in(b, first + slot) * quantized_bytes(width);
        const fp_quantized_terms *terms = (const fp_quantized_terms *)(queries[slot] + width);
        quantized->double_step[slot / LANES][slot % LANES] = 2 * terms->step;
        quantized->square[slot / LANES][slot % LANES] = terms->residual * terms->residual - terms->row_term;
        quantized->norm[slot / LANES][slot % LANES] = level == FP_WHOLE ? terms->norm : INFINITY;
        quantized->residual[slot / LANES][slot % LANES] = terms->residual;
    }
    FP_VARIANT(fp_pack_int8)(&(fp_pack_int8_job){queries, width, quantized->panel});
}

// The GEMM reads a row's terms under its own names.
#define SAME_PLACE(ours, its) (offsetof(fp_quantized_terms, ours) == offsetof(fp_int8_row_terms, its))
_Static_assert(SAME_PLACE(step, scale) && SAME_PLACE(residual, u) && SAME_PLACE(norm, v) &&
                   SAME_PLACE(row_term, bias),
               "fp_quantized_terms must match fp_int8_row_terms");

// Either test, multiplied out for the GEMM's epilogue:
//     2 q'.x' + u r_x + v |x'| + (r_x^2 - |x'|^2) >= threshold
INLINE void fill_terms(const quantized_block *quantized, int v, vreal image_radius,
                       vreal terms[][BLOCK_VECTORS]) {
    vreal widened = image_radius + quantized->residual[v];
    vint is_long = widened > quantized->norm[v];
    // An infinite radius passes every row through the threshold; as a factor it would meet residuals of 0.
    vreal lever = v_min(v_min(widened, quantized->norm[v]), v_splat(SKETCH_RANGE * SKETCH_RANGE));
    vreal radius = v_select(is_long, image_radius, widened);
    terms[FP_INT8_SCALE][v] = quantized->double_step[v];
    terms[FP_INT8_U][v] = 2 * lever;
    terms[FP_INT8_V][v] = v_keep(is_long, 2 * quantized->residual[v]);
    terms[FP_INT8_THRESHOLD][v] = quantized->square[v] - radius * radius;
}

static void drop_unwanted(survivors *rows) {
    int count = list_wanted(rows, ~(lane_set)0, rows->members, rows->lanes), pairs = 0;
    for (int i = 0; i < count; i++) pairs += __builtin_popcount(rows->lanes[i]);
    rows->count = count, rows->pairs = pairs;
}

void filter_by_quantized(quantized_block *quantized, int64_t leaf_start, const vreal *image_radius,
                         lane_set wanted, survivors *rows) {
    if (quantized->rest-- > 0) return;
    const uint8_t *leaf = quantized->quantized_rows + leaf_start * quantized_bytes(quantized->width);
    int before = rows->count, pairs_before = rows->pairs;
    vreal terms[FP_INT8_N_TERMS][BLOCK_VECTORS];
    for (int v = 0; v < BLOCK_VECTORS; v++) fill_terms(quantized, v, image_radius[v], terms);
    fp_gemm_int8_job job = {.m = rows->count,
                            .k = quantized->width,
                            .a = leaf,
                            .a_stride = quantized_bytes(quantized->width),
                            .rows = rows->members,
                            .wanted = rows->lanes,
                            .any_wanted = wanted,
                            .n_wanted = rows->pairs,
                            .panel = quantized->panel,
                            .b_terms = (const float *)terms,
                            .is_streamed = quantized->is_alone};
    FP_VARIANT(fp_gemm_int8)(&job);
    drop_unwanted(rows);
    // Exponential backoff: each time in a row that this test drops little, it rests about four times as long.
    bool useless = rows->count == before && 2 * rows->pairs > pairs_before;
    quantized->rest = useless ? quantized->next_rest / 2 : 0;
    quantized->next_rest = useless ? (int)min_i64(4 * quantized->next_rest + 2, 2 * LONGEST_REST) : 0;
}
