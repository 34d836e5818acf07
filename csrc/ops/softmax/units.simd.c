// Long rows are cut into pieces: each piece is measured as if it were a row, the measures are merged, and a
// second sweep rescales the pieces. Rows that lie side by side go in strips.
#include <stdlib.h>

#include "ops/softmax/plan.h"
#include "ops/softmax/sums.h"
#include "runtime/pool.h"

enum { SLABS_PER_THREAD = 8, SMALL_SLAB = 8 * TASK_VALUES };

// Also gives the offset of the unit's measures.
static strip find_unit(const plan *p, int64_t number, int64_t *measures) {
    int64_t slab = number / p->strips, column = number % p->strips * p->strip;
    int64_t outer = slab / p->pieces, piece = slab % p->pieces;
    // Pieces differ in length by at most one, so that none is too short for a vector.
    int64_t length = p->width / p->pieces, longer = p->width % p->pieces;
    int64_t start = (outer * p->width + piece * length + min_i64(piece, longer)) * p->inner + column;
    *measures = slab * p->inner + column;
    return (strip){p->x + start, stored_at(p, start), length + (piece < longer),
                   min_i64(p->strip, p->inner - column), p->inner};
}

// A strip of stride 1 is a piece of one contiguous row.
static batch as_batch(strip unit) {
    return open_batch(&(row_block){unit.x, unit.out, 1, unit.depth, unit.depth, unit.depth}, 0, NULL);
}

static fp_status measure_units(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const plan *p = context;
    for (int64_t i = task * p->units_per_task; i < min_i64(p->units, (task + 1) * p->units_per_task); i++) {
        int64_t measures;
        strip unit = find_unit(p, i, &measures);
        per_column top, rest;
        if (p->inner == 1) {
            batch piece = as_batch(unit);
            measure_batch(&piece, form_for(p->kind), top, rest);
        } else {
            measure_strip(&unit, form_for(p->kind), top, rest);
        }
        if (p->pieces > 1) {
            memcpy(p->tops + measures, top, (size_t)unit.columns * sizeof(real));
            memcpy(p->rests + measures, rest, (size_t)unit.columns * sizeof(real));
        } else if (conclude(p, measures, unit.columns, top, rest)) {
            rescale_strip(&unit, top, rest);
        }
    }
    return FP_OK;
}

// Merges the pieces of up to LANES rows.
static void merge_pieces(const plan *p, int64_t column) {
    int64_t count = min_i64(LANES, p->inner - column);
    int64_t end = p->pieces * p->inner;
    vreal top = v_splat(-INFINITY);
    for (int64_t i = column; i < end; i += p->inner) top = v_max(v_load_first(p->tops + i, count, 0), top);

    lane_sum sum = {0};
    vint top_seen = {0};
    for (int64_t i = column; i < end; i += p->inner) {
        vreal piece_top = v_load_first(p->tops + i, count, 0), rest = v_load_first(p->rests + i, count, 0);
        vint holds_top = (piece_top == top) & ~top_seen;
        add_finite(&sum, v_select(holds_top, rest, (1 + rest) * v_exp(below_top(piece_top, top))));
        top_seen |= holds_top;
    }
    if (p->kind == FP_LOGSUMEXP) {
        store_logsumexp(p->out + column, top, sum.value, count);
        return;
    }

    vreal norm = normalizer(p->kind, top, sum.value);
    for (int64_t i = column; i < end; i += p->inner) {
        vreal shift = below_top(v_load_first(p->tops + i, count, 0), top);
        v_store_first(p->tops + i, p->kind == FP_SOFTMAX ? v_exp(shift) * norm : v_splat(1), count);
        v_store_first(p->rests + i, p->kind == FP_SOFTMAX ? v_splat(0) : shift - norm, count);
    }
}

static fp_status rescale_units(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const plan *p = context;
    for (int64_t i = task * p->units_per_task; i < min_i64(p->units, (task + 1) * p->units_per_task); i++) {
        int64_t measures;
        strip unit = find_unit(p, i, &measures);
        per_column scale, offset;
        pad_rows(scale, unit.columns);
        pad_rows(offset, unit.columns);
        memcpy(scale, p->tops + measures, (size_t)unit.columns * sizeof(real));
        memcpy(offset, p->rests + measures, (size_t)unit.columns * sizeof(real));
        if (p->inner == 1) {
            batch piece = as_batch(unit);
            rescale_batch(&piece, scale, offset);
        } else {
            rescale_strip(&unit, scale, offset);
        }
    }
    return FP_OK;
}

static fp_status for_all_units(plan *p, fp_task run) {
    p->strip = round_up(ceil_div(p->inner, ceil_div(p->inner, STRIP_COLUMNS)), LANES);
    p->strips = ceil_div(p->inner, p->strip);
    p->units = p->outer * p->pieces * p->strips;
    int64_t values = (p->inner == 1 ? 1 : p->strip) * ceil_div(p->width, p->pieces);
    p->units_per_task = rows_per_task(p->units, values);
    return fp_parallel_for(ceil_div(p->units, p->units_per_task), 0, run, p);
}

static fp_status finish_pieces(plan *p) {
    TRY(for_all_units(p, measure_units));
    for (int64_t column = 0; column < p->inner; column += LANES) merge_pieces(p, column);
    return p->kind == FP_LOGSUMEXP ? FP_OK : for_all_units(p, rescale_units);
}

static size_t measure_bytes(const plan *p) { return 2 * (size_t)(p->pieces * p->inner) * sizeof(real); }

// The rows at one outer position, in pieces. Called from a task, all of it stays in that thread's cache.
static fp_status finish_slab(const void *context, int64_t outer, void *measures) {
    plan slab = *(const plan *)context;
    slab.x += outer * slab.width * slab.inner;
    slab.out += outer * (slab.kind == FP_LOGSUMEXP ? 1 : slab.width) * slab.inner;
    slab.outer = 1;
    slab.tops = measures;
    slab.rests = slab.tops + slab.pieces * slab.inner;
    return finish_pieces(&slab);
}

static fp_status finish_long_rows(const plan *p) {
    // Either a thread takes whole slabs, or all threads share each one. The sums are the same.
    bool many = p->outer >= SLABS_PER_THREAD * fp_get_num_threads() || p->outer % fp_get_num_threads() == 0;
    if (many || (p->outer > 1 && p->width * p->inner <= SMALL_SLAB))
        return fp_parallel_for(p->outer, measure_bytes(p), finish_slab, p);
    void *measures = malloc(measure_bytes(p));
    fp_status status = measures ? FP_OK : FP_NO_MEMORY;
    for (int64_t outer = 0; outer < p->outer && status == FP_OK; outer++)
        status = finish_slab(p, outer, measures);
    free(measures);
    return status;
}

fp_status finish_in_units(plan *p) {
    return p->pieces == 1 ? for_all_units(p, measure_units) : finish_long_rows(p);
}
