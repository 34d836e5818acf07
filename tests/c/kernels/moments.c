// Column moments: of all rows or a weighted selection, in one part and in several.
#include "data/moments.h"
#include "families.h"

static void compare(int64_t n, int64_t d, bool selects) {
    double *center = new_array(d, sizeof(double)), *scale = new_array(d, sizeof(double));
    double *weights = new_array(n, sizeof(double));
    for (int64_t j = 0; j < d; j++) center[j] = uniform(), scale[j] = uniform();
    for (int64_t i = 0; i < n; i++) weights[i] = selects ? uniform() : 1;
    fp_matrix X = {random_reals(n * d, 1), dtype, n, d, .selected = selects ? random_labels(n, n) : NULL};
    fp_moments_job job = {X, center, scale, selects ? weights : NULL, new_array(4 * d, sizeof(double))};
    CHECK(fp_column_moments(&job) == FP_OK);
    for (int64_t j = 0; j < d; j++) {
        double sum = 0, square = 0, least = INFINITY, greatest = -INFINITY;
        for (int64_t i = 0; i < n; i++) {
            double x = get(X.values, (selects ? X.selected[i] : i) * d + j), z = (x - center[j]) * scale[j];
            sum += weights[i] * z, square += weights[i] * z * z;
            least = fmin(least, x), greatest = fmax(greatest, x);
        }
        CHECK(fabs(job.out[j] - sum) < 1e-14 * (double)n &&
              fabs(job.out[d + j] - square) < 1e-14 * (double)n);
        CHECK(job.out[2 * d + j] == least && job.out[3 * d + j] == greatest);
    }
    free_arrays();
}

void test_column_moments(void) {
    for (int64_t d = 1; d < 40; d += 3) compare(d / 2 + 1, d, d % 2);
    compare(259, 257, true);
}
