// A row is the `width` values at one outer and one inner position. Short rows are finished batch by batch.
// Long rows are cut into pieces: each piece is measured as if it were a row, the measures are merged, and a
// second sweep rescales the pieces.
#include "softmax/softmax.h"

#include <stdlib.h>

#include "runtime/pool.h"
#include "softmax/batch.h"
#include "softmax/sums.h"

enum {
    LONG_ROW = 16384,
    ROW_PIECE = 16384 / sizeof(real),
    STRIDED_PIECE = 1024,
    MIN_STRIP = 128 / sizeof(real), // inner positions taken together: whole cache lines
    SLABS_PER_THREAD = 8,
    SMALL_SLAB = 8 * TASK_VALUES,
    ROWS_AHEAD = 8,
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

// What each row's stored values are rescaled by: a factor for softmax, otherwise the log of its inverse.
INLINE vreal normalizer(fp_softmax_kind kind, vreal top, vreal rest) {
    rest = rest_or_nan(top, rest);
    return kind == FP_SOFTMAX ? 1 / (1 + rest) : v_log1p_in_range(rest);
}

INLINE void store_logsumexp(real *to, vreal top, vreal rest, int64_t count) {
    v_store_first(to, top + v_log1p_in_range(rest), min_i64(LANES, count));
}

// Leaves the result in the batch, or for logsumexp in the output from `first_row` on.
static void finish_batch(const plan *p, const batch *b, int64_t first_row) {
    per_row top, rest, scale, offset;
    measure_batch(b, form_for(p->kind), top, rest);
    if (p->kind == FP_LOGSUMEXP) {
        for (int64_t i = 0; i < b->rows; i += LANES)
            store_logsumexp(p->out + first_row + i, v_load(top + i), v_load(rest + i), b->rows - i);
        return;
    }
    for (int64_t i = 0; i < b->rows; i += LANES) {
        vreal norm = normalizer(p->kind, v_load(top + i), v_load(rest + i));
        v_store(scale + i, p->kind == FP_SOFTMAX ? norm : v_splat(1));
        v_store(offset + i, p->kind == FP_SOFTMAX ? v_splat(0) : -norm);
    }
    rescale_batch(b, scale, offset);
}

static fp_status finish_short_rows(const void *context, int64_t task, void *panels) {
    const plan *p = context;
    bool reduces = p->kind == FP_LOGSUMEXP;
    int64_t row = task * p->units_per_task, end = min_i64(p->outer, row + p->units_per_task);
    row_block block = {p->x, reduces ? NULL : p->out, end, p->width, p->width, p->width};
    while (row < end) {
        batch b = open_batch(&block, row, panels);
        finish_batch(p, &b, row);
        if (!reduces) close_batch(&b, &block, row);
        row += b.rows;
    }
    return FP_OK;
}

typedef struct {
    int64_t start, measures; // offsets into x and into tops
    int64_t width, rows;
} unit;

static unit find_unit(const plan *p, int64_t number) {
    int64_t slab = number / p->strips, column = number % p->strips * p->strip;
    int64_t outer = slab / p->pieces, piece = slab % p->pieces;
    // Pieces differ in length by at most one, so that none is too short for a vector.
    int64_t length = p->width / p->pieces, longer = p->width % p->pieces;
    int64_t first = piece * length + min_i64(piece, longer);
    return (unit){(outer * p->width + first) * p->inner + column, slab * p->inner + column,
                  length + (piece < longer), min_i64(p->strip, p->inner - column)};
}

// Rows that lie side by side are panels already, but for the distance between their vectors.
static batch open_unit(const plan *p, unit u, real *panels) {
    const real *x = p->x + u.start;
    if (p->inner == 1) {
        row_block piece = {x,      p->kind == FP_LOGSUMEXP ? NULL : p->out + u.start, 1, u.width, u.width,
                           u.width};
        return open_batch(&piece, 0, panels);
    }
    int64_t whole = u.rows - u.rows % LANES, inner = p->inner;
    for (int64_t j = 0; j < u.width; j++, x += inner) {
        for (int64_t i = 0; i < whole; i += LANES) {
            if (j + ROWS_AHEAD < u.width) __builtin_prefetch(x + ROWS_AHEAD * inner + i);
            v_store(panels + i * u.width + j * LANES, v_load(x + i));
        }
        if (whole < u.rows)
            v_store(panels + whole * u.width + j * LANES, v_load_first(x + whole, u.rows - whole, 0));
    }
    return panel_batch(panels, u.rows, u.width);
}

static void close_unit(const plan *p, unit u, const real *panels) {
    if (p->inner == 1 || p->kind == FP_LOGSUMEXP) return;
    int64_t whole = u.rows - u.rows % LANES, inner = p->inner;
    real *out = p->out + u.start;
    for (int64_t j = 0; j < u.width; j++, out += inner) {
        for (int64_t i = 0; i < whole; i += LANES) {
            if (j + ROWS_AHEAD < u.width) __builtin_prefetch(out + ROWS_AHEAD * inner + i, 1);
            v_store(out + i, v_load(panels + i * u.width + j * LANES));
        }
        if (whole < u.rows)
            v_store_first(out + whole, v_load(panels + whole * u.width + j * LANES), u.rows - whole);
    }
}

static fp_status measure_units(const void *context, int64_t task, void *panels) {
    const plan *p = context;
    for (int64_t i = task * p->units_per_task; i < min_i64(p->units, (task + 1) * p->units_per_task); i++) {
        unit u = find_unit(p, i);
        batch b = open_unit(p, u, panels);
        if (p->pieces == 1) {
            finish_batch(p, &b, u.measures);
        } else {
            per_row top, rest;
            measure_batch(&b, form_for(p->kind), top, rest);
            memcpy(p->tops + u.measures, top, (size_t)u.rows * sizeof(real));
            memcpy(p->rests + u.measures, rest, (size_t)u.rows * sizeof(real));
        }
        close_unit(p, u, panels);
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

static void rescale_unit(const plan *p, unit u) {
    const real *scale = p->tops + u.measures, *offset = p->rests + u.measures;
    real *out = p->out + u.start;
    if (p->inner == 1) {
        per_row times, plus;
        times[0] = *scale, plus[0] = *offset;
        rescale_batch(&(batch){{out, out, 1, u.width, 0, 0}, .rows = 1}, times, plus);
        return;
    }
    for (int64_t j = 0; j < u.width; j++, out += p->inner) {
        if (j + ROWS_AHEAD < u.width) __builtin_prefetch(out + ROWS_AHEAD * p->inner, 1);
        // One of the two steps is exact, so this rounds as a fused multiply-add does.
        for (int64_t i = 0; i < u.rows; i++) out[i] = out[i] * scale[i] + offset[i];
    }
}

static fp_status rescale_units(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const plan *p = context;
    for (int64_t i = task * p->units_per_task; i < min_i64(p->units, (task + 1) * p->units_per_task); i++)
        rescale_unit(p, find_unit(p, i));
    return FP_OK;
}

// Returns the number of tasks.
static int64_t cut_into_units(plan *p, int64_t strip) {
    p->strip = min_i64(strip, p->inner);
    p->strips = ceil_div(p->inner, p->strip);
    p->units = p->outer * p->pieces * p->strips;
    p->units_per_task = rows_per_task(p->units, p->strip * ceil_div(p->width, p->pieces));
    return ceil_div(p->units, p->units_per_task);
}

static fp_status measure_all(plan *p) {
    int64_t piece = ceil_div(p->width, p->pieces);
    int64_t tasks = cut_into_units(p, max_i64(MIN_STRIP, rows_per_batch(piece) / MIN_STRIP * MIN_STRIP));
    size_t panel_bytes = p->inner == 1 ? 0 : (size_t)(round_up(p->strip, LANES) * piece) * sizeof(real);
    return fp_parallel_for(tasks, panel_bytes, measure_units, p);
}

static fp_status finish_pieces(plan *p) {
    TRY(measure_all(p));
    for (int64_t column = 0; column < p->inner; column += LANES) merge_pieces(p, column);
    if (p->kind == FP_LOGSUMEXP) return FP_OK;
    // This sweep needs no panels, so it takes long strips, which stream better.
    return fp_parallel_for(cut_into_units(p, 8 * MIN_STRIP), 0, rescale_units, p);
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
    return p.pieces == 1 ? measure_all(&p) : finish_long_rows(&p);
}
