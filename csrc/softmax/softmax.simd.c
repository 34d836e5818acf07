// A row is the `width` values at one outer and one inner position. Short rows are finished batch by batch.
// Long rows are cut into pieces: each piece is measured as if it were a row, the measures are merged, and a
// second sweep rescales the pieces.
#include "softmax/softmax.h"

#include <stdlib.h>

#include "runtime/pool.h"
#include "softmax/columns.h"
#include "softmax/sums.h"

enum {
    LONG_ROW = 16384,
    ROW_PIECE = 16384 / sizeof(real),
    STRIDED_PIECE = 1024,
    SLABS_PER_THREAD = 8,
    SMALL_SLAB = 8 * TASK_VALUES,
};

typedef struct {
    fp_softmax_kind kind;
    const real *x;
    real *out;
    int64_t outer, width, inner;
    int64_t pieces;        // of each row
    int64_t strip, strips; // a unit of work is one piece of `strip` rows, side by side along inner
    int64_t units, units_per_task;
    real *tops,
        *rests; // (pieces, inner) for one outer position; the merge turns them into scales and offsets
} plan;

static stored_form form_for(fp_softmax_kind kind) {
    return kind == FP_SOFTMAX ? STORE_EXP : kind == FP_LOG_SOFTMAX ? STORE_SHIFTED : STORE_NOTHING;
}

static real *stored_at(const plan *p, int64_t start) {
    return p->kind == FP_LOGSUMEXP ? NULL : p->out + start;
}

// What each row's stored values are rescaled by: a factor for softmax, otherwise the log of its inverse.
INLINE vreal normalizer(fp_softmax_kind kind, vreal top, vreal rest) {
    rest = rest_or_nan(top, rest);
    return kind == FP_SOFTMAX ? 1 / (1 + rest) : v_log1p_in_range(rest);
}

INLINE void store_logsumexp(real *to, vreal top, vreal rest, int64_t count) {
    v_store_first(to, top + v_log1p_in_range(rest), min_i64(LANES, count));
}

// Turns whole rows' tops into scales and their rests into offsets, and returns whether there is anything to
// rescale. For logsumexp it writes the output instead, from `first_row` on.
INLINE bool conclude(const plan *p, int64_t first_row, int64_t rows, real *top, real *rest) {
    if (p->kind == FP_LOGSUMEXP) {
        for (int64_t i = 0; i < rows; i += LANES)
            store_logsumexp(p->out + first_row + i, v_load(top + i), v_load(rest + i), rows - i);
        return false;
    }
    for (int64_t i = 0; i < rows; i += LANES) {
        vreal norm = normalizer(p->kind, v_load(top + i), v_load(rest + i));
        v_store(top + i, p->kind == FP_SOFTMAX ? norm : v_splat(1));
        v_store(rest + i, p->kind == FP_SOFTMAX ? v_splat(0) : -norm);
    }
    return true;
}

static fp_status finish_short_rows(const void *context, int64_t task, void *panels) {
    const plan *p = context;
    int64_t row = task * p->units_per_task, end = min_i64(p->outer, row + p->units_per_task);
    row_block block = {p->x, stored_at(p, 0), end, p->width, p->width, p->width};
    while (row < end) {
        batch b = open_batch(&block, row, panels);
        per_row top, rest;
        measure_batch(&b, form_for(p->kind), top, rest);
        if (conclude(p, row, b.rows, top, rest)) {
            rescale_batch(&b, top, rest);
            close_batch(&b, &block, row);
        }
        row += b.rows;
    }
    return FP_OK;
}

// Slabs of few columns would leave lanes empty, so a task copies some of them side by side into one strip.
static fp_status finish_narrow_slabs(const void *context, int64_t task, void *scratch) {
    const plan *p = context;
    int64_t first = task * p->units_per_task, n_slabs = min_i64(p->units_per_task, p->outer - first);
    int64_t width = p->width, inner = p->inner, columns = n_slabs * inner;
    strip copy = {scratch, scratch, width, columns, round_up(columns, LANES) + LANES};
    const real *x = p->x + first * width * inner;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, x += inner)
            v_store(copy.out + j * copy.step + column, v_load_first(x, inner, 0));
    per_column top, rest;
    measure_strip(&copy, form_for(p->kind), top, rest);
    if (!conclude(p, first * inner, columns, top, rest)) return FP_OK;
    rescale_strip(&copy, top, rest);
    real *out = p->out + first * width * inner;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, out += inner)
            v_store_first(out, v_load(copy.out + j * copy.step + column), inner);
    return FP_OK;
}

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

// A strip of step 1 is a piece of one contiguous row.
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

fp_status FP_VARIANT(fp_softmax)(const fp_softmax_job *job) {
    plan p = {job->kind, job->x, job->out, job->outer, job->width, job->inner, .pieces = 1};
    if (p.inner == 1 && p.width <= LONG_ROW) {
        p.units_per_task = rows_per_task(p.outer, p.width);
        int64_t tasks = ceil_div(p.outer, p.units_per_task);
        return fp_parallel_for(tasks, BATCH_VALUES * sizeof(real), finish_short_rows, &p);
    }
    p.pieces = ceil_div(p.width, p.inner == 1 ? ROW_PIECE : STRIDED_PIECE);
    if (p.pieces == 1 && p.outer > 1 && p.inner <= LANES) {
        int64_t columns = min_i64(STRIP_COLUMNS, round_up(BATCH_VALUES / p.width, 2 * LANES));
        p.units_per_task = columns / p.inner;
        size_t bytes = (size_t)((columns + LANES) * p.width) * sizeof(real);
        return fp_parallel_for(ceil_div(p.outer, p.units_per_task), bytes, finish_narrow_slabs, &p);
    }
    return p.pieces == 1 ? for_all_units(&p, measure_units) : finish_long_rows(&p);
}
