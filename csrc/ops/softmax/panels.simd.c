// Rows into batches and back. Short rows are transposed into panels, PART_LANES classes at a time; the last
// such square overlaps the one before.
#include "ops/softmax/batch.h"

enum { WRITE_AHEAD_BYTES = 2048 };

INLINE void gather_square(const real *x, int64_t stride, real *panel) {
    vreal square[PART_LANES];
    UNROLL
    for (int i = 0; i < PART_LANES; i++) square[i] = v_load_parts(x + i * stride, PART_LANES * stride);
    v_transpose_parts(square);
    UNROLL
    for (int i = 0; i < PART_LANES; i++) v_store(panel + i * LANES, square[i]);
}

INLINE void scatter_square(const real *panel, real *out, int64_t stride) {
    vreal square[PART_LANES];
    UNROLL
    for (int i = 0; i < PART_LANES; i++) square[i] = v_load(panel + i * LANES);
    v_transpose_parts(square);
    UNROLL
    for (int i = 0; i < PART_LANES; i++) v_store_parts(out + i * stride, PART_LANES * stride, square[i]);
}

INLINE void gather_panel(const real *x, int64_t stride, int64_t rows, int64_t width, real *panel) {
    if (rows < LANES) {
        for (int64_t j = 0; j < width; j++) {
            v_store(panel + j * LANES, v_splat(0));
            for (int64_t row = 0; row < rows; row++) panel[j * LANES + row] = x[row * stride + j];
        }
    } else if (width < PART_LANES) {
        for (int64_t j = 0; j < width; j++) {
            UNROLL
            for (int row = 0; row < LANES; row++) panel[j * LANES + row] = x[row * stride + j];
        }
    } else {
        int64_t last = width - PART_LANES;
        for (int64_t j = 0; j < last; j += PART_LANES) gather_square(x + j, stride, panel + j * LANES);
        gather_square(x + last, stride, panel + last * LANES);
    }
}

INLINE void scatter_panel(const real *panel, int64_t rows, int64_t width, real *out, int64_t stride) {
    if (rows < LANES) {
        for (int64_t j = 0; j < width; j++)
            for (int64_t row = 0; row < rows; row++) out[row * stride + j] = panel[j * LANES + row];
    } else if (width < PART_LANES) {
        for (int64_t j = 0; j < width; j++) {
            UNROLL
            for (int row = 0; row < LANES; row++) out[row * stride + j] = panel[j * LANES + row];
        }
    } else {
        int64_t last = width - PART_LANES;
        for (int64_t j = 0; j < last; j += PART_LANES) scatter_square(panel + j * LANES, out + j, stride);
        scatter_square(panel + last * LANES, out + last, stride);
    }
}

batch open_batch(const row_block *block, int64_t first, real *panels) {
    int64_t width = block->width, x_stride = block->x_stride;
    int64_t rows = min_i64(rows_per_batch(width), block->rows - first);
    const real *x = block->x + first * x_stride;
    real *out = block->out ? block->out + first * block->out_stride : NULL;
    batch b;
    if (width <= FEW_CLASSES) {
        for (int64_t row = 0; row < rows; row += LANES)
            gather_panel(x + row * x_stride, x_stride, rows - row, width, panels + row * width);
        b = panel_batch(panels, rows, width);
        b.soon_written = (uintptr_t)(out ? out : panels);
    } else {
        b = (batch){{x, out, rows, width, x_stride, block->out_stride}, rows, .in_panels = false};
        b.soon_written = (uintptr_t)out + WRITE_AHEAD_BYTES;
    }
    b.soon_read = (uintptr_t)x + (uintptr_t)(rows * x_stride) * sizeof(real);
    return b;
}

void close_batch(const batch *b, const row_block *block, int64_t first) {
    if (!b->in_panels) return;
    int64_t rows = b->rows, width = block->width, stride = block->out_stride;
    const real *panels = b->spans.out;
    real *out = block->out + first * stride;
    for (int64_t row = 0; row < rows; row += LANES)
        scatter_panel(panels + row * width, rows - row, width, out + row * stride, stride);
}
