// The fused head, against its formulas in double.
#include "ops/head/head.h"

#include "families.h"

// Multiples of 1/64 below 1 in size, which every storage type holds.
static void *coarse_reals(int64_t count) {
    void *reals = new_reals(count);
    for (int64_t i = 0; i < count; i++) put(reals, i, floor(128 * uniform() - 64) / 64);
    return reals;
}

static fp_operand stored_as(void *values, int64_t rows, int64_t width, fp_dtype stored) {
    return (fp_operand){stored == dtype ? values : cast(values, dtype, stored, rows * width), stored, width,
                        1};
}

static bool all_close(const void *actual, const double *expected, int64_t count, double roundings) {
    bool close = true;
    for (int64_t i = 0; i < count; i++) close &= is_close(get(actual, i), expected[i], roundings);
    return close;
}

// Label 0 is ignored.
static void compare(int64_t rows, int64_t width, int64_t classes, fp_dtype stored, double smoothing,
                    int64_t memory) {
    void *H = coarse_reals(rows * width), *W = coarse_reals(classes * width),
         *bias = random_reals(classes, 1);
    int64_t *labels = random_labels(rows, classes), ignored = 0;
    fp_loss_result result;
    fp_head_job job = {
        .loss = {.rows = rows,
                 .classes = classes,
                 .labels = labels,
                 .ignored_label = &ignored,
                 .smoothing = smoothing,
                 .losses = random_reals(rows, 1),
                 .result = &result},
        .width = width,
        .hidden = stored_as(H, rows, width, stored),
        .weight = stored_as(W, classes, width, stored),
        .bias = bias,
        .memory = memory,
        .d_hidden = random_reals(rows * width, 1),
        .d_weight = random_reals(classes * width, 1),
        .d_bias = random_reals(classes, 1),
        .d_hidden_dtype = dtype,
    };
    CHECK(fp_linear_cross_entropy(dtype, &job) == FP_OK && result.bad_row == -1);

    double *losses = new_array(rows, sizeof(double)), *logits = new_array(classes, sizeof(double));
    double *d_hidden = new_array(rows * width, sizeof(double)),
           *d_weight = new_array(classes * width, sizeof(double));
    double *d_bias = new_array(classes, sizeof(double));
    for (int64_t i = 0; i < rows; i++) {
        if (labels[i] == ignored) continue;
        double sum = 0;
        for (int64_t k = 0; k < classes; k++) {
            logits[k] = get(bias, k);
            for (int64_t j = 0; j < width; j++) logits[k] += get(H, i * width + j) * get(W, k * width + j);
            sum += exp(logits[k]);
        }
        for (int64_t k = 0; k < classes; k++) {
            double target = (k == labels[i]) * (1 - smoothing) + smoothing / (double)classes;
            double slope = exp(logits[k]) / sum - target;
            losses[i] += target * (log(sum) - logits[k]);
            d_bias[k] += slope;
            for (int64_t j = 0; j < width; j++) {
                d_hidden[i * width + j] += slope * get(W, k * width + j);
                d_weight[k * width + j] += slope * get(H, i * width + j);
            }
        }
    }
    double roundings = 100,
           product_roundings = stored == FP_BFLOAT16 ? 1 << 18 : roundings; // G may be rounded
    CHECK(all_close(job.loss.losses, losses, rows, roundings));
    CHECK(all_close(job.d_bias, d_bias, classes, roundings));
    CHECK(all_close(job.d_hidden, d_hidden, rows * width, product_roundings));
    CHECK(all_close(job.d_weight, d_weight, classes * width, product_roundings));
    free_arrays();
}

void test_head(void) {
    fp_dtype types[] = {dtype, FP_FLOAT16, FP_BFLOAT16};
    for (int i = 0; i < (dtype == FP_FLOAT32 ? 3 : 1); i++) {
        compare(5, 259, 13, types[i], 0, FP_HEAD_MEMORY);    // two spans
        compare(290, 3, 23, types[i], 0.25, FP_HEAD_MEMORY); // several chunks
        compare(3, 5, 483, types[i], 0, FP_HEAD_MEMORY);     // several blocks
        compare(35, 3, 243, types[i], 0.25, 0);              // several slabs
    }
}
