// Coordinate descent on the columns, against the conditions for a minimum.
#include "families.h"
#include "linear/lasso.h"

enum { ROWS = 75, STRIDE = 80, MOST_SCORES = 3 };

static fp_matrix compare_transpose(int64_t d) {
    fp_transpose_job job = {
        .rows = {.X = {.n_rows = ROWS, .n_columns = d, .values = random_reals(ROWS * d, 1), .dtype = dtype},
                 .center = random_reals(d, 1),
                 .scale = positive_reals(d)},
        .stride = STRIDE,
        .out = random_reals(d * STRIDE, 1)};
    CHECK(fp_transpose_design(dtype, &job) == FP_OK);
    for (int64_t j = 0; j < d; j++) {
        for (int64_t row = 0; row < STRIDE; row++) {
            double x = row < ROWS ? get(job.rows.X.values, row * d + j) - get(job.rows.center, j) : 0;
            CHECK(is_close(get(job.out, j * STRIDE + row), x * get(job.rows.scale, j), 4));
        }
    }
    return (fp_matrix){.values = job.out, .dtype = dtype, .n_rows = d, .n_columns = STRIDE};
}

static fp_matrix as_sparse(fp_matrix dense) {
    int32_t *starts = new_array(dense.n_rows + 1, sizeof *starts), count = 0;
    int32_t *rows = new_array(dense.n_rows * STRIDE, sizeof *rows);
    void *values = new_reals(dense.n_rows * STRIDE);
    for (int64_t j = 0; j < dense.n_rows; starts[++j] = count)
        for (int32_t row = 0; row < ROWS; row++)
            put(values, count, get(dense.values, j * STRIDE + row)), rows[count++] = row;
    dense.values = values, dense.indices = rows, dense.indptr = starts;
    return dense;
}

static void compare_descent(fp_matrix dense, int64_t K, bool sparse) {
    int64_t d = dense.n_rows, *all = new_array(K * (d + 1), sizeof *all);
    double *lasso = new_array(d + 1, sizeof(double)), *ridge = new_array(d + 1, sizeof(double));
    void *weights = new_reals(STRIDE), *targets = new_reals(K * STRIDE);
    for (int64_t i = 0; i < K * (d + 1); i++) all[i] = i;
    for (int64_t j = 0; j < d; j++) lasso[j] = 0.03, ridge[j] = 0.01;
    for (int64_t row = 0; row < ROWS; row++) {
        put(weights, row, 1.0 / ROWS);
        put(targets, row % K * STRIDE + row, K > 1 || row % 2);
    }
    fp_lasso_result result;
    fp_lasso_job job = {.columns = sparse ? as_sparse(dense) : dense,
                        .n_scores = K,
                        .stride = STRIDE,
                        .weights = weights,
                        .targets = targets,
                        .lasso = lasso,
                        .ridge = ridge,
                        .has_bias = true,
                        .working_set = all,
                        .n_working = K * (d + 1),
                        .tol = 1e-7,
                        .max_steps = 20,
                        .max_sweeps = 500,
                        .parameters = new_array(K * (d + 1), sizeof(double)),
                        .residuals = new_reals(K * STRIDE),
                        .result = &result};
    fp_column_products_job slopes = {dense, job.residuals, K, new_reals(K * d)};
    CHECK(fp_lasso_descent(dtype, &job) == FP_OK && fp_column_products(dtype, &slopes) == FP_OK);
    for (int64_t row = 0; row < ROWS; row++) {
        double odds[MOST_SCORES], total = K == 1;
        for (int64_t k = 0; k < K; k++) {
            double score = job.parameters[k * (d + 1) + d];
            for (int64_t j = 0; j < d; j++)
                score += job.parameters[k * (d + 1) + j] * get(dense.values, j * STRIDE + row);
            total += odds[k] = exp(score);
        }
        for (int64_t k = 0, at = row; k < K; k++, at += STRIDE)
            CHECK(fabs(ROWS * get(job.residuals, at) - odds[k] / total + get(targets, at)) < 1e-5);
    }
    for (int64_t k = 0; k < K; k++) {
        for (int64_t j = 0; j < d; j++) {
            double w = job.parameters[k * (d + 1) + j], slope = 0;
            for (int64_t row = 0; row < ROWS; row++)
                slope += get(job.residuals, k * STRIDE + row) * get(dense.values, j * STRIDE + row);
            CHECK(is_close(get(slopes.out, k * d + j), slope, 16));
            CHECK((w == 0 ? fabs(slope) - lasso[j] : fabs(slope + ridge[j] * w + copysign(lasso[j], w))) <
                  1e-3);
        }
    }
}

void test_linear_lasso(void) {
    compare_transpose(150);
    for (int64_t K = 1; K <= MOST_SCORES; K += 2) {
        fp_matrix columns = compare_transpose(21);
        compare_descent(columns, K, false);
        compare_descent(columns, K, true);
        free_arrays();
    }
}
