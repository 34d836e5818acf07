// Moves rows into batches and back. Short rows are transposed into panels, in registers, PART_LANES classes
// at a time. The last such square overlaps the one before.
#include "ops/softmax/batch.h"

enum { WRITE_AHEAD_BYTES = 2048 }; // how far ahead of its stores the output is prefetched

typedef enum { TO_PANEL, FROM_PANEL } direction;

INLINE void move_square(direction way, real *rows, int64_t stride, real *panel) {
    vreal square[PART_LANES];
    UNROLL
    for (int i = 0; i < PART_LANES; i++)
        square[i] = way == TO_PANEL ? v_load_parts(rows + i * stride, PART_LANES * stride)
                                    : v_load(panel + i * LANES);
    v_transpose_parts(square);
    UNROLL
    for (int i = 0; i < PART_LANES; i++)
        way == TO_PANEL ? v_store(panel + i * LANES, square[i])
                        : v_store_parts(rows + i * stride, PART_LANES * stride, square[i]);
}

INLINE void move_value(direction way, real *in_row, real *in_panel) {
    *(way == TO_PANEL ? in_panel : in_row) = *(way == TO_PANEL ? in_row : in_panel);
}

// Lanes past the last row are filled with zeros.
INLINE void move_panel(direction way, real *rows, int64_t stride, int64_t n_rows, int64_t width,
                       real *panel) {
    if (n_rows < LANES) {
        for (int64_t j = 0; j < width; j++) {
            if (way == TO_PANEL) v_store(panel + j * LANES, v_splat(0));
            for (int64_t i = 0; i < n_rows; i++)
                move_value(way, rows + i * stride + j, panel + j * LANES + i);
        }
    } else if (width < PART_LANES) {
        for (int64_t j = 0; j < width; j++) {
            UNROLL
            for (int i = 0; i < LANES; i++) move_value(way, rows + i * stride + j, panel + j * LANES + i);
        }
    } else {
        int64_t last = width - PART_LANES;
        for (int64_t j = 0; j < last; j += PART_LANES) move_square(way, rows + j, stride, panel + j * LANES);
        move_square(way, rows + last, stride, panel + last * LANES);
    }
}

INLINE void fill_panels(real *panels, const real *x, int64_t stride, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; row += LANES)
        move_panel(TO_PANEL, (real *)x + row * stride, stride, rows - row, width, panels + row * width);
}

batch open_batch(const row_block *block, int64_t first, real *panels) {
    int64_t width = block->width, x_stride = block->x_stride;
    int64_t rows = min_i64(rows_per_batch(width), block->rows - first);
    fp_dtype dtype = block->dtype;
    const void *x = address_at(block->x, dtype, first * x_stride);
    real *out = batch_output(block, first);
    void *rounded = block->rounded ? address_at(block->rounded, dtype, first * width) : NULL;
    batch b = {.rows = rows, .in_panels = width <= MAX_PANEL_WIDTH};
    b.prefetch_read = (uintptr_t)address_at(x, dtype, rows * x_stride);
    if (b.in_panels) {
        _Alignas(CACHE_LINE) real widened[FP_BITS == 32 ? BATCH_VALUES : 1];
        if (is_half(dtype)) widen_values(widened, x, dtype, rows * width);
        fill_panels(panels, is_half(dtype) ? widened : x, x_stride, rows, width);
        int64_t length = width * LANES;
        b.spans =
            (row_block){panels, panels, ceil_div(rows, LANES), length, length, length, .dtype = REAL_DTYPE};
        b.prefetch_write = (uintptr_t)(rounded ? rounded : out ? out : panels);
    } else {
        b.spans = (row_block){x, out, rows, width, x_stride, block->out_stride, dtype, .rounded = rounded};
        b.spans.streams = block->streams;
        b.prefetch_write =
            rounded || !out || block->streams ? (uintptr_t)rounded : (uintptr_t)out + WRITE_AHEAD_BYTES;
    }
    b.spans.inverse = block->inverse;
    return b;
}

void close_batch(const batch *b, const row_block *block, int64_t first) {
    if (!b->in_panels) return;
    int64_t rows = b->rows, width = block->width, stride = block->out_stride;
    real *panels = b->spans.out;
    real *out = batch_output(block, first);
    for (int64_t row = 0; row < rows; row += LANES)
        move_panel(FROM_PANEL, out + row * stride, stride, rows - row, width, panels + row * width);
}
