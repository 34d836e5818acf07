// The second derivatives of the logistic loss, at given probabilities.
#include "families.h"
#include "linear/linear.h"

enum { ROWS = 45, STRIDE = 48 };
static const double FACTOR = 1.0 / ROWS;

static double feature(const fp_shard *shard, int64_t row, int64_t j) {
    return j < shard->rows.X.n_columns ? get(shard->rows.X.values, row * shard->rows.X.n_columns + j) : 1;
}

static fp_shard random_shard(int64_t d, int64_t n_scores) {
    void *weights = new_reals(STRIDE), *labels = new_reals(STRIDE);
    fp_shard shard = {.rows = {.X = {.n_rows = ROWS,
                                     .n_columns = d,
                                     .values = random_reals(ROWS * d, 1),
                                     .n_values = ROWS * d,
                                     .dtype = dtype},
                               .bias = 1},
                      .n_scores = n_scores,
                      .stride = STRIDE,
                      .weights = weights,
                      .labels = labels,
                      .probabilities = new_reals(n_scores * STRIDE),
                      .leverage = new_reals(STRIDE)};
    for (int row = 0; row < ROWS; row++) {
        double left = 1, leverage = 0;
        for (int64_t k = 0; k < n_scores; k++) {
            double p = k > 0 && k == n_scores - 1 ? left : left * (0.1 + 0.4 * uniform());
            put(shard.probabilities, k * STRIDE + row, p);
            left -= p;
        }
        for (int64_t j = 0; j <= d; j++) leverage += feature(&shard, row, j) * feature(&shard, row, j);
        put(shard.leverage, row, leverage);
        put(weights, row, row % 4);
        put(labels, row, (double)(row % max_i64(n_scores, 2)));
    }
    return shard;
}

// The entry for column i of score k and column j of score l. The last column is the constant 1. Where several
// scores are not coupled, each row's curvature is raised by |label - p|^3 / 2, as `curvature_of` says.
static double hessian(const fp_shard *shard, bool coupled, int64_t i, int64_t k, int64_t j, int64_t l) {
    double sum = 0;
    for (int row = 0; row < ROWS; row++) {
        double p = get(shard->probabilities, k * STRIDE + row),
               error = fabs((get(shard->labels, row) == k) - p);
        double curvature = p * ((k == l) - get(shard->probabilities, l * STRIDE + row));
        if (!coupled && shard->n_scores > 1) curvature += error * error * error / 2;
        sum += get(shard->weights, row) * feature(shard, row, i) * feature(shard, row, j) * curvature;
    }
    return FACTOR * sum;
}

static void compare_sums(fp_shard shard) {
    int64_t d = shard.rows.X.n_columns, K = shard.n_scores;
    fp_curvature_job job = {.shard = shard, .factor = FACTOR, .sums = new_reals((d + 1) * 2 * K)};
    CHECK(fp_curvature_sums(dtype, &job) == FP_OK);
    for (int64_t j = 0; j <= d; j++) {
        for (int64_t k = 0; k < K; k++) {
            CHECK(is_close(get(job.sums, 2 * j * K + k), hessian(&shard, false, j, k, d, k), 16));
            CHECK(is_close(get(job.sums, (2 * j + 1) * K + k), hessian(&shard, false, j, k, j, k), 16));
        }
    }
}

static void compare_hessian(fp_shard shard, bool coupled) {
    int64_t K = shard.n_scores, n_blocks = coupled ? 1 : K, per_column = coupled ? K : 1;
    int64_t order = (shard.rows.X.n_columns + 1) * per_column, size = round_up(order, FP_PADDING);
    fp_hessian_job job = {.shard = shard,
                          .n_samples = ROWS,
                          .coupled = coupled,
                          .factor = FACTOR,
                          .blocks = new_reals(n_blocks * size * size),
                          .size = size};
    CHECK(fp_sampled_hessian(dtype, &job) == FP_OK);
    for (int64_t block = 0; block < n_blocks; block++) {
        for (int64_t i = 0; i < order; i++) {
            for (int64_t j = coupled ? 0 : i; j < order; j++) {
                double expected = hessian(&shard, coupled, i / per_column, block + i % per_column,
                                          j / per_column, block + j % per_column);
                CHECK(is_close(get(job.blocks, (block * size + i) * size + j), expected, 16));
            }
        }
    }
}

void test_linear_curvature(void) {
    for (int64_t d = 1; d < 20; d += 9) {
        for (int64_t n_scores = 1; n_scores <= 3; n_scores += 2) {
            fp_shard shard = random_shard(d, n_scores);
            compare_sums(shard);
            compare_hessian(shard, false);
            if (n_scores > 1 && d <= 10) compare_hessian(shard, true);
            free_arrays();
        }
    }
}
