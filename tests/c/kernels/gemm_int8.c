#include "blas/gemm_int8.h"

#include <string.h>

#include "families.h"
#include "runtime/features.h"

enum { A_ROWS = 40 + FP_INT8_MAX_TILE_ROWS };

static void *new_aligned(int64_t bytes) {
    return (void *)round_up((intptr_t)new_array(bytes + CACHE_LINE, 1), CACHE_LINE);
}

// Rows at the limits of gemm_int8.h: all alike (the largest sums), a few extreme bytes, or random.
static void fill_row(uint8_t *row, int64_t k, int limit, int64_t number) {
    int sign = number % 2 ? 1 : -1, even = FP_INT8_HALF_NORM / 8; // a half segment has 8^2 columns
    for (int64_t j = 0; j < k; j++) {
        int value = number % 3 == 0   ? even
                    : number % 3 == 1 ? (j % FP_INT8_SEGMENT < 4) * limit
                                      : (int)((2 * uniform() - 1) * even);
        row[j] = (uint8_t)(FP_INT8_ZERO_POINT + sign * value);
    }
}

static void check_product(int n, int64_t m, int64_t k, int row_gap, uint32_t allowed, double density) {
    int64_t stride = k + (int64_t)sizeof(fp_int8_row_terms) + 4;
    uint8_t *a = new_array(A_ROWS * stride, 1), *b[32], rows[A_ROWS];
    for (int i = 0; i < A_ROWS; i++) {
        fill_row(a + i * stride, k, 127, i);
        *(fp_int8_row_terms *)(a + i * stride + k) =
            (fp_int8_row_terms){.scale = 2, .u = i, .v = 3, .bias = -i};
    }
    for (int j = 0; j < n; j++) fill_row(b[j] = new_array(k, 1), k, FP_INT8_B_LIMIT, j);
    int64_t panel_bytes = fp_int8_panel_bytes(n, k);
    uint8_t *panel = memset(new_aligned(panel_bytes + 1), 77, (size_t)panel_bytes + 1);
    CHECK(fp_pack_int8(&(fp_pack_int8_job){(const uint8_t *const *)b, k, panel}) == FP_OK);
    CHECK(panel[panel_bytes] == 77);

    uint32_t wanted[A_ROWS] = {0};
    uint32_t passed[A_ROWS];
    float *terms = new_array(FP_INT8_N_TERMS * n, sizeof(float)), *thresholds = terms + FP_INT8_THRESHOLD * n;
    for (int j = 0; j < n; j++)
        terms[FP_INT8_SCALE * n + j] = 0.5f, terms[FP_INT8_U * n + j] = 5, terms[FP_INT8_V * n + j] = j;
    fp_gemm_int8_job job = {
        m, k, a, stride, rows, passed, .panel = panel, .b_terms = terms, .is_streamed = m > 16};
    for (int i = 0; i < m; i++) {
        rows[i] = (uint8_t)(i * row_gap);
        for (int j = 0; j < n; j++) wanted[i] |= (uint32_t)(uniform() < density) << j & allowed;
        job.any_wanted |= wanted[i];
        job.n_wanted += __builtin_popcount(wanted[i]);
    }
    // All terms are small integers, so an entry is exact if it passes its own value and fails the next.
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < n; j++) {
            int32_t dot = 0;
            for (int64_t p = 0; p < k; p++)
                dot += (a[rows[i] * stride + p] - FP_INT8_ZERO_POINT) * (b[j][p] - FP_INT8_ZERO_POINT);
            thresholds[j] = (float)(dot + 4 * rows[i] + 3 * j);
        }
        memcpy(passed, wanted, sizeof passed);
        CHECK(fp_gemm_int8(&job) == FP_OK && passed[i] == wanted[i]);
        for (int j = 0; j < n; j++) thresholds[j]++;
        CHECK(fp_gemm_int8(&job) == FP_OK && passed[i] == 0);
    }
    free_arrays();
}

void test_gemm_int8(void) {
    if (dtype != FP_FLOAT32) return;
    const char *tier = fp_tier_name(fp_get_tier());
    int n = !strcmp(tier, "avx512") ? 32 : !strcmp(tier, "avx2") ? 16 : 8;
    const uint32_t low = (1u << n / 2) - 1, halves[] = {~0u, low, ~low};
    const int64_t ms[] = {1, 8, 11}, ks[] = {16, 80, 128, 144, 400};
    for (int with_features = 0; with_features < 2; with_features++) {
        fp_set_features(with_features ? fp_cpu_features() : 0);
        for (int i = 0; i < 3 * 5 * 3; i++) {
            check_product(n, ms[i % 3], ks[i / 3 % 5], 1 + i % 2, halves[i / 15], 1);
            check_product(n, ms[i % 3], ks[i / 3 % 5], 1 + i % 2, halves[i / 15], 1.0 / n);
        }
        for (int i = 0; i < 5; i++) check_product(n, 32 + i, ks[i], 1, 1u << i | 1u << (n - 1), 0.7);
    }
}
