// The kernels that build an index.
#include "families.h"
#include "neighbors/neighbors.h"

static float *random_floats(int64_t count) {
    float *values = new_array(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = (float)(2 * uniform() - 1);
    return values;
}

static double dot(const void *a, int64_t i, const void *b, int64_t j, int64_t d) {
    double sum = 0;
    for (int64_t l = 0; l < d; l++) sum += get(a, i * d + l) * get(b, j * d + l);
    return sum;
}

static void compare_lengths(int64_t d) {
    enum { ROWS = 4 };
    void *x = random_reals(ROWS * d, 1), *scaled = new_reals(ROWS * d);
    // The squares of rows 1 and 2 are out of the float type's range.
    double far = dtype == FP_FLOAT32 ? 0x1p80 : 0x1p600, scales[ROWS] = {1, far, 1 / far, 0};
    for (int64_t i = 0; i < ROWS * d; i++) put(scaled, i, get(x, i) * scales[i / d]);
    fp_length lengths[ROWS];
    fp_rows rows = {.matrix = {.values = scaled, .dtype = dtype, .n_rows = ROWS, .n_columns = d},
                    .metric = FP_COSINE,
                    .lengths = lengths};
    CHECK(fp_measure_lengths(&rows) == FP_OK);
    for (int i = 0; i < ROWS; i++) {
        double expected = sqrt(dot(x, i, x, i, d)) * (scales[i] * lengths[i].shrink);
        CHECK(fabs(shrunk_norm(lengths[i]) - expected) <= 1e-14 * expected);
    }
    free_arrays();
}

// Gram-Schmidt leaves each axis orthogonal to the rows before it, and on the side of its own row.
static void compare_orthonormal(int64_t d) {
    int64_t n = min_i64(d, 6), zero_row = 2;
    void *x = random_reals(n * d, 1);
    for (int64_t j = 0; n > zero_row && j < d; j++) put(x, zero_row * d + j, 0);
    void *axes = copy_reals(x, n * d);
    CHECK(fp_orthonormalize(dtype, &(fp_orthonormal_job){.axes = axes, .n_axes = n, .d = d}) == FP_OK);
    for (int64_t i = 0; i < n; i++) {
        CHECK(is_close(dot(axes, i, axes, i, d), i != zero_row, 16));
        CHECK(i == zero_row || dot(axes, i, x, i, d) > 0);
        for (int64_t j = 0; j < i; j++)
            CHECK(is_close(dot(axes, i, axes, j, d), 0, 16) && is_close(dot(axes, i, x, j, d), 0, 64));
    }
    free_arrays();
}

// Coordinate `widest` spreads so much more than the others that every split is on it. So the leaves are in
// its order, except where a side was widened to an eighth of its range.
static void compare_partition(int32_t n, int64_t n_coords) {
    enum { LEAF = 32 };
    int64_t widest = n_coords * 2 / 3, n_leaves = 1, out_of_order = 0;
    float *coords = random_floats(n * n_coords), highest_before = -INFINITY, highest = -INFINITY;
    int32_t *order = new_array(n, sizeof *order);
    uint8_t *cuts = new_array(n, 1), *seen = new_array(n, 1);
    for (int32_t i = 0; i < n; i++) order[i] = i, coords[i * n_coords + widest] *= 1e5f;
    cuts[0] = 1;
    fp_partition_job job = {.coords = coords,
                            .n_coords = n_coords,
                            .leaf_size = LEAF,
                            .range_starts = (int32_t[]){0, n},
                            .n_ranges = 1,
                            .order = order,
                            .spare = new_array(n, sizeof *order),
                            .cuts = cuts};
    CHECK(fp_partition(&job) == FP_OK);
    for (int32_t i = 0, start = 0; i < n; i++) {
        if (i && cuts[i]) start = i, highest_before = highest, highest = -INFINITY, n_leaves++;
        float value = coords[order[i] * n_coords + widest];
        highest = fmaxf(highest, value);
        out_of_order += value < highest_before;
        CHECK(!seen[order[i]]++ && i - start < LEAF);
    }
    CHECK(out_of_order <= n / 100 && n_leaves <= 1 + 2 * n / LEAF);
    free_arrays();
}

static void compare_packing(int64_t n_coords, bool of_boxes) {
    enum { ITEMS = 23, GROUPS = 3 };
    static const int32_t starts[GROUPS + 1] = {0, 1, 17, ITEMS};
    int32_t order[ITEMS];
    for (int i = 0; i < ITEMS; i++) order[i] = of_boxes ? i : i * 5 % ITEMS;
    int64_t width = of_boxes ? 2 * n_coords : n_coords;
    fp_pack_job job = {.items = random_floats(ITEMS * width),
                       .order = of_boxes ? NULL : order,
                       .starts = starts,
                       .n_groups = GROUPS,
                       .width = width,
                       .n_coords = n_coords,
                       .boxes = new_array(GROUPS * 2 * n_coords, sizeof(float)),
                       .packed = new_array(ITEMS * width, sizeof(float))};
    CHECK(fp_pack_groups(&job) == FP_OK);
    for (int group = 0; group < GROUPS; group++) {
        int64_t start = starts[group], count = starts[group + 1] - start;
        const float *box = job.boxes + group * 2 * n_coords;
        for (int64_t j = 0; j < width; j++) {
            float low = INFINITY, high = -INFINITY;
            for (int64_t i = 0; i < count; i++) {
                float value = job.items[order[start + i] * width + j];
                low = fminf(low, value), high = fmaxf(high, value);
                CHECK(job.packed[start * width + j * count + i] == value);
            }
            if (j < n_coords) CHECK(box[j] == low);
            if (j >= width - n_coords) CHECK(box[n_coords + j % n_coords] == high);
        }
    }
    free_arrays();
}

// Row i is a copy of row i % DISTINCT.
static void compare_equal_rows(int64_t d) {
    enum { DISTINCT = 5, COPIES = 3, N = DISTINCT * COPIES };
    void *x = random_reals(N * d, 1);
    for (int64_t i = DISTINCT * d; i < N * d; i++) put(x, i, get(x, i - DISTINCT * d));
    int32_t slots[2 * N] = {0}, numbers[N], members[N];
    fp_rows rows = {.matrix = {.values = x, .dtype = dtype, .n_rows = N, .n_columns = d},
                    .metric = FP_EUCLIDEAN};
    CHECK(fp_group_equal_rows(&(fp_equal_rows_job){rows, slots, numbers, members}) == FP_OK);
    for (int i = 0; i < N; i++)
        CHECK(numbers[i] == i % DISTINCT && members[i] == i / COPIES + i % COPIES * DISTINCT);
    free_arrays();
}

void test_neighbors_building(void) {
    for (int64_t d = 1; d <= 70; d++) {
        compare_equal_rows(d);
        compare_lengths(d);
        compare_orthonormal(d);
    }
    if (dtype != FP_FLOAT32) return; // The other kernels have no other type.
    for (int64_t n_coords = 1; n_coords <= FP_MAX_COORDS; n_coords++) {
        compare_partition(300, n_coords);
        compare_packing(n_coords, false);
        compare_packing(n_coords, true);
    }
    compare_partition(5000, 3); // shared out among the threads
}
