// Picks a route by the shape, and finishes the rows that are short enough to go in one stride.
#include "ops/softmax/plan.h"
#include "runtime/pool.h"

enum { LONG_ROW = 16384, ROW_PIECE = 16384 / sizeof(real), STRIDED_PIECE = 1024 };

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
            v_store(copy.out + j * copy.stride + column, v_load_first(x, inner, 0));
    per_column top, rest;
    measure_strip(&copy, form_for(p->kind), top, rest);
    if (!conclude(p, first * inner, columns, top, rest)) return FP_OK;
    rescale_strip(&copy, top, rest);
    real *out = p->out + first * width * inner;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, out += inner)
            v_store_first(out, v_load(copy.out + j * copy.stride + column), inner);
    return FP_OK;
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
    return finish_in_units(&p);
}
