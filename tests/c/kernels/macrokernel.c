// Packing and the macro-kernel, for every storage type and layout, with and without the bfloat16 dot product.
#include "blas/macrokernel.h"

#include "families.h"
#include "runtime/features.h"

enum { BY_ROWS, BY_COLUMNS, WITH_GAPS, N_LAYOUTS };
enum { WIDEST_PANEL = 32 };

// Multiples of 1/4 below 8 in size, which every type holds, and whose products and sums are exact.
static fp_operand random_operand(int64_t rows, int64_t columns, fp_dtype stored, int layout, double *exact) {
    int64_t size = rows * columns * (layout == WITH_GAPS ? 2 : 1);
    fp_operand x = {.dtype = stored, .row_stride = size / rows, .column_stride = size / (rows * columns)};
    if (layout == BY_COLUMNS) x.row_stride = 1, x.column_stride = rows;
    void *values = new_reals(size);
    for (int64_t i = 0; i < rows * columns; i++) {
        exact[i] = floor(64 * uniform() - 32) / 4;
        put(values, i / columns * x.row_stride + i % columns * x.column_stride, exact[i]);
    }
    x.values = stored == dtype ? values : cast(values, FP_FLOAT32, stored, size);
    return x;
}

static void multiply(int64_t m, int64_t n, int64_t k, fp_operand a, fp_operand b, bool bfloat16, void *c,
                     int64_t c_stride, fp_update update) {
    void *packed = new_reals(k * round_up(n, WIDEST_PANEL));
    CHECK(fp_pack_b(dtype, &(fp_pack_job){k, n, b, bfloat16, packed}) == FP_OK);
    CHECK(fp_macrokernel(dtype, &(fp_macrokernel_job){m, n, k, a, packed, bfloat16, c, c_stride, update,
                                                      a.values, packed}) == FP_OK);
}

// The base-3 digits of `variant` are the layouts of A and B, their types, and the update.
static void compare(int64_t m, int64_t n, int64_t k, int variant, bool bfloat16) {
    fp_dtype types[] = {dtype, dtype == FP_FLOAT32 ? FP_BFLOAT16 : dtype,
                        dtype == FP_FLOAT32 ? FP_FLOAT16 : dtype};
    fp_update update = (fp_update)(variant / 81 % 3);
    double *a = new_array(m * k, sizeof(double)), *b = new_array(k * n, sizeof(double));
    // C has a row and a column more than the product, which must stay as they are.
    int64_t stride = n + 1;
    void *c = new_reals((m + 1) * stride);
    for (int64_t i = 0; i < (m + 1) * stride; i++) put(c, i, (double)i);
    multiply(m, n, k, random_operand(m, k, types[variant / 9 % 3], variant % 3, a),
             random_operand(k, n, types[variant / 27 % 3], variant / 3 % 3, b), bfloat16, c, stride, update);
    int64_t wrong = 0;
    for (int64_t at = 0; at < (m + 1) * stride; at++) {
        int64_t i = at / stride, j = at % stride;
        bool inside = i < m && j < n;
        double sum = inside && update == FP_OVERWRITE ? 0 : (double)at;
        for (int64_t p = 0; inside && p < k; p++) sum += a[i * k + p] * b[p * n + j];
        wrong += get(c, at) != sum;
    }
    CHECK(wrong == 0);
    free_arrays();
}

// Only the dot product rounds its operands: to nearest, in each half of a word and in each layout.
static void check_rounding(bool bfloat16) {
    bool rounds =
        bfloat16 && fp_get_features() >> FP_FEATURE_avx512_bf16 & 1 && fp_get_tier() == fp_tier_count() - 1;
    float x[] = {1 + 0x1p-8f + 0x1p-10f, 1 + 0x1p-9f, 1 + 0x1p-9f, 1 + 0x1p-8f + 0x1p-10f},
          identity[] = {1, 0, 0, 1};
    for (int variant = 0; variant < 4; variant++) {
        fp_operand inexact = {x, FP_FLOAT32, 1 + variant % 2, 2 - variant % 2},
                   exact = {identity, FP_FLOAT32, 2, 1};
        float c[4];
        multiply(2, 2, 2, variant < 2 ? inexact : exact, variant < 2 ? exact : inexact, bfloat16, c, 2,
                 FP_OVERWRITE);
        for (int i = 0; i < 4; i++) CHECK(c[i] == (!rounds ? x[i] : i % 3 ? 1 : 1 + 0x1p-7f));
    }
    free_arrays();
}

void test_macrokernel(void) {
    for (int bfloat16 = 0; bfloat16 <= (dtype == FP_FLOAT32); bfloat16++) {
        for (int variant = 0; variant < 243; variant++)
            compare(1 + variant % 26, 1 + variant * 7 % 67, 1 + variant % 37, variant, bfloat16);
        for (int variant = 0; variant < 243; variant += 40)
            compare(17, 33, 255 + variant / 40 % 2, variant, bfloat16);
        if (dtype == FP_FLOAT32) check_rounding(bfloat16);
    }
}
