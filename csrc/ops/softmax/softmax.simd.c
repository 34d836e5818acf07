// The entry point of softmax, log-softmax and logsumexp. The shape picks one of three routes: batches of
// short contiguous rows, copies of thin slabs, or tiles (tiles.simd.c) for all the rest.
#include "ops/softmax/plan.h"
#include "runtime/pool.h"

// Longer rows are cut into pieces, which threads can share and which stay in the cache between passes.
// These sizes fix the order of the sums, so they must not depend on the number of threads.
enum { LONG_ROW = 16384, ROW_PIECE = 16384 / sizeof(real), STRIDED_PIECE = 1024 };

static fp_status softmax_short_rows(const void *context, int64_t task, void *panels) {
    const plan *p = context;
    int64_t row = task * p->per_task, end = min_i64(p->outer, row + p->per_task);
    row_block block = {p->x, stored_at(p, 0), end, p->width, p->width, p->width};
    while (row < end) {
        batch b = open_batch(&block, row, panels);
        per_row max, rest;
        reduce_batch(&b, form_for(p->kind), max, rest);
        if (prepare_rescaling(p, row, b.rows, max, rest)) {
            rescale_batch(&b, max, rest);
            close_batch(&b, &block, row);
        }
        row += b.rows;
    }
    return FP_OK;
}

// Slabs of few columns would leave lanes empty, so a task copies some of them side by side into one strip.
static fp_status softmax_thin_slabs(const void *context, int64_t task, void *scratch) {
    const plan *p = context;
    int64_t first = task * p->per_task, n_slabs = min_i64(p->per_task, p->outer - first);
    int64_t width = p->width, inner = p->inner, columns = n_slabs * inner;
    strip copy = {scratch, scratch, width, columns, round_up(columns, LANES) + LANES};
    const real *x = p->x + first * width * inner;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, x += inner)
            v_store(copy.out + j * copy.stride + column, v_load_first(x, inner, 0));
    per_column max, rest;
    reduce_strip(&copy, form_for(p->kind), max, rest);
    if (!prepare_rescaling(p, first * inner, columns, max, rest)) return FP_OK;
    rescale_strip(&copy, max, rest);
    real *out = p->out + first * width * inner;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, out += inner)
            v_store_first(out, v_load(copy.out + j * copy.stride + column), inner);
    return FP_OK;
}

fp_status FP_VARIANT(fp_softmax)(const fp_softmax_job *job) {
    plan p = {job->kind, job->x, job->out, job->outer, job->width, job->inner, .pieces = 1};
    if (p.inner == 1 && p.width <= LONG_ROW) {
        p.per_task = rows_per_task(p.outer, p.width);
        int64_t tasks = ceil_div(p.outer, p.per_task);
        return fp_parallel_for(tasks, BATCH_VALUES * sizeof(real), softmax_short_rows, &p);
    }
    p.pieces = ceil_div(p.width, p.inner == 1 ? ROW_PIECE : STRIDED_PIECE);
    if (p.pieces == 1 && p.outer > 1 && p.inner <= LANES) {
        int64_t columns = min_i64(STRIP_COLUMNS, round_up(BATCH_VALUES / p.width, 2 * LANES));
        p.per_task = columns / p.inner;
        size_t bytes = (size_t)((columns + LANES) * p.width) * sizeof(real);
        return fp_parallel_for(ceil_div(p.outer, p.per_task), bytes, softmax_thin_slabs, &p);
    }
    return softmax_in_tiles(&p);
}
