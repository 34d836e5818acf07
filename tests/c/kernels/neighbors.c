#include "neighbors/neighbors.h"
#include "families.h"

enum { ROWS = 2 * FP_SCAN_LEAF + 9, LEAVES = 3, QUERIES = 37, K = 4, PADDING = 32 };

static double squared_distance(const fp_search *search, int64_t query, int64_t row) {
    double sum = 0;
    for (int64_t j = 0, d = search->rows.matrix.n_columns; j < d; j++) {
        double difference =
            get(search->queries.matrix.values, query * d + j) - get(search->rows.matrix.values, row * d + j);
        sum += difference * difference;
    }
    return sum;
}

static fp_sketch sketch_of(fp_rows rows, fp_transform transform, bool for_queries) {
    size_t quantized_bytes = transform.quantized_widths[FP_WHOLE] + sizeof(fp_quantized_terms);
    fp_sketch sketch = {.norms = new_array(rows.matrix.n_rows, sizeof(float))};
    if (transform.n_coords) sketch.coords = new_array(rows.matrix.n_rows * transform.n_coords, sizeof(float));
    if (transform.quantized_widths[FP_WHOLE])
        sketch.quantized[FP_WHOLE] = new_array(rows.matrix.n_rows + PADDING, quantized_bytes);
    fp_sketch_job job = {.rows = rows, .transform = transform, .sketch = sketch, .for_queries = for_queries};
    CHECK(fp_sketch_rows(&job) == FP_OK);
    return sketch;
}

// Leaves in the order of the rows, and so without boxes.
static fp_search random_search(int64_t d, bool with_quantized) {
    static const int32_t starts[] = {0, FP_SCAN_LEAF, 2 * FP_SCAN_LEAF, ROWS};
    int32_t *order = new_array(ROWS, sizeof *order);
    for (int row = 0; row < ROWS; row++) order[row] = row;
    fp_search search = {.rows = {.matrix = {.values = random_reals(ROWS * d, 1),
                                            .dtype = dtype,
                                            .n_rows = ROWS,
                                            .n_columns = d}},
                        .queries = {.matrix = {.values = random_reals(QUERIES * d, 1),
                                               .dtype = dtype,
                                               .n_rows = QUERIES,
                                               .n_columns = d}},
                        .transform = {.centre = new_array(d, sizeof(double)), .scale = 1},
                        .leaves = {.order = order, .starts = starts, .count = LEAVES},
                        .batch = 32,
                        .n_parts = 1};
    if (with_quantized) {
        search.transform.quantized_widths[FP_WHOLE] = round_up(d, 16);
        search.leaves.quantized[FP_WHOLE] =
            sketch_of(search.rows, search.transform, false).quantized[FP_WHOLE];
        search.query_sketch = sketch_of(search.queries, search.transform, true);
    }
    return search;
}

static fp_status brute_force_nearest(const fp_nearest_job *job) {
    return fp_brute_force_nearest(job->search.queries.matrix.dtype, job);
}

static void compare_nearest(fp_status (*find)(const fp_nearest_job *), fp_search search) {
    double rdists[QUERIES * K];
    int64_t ids[QUERIES * K];
    _Atomic int64_t visited = 0;
    fp_nearest_job job = {.search = search, .k = K, .rdists = rdists, .ids = ids, .groups_visited = &visited};
    CHECK(find(&job) == FP_OK);
    for (int i = 0; i < QUERIES * K; i++) {
        double rdist = squared_distance(&search, i / K, ids[i]);
        int nearer = 0;
        for (int row = 0; row < ROWS; row++) nearer += squared_distance(&search, i / K, row) < rdist;
        CHECK(nearer == i % K && fabs(rdists[i] - rdist) <= 1e-13 * rdist);
    }
    free_arrays();
}

// Rows of bytes under a mask, by inner product. Small integers make every product exact.
static void compare_allowed_products(fp_status (*find)(const fp_nearest_job *), int64_t d) {
    fp_search search = random_search(d, false);
    int8_t *x = new_array(ROWS * d, 1);
    float *q = new_array(QUERIES * d, sizeof *q);
    uint8_t *allowed = new_array(ROWS, 1);
    for (int i = 0; i < ROWS * d; i++) x[i] = (int8_t)(100 * get(search.rows.matrix.values, i));
    for (int i = 0; i < QUERIES * d; i++) q[i] = (float)(int)(100 * get(search.queries.matrix.values, i));
    for (int row = 0; row < ROWS; row++) allowed[row] = row % 3 == 0 && row / 50 != 2;
    search.rows.matrix.values = x, search.rows.matrix.dtype = FP_INT8;
    search.queries.matrix.values = q, search.queries.matrix.dtype = FP_FLOAT32;
    search.rows.metric = search.queries.metric = FP_INNER_PRODUCT;
    search.rows.lengths = new_array(ROWS, sizeof(fp_length));
    search.queries.lengths = new_array(QUERIES, sizeof(fp_length));
    CHECK(fp_measure_lengths(&search.rows) == FP_OK && fp_measure_lengths(&search.queries) == FP_OK);
    double squares[LEAVES] = {0}, rdists[QUERIES * K];
    for (int row = 0; row < ROWS; row++)
        squares[row / FP_SCAN_LEAF] =
            fmax(squares[row / FP_SCAN_LEAF], squared_norm(search.rows.lengths[row]));
    search.leaves.largest_squares = squares, search.allowed = allowed;
    int64_t ids[QUERIES * K];
    CHECK(find(&(fp_nearest_job){.search = search, .k = K, .rdists = rdists, .ids = ids}) == FP_OK);
    for (int i = 0; i < QUERIES * K; i++) {
        int before = 0;
        for (int row = 0; row < ROWS; row++) {
            double rdist = 0;
            for (int64_t j = 0; j < d; j++) rdist -= q[i / K * d + j] * x[row * d + j];
            before += allowed[row] && (rdist < rdists[i] || (rdist == rdists[i] && row < ids[i]));
            if (row == ids[i]) CHECK(allowed[row] && rdist == rdists[i]);
        }
        CHECK(before == i % K);
    }
    free_arrays();
}

// A root over leaves that hold the rows in their own order. The transform leaves the rows where they are, so
// they are their own projected coordinates.
static fp_status tree_nearest(const fp_nearest_job *shared) {
    enum { TREE_LEAVES = ROWS / FP_TREE_LEAF + 1 };
    fp_nearest_job job = *shared;
    fp_search *search = &job.search;
    int64_t d = search->transform.n_coords = search->rows.matrix.n_columns;
    int32_t starts[TREE_LEAVES + 1], children[] = {0, TREE_LEAVES};
    for (int leaf = 0; leaf <= TREE_LEAVES; leaf++)
        starts[leaf] = (int32_t)min_i64(leaf * FP_TREE_LEAF, ROWS);
    search->leaves.starts = starts;
    search->leaves.count = TREE_LEAVES;
    search->query_sketch = sketch_of(search->queries, search->transform, true);
    fp_pack_job leaves = {.items = sketch_of(search->rows, search->transform, false).coords,
                          .starts = starts,
                          .n_groups = TREE_LEAVES,
                          .width = d,
                          .n_coords = d,
                          .boxes = new_array(TREE_LEAVES * 2 * d, sizeof(float)),
                          .packed = new_array(ROWS * d + FP_TREE_LEAF, sizeof(float))};
    fp_pack_job root = {.items = leaves.boxes,
                        .starts = children,
                        .n_groups = 1,
                        .width = 2 * d,
                        .n_coords = d,
                        .boxes = new_array(2 * d, sizeof(float)),
                        .packed = new_array(TREE_LEAVES * 2 * d + FP_TREE_FAN, sizeof(float))};
    TRY(fp_pack_groups(&leaves));
    TRY(fp_pack_groups(&root));
    job.tree = (fp_kdtree){
        .points = leaves.packed, .boxes = root.packed, .first_child = children, .root = TREE_LEAVES};
    return fp_tree_nearest(&job);
}

// Each leaf is a class.
static void compare_soft_sums(fp_status (*kernel)(fp_dtype, const fp_soft_job *), fp_search search) {
    double log_sums[QUERIES * LEAVES], shifts[QUERIES];
    int32_t labels[ROWS];
    for (int row = 0; row < ROWS; row++) labels[row] = row / FP_SCAN_LEAF;
    fp_soft_job job = {.search = search,
                       .labels = labels,
                       .class_sizes = (int64_t[]){FP_SCAN_LEAF, FP_SCAN_LEAF, ROWS - 2 * FP_SCAN_LEAF},
                       .n_classes = LEAVES,
                       .first_own = ROWS,
                       .bandwidth = 1,
                       .log_sums = log_sums,
                       .shifts = shifts};
    CHECK(kernel(dtype, &job) == FP_OK);
    for (int i = 0; i < QUERIES * LEAVES; i++) {
        double sum = 0;
        for (int row = search.leaves.starts[i % LEAVES]; row < search.leaves.starts[i % LEAVES + 1]; row++)
            sum += exp(-squared_distance(&search, i / LEAVES, row));
        double tolerance = (dtype == FP_FLOAT32 ? 1e-4 : 1e-9) * (1 + fabs(log(sum)));
        CHECK(fabs(log_sums[i] - shifts[i / LEAVES] - log(sum)) <= tolerance);
    }
    free_arrays();
}

void test_neighbors(void) {
    for (int64_t d = 3; d < 40; d += 17) {
        compare_nearest(brute_force_nearest, random_search(d, false));
        compare_nearest(fp_batched_nearest, random_search(d, false));
        compare_nearest(fp_batched_nearest, random_search(d, true));
        compare_allowed_products(brute_force_nearest, d);
        compare_allowed_products(fp_batched_nearest, d);
        compare_soft_sums(fp_soft_sums, random_search(d, false));
        compare_soft_sums(fp_brute_force_soft_sums, random_search(d, false));
        if (d <= FP_MAX_COORDS) compare_nearest(tree_nearest, random_search(d, false));
    }
}
