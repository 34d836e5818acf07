// Products with the rows of a linear model: sparse ones, and those into and out of the rows' span.
#include "families.h"
#include "linear/linear.h"

static void compare_sparse(int64_t width, bool transposed, bool squared) {
    enum { ROWS = 9, COLUMNS = 13 };
    int32_t starts[ROWS + 1] = {0}, columns[ROWS * COLUMNS], count = 0;
    for (int row = 0; row < ROWS; starts[++row] = count)
        for (int j = 0; j < COLUMNS; j++)
            if (uniform() * (ROWS - 1) < row) columns[count++] = j; // from an empty row to a full one
    fp_sparse_job job = {.X = {.n_rows = ROWS,
                               .n_columns = COLUMNS,
                               .values = random_reals(count, 1),
                               .n_values = count,
                               .dtype = dtype,
                               .indices = columns,
                               .indptr = starts},
                         .scale = positive_reals(COLUMNS),
                         .transposed = transposed,
                         .squared = squared,
                         .b = random_reals(COLUMNS * width, 1),
                         .n = width,
                         .factor = 0.5,
                         .out = random_reals(ROWS * width, 1)};
    CHECK(fp_sparse_product(dtype, &job) == FP_OK);
    for (int64_t i = 0; i < ROWS * width; i++) {
        double sum = 0;
        for (int64_t row = i / width, at = starts[row]; at < starts[row + 1]; at++) {
            double z = get(job.X.values, at) * get(job.scale, transposed ? row : columns[at]);
            sum += (squared ? z * z : z) * get(job.b, columns[at] * width + i % width);
        }
        CHECK(is_close(get(job.out, i), job.factor * sum, 64));
    }
    free_arrays();
}

static void compare_span(int64_t n, int64_t d) {
    enum { MIXES = 3 };
    double *center = new_array(d, sizeof(double)), *scale = new_array(d, sizeof(double));
    double *z = new_array(n * d, sizeof(double));
    for (int64_t j = 0; j < d; j++) center[j] = uniform(), scale[j] = uniform();
    fp_design Z = {.X = {.n_rows = n,
                         .n_columns = d,
                         .values = random_reals(n * d, 1),
                         .n_values = n * d,
                         .dtype = dtype},
                   .center = center,
                   .scale = scale};
    for (int64_t i = 0; i < n * d; i++) z[i] = (get(Z.X.values, i) - center[i % d]) * scale[i % d];

    int64_t size = round_up(n, FP_PADDING);
    void *before = random_reals(size * size, 1);
    fp_gram_job gram = {.rows = Z, .gram = copy_reals(before, size * size), .size = size};
    CHECK(fp_row_gram(dtype, &gram) == FP_OK);
    for (int64_t a = 0; a < n; a++) {
        for (int64_t b = a; b < n; b++) {
            double sum = get(before, a * size + b);
            for (int64_t j = 0; j < d; j++) sum += z[a * d + j] * z[b * d + j];
            CHECK(is_close(get(gram.gram, a * size + b), sum, 64));
        }
    }
    fp_mix_job mix = {
        .rows = Z, .factors = random_reals(MIXES * n, 1), .count = MIXES, .out = random_reals(MIXES * d, 1)};
    CHECK(fp_mix_rows(dtype, &mix) == FP_OK);
    for (int64_t i = 0; i < MIXES * d; i++) {
        double sum = 0;
        for (int64_t row = 0; row < n; row++) sum += get(mix.factors, i / d * n + row) * z[row * d + i % d];
        CHECK(is_close(get(mix.out, i), sum, 64));
    }
    free_arrays();
}

void test_linear_products(void) {
    for (int64_t width = 1; width < 250; width += 1 + width / 4)
        for (int flags = 0; flags < 4; flags++) compare_sparse(width, flags & 1, flags & 2);
    compare_span(1, 1);
    compare_span(50, 21);
    compare_span(17, 130);
    compare_span(3, 1100);
}
