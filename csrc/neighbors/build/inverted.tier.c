// Builds the inverted file of inverted.h: assigns points to centroids, and encodes their offsets in 4 bits.
#include "blas/gemm.h"
#include "neighbors/bounds/codes.h"
#include "runtime/pool.h"
#include "simd/bytes.h"

enum { ASSIGN_POINTS = 192, ENCODE_POINTS = 256 }; // in a task

// The step, in standard deviations, at which 16 even levels fit a normal variable best (Max, "Quantizing for
// minimum distortion", 1960).
#define NORMAL_STEP 0.3352f

static fp_gemm_job product_job(const fp_assign_job *job, int64_t first, float *products) {
    const fp_points *points = &job->points;
    return (fp_gemm_job){.m = min_i64(ASSIGN_POINTS, points->n - first),
                         .n = job->n_lists,
                         .k = points->width,
                         .a = {points->values + first * points->width, FP_FLOAT32, points->width, 1},
                         .b = {job->centroids, FP_FLOAT32, job->n_lists, 1},
                         .c = products,
                         .c_row_stride = job->n_lists};
}

// |x - c|^2 = |x|^2 + |c|^2 - 2 x.c
static int32_t nearest_centroid(const float *products, const float *squares, int64_t n_lists) {
    vreal least = v_splat(INFINITY), where = {0}, numbers = __builtin_convertvector(v_lane_numbers(), vreal);
    for (int64_t l = 0; l < n_lists; l += LANES, numbers += LANES) {
        vreal score =
            v_load_some(squares + l, n_lists - l, INFINITY) - 2 * v_load_some(products + l, n_lists - l, 0);
        where = v_select(score < least, numbers, where);
        least = v_min(score, least);
    }
    return (int32_t)v_smallest(v_select(least == v_smallest(least), where, v_splat(INFINITY)));
}

static fp_status assign_some(const void *context, int64_t task, void *scratch) {
    const fp_assign_job *job = context;
    arena memory = {.block = scratch};
    float *products = arena_take(&memory, ASSIGN_POINTS * job->n_lists, sizeof(float));
    fp_gemm_job product = product_job(job, task * ASSIGN_POINTS, products);
    TRY(gemm(&product, memory.block + memory.used));
    for (int64_t i = 0; i < product.m; i++)
        job->labels[task * ASSIGN_POINTS + i] =
            nearest_centroid(products + i * job->n_lists, job->squares, job->n_lists);
    return FP_OK;
}

fp_status FP_VARIANT(fp_assign_points)(const fp_assign_job *job) {
    arena sizing = {0};
    arena_take(&sizing, ASSIGN_POINTS * job->n_lists, sizeof(float));
    fp_gemm_job largest = product_job(job, 0, NULL);
    return fp_parallel_for(ceil_div(job->points.n, ASSIGN_POINTS), sizing.used + gemm_scratch_bytes(&largest),
                           assign_some, job);
}

// The nearest of -7.5, -6.5, ..., 7.5 to x / step.
INLINE vreal level_of(vreal x, float step) {
    vreal rounder = v_splat(0x1.8p23f), code = v_fma(x, v_splat(1 / step), v_splat(MIDDLE_CODE));
    return ((v_min(v_max(code, v_splat(0)), v_splat(2 * MIDDLE_CODE)) + rounder) - rounder) - MIDDLE_CODE;
}

// A step to round with, the one that least squares then gives, and the share of |x|^2 that this explains.
typedef struct {
    float step, fitted, explained;
} step_fit;

static step_fit fit_step(const float *x, int64_t width, float step) {
    vreal squares = {0}, along = {0};
    step = fmaxf(step, 0x1p-60f);
    for (int64_t j = 0; j < width; j += LANES) {
        vreal level = level_of(v_load(x + j), step);
        squares = v_fma(level, level, squares), along = v_fma(level, v_load(x + j), along);
    }
    float fitted = v_sum(along) / v_sum(squares);
    return (step_fit){step, fitted, fitted * v_sum(along)};
}

static void encode_point(const fp_encode_job *job, int64_t i, float *offset, uint8_t *codes) {
    int64_t width = job->points.width;
    const float *point = job->points.values + i * width, *centroid = job->centroids + job->labels[i] * width;
    vreal squares = {0}, point_squares = {0}, largest = {0}, misses = {0}, along_centroid = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        vreal x = v_load(point + j), gap = x - v_load(centroid + j);
        squares = v_fma(gap, gap, squares), point_squares = v_fma(x, x, point_squares);
        largest = v_max(largest, v_abs(gap));
        v_store(offset + j, gap);
    }
    // The first clips the rare large value, and the second suits an offset that a few columns dominate.
    step_fit normal = fit_step(offset, width, NORMAL_STEP * sqrtf(v_sum(squares) / (float)width)),
             wide = fit_step(offset, width, v_largest(largest) / MIDDLE_CODE),
             best = normal.explained >= wide.explained ? normal : wide;
    for (int64_t j = 0; j < width; j += LANES) {
        vreal level = level_of(v_load(offset + j), best.step),
              miss = v_load(offset + j) - level * best.fitted;
        misses = v_fma(miss, miss, misses),
        along_centroid = v_fma(level, v_load(centroid + j), along_centroid);
        bytes_store(codes + j, __builtin_convertvector(level + MIDDLE_CODE, vint));
    }
    uint32_t *record = job->records + i * record_words(width);
    for (int64_t word = 0; word < width / 8; word++) {
        uint32_t halves[2];
        memcpy(halves, codes + 8 * word, sizeof halves);
        record[word] = halves[0] | halves[1] << 4;
    }
    float square = job->points.norms[i] * job->points.norms[i];
    float distance_square = v_sum(squares) + (square - v_sum(point_squares));
    float terms[FP_CODE_TERMS] = {
        [FP_CODE_STEP] = best.fitted,
        [FP_CODE_BIAS] = job->for_products ? 0 : distance_square + 2 * best.fitted * v_sum(along_centroid),
        [FP_CODE_RESIDUAL] = sqrtf(v_sum(misses)),
        [FP_CODE_TAIL] = tail_norm(&job->points, square, v_sum(point_squares)),
    };
    memcpy(record + width / 8, terms, sizeof terms);
    job->radii[i] = sqrtf(fmaxf(distance_square, v_sum(squares)));
}

static fp_status encode_some(const void *context, int64_t task, void *scratch) {
    const fp_encode_job *job = context;
    float *offset = scratch;
    for (int64_t i = task * ENCODE_POINTS; i < min_i64(job->points.n, (task + 1) * ENCODE_POINTS); i++)
        encode_point(job, i, offset, (uint8_t *)(offset + job->points.width));
    return FP_OK;
}

fp_status FP_VARIANT(fp_encode_points)(const fp_encode_job *job) {
    size_t scratch = (size_t)job->points.width * (sizeof(float) + 1);
    return fp_parallel_for(ceil_div(job->points.n, ENCODE_POINTS), scratch, encode_some, job);
}
