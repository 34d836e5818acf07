#include "ops/top_k.h"
#include "families.h"

static void compare(int64_t rows, int64_t width, int64_t k) {
    void *scores = random_reals(rows * width, (double)width), *values = new_reals(rows * k);
    int64_t *indices = new_array(rows * k, sizeof *indices);
    for (int64_t i = 0; i < rows * width; i++) put(scores, i, round(get(scores, i))); // for ties
    fp_top_k_job job = {
        .scores = scores, .rows = rows, .width = width, .k = k, .values = values, .indices = indices};
    CHECK(fp_top_k(dtype, &job) == FP_OK);
    for (int64_t i = 0; i < rows * k; i++) {
        int64_t first = i / k * width, ahead = 0;
        double value = get(scores, first + indices[i]);
        for (int64_t j = 0; j < width; j++)
            ahead += get(scores, first + j) > value || (get(scores, first + j) == value && j < indices[i]);
        CHECK(ahead == i % k && get(values, i) == value);
    }
    free_arrays();
}

void test_top_k(void) {
    for (int64_t width = 1; width <= 70; width++) compare(19, width, 1 + width / 8);
    compare(3, 2000, 5);
    compare(1, 400, 300);
}
