#include "ops/elementwise.h"
#include "families.h"

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double log_sigmoid(double x) { return -log1p(exp(-x)); }
static double logit(double p) { return log(p) - log1p(-p); }

static void compare(fp_function function, double (*reference)(double), double middle, double radius) {
    for (int64_t size = 1; size <= 70; size++) {
        void *x = random_reals(size, radius), *out = new_reals(size + 1);
        for (int64_t i = 0; i < size; i++) put(x, i, middle + get(x, i));
        fp_elementwise_job job = {.function = function, .x = x, .out = out, .size = size};
        CHECK(fp_elementwise(dtype, &job) == FP_OK && get(out, size) == 0);
        for (int64_t i = 0; i < size; i++) CHECK(is_close(get(out, i), reference(get(x, i)), 16));
        free_arrays();
    }
}

void test_elementwise(void) {
    compare(FP_SIGMOID, sigmoid, 0, 30);
    compare(FP_LOG_SIGMOID, log_sigmoid, 0, 30);
    compare(FP_LOGIT, logit, 0.5, 0.499);
    compare(FP_EXP, exp, 0, 80);
    compare(FP_LOG, log, 100, 99.9);
    compare(FP_LOG1P, log1p, 0, 0.999);
}
