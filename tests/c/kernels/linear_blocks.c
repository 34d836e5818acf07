// The solver's kernels on blocks of the Hessian.
#include "families.h"
#include "linear/algebra.h"
#include "linear/linear.h"

// Symmetric, filled on both sides, and positive definite since the diagonal dominates.
static fp_blocks random_blocks(int64_t count, int64_t order) {
    int64_t size = round_up(order, FP_PADDING);
    fp_blocks blocks = {
        .values = new_reals(count * size * size), .count = count, .order = order, .size = size};
    for (int64_t start = 0; start < count * size * size; start += size * size) {
        for (int64_t i = 0; i < order; i++) {
            for (int64_t j = i; j < order; j++) {
                double value = i == j ? 2 + uniform() : (2 * uniform() - 1) / (double)order;
                put(blocks.values, start + i * size + j, value);
                put(blocks.values, start + j * size + i, value);
            }
        }
    }
    return blocks;
}

static void compare_cholesky(int64_t order) {
    enum { COUNT = 2 };
    fp_blocks blocks = random_blocks(COUNT, order);
    int64_t size = blocks.size;
    const void *matrices = copy_reals(blocks.values, COUNT * size * size), *ridge = positive_reals(order);
    double least_pivots[COUNT], damping = 0.125;
    fp_cholesky_job factor = {
        .blocks = blocks, .ridge = ridge, .damping = damping, .least_pivots = least_pivots};
    fp_solve_job solve = {
        .factors = blocks, .vector = random_reals(order * COUNT, 1), .out = new_reals(order * COUNT)};
    CHECK(fp_cholesky(dtype, &factor) == FP_OK && fp_solve_blocks(dtype, &solve) == FP_OK);
    for (int64_t block = 0; block < COUNT; block++) {
        double least = 1;
        for (int64_t i = 0; i < order; i++) {
            int64_t row = (block * size + i) * size;
            double diagonal = get(matrices, row + i) + get(ridge, i), sum = 0;
            for (int64_t j = 0; j < order; j++)
                sum += (i == j ? diagonal * (1 + damping) : get(matrices, row + j)) *
                       get(solve.out, j * COUNT + block);
            CHECK(is_close(sum, get(solve.vector, i * COUNT + block), 64));
            least = fmin(least, pow(get(blocks.values, row + i), -2) / diagonal);
        }
        CHECK(is_close(least_pivots[block], least, 16));
    }
    free_arrays();
}

// At the optimum, a slope is minus the lasso times the sign of its coordinate, or within it at 0.
static void compare_descent(int64_t order) {
    fp_blocks hessian = random_blocks(1, order);
    void *at_zero = new_reals(hessian.size), *lasso = new_reals(hessian.size);
    for (int64_t i = 0; i < order; i++) put(at_zero, i, 2 * uniform() - 1), put(lasso, i, uniform() / 2);
    fp_descent_job job = {.hessian = hessian,
                          .lasso = lasso,
                          .n_sweeps = 25,
                          .point = new_reals(hessian.size),
                          .slope = copy_reals(at_zero, hessian.size)};
    CHECK(fp_coordinate_descent(dtype, &job) == FP_OK);
    for (int64_t i = 0; i < order; i++) {
        double slope = get(at_zero, i), x = get(job.point, i);
        for (int64_t j = 0; j < order; j++)
            slope += get(hessian.values, i * hessian.size + j) * get(job.point, j);
        CHECK(is_close(get(job.slope, i), slope, 64));
        CHECK(x == 0 ? fabs(slope) <= get(lasso, i) : is_close(slope, -copysign(get(lasso, i), x), 64));
    }
    free_arrays();
}

void test_linear_blocks(void) {
    for (int64_t order = 1; order < 70; order += 1 + order / 3) {
        compare_cholesky(order);
        compare_descent(order);
    }
    compare_cholesky(101); // three panels
}
