#include "ops/softmax/softmax.h"
#include "families.h"
#include "ops/softmax/entropy.h"
#include "ops/softmax/loss.h"
#include <string.h>

static double log_sum_exp(const void *x, int64_t first, int64_t count, int64_t step) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += exp(get(x, first + i * step));
    return log(sum);
}

static void compare_softmax(int64_t outer, int64_t width, int64_t inner) {
    int64_t size = outer * width * inner;
    void *x = random_reals(size, 5), *results[3];
    if (width > 1) put(x, 0, -INFINITY);
    for (fp_softmax_kind kind = FP_SOFTMAX; kind <= FP_LOGSUMEXP; kind++) {
        results[kind] = new_reals(size);
        fp_softmax_job job = {
            .kind = kind, .x = x, .out = results[kind], .outer = outer, .width = width, .inner = inner};
        CHECK(fp_softmax(dtype, &job) == FP_OK);
    }
    for (int64_t row = 0; row < outer * inner; row++) {
        int64_t first = row / inner * width * inner + row % inner;
        double total = log_sum_exp(x, first, width, inner);
        CHECK(is_close(get(results[FP_LOGSUMEXP], row), total, 64));
        for (int64_t i = first; i < first + width * inner; i += inner) {
            CHECK(is_close(get(results[FP_LOG_SOFTMAX], i), get(x, i) - total, 64));
            CHECK(is_close(get(results[FP_SOFTMAX], i), exp(get(x, i) - total), 64));
        }
    }
    free_arrays();
}

void test_softmax(void) {
    for (int64_t width = 1; width <= 70; width++) {
        compare_softmax(19, width, 1);
        compare_softmax(2, 5, width);
    }
    compare_softmax(3, 3000, 1);
    compare_softmax(2, 601, 3);
}

static void compare_cross_entropy(int64_t rows, int64_t classes) {
    void *logits = random_reals(rows * classes, 5), *gradient = new_reals(rows * classes);
    int64_t *labels = random_labels(rows, classes);
    fp_loss_result result;
    fp_loss_job job = {.logits = logits,
                       .rows = rows,
                       .classes = classes,
                       .labels = labels,
                       .gradient = gradient,
                       .result = &result};
    CHECK(fp_cross_entropy(dtype, &job) == FP_OK && result.bad_row == -1);
    double loss = 0;
    for (int64_t row = 0, at = 0; row < rows; row++) {
        double total = log_sum_exp(logits, at, classes, 1);
        loss += total - get(logits, at + labels[row]);
        for (int64_t c = 0; c < classes; c++, at++)
            CHECK(is_close(get(gradient, at), exp(get(logits, at) - total) - (c == labels[row]), 64));
    }
    CHECK(is_close(result.loss, loss, 64));
    free_arrays();
}

void test_cross_entropy(void) {
    for (int64_t classes = 1; classes <= 70; classes++) compare_cross_entropy(19, classes);
    compare_cross_entropy(3, 3000);
}

// A half-precision result is the float32 one, rounded.
static void compare_half(fp_dtype half, int64_t outer, int64_t width, int64_t inner) {
    int64_t size = outer * width * inner;
    void *x = cast(random_reals(size, 5), FP_FLOAT32, half, size), *wide = cast(x, half, FP_FLOAT32, size);
    void *expected = new_reals(size), *rounded = new_array(size, 2);
    for (fp_softmax_kind kind = FP_SOFTMAX; kind <= FP_LOG_SOFTMAX; kind++) {
        CHECK(fp_softmax(dtype, &(fp_softmax_job){kind, wide, expected, outer, width, inner,
                                                  .rounds = false}) == FP_OK);
        CHECK(fp_softmax(dtype, &(fp_softmax_job){kind, x, rounded, outer, width, inner, half,
                                                  .rounds = true}) == FP_OK);
        CHECK(memcmp(rounded, cast(expected, FP_FLOAT32, half, size), (size_t)size * 2) == 0);
    }
    fp_loss_result result;
    fp_loss_job job = {wide,
                       outer * inner,
                       width,
                       random_labels(outer * inner, width),
                       .gradient = expected,
                       .result = &result};
    CHECK(fp_cross_entropy(dtype, &job) == FP_OK);
    job.logits = x, job.gradient = rounded, job.logits_dtype = half, job.rounds = true;
    CHECK(fp_cross_entropy(dtype, &job) == FP_OK);
    CHECK(memcmp(rounded, cast(expected, FP_FLOAT32, half, size), (size_t)size * 2) == 0);
    free_arrays();
}

void test_half_softmax(void) {
    for (fp_dtype half = FP_FLOAT16; dtype == FP_FLOAT32 && half <= FP_BFLOAT16; half++) {
        for (int64_t width = 1; width <= 140; width += 9) {
            compare_half(half, 19, width, 1);
            compare_half(half, 2, 5, width);
        }
        compare_half(half, 1, 17001, 1);
    }
}

void test_softmax_entropy(void) {
    enum { ROWS = 19 };
    for (int64_t classes = 1; classes <= 140; classes += 9) {
        void *x = random_reals(ROWS * classes, 5), *entropies = new_reals(ROWS);
        CHECK(fp_softmax_entropy(dtype, &(fp_softmax_entropy_job){x, dtype, ROWS, classes, 1, entropies}) ==
              FP_OK);
        for (int64_t row = 0, at = 0; row < ROWS; row++) {
            double total = log_sum_exp(x, at, classes, 1), entropy = 0;
            for (int64_t c = 0; c < classes; c++, at++)
                entropy += exp(get(x, at) - total) * (total - get(x, at));
            CHECK(is_close(get(entropies, row), entropy, 64));
        }
        free_arrays();
    }
}
