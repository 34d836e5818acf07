#include "neighbors/sketch.h"

#include "blas/gemm.h"
#include "neighbors/place.h"
#include "runtime/pool.h"
#include "simd/bytes.h"

enum { BLOCK_ROWS = 48, PROJECTION_DEPTH = 256, TASK_WORK = 1 << 16 };

INLINE void place_rows_as(const fp_sketch_job *job, int64_t first, int64_t count, float *y, int64_t step,
                          fp_dtype dtype, fp_metric metric) {
    for (int64_t i = first; i < first + count; i++, y += step) {
        double sum =
            place_row(&job->rows, i, job->frame.centre, job->frame.scale, NULL, y, dtype, metric).sizes;
        float norm = (float)(metric == FP_MANHATTAN ? sum : sqrt(sum));
        job->sketch.norms[i] = norm <= SKETCH_RANGE ? norm : INFINITY;
        if (UNLIKELY(!(norm <= SKETCH_RANGE))) memset(y, 0, (size_t)job->rows.d * sizeof *y);
    }
}

static void place_rows(const fp_sketch_job *job, int64_t first, int64_t count, float *y, int64_t step) {
    WITH_CONSTANT_KIND(&job->rows, place_rows_as, job, first, count, y, step);
}

static void project(const fp_frame *frame, int64_t d, const float *y, int64_t step, int64_t count,
                    float *images) {
    for (int64_t start = 0; start < d; start += PROJECTION_DEPTH)
        for (int64_t axis = 0; axis < frame->n_axes; axis += FP_AXIS_STRIP)
            gemm_direct(&(gemm_args){.m = count,
                                     .n = FP_AXIS_STRIP,
                                     .k = min_i64(PROJECTION_DEPTH, d - start),
                                     .a = y + start,
                                     .a_row_stride = step,
                                     .a_column_stride = 1,
                                     .b = frame->axes + axis * d + start * FP_AXIS_STRIP,
                                     .b_row_stride = FP_AXIS_STRIP,
                                     .c = images + axis,
                                     .c_row_stride = frame->n_axes,
                                     .accumulate = start > 0});
}

// Puts |y - P^T P y| in the last place, whose axis is zero, and returns a bound on its error. Its square is
// |y|^2 - |P y|^2, off by at most `doubt`, and |sqrt(a) - sqrt(b)| <= min(sqrt|a - b|, |a - b| / sqrt(a)).
static float append_missed_norm(float *image, int64_t width, float norm, float error) {
    if (norm == INFINITY) return 0;
    vreal squares = v_splat(0);
    for (int64_t j = 0; j < width; j += LANES) squares = v_fma(v_load(image + j), v_load(image + j), squares);
    float square = norm * norm - v_sum(squares), doubt = (2.25f + error) * error * norm * norm + 0x1p-110f;
    image[width - 1] = square > 0 ? sqrtf(square) : 0;
    return square > doubt ? doubt / image[width - 1] : sqrtf(doubt);
}

INLINE vreal butterfly(vreal x, int distance) {
    return v_swap_lanes(x, distance) + v_select((v_lane_numbers() & distance) != 0, -x, x);
}

// The Hadamard rotation: it spreads the few large coordinates over all, so that none exceeds a byte.
static void rotate(float *x, int64_t width) {
    float shrink = 1 / sqrtf((float)width);
    for (int64_t j = 0; j < width; j += LANES) {
        vreal mixed = butterfly(butterfly(v_load(x + j) * shrink, 1), 2);
        if (LANES > 4) mixed = butterfly(mixed, 4 % LANES);
        if (LANES > 8) mixed = butterfly(mixed, 8 % LANES);
        v_store(x + j, mixed);
    }
    for (int64_t half = LANES; half < width; half *= 2)
        for (int64_t j = 0; j < width; j += LANES) {
            if (j & half) continue;
            vreal a = v_load(x + j), b = v_load(x + j + half);
            v_store(x + j, a + b);
            v_store(x + j + half, a - b);
        }
}

// The finest step that keeps the limits of sketch.h. Rounding 64 columns adds at most 4 to their norm.
static float choose_step(const float *x, int64_t width, int limit) {
    vreal largest = v_splat(0), half_squares = v_splat(0);
    for (int64_t start = 0; start < width; start += CODE_SEGMENT) {
        vreal squares = v_splat(0);
        for (int64_t j = start; j < min_i64(width, start + CODE_SEGMENT); j += LANES) {
            squares = v_fma(v_load(x + j), v_load(x + j), squares);
            largest = v_max(largest, v_abs(v_load(x + j)));
        }
        if (LANES > 8) squares += v_swap_lanes(squares, 8 % LANES);
        if (LANES > 4) squares += v_swap_lanes(squares, 4 % LANES);
        half_squares = v_max(half_squares, squares + v_swap_lanes(squares, 1));
    }
    vreal steps =
        v_max(largest * (1 / (limit + 0.49f)), v_sqrt(half_squares) * (1 / (CODE_HALF_NORM - 4.1f)));
    return v_largest(v_max(steps, v_splat(0x1p-58f)));
}

// The terms err on the safe side by `rounding`: for their own sums, and 2^-15 for the test in codes.tier.c.
static void encode(const float *x, int64_t width, int limit, float known_error, uint8_t *code) {
    float step = choose_step(x, width, limit), rounding = 0x1p-15f + 0x1p-24f * (float)width;
    vreal inverse = v_splat(1 / step), rounder = v_splat(0x1.8p23f), squares = v_splat(0),
          misses = v_splat(0), along = v_splat(0);
    for (int64_t j = 0; j < width; j += LANES) {
        vreal exact = v_load(x + j) * inverse, whole = (exact + rounder) - rounder;
        squares = v_fma(whole, whole, squares);
        misses = v_fma(exact - whole, exact - whole, misses);
        along = v_fma(exact - whole, whole, along);
        bytes_store(code + j, __builtin_convertvector(whole, vint) + CODE_OFFSET);
    }
    float square = v_sum(squares), miss = step * (sqrtf(v_sum(misses)) + 0x1p-21f * sqrtf(square));
    if (square > 0) step += step * (v_sum(along) / square);
    square *= step * step;
    fp_code_terms terms = {.step = step,
                           .norm = sqrtf(square) * (1 + rounding),
                           .residual = (miss + known_error) * (1 + rounding)};
    terms.row_term = terms.residual * terms.residual - square * (1 - rounding);
    memcpy(code + width, &terms, sizeof terms);
}

typedef struct {
    int64_t step;
    float *y, *images;
} workspace;

static workspace carve(arena *from, const fp_sketch_job *job) {
    int64_t step = round_up(job->rows.d, 16);
    float *y = arena_take(from, BLOCK_ROWS * step, sizeof(float));
    return (workspace){step, y, arena_take(from, BLOCK_ROWS * job->frame.n_axes, sizeof(float))};
}

static void sketch_block(const fp_sketch_job *job, const workspace *w, int64_t first, int64_t count) {
    const fp_frame *frame = &job->frame;
    const fp_sketch *out = &job->sketch;
    int64_t d = job->rows.d, projected = frame->code_widths[FP_PROJECTED],
            whole = frame->code_widths[FP_WHOLE];
    int limit = job->for_queries ? QUERY_CODE_LIMIT : ROW_CODE_LIMIT;
    place_rows(job, first, count, w->y, w->step);
    project(frame, d, w->y, w->step, count, w->images);
    for (int64_t row = first; row < first + count; row++) {
        float *y = w->y + (row - first) * w->step, *image = w->images + (row - first) * frame->n_axes;
        memcpy(out->guides + row * frame->n_guides, frame->n_axes ? image : y,
               (size_t)frame->n_guides * sizeof(float));
        if (whole) encode(y, whole, limit, 0, out->codes[FP_WHOLE] + row * code_bytes(whole));
        if (!projected) continue;
        float error = append_missed_norm(image, projected, out->norms[row], image_error(frame, d));
        rotate(image, projected);
        encode(image, projected, limit, error, out->codes[FP_PROJECTED] + row * code_bytes(projected));
    }
}

static int64_t rows_per_task(const fp_sketch_job *job) {
    return round_up(ceil_div(TASK_WORK, job->rows.d + 16), BLOCK_ROWS);
}

static fp_status sketch_some(const void *context, int64_t task, void *scratch) {
    const fp_sketch_job *job = context;
    int64_t d = job->rows.d, start = task * rows_per_task(job),
            end = min_i64(job->rows.n, start + rows_per_task(job));
    if (!job->frame.n_axes && !job->frame.code_widths[FP_WHOLE]) {
        place_rows(job, start, end - start, job->sketch.guides + start * d, d);
        return FP_OK;
    }
    workspace w = carve(&(arena){.block = scratch}, job);
    for (int64_t i = 0; i < min_i64(BLOCK_ROWS, end - start); i++)
        memset(w.y + i * w.step + d, 0, (size_t)(w.step - d) * sizeof(float));
    for (; start < end; start += BLOCK_ROWS) sketch_block(job, &w, start, min_i64(BLOCK_ROWS, end - start));
    return FP_OK;
}

fp_status FP_VARIANT(fp_sketch_rows)(const fp_sketch_job *job) {
    arena sizing = {0};
    carve(&sizing, job);
    return fp_parallel_for(ceil_div(job->rows.n, rows_per_task(job)), sizing.used, sketch_some, job);
}
