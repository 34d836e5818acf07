// Softmax of rows that are long, or lie side by side. A tile is one piece of each row of a strip. Each piece
// is reduced as if it were a row. If rows have several, their results are merged, and a second pass rescales
// the pieces. With M the largest of the pieces' maxima m, as in the online softmax of Milakov and Gimelshein:
//
//     1 + rest of the row = sum over its pieces of (1 + rest) exp(m - M)
//
// A slab of few columns would leave lanes empty, so it is *folded*: LANES of its lines count as one. Each
// piece of the folded slab then holds LANES interleaved pieces of every row.
#include <stdlib.h>

#include "ops/softmax/kahan.h"
#include "ops/softmax/plan.h"
#include "ops/softmax/rounding.h"
#include "ops/softmax/streaming.h"
#include "runtime/pool.h"

// Threads take whole slabs if each gets enough of them to even out, or if one is too small to share.
enum { SLABS_PER_THREAD = 8, SMALL_SLAB = 8 * TASK_VALUES };

// `at` is the place of the tile's first row in the plan's `maxima` and `rests`. `rounded` is the tile's part
// of a half-precision result, or NULL.
typedef void tile_visitor(const plan *p, strip tile, void *rounded, int64_t at);

typedef struct {
    const plan *plan;
    tile_visitor *visit;
    int64_t n_tiles, per_task;
} tile_pass;

static fp_status visit_tiles(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const tile_pass *pass = context;
    const plan *p = pass->plan;
    // Pieces differ in length by at most one, so that none is too short for a vector.
    int64_t length = p->width / p->pieces, longer = p->width % p->pieces;
    for (int64_t i = task * pass->per_task; i < min_i64(pass->n_tiles, (task + 1) * pass->per_task); i++) {
        int64_t line = i / p->strips, column = i % p->strips * p->strip;
        int64_t outer = line / p->pieces, piece = line % p->pieces;
        int64_t start = (outer * p->width + piece * length + min_i64(piece, longer)) * p->inner + column;
        strip tile = {address_at(p->x, p->dtype, start),
                      stored_at(p, start),
                      length + (piece < longer),
                      min_i64(p->strip, p->inner - column),
                      p->inner,
                      p->dtype,
                      p->inverse};
        pass->visit(p, tile, rounded_at(p, start), line * p->inner + column);
    }
    if (p->streams) finish_streaming();
    return FP_OK;
}

static fp_status for_all_tiles(plan whole, tile_visitor *visit) {
    plan *p = &whole;
    p->strip = round_up(ceil_div(p->inner, ceil_div(p->inner, STRIP_COLUMNS)), LANES);
    p->strips = ceil_div(p->inner, p->strip);
    int64_t n_tiles = p->outer * p->pieces * p->strips;
    int64_t per_task = rows_per_task(n_tiles, (p->inner == 1 ? 1 : p->strip) * ceil_div(p->width, p->pieces));
    return fp_parallel_for(ceil_div(n_tiles, per_task), 0, visit_tiles,
                           &(tile_pass){p, visit, n_tiles, per_task});
}

// A strip of stride 1 is a piece of one contiguous row.
static batch as_batch(const plan *p, strip tile, void *rounded) {
    return open_batch(&(row_block){tile.x, tile.out, 1, tile.height, tile.height, tile.height, tile.dtype,
                                   rounded, tile.inverse, p->streams},
                      0, NULL);
}

static void finish_tile(const plan *p, strip tile, void *rounded, const per_column max,
                        const per_column scale, const per_column offset) {
    if (rounded) {
        round_strip(rounded, &tile, form_for(p->kind), max, scale, offset);
    } else if (p->inner == 1) {
        batch piece = as_batch(p, tile, NULL);
        finish_batch(p, &piece, max, scale, offset);
    } else {
        finish_strip(p, &tile, max, scale, offset);
    }
}

static void reduce_tile(const plan *p, strip tile, void *rounded, int64_t at) {
    per_column max, rest, scale;
    stored_form form = rounded ? STORE_NOTHING : form_for(p->kind);
    if (p->inner == 1) {
        batch piece = as_batch(p, tile, rounded);
        reduce_batch(&piece, form, max, rest);
    } else {
        reduce_strip(&tile, form, max, rest);
    }
    if (p->maxima) {
        memcpy(p->maxima + at, max, (size_t)tile.columns * sizeof(real));
        memcpy(p->rests + at, rest, (size_t)tile.columns * sizeof(real));
    } else if (prepare_rescaling(p, at, tile.columns, max, rest, scale)) {
        finish_tile(p, tile, rounded, max, scale, rest);
    }
}

// The lines that a fold leaves over are pieces of one value each.
INLINE int64_t merged_pieces(const plan *p) { return p->pieces * p->fold + p->width % p->fold; }

// Merges the pieces of up to LANES rows.
static void merge_pieces(const plan *p, int64_t column) {
    int64_t count = min_i64(LANES, p->inner - column);
    int64_t end = merged_pieces(p) * p->inner;
    vreal max = v_splat(-INFINITY);
    for (int64_t i = column; i < end; i += p->inner) max = v_max(v_load_first(p->maxima + i, count, 0), max);

    kahan_vector sum = {0};
    vint max_seen = {0};
    for (int64_t i = column; i < end; i += p->inner) {
        vreal piece_max = v_load_first(p->maxima + i, count, 0), rest = v_load_first(p->rests + i, count, 0);
        vint holds_max = (piece_max == max) & ~max_seen;
        vreal shift = tempered(minus_max(piece_max, max), p->inverse);
        kahan_add_finite(&sum, v_select(holds_max, rest, (1 + rest) * v_exp(shift)));
        max_seen |= holds_max;
    }
    if (p->kind == FP_LOGSUMEXP) {
        store_logsumexp(p->out + column, max, sum.value, count);
        return;
    }

    vreal norm = normalizer(p->kind, max, sum.value);
    for (int64_t i = column; i < end; i += p->inner) {
        vreal shift = tempered(minus_max(v_load_first(p->maxima + i, count, 0), max), p->inverse);
        v_store_first(p->scales + i, p->kind == FP_SOFTMAX ? v_exp(shift) * norm : v_splat(1), count);
        v_store_first(p->rests + i, p->kind == FP_SOFTMAX ? v_splat(0) : shift - norm, count);
    }
}

INLINE void copy_columns(per_column to, const real *from, int64_t columns) {
    for (int64_t i = 0; i < columns; i += LANES) v_store(to + i, v_load_some(from + i, columns - i, 0));
}

static void rescale_tile(const plan *p, strip tile, void *rounded, int64_t at) {
    per_column max, scale, offset;
    copy_columns(max, p->maxima + at, tile.columns);
    copy_columns(scale, p->scales + at, tile.columns);
    copy_columns(offset, p->rests + at, tile.columns);
    finish_tile(p, tile, rounded, max, scale, offset);
}

static fp_status for_slab_tiles(const plan *slab, tile_visitor *visit) {
    plan part = *slab;
    part.width /= slab->fold, part.inner *= slab->fold;
    TRY(for_all_tiles(part, visit));
    if (slab->width % slab->fold == 0) return FP_OK;
    int64_t start = part.width * part.inner, at = part.pieces * part.inner;
    part.x = address_at(part.x, part.dtype, start);
    part.out = stored_at(slab, start), part.rounded = rounded_at(slab, start);
    part.maxima += at, part.rests += at, part.scales += at;
    part.width = part.pieces = 1, part.inner = slab->width % slab->fold * slab->inner;
    return for_all_tiles(part, visit);
}

// All three steps for one slab. Called from a task, the slab stays in that thread's cache.
static fp_status softmax_slab(const void *context, int64_t outer, void *scratch) {
    plan slab = *(const plan *)context;
    int64_t start = outer * slab.width * slab.inner;
    slab.x = address_at(slab.x, slab.dtype, start);
    slab.rounded = rounded_at(&slab, start);
    if (slab.out) slab.out += outer * (slab.kind == FP_LOGSUMEXP ? 1 : slab.width) * slab.inner;
    slab.outer = 1;
    slab.maxima = scratch;
    slab.rests = slab.maxima + merged_pieces(&slab) * slab.inner;
    slab.scales = slab.rests + merged_pieces(&slab) * slab.inner;
    TRY(for_slab_tiles(&slab, reduce_tile));
    for (int64_t column = 0; column < slab.inner; column += LANES) merge_pieces(&slab, column);
    return slab.kind == FP_LOGSUMEXP ? FP_OK : for_slab_tiles(&slab, rescale_tile);
}

fp_status softmax_in_tiles(plan *p) {
    if (merged_pieces(p) == 1) return for_all_tiles(*p, reduce_tile);
    // Either a thread takes whole slabs, or all threads share each one. The sums are the same.
    size_t bytes = 3 * (size_t)(merged_pieces(p) * p->inner) * sizeof(real);
    bool many = p->outer >= SLABS_PER_THREAD * fp_get_num_threads() || p->outer % fp_get_num_threads() == 0;
    if (many || (p->outer > 1 && p->width * p->inner <= SMALL_SLAB))
        return fp_parallel_for(p->outer, bytes, softmax_slab, p);
    void *scratch = malloc(bytes);
    fp_status status = scratch ? FP_OK : FP_NO_MEMORY;
    for (int64_t outer = 0; outer < p->outer && status == FP_OK; outer++)
        status = softmax_slab(p, outer, scratch);
    free(scratch);
    return status;
}
