#include "linear/linear.h"
#include "families.h"

enum { ROWS = 45, STRIDE = 48, MOST_CLASSES = 20 };

// The last row of `parameters` holds the intercepts.
static void log_probabilities(const fp_design *Z, int64_t row, const void *parameters, int classes,
                              double *out) {
    double sum = 0;
    for (int c = 0; c < classes; c++) {
        out[c] = get(parameters, Z->X.n_columns * classes + c);
        for (int64_t j = 0; j < Z->X.n_columns; j++)
            out[c] += get(Z->X.values, row * Z->X.n_columns + j) * get(parameters, j * classes + c);
        sum += exp(out[c]);
    }
    for (int c = 0; c < classes; c++) out[c] -= log(sum);
}

static void compare_loss(int64_t d, int classes) {
    fp_design Z = {.X = {.n_rows = ROWS,
                         .n_columns = d,
                         .values = random_reals(ROWS * d, 1),
                         .n_values = ROWS * d,
                         .dtype = dtype},
                   .bias = 1};
    void *weights = new_reals(STRIDE), *labels = new_reals(STRIDE);
    for (int row = 0; row < ROWS; row++) put(weights, row, 1), put(labels, row, row % classes);
    double loss, expected_loss = 0, log_p[MOST_CLASSES];
    fp_linear_loss_job job = {.shard = {.rows = Z,
                                        .n_scores = classes,
                                        .stride = STRIDE,
                                        .weights = weights,
                                        .labels = labels,
                                        .probabilities = new_reals(classes * STRIDE)},
                              .parameters = random_reals((d + 1) * classes, 0.5),
                              .prior = new_reals(classes),
                              .factor = 1.0 / ROWS,
                              .loss = &loss,
                              .gradient = new_reals((d + 1) * classes)};
    CHECK(fp_linear_loss(dtype, &job) == FP_OK);
    double *gradient = new_array((d + 1) * classes, sizeof *gradient);
    for (int row = 0; row < ROWS; row++) {
        log_probabilities(&Z, row, job.parameters, classes, log_p);
        expected_loss -= log_p[row % classes] / ROWS;
        for (int64_t j = 0; j <= d; j++)
            for (int c = 0; c < classes; c++)
                gradient[j * classes + c] += (exp(log_p[c]) - (c == row % classes)) *
                                             (j < d ? get(Z.X.values, row * d + j) : 1) / ROWS;
    }
    CHECK(is_close(loss, expected_loss, 64));
    for (int64_t i = 0; i < (d + 1) * classes; i++) CHECK(is_close(get(job.gradient, i), gradient[i], 64));
    free_arrays();
}

static void compare_predictions(int64_t d, int classes) {
    char *parameters = random_reals((d + 1) * classes, 0.5);
    fp_predict_job job = {.rows = {.X = {.n_rows = ROWS,
                                         .n_columns = d,
                                         .values = random_reals(ROWS * d, 1),
                                         .n_values = ROWS * d,
                                         .dtype = dtype},
                                   .bias = 1},
                          .coefficients = parameters,
                          .intercepts = parameters + d * classes * dtype_bytes(dtype),
                          .n_scores = classes,
                          .n_outputs = classes,
                          .normalize = true,
                          .out = new_reals(ROWS * classes + 1)};
    CHECK(fp_linear_predict(dtype, &job) == FP_OK && get(job.out, ROWS * classes) == 0);
    for (int row = 0; row < ROWS; row++) {
        double log_p[MOST_CLASSES];
        log_probabilities(&job.rows, row, parameters, classes, log_p);
        for (int c = 0; c < classes; c++) CHECK(is_close(get(job.out, row * classes + c), log_p[c], 64));
    }
    free_arrays();
}

void test_linear(void) {
    for (int64_t d = 1; d < 70; d += 15)
        for (int classes = 3; classes <= MOST_CLASSES; classes += 4) {
            compare_loss(d, classes);
            compare_predictions(d, classes);
        }
}
