#include "simd/product.h"

#include "simd/tile.h"

enum { EDGE_DEPTH = 256 };

// `rows` x `vectors` of C from (row, column); only `last_lanes` lanes of the last vector exist in C.
INLINE void multiply_tile(const product *p, int64_t row, int rows, int vectors, int64_t last_lanes) {
    vreal sums[TILE_ROWS * TILE_VECTORS];
    const real *a[TILE_ROWS];
    real *c = p->c + row * p->c_step;
    int64_t c_step = p->c_step;
    tile_clear(sums, rows * vectors);
    UNROLL
    for (int i = 0; i < rows; i++) a[i] = p->a + (row + i) * p->a_row_step;
    if (p->accumulate) {
        UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            const real *from = c + i / vectors * c_step + i % vectors * LANES;
            bool whole = i % vectors < vectors - 1 || last_lanes == LANES;
            sums[i] = whole ? v_load(from) : v_load_first(from, last_lanes, 0);
        }
    }
    tile_accumulate(sums, rows, vectors, p->depth, a, p->a_depth_step, p->b, p->b_step);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        real *to = c + i / vectors * c_step + i % vectors * LANES;
        if (i % vectors < vectors - 1 || last_lanes == LANES)
            v_store(to, sums[i]);
        else
            v_store_first(to, sums[i], last_lanes);
    }
}

INLINE void multiply_strip(const product *p, int vectors, int64_t last_lanes) {
    int64_t row = 0;
    // Two tiles of four rows keep the FMA units busier than one of six and one of two.
    for (; p->rows - row >= TILE_ROWS && p->rows - row != 8; row += TILE_ROWS)
        multiply_tile(p, row, TILE_ROWS, vectors, last_lanes);
    for (; p->rows - row >= 4; row += 4) multiply_tile(p, row, 4, vectors, last_lanes);
    for (; p->rows - row >= 2; row += 2) multiply_tile(p, row, 2, vectors, last_lanes);
    if (row < p->rows) multiply_tile(p, row, 1, vectors, last_lanes);
}

static void multiply_whole_strip(const product *p) { multiply_strip(p, TILE_VECTORS, LANES); }

// A strip of one vector has too few sums to keep the FMA units busy, so it joins the strip before it.
static void multiply_wide_strip(const product *p) {
    int64_t row = 0;
    for (; p->rows - row >= 4; row += 4) multiply_tile(p, row, 4, TILE_VECTORS + 1, LANES);
    for (; p->rows - row >= 2; row += 2) multiply_tile(p, row, 2, TILE_VECTORS + 1, LANES);
    if (row < p->rows) multiply_tile(p, row, 1, TILE_VECTORS + 1, LANES);
}

static void multiply_narrow_strip(const product *p) {
    if (p->columns > LANES)
        multiply_strip(p, 2, p->columns - LANES);
    else
        multiply_strip(p, 1, p->columns);
}

// The last columns end inside a vector, so they are copied to where a whole vector may be read.
static void multiply_ragged_strip(const product *p) {
    _Alignas(CACHE_LINE) real padded[EDGE_DEPTH * TILE_COLUMNS];
    product part = *p;
    part.b = padded;
    part.b_step = TILE_COLUMNS;
    int64_t start = 0;
    do {
        part.depth = min_i64(EDGE_DEPTH, p->depth - start);
        part.a = p->a + start * p->a_depth_step;
        for (int64_t i = 0; i < part.depth; i++)
            for (int64_t j = 0; j < p->columns; j += LANES)
                v_store(padded + i * TILE_COLUMNS + j,
                        v_load_first(p->b + (start + i) * p->b_step + j, min_i64(LANES, p->columns - j), 0));
        multiply_narrow_strip(&part);
        part.accumulate = true;
    } while ((start += EDGE_DEPTH) < p->depth);
}

void multiply(const product *p) {
    for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) {
        product strip = *p;
        strip.b += column;
        strip.c += column;
        if (p->columns - column == TILE_COLUMNS + LANES) {
            multiply_wide_strip(&strip);
            return;
        }
        strip.columns = min_i64(TILE_COLUMNS, p->columns - column);
        if (strip.columns == TILE_COLUMNS)
            multiply_whole_strip(&strip);
        else if (strip.columns == LANES)
            multiply_narrow_strip(&strip);
        else
            multiply_ragged_strip(&strip);
    }
}
