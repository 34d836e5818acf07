// The entry point of softmax, log-softmax and logsumexp. The shape picks one of three routes: batches of
// short contiguous rows, copies of thin slabs, or tiles (tiles.simd.c) for all the rest.
#include "ops/softmax/plan.h"
#include "ops/softmax/streaming.h"
#include "runtime/pool.h"

// Longer rows are cut into pieces, which threads can share and which stay in the cache between passes.
// These sizes fix the order of the sums, so they must not depend on the number of threads.
enum { LONG_ROW = 16384, ROW_PIECE = 16384 / sizeof(real), STRIDED_PIECE = 1024 };
enum { LEAST_STREAMED_ROW = 2048 / sizeof(real) }; // the cache lines at a row's ends are not streamed
enum { LEAST_FOLDED_WIDTH = 32 * LANES };          // a fold makes LANES pieces, each of which must be merged

static fp_status softmax_short_rows(const void *context, int64_t task, void *scratch) {
    const plan *p = context;
    int64_t row = task * p->per_task, end = min_i64(p->outer, row + p->per_task);
    real *panels = scratch, *out = p->rounded ? panels + BATCH_VALUES : stored_at(p, 0);
    row_block block = {p->x,     out,      end,        p->width,   p->width,
                       p->width, p->dtype, p->rounded, p->inverse, p->streams};
    while (row < end) {
        batch b = open_batch(&block, row, panels);
        per_row max, rest, scale;
        reduce_batch(&b, form_for(p->kind), max, rest);
        if (prepare_rescaling(p, row, b.rows, max, rest, scale)) {
            finish_batch(p, &b, max, scale, rest);
            close_batch(&b, &block, row);
            round_batch(&b, &block, row);
        }
        row += b.rows;
    }
    if (p->streams) finish_streaming();
    return FP_OK;
}

// Slabs of few columns would leave lanes empty, so a task copies some of them side by side into one strip.
static fp_status softmax_thin_slabs(const void *context, int64_t task, void *scratch) {
    const plan *p = context;
    int64_t first = task * p->per_task, n_slabs = min_i64(p->per_task, p->outer - first);
    int64_t width = p->width, inner = p->inner, columns = n_slabs * inner;
    strip copy = {scratch, scratch, width, columns, round_up(columns, LANES) + LANES, REAL_DTYPE, p->inverse};
    int64_t start = first * width * inner;
    real *widened = copy.out + copy.stride * width; // half-precision slabs enter and leave through here
    const real *x = is_half(p->dtype) ? widened : (const real *)p->x + start;
    if (is_half(p->dtype))
        widen_values(widened, address_at(p->x, p->dtype, start), p->dtype, columns * width);
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, x += inner)
            v_store(copy.out + j * copy.stride + column, v_load_first(x, inner, 0));
    per_column max, rest, scale;
    reduce_strip(&copy, form_for(p->kind), max, rest);
    if (!prepare_rescaling(p, first * inner, columns, max, rest, scale)) return FP_OK;
    finish_strip(p, &copy, max, scale, rest);
    real *out = p->rounded ? widened : p->out + start;
    for (int64_t column = 0; column < columns; column += inner)
        for (int64_t j = 0; j < width; j++, out += inner)
            v_store_first(out, v_load(copy.out + j * copy.stride + column), inner);
    if (p->rounded) narrow_values(rounded_at(p, start), p->dtype, widened, columns * width);
    return FP_OK;
}

fp_status FP_VARIANT(fp_softmax)(const fp_softmax_job *job) {
    plan p = {.kind = job->kind,
              .x = job->x,
              .out = job->rounds ? NULL : job->out,
              .rounded = job->rounds ? job->out : NULL,
              .outer = job->outer,
              .width = job->width,
              .inner = job->inner,
              .dtype = storage_type(job->x_dtype),
              .inverse = inverse_of(job->temperature),
              .fold = 1,
              .pieces = 1};
    p.streams = p.kind == FP_LOG_SOFTMAX && p.inner == 1 && p.width >= LEAST_STREAMED_ROW && p.out &&
                p.out != p.x && p.outer * p.width * (int64_t)sizeof(real) >= LEAST_STREAMED_BYTES;
    if (p.inner == 1 && p.width <= LONG_ROW) {
        p.per_task = rows_per_task(p.outer, p.width);
        int64_t tasks = ceil_div(p.outer, p.per_task);
        int64_t values = BATCH_VALUES + (p.rounded ? max_i64(BATCH_VALUES, p.width) : 0);
        return fp_parallel_for(tasks, (size_t)values * sizeof(real), softmax_short_rows, &p);
    }
    p.pieces = ceil_div(p.width, p.inner == 1 ? ROW_PIECE : STRIDED_PIECE);
    if (p.inner > 1 && p.inner % LANES && p.inner * LANES <= STRIP_COLUMNS && p.width >= LEAST_FOLDED_WIDTH) {
        p.fold = LANES;
        p.pieces = ceil_div(p.width * p.inner, TASK_VALUES);
    } else if (p.pieces == 1 && p.outer > 1 && p.inner <= LANES) {
        int64_t columns = min_i64(STRIP_COLUMNS, round_up(BATCH_VALUES / p.width, 2 * LANES));
        p.per_task = columns / p.inner;
        size_t bytes = (size_t)((columns + LANES) * p.width * (1 + is_half(p.dtype))) * sizeof(real);
        return fp_parallel_for(ceil_div(p.outer, p.per_task), bytes, softmax_thin_slabs, &p);
    }
    return softmax_in_tiles(&p);
}
