// The solver's kernels on parameter vectors.
#include "families.h"
#include "linear/algebra.h"

enum { VECTORS = 3, LONG = 17000 }; // more than one task

static void compare_dots_and_combination(int64_t length) {
    const void *vectors[VECTORS];
    for (int i = 0; i < VECTORS; i++) vectors[i] = random_reals(length, 1);
    double products[2 * VECTORS], factors[VECTORS] = {0.5, -2, 3};
    fp_dots_job dots = {.left = vectors + 1,
                        .right = vectors,
                        .n_left = 2,
                        .n_right = VECTORS,
                        .length = length,
                        .products = products};
    CHECK(fp_dots(dtype, &dots) == FP_OK);
    for (int i = 0; i < 2 * VECTORS; i++) {
        double sum = 0;
        for (int64_t j = 0; j < length; j++)
            sum += get(dots.left[i / VECTORS], j) * get(dots.right[i % VECTORS], j);
        CHECK(is_close(products[i], sum, 64 + 16 * sqrt((double)length)));
    }
    fp_combine_job combine = {.vectors = vectors,
                              .factors = factors,
                              .n_vectors = VECTORS,
                              .length = length,
                              .out = new_reals(length + 1)};
    CHECK(fp_combine(dtype, &combine) == FP_OK && get(combine.out, length) == 0);
    for (int64_t j = 0; j < length; j++) {
        double sum = 0;
        for (int i = 0; i < VECTORS; i++) sum += factors[i] * get(vectors[i], j);
        CHECK(is_close(get(combine.out, j), sum, 16));
    }
    free_arrays();
}

static void compare_ridge(int64_t n_rows, int64_t width) {
    void *before = random_reals(n_rows * width, 1);
    double value, expected = 0;
    fp_ridge_job job = {.parameters = random_reals(n_rows * width, 1),
                        .ridge = positive_reals(n_rows),
                        .n_rows = n_rows,
                        .width = width,
                        .gradient = copy_reals(before, n_rows * width),
                        .value = &value};
    CHECK(fp_add_ridge(dtype, &job) == FP_OK);
    for (int64_t i = 0; i < n_rows * width; i++) {
        double slope = get(job.ridge, i / width) * get(job.parameters, i);
        expected += slope * get(job.parameters, i) / 2;
        CHECK(is_close(get(job.gradient, i), get(before, i) + slope, 8));
    }
    CHECK(is_close(value, expected, 256));
    free_arrays();
}

// The solution is T' D^-1 T v, where T subtracts `means` times the last row.
static void compare_diagonal(int64_t n_rows, int64_t width, bool sum_to_zero) {
    int64_t size = n_rows * width, last = size - width;
    void *means = random_reals(size, 1);
    for (int64_t i = last; i < size; i++) put(means, i, 0);
    fp_diagonal_job job = {.means = means,
                           .inverse_diagonal = positive_reals(size),
                           .vector = random_reals(size, 1),
                           .n_rows = n_rows,
                           .width = width,
                           .sum_to_zero = sum_to_zero,
                           .out = new_reals(size + 1)};
    CHECK(fp_solve_diagonal(dtype, &job) == FP_OK && get(job.out, size) == 0);
    double *expected = new_array(size, sizeof(double));
    for (int64_t i = 0; i < size; i++) {
        double centred = get(job.vector, i) - get(means, i) * get(job.vector, last + i % width);
        expected[i] += get(job.inverse_diagonal, i) * centred;
        expected[last + i % width] -= get(means, i) * expected[i];
    }
    for (int64_t start = 0; start < size; start += width) {
        double mean = 0;
        for (int64_t k = 0; sum_to_zero && k < width; k++) mean += expected[start + k] / (double)width;
        for (int64_t i = start; i < start + width; i++)
            CHECK(is_close(get(job.out, i), expected[i] - mean, 16 * (double)n_rows));
    }
    free_arrays();
}

void test_linear_vectors(void) {
    for (int64_t length = 1; length <= 70; length++) {
        compare_dots_and_combination(length);
        compare_ridge(3, length);
        compare_diagonal(4, length, length % 3);
    }
    compare_dots_and_combination(LONG);
    compare_ridge(LONG / 20, 20);
    compare_diagonal(LONG / 20, 20, true);
}
