// Sketches rows: transforms them, projects them on the axes and quantizes them. bounds/sketch.h says why the
// results give lower bounds.
#include "neighbors/bounds/sketch.h"

#include "blas/gemm.h"
#include "neighbors/transform.h"
#include "runtime/pool.h"
#include "simd/bytes.h"

enum { BLOCK_ROWS = 48, TASK_WORK = 1 << 16 };

INLINE void transform_rows_as(const fp_sketch_job *job, int64_t first, int64_t count, float *y,
                              int64_t stride, fp_dtype dtype, fp_metric metric) {
    for (int64_t i = first; i < first + count; i++, y += stride) {
        double sum =
            transform_row(&job->rows, i, job->transform.centre, job->transform.scale, NULL, y, dtype, metric)
                .sizes;
        float norm = (float)(is_l1(metric) ? sum : sqrt(sum));
        job->sketch.norms[i] = norm <= SKETCH_RANGE ? norm : INFINITY;
        if (UNLIKELY(!(norm <= SKETCH_RANGE))) memset(y, 0, (size_t)job->rows.matrix.n_columns * sizeof *y);
    }
}

static void transform_rows(const fp_sketch_job *job, int64_t first, int64_t count, float *y, int64_t stride) {
    WITH_CONSTANT_KIND(&job->rows, transform_rows_as, job, first, count, y, stride);
}

static void project(const fp_transform *transform, int64_t d, const float *y, int64_t stride, int64_t count,
                    float *images) {
    for (int64_t axis = 0; axis < transform->n_axes; axis += FP_AXIS_STRIP)
        gemm_direct(&(gemm_args){.m = count,
                                 .n = FP_AXIS_STRIP,
                                 .k = d,
                                 .a = y,
                                 .a_row_stride = stride,
                                 .a_column_stride = 1,
                                 .b = transform->axes + axis * d,
                                 .b_row_stride = FP_AXIS_STRIP,
                                 .c = images + axis,
                                 .c_row_stride = transform->n_axes});
}

// Puts |y - P^T P y| in the last place, whose axis is zero, and returns a bound on its error.
// Its square is |y|^2 - |P y|^2, off by at most `error_bound`, and
// |sqrt(a) - sqrt(b)| <= min(sqrt|a - b|, |a - b| / sqrt(a)).
static float append_missed_norm(float *image, int64_t width, float norm, float error) {
    if (norm == INFINITY) return 0;
    vreal squares = v_splat(0);
    for (int64_t j = 0; j < width; j += LANES) squares = v_fma(v_load(image + j), v_load(image + j), squares);
    float square = norm * norm - v_sum(squares),
          error_bound = (2.25f + error) * error * norm * norm + 0x1p-110f;
    image[width - 1] = square > 0 ? sqrtf(square) : 0;
    return square > error_bound ? error_bound / image[width - 1] : sqrtf(error_bound);
}

INLINE vreal butterfly(vreal x, int distance) {
    return v_swap_lanes(x, distance) + v_select((v_lane_numbers() & distance) != 0, -x, x);
}

// The fast Walsh-Hadamard transform, a rotation. It spreads the few large principal components over all
// coordinates, so that one quantization step suits them all.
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

// The finest step that keeps the limits on bytes and their norms. Rounding 64 columns adds at most 4 to a
// norm.
static float choose_step(const float *x, int64_t width, int limit) {
    vreal largest = v_splat(0), half_squares = v_splat(0);
    for (int64_t start = 0; start < width; start += FP_INT8_SEGMENT) {
        vreal squares = v_splat(0);
        for (int64_t j = start; j < min_i64(width, start + FP_INT8_SEGMENT); j += LANES) {
            squares = v_fma(v_load(x + j), v_load(x + j), squares);
            largest = v_max(largest, v_abs(v_load(x + j)));
        }
        if (LANES > 8) squares += v_swap_lanes(squares, 8 % LANES);
        if (LANES > 4) squares += v_swap_lanes(squares, 4 % LANES);
        half_squares = v_max(half_squares, squares + v_swap_lanes(squares, 1));
    }
    vreal steps =
        v_max(largest * (1 / (limit + 0.49f)), v_sqrt(half_squares) * (1 / (FP_INT8_HALF_NORM - 4.1f)));
    return v_largest(v_max(steps, v_splat(0x1p-58f)));
}

// Rounds x / step to bytes, and refits the step by least squares. The terms err on the safe side by
// `rounding`: for their own sums, and 2^-15 for the test in bounds/quantized.tier.c.
static void quantize(const float *x, int64_t width, int limit, float known_error, uint8_t *bytes) {
    float step = choose_step(x, width, limit), rounding = 0x1p-15f + 0x1p-24f * (float)width;
    vreal inverse = v_splat(1 / step), rounder = v_splat(0x1.8p23f), squares = v_splat(0),
          misses = v_splat(0), along = v_splat(0);
    for (int64_t j = 0; j < width; j += LANES) {
        vreal exact = v_load(x + j) * inverse, whole = (exact + rounder) - rounder;
        squares = v_fma(whole, whole, squares);
        misses = v_fma(exact - whole, exact - whole, misses);
        along = v_fma(exact - whole, whole, along);
        bytes_store(bytes + j, __builtin_convertvector(whole, vint) + FP_INT8_ZERO_POINT);
    }
    float square = v_sum(squares), miss = step * (sqrtf(v_sum(misses)) + 0x1p-21f * sqrtf(square));
    if (square > 0) step += step * (v_sum(along) / square);
    square *= step * step;
    fp_quantized_terms terms = {.step = step,
                                .norm = sqrtf(square) * (1 + rounding),
                                .residual = (miss + known_error) * (1 + rounding)};
    terms.row_term = terms.residual * terms.residual - square * (1 - rounding);
    memcpy(bytes + width, &terms, sizeof terms);
}

typedef struct {
    int64_t stride;
    float *y, *images;
} workspace;

static workspace allocate_scratch(arena *from, const fp_sketch_job *job) {
    int64_t stride = round_up(job->rows.matrix.n_columns, 16);
    float *y = arena_take(from, BLOCK_ROWS * stride, sizeof(float));
    return (workspace){stride, y, arena_take(from, BLOCK_ROWS * job->transform.n_axes, sizeof(float))};
}

static void sketch_block(const fp_sketch_job *job, const workspace *w, int64_t first, int64_t count) {
    const fp_transform *transform = &job->transform;
    const fp_sketch *out = &job->sketch;
    int64_t d = job->rows.matrix.n_columns, projected = transform->quantized_widths[FP_PROJECTED],
            whole = transform->quantized_widths[FP_WHOLE];
    int limit = job->for_queries ? FP_INT8_B_LIMIT : ROW_BYTE_LIMIT;
    transform_rows(job, first, count, w->y, w->stride);
    project(transform, d, w->y, w->stride, count, w->images);
    for (int64_t row = first; row < first + count; row++) {
        float *y = w->y + (row - first) * w->stride, *image = w->images + (row - first) * transform->n_axes;
        memcpy(out->coords + row * transform->n_coords, transform->n_axes ? image : y,
               (size_t)transform->n_coords * sizeof(float));
        if (whole) quantize(y, whole, limit, 0, out->quantized[FP_WHOLE] + row * quantized_bytes(whole));
        if (!projected) continue;
        float error = append_missed_norm(image, projected, out->norms[row], image_error(transform, d));
        rotate(image, projected);
        quantize(image, projected, limit, error,
                 out->quantized[FP_PROJECTED] + row * quantized_bytes(projected));
    }
}

static int64_t rows_per_task(const fp_sketch_job *job) {
    return round_up(ceil_div(TASK_WORK, job->rows.matrix.n_columns + 16), BLOCK_ROWS);
}

static fp_status sketch_some(const void *context, int64_t task, void *scratch) {
    const fp_sketch_job *job = context;
    int64_t d = job->rows.matrix.n_columns, start = task * rows_per_task(job),
            end = min_i64(job->rows.matrix.n_rows, start + rows_per_task(job));
    if (!job->transform.n_axes && !job->transform.quantized_widths[FP_WHOLE]) {
        transform_rows(job, start, end - start, job->sketch.coords + start * d, d);
        return FP_OK;
    }
    workspace w = allocate_scratch(&(arena){.block = scratch}, job);
    for (int64_t i = 0; i < min_i64(BLOCK_ROWS, end - start); i++)
        memset(w.y + i * w.stride + d, 0, (size_t)(w.stride - d) * sizeof(float));
    for (; start < end; start += BLOCK_ROWS) sketch_block(job, &w, start, min_i64(BLOCK_ROWS, end - start));
    return FP_OK;
}

fp_status FP_VARIANT(fp_sketch_rows)(const fp_sketch_job *job) {
    arena sizing = {0};
    allocate_scratch(&sizing, job);
    return fp_parallel_for(ceil_div(job->rows.matrix.n_rows, rows_per_task(job)), sizing.used, sketch_some,
                           job);
}
