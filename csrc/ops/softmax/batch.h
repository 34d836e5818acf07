// The passes that softmax, logsumexp and the losses share: reduce each row, then rescale it.
//
// A row reduces to its `max` and its `rest`, the sum of exp(x - max) over all entries but one maximum. So
// logsumexp = max + log1p(rest), where a small rest keeps its relative accuracy (Blanchard, Higham and
// Higham, "Accurately computing the log-sum-exp and softmax functions", 2021).
//
// The passes work on a batch: a few rows that fit the L1 cache, laid out as contiguous spans. A span is
// either one row, or a panel: LANES short rows transposed, so that vector j holds class j and each row has a
// lane. Rows enter through open_batch and leave through close_batch.
#pragma once

#include "ops/softmax/temperature.h"
#include "simd/exp_log.h"
#include "simd/half.h"

enum {
    BATCH_ROWS = 128,                   // bounds the per-row arrays on the stack
    BATCH_VALUES = 8192 / sizeof(real), // input, output and targets together fit a 32 KiB L1 cache
    // A transposition costs for each value, and a horizontal reduction for each row: short rows get panels.
    MAX_PANEL_WIDTH = LANES < 4 ? 16 : 6 * LANES - 1,
    TASK_VALUES = 16384, // enough work to repay waking a thread
};

typedef struct {
    const void *x;
    real *out; // may be x
    int64_t rows, width, x_stride, out_stride;
    fp_dtype dtype; // of x. Half-precision rows have no gaps between them.
    void *rounded;  // a result of that type, or NULL. With one, `out` is scratch memory for a batch.
    inverse_temperature inverse;
    bool streams; // shift_batch may use streaming.h
} row_block;

typedef struct {
    row_block spans;
    int64_t rows;
    bool in_panels;
    uintptr_t prefetch_read, prefetch_write; // memory to prefetch, at the same offsets as the spans, or 0
} batch;

// One value for each row of a batch. Lanes past the last row may be read and written.
typedef real per_row[BATCH_ROWS];

typedef enum { STORE_NOTHING, STORE_EXP } stored_form;

// Finds each row's max and rest, and may leave exp((x - max) / temperature) in `out`.
#define reduce_batch FP_VARIANT(fp_measure_batch)
void reduce_batch(const batch *b, stored_form form, per_row max, per_row rest);

// out = out * scale + offset; or 0, whatever it held, where scale is 0.
#define rescale_batch FP_VARIANT(fp_rescale_batch)
void rescale_batch(const batch *b, const per_row scale, const per_row offset);

// out = (x - max) / temperature + offset
#define shift_batch FP_VARIANT(fp_shift_batch)
void shift_batch(const batch *b, const per_row max, const per_row offset);

// The batch that starts at row `first`. `panels` has room for BATCH_VALUES.
#define open_batch FP_VARIANT(fp_open_batch)
batch open_batch(const row_block *block, int64_t first, real *panels);

// Moves the batch's output into the block's.
#define close_batch FP_VARIANT(fp_close_batch)
void close_batch(const batch *b, const row_block *block, int64_t first);

// Where a closed batch's output is.
INLINE real *batch_output(const row_block *block, int64_t first) {
    return !block->out || block->rounded ? block->out : block->out + first * block->out_stride;
}

// Moves a closed batch's output into the block's half-precision result, if it has one.
INLINE void round_batch(const batch *b, const row_block *block, int64_t first) {
    if (!block->rounded) return;
    void *to = address_at(block->rounded, block->dtype, first * block->width);
    narrow_values(to, block->dtype, block->out, b->rows * block->width);
}

INLINE const void *span_at(const batch *b, int64_t span) {
    return address_at(b->spans.x, b->spans.dtype, span * b->spans.x_stride);
}

INLINE int64_t rows_per_batch(int64_t width) {
    int64_t rows = min_i64(BATCH_ROWS, BATCH_VALUES / width);
    return rows >= LANES ? rows - rows % LANES : max_i64(1, rows);
}

// Whole batches. Work that is too small to repay waking a thread is one task.
INLINE int64_t rows_per_task(int64_t rows, int64_t width) {
    if (rows * width <= TASK_VALUES) return max_i64(1, rows);
    return round_up(ceil_div(TASK_VALUES, width), rows_per_batch(width));
}

// In each lane of a span, the value of the row that it belongs to.
INLINE vreal span_values(const batch *b, const per_row values, int64_t span) {
    return b->in_panels ? v_load(values + span * LANES) : v_splat(values[span]);
}

INLINE void store_span_sums(const batch *b, per_row sums, int64_t span, vreal lanes) {
    if (b->in_panels)
        v_store(sums + span * LANES, lanes);
    else
        sums[span] = v_sum(lanes);
}

// Gives the lanes past the last row a value. Call it before the rows get theirs.
INLINE void pad_rows(per_row values, int64_t rows) {
    v_store(values + (rows - 1) / LANES * LANES, v_splat(0));
}

// x - max, where an infinite max is at 0 from itself: that is how entries at +inf share the probability.
INLINE vreal minus_max(vreal x, vreal max) { return v_keep(x != max, x - max); }

// A row of nothing but -inf (masked classes) has no distribution.
INLINE vreal rest_or_nan(vreal max, vreal rest) { return v_select(max == -INFINITY, v_splat(NAN), rest); }
