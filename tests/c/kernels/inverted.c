#include "neighbors/inverted.h"

#include <string.h>

#include "families.h"

enum { ROWS = 400, QUERIES = 15, K = 3, LISTS = 7, WIDTH = 2 * FP_CODE_STRIP };
enum { WORDS = WIDTH / 8 + FP_CODE_TERMS, PLACES = ROWS + LISTS * FP_CODE_BLOCK };

static double product(const float *a, const float *b) {
    double sum = 0;
    for (int j = 0; j < WIDTH; j++) sum += (double)a[j] * b[j];
    return sum;
}

static double squared_distance(const float *a, const float *b) {
    return product(a, a) + product(b, b) - 2 * product(a, b);
}

// The transform and the axes leave the rows as they are, so they are their own points.
static fp_points random_points(int64_t n) {
    float *values = random_reals(n * WIDTH, 1), *norms = new_reals(n);
    for (int64_t i = 0; i < n; i++) norms[i] = (float)sqrt(product(values + i * WIDTH, values + i * WIDTH));
    return (fp_points){values, norms, n, WIDTH, 0x1p-23f, false};
}

static int32_t *assign(fp_points rows, const float *centroids, const float *squares) {
    float *transposed = new_reals(WIDTH * LISTS);
    for (int i = 0; i < WIDTH * LISTS; i++) transposed[i] = centroids[i % LISTS * WIDTH + i / LISTS];
    int32_t *labels = new_array(ROWS, sizeof *labels);
    CHECK(fp_assign_points(&(fp_assign_job){rows, transposed, squares, LISTS, labels}) == FP_OK);
    for (int i = 0; i < ROWS * LISTS; i++) {
        const float *row = rows.values + i / LISTS * WIDTH;
        CHECK(squared_distance(row, centroids + labels[i / LISTS] * WIDTH) <=
              squared_distance(row, centroids + i % LISTS * WIDTH) + 1e-4);
    }
    return labels;
}

// The first rows are the centroids. `places` gets each row's place.
static fp_lists build(fp_points rows, int32_t **labels, int32_t *places) {
    float *squares = new_reals(LISTS), *radii = new_reals(LISTS), *row_radii = new_reals(ROWS);
    for (int l = 0; l < LISTS; l++) squares[l] = rows.norms[l] * rows.norms[l];
    *labels = assign(rows, rows.values, squares);
    uint32_t *records = new_array(ROWS * WORDS, 4), *blocks = new_array(PLACES * WORDS, 4);
    CHECK(fp_encode_points(&(fp_encode_job){rows, rows.values, *labels, false, records, row_radii}) == FP_OK);
    int32_t *order = new_array(PLACES, sizeof *order), *starts = new_array(LISTS + 1, sizeof *starts), at = 0;
    for (int l = 0; l < LISTS; starts[++l] = at / FP_CODE_BLOCK) {
        for (int row = 0; row < ROWS; row++) {
            if ((*labels)[row] != l) continue;
            for (int word = 0; word < WORDS; word++)
                blocks[(at / FP_CODE_BLOCK * WORDS + word) * FP_CODE_BLOCK + at % FP_CODE_BLOCK] =
                    records[row * WORDS + word];
            radii[l] = fmaxf(radii[l], row_radii[row]);
            places[row] = at, order[at++] = row;
        }
        while (at % FP_CODE_BLOCK) order[at++] = -1;
    }
    return (fp_lists){blocks, order, starts, squares, radii, LISTS};
}

static fp_rows rows_of(fp_points points) {
    return (fp_rows){
        .matrix = {.values = points.values, .dtype = FP_FLOAT32, .n_rows = points.n, .n_columns = WIDTH}};
}

static fp_inverted_job job_for(fp_points rows, fp_points queries, fp_lists lists) {
    fp_search search = {.rows = rows_of(rows), .queries = rows_of(queries), .transform = {.scale = 1}};
    fp_inverted_job job = {.nearest = {.search = search, .k = K},
                           .lists = lists,
                           .queries = queries,
                           .products = new_reals(QUERIES * LISTS),
                           .workspace = new_array(fp_inverted_workspace_bytes(QUERIES, K, LISTS, WIDTH), 1)};
    for (int i = 0; i < QUERIES * LISTS; i++)
        job.products[i] = (float)product(queries.values + i / LISTS * WIDTH, rows.values + i % LISTS * WIDTH);
    return job;
}

// With these terms a bound is the integer product. The first row and query give the largest that there is.
static void check_code_products(int count) {
    enum { BLOCKS = 3, STRIDE = (BLOCKS + 1) * FP_CODE_BLOCK };
    uint32_t *blocks = new_array(BLOCKS * FP_CODE_BLOCK * WORDS, 4);
    int8_t *bytes = new_array(count * WIDTH, 1);
    float *bounds = new_reals(count * STRIDE), terms[FP_CODE_TERMS] = {[FP_CODE_STEP] = 1};
    for (uint32_t i = 0; i < BLOCKS * FP_CODE_BLOCK * WORDS; i++) {
        uint32_t word = i / FP_CODE_BLOCK % WORDS;
        blocks[i] = i % FP_CODE_BLOCK ? i * 2654435761u : UINT32_MAX;
        if (word >= WIDTH / 8) memcpy(blocks + i, terms + word - WIDTH / 8, 4);
    }
    fp_list_terms queries[FP_CODE_QUERIES];
    for (int i = 0; i < count * WIDTH; i++) bytes[i] = (int8_t)(i < WIDTH ? -127 : i * 37 % 255 - 127);
    for (int i = 0; i < count; i++) queries[i] = (fp_list_terms){bytes + i * WIDTH, .factor = 1};
    CHECK(fp_bound_codes(&(fp_codes_job){blocks, blocks, BLOCKS, WIDTH, queries, count, bounds, STRIDE,
                                         false}) == FP_OK);
    for (int i = 0; i < count; i++)
        for (int row = 0; row < BLOCKS * FP_CODE_BLOCK; row++) {
            int sum = 0;
            for (int j = 0; j < WIDTH; j++) {
                uint32_t word =
                    blocks[(row / FP_CODE_BLOCK * WORDS + j / 8) * FP_CODE_BLOCK + row % FP_CODE_BLOCK];
                sum += bytes[i * WIDTH + j] * (int)(word >> (j % 4 * 8 + j % 8 / 4 * 4) & 15);
            }
            CHECK(bounds[i * STRIDE + row] == (float)sum);
        }
}

void test_inverted_file(void) {
    if (dtype != FP_FLOAT32) return;
    for (int count = 1; count <= FP_CODE_QUERIES; count++) check_code_products(count);
    fp_points rows = random_points(ROWS), queries = random_points(QUERIES);
    int32_t *labels, places[ROWS], found_places[QUERIES * K], found_lists[QUERIES * K];
    fp_lists lists = build(rows, &labels, places);

    double rdists[QUERIES * K];
    int64_t ids[QUERIES * K];
    _Atomic int64_t work[2] = {0, 0};
    fp_inverted_job job = job_for(rows, queries, lists);
    job.nearest.rdists = rdists, job.nearest.ids = ids, job.work = work;
    CHECK(fp_inverted_nearest(&job) == FP_OK);
    CHECK(work[0] >= QUERIES * ROWS && work[1] < QUERIES * ROWS / 2);
    for (int i = 0; i < QUERIES * K; i++) {
        const float *query = queries.values + i / K * WIDTH;
        double rdist = squared_distance(query, rows.values + ids[i] * WIDTH);
        int nearer = 0;
        for (int row = 0; row < ROWS; row++)
            nearer += squared_distance(query, rows.values + row * WIDTH) < rdist;
        CHECK(nearer == i % K && fabs(rdists[i] - rdist) <= 1e-12 * rdist);
        found_places[i] = places[ids[i]], found_lists[i] = labels[ids[i]];
    }

    float terms[QUERIES * K][FP_PAIR_TERMS];
    fp_pairs_job pairs = {job_for(rows, queries, lists), found_places, found_lists, terms[0]};
    CHECK(fp_inspect_pairs(&pairs) == FP_OK);
    for (int i = 0; i < QUERIES * K; i++) {
        double score = squared_distance(queries.values + i / K * WIDTH, rows.values + found_lists[i] * WIDTH);
        double baseline = 0, last = -1;
        for (int rank = 0; rank < 4; rank++, baseline += last / 4) {
            double least = INFINITY;
            for (int l = 0; l < LISTS; l++) {
                double other = squared_distance(queries.values + i / K * WIDTH, rows.values + l * WIDTH);
                if (other > last) least = fmin(least, other);
            }
            last = least;
            CHECK(rank || fabs(terms[i][FP_PAIR_NEAREST] - least) < 1e-4);
        }
        CHECK(fabs(baseline * (1 + terms[i][FP_PAIR_GAP]) - score) < 1e-4);
        CHECK(fabs(terms[i][FP_PAIR_ESTIMATE] - rdists[i]) <= terms[i][FP_PAIR_ERROR] + 1e-4);
    }
    free_arrays();
}
