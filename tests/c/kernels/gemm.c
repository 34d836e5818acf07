// GEMM, over every way in which a shape can fall into tiles, strips and packed blocks.
#include "families.h"

// The layout of `gemm_args` is the same in every variant, so one declaration serves them all.
#define FP_BITS 32
#include "blas/gemm.h"

typedef void multiply_variant(const gemm_args *);
multiply_variant FP_EACH_TIER(FP_F32_, fp_gemm_direct) FP_EACH_TIER(FP_F64_, fp_gemm_direct) list_end;

static void multiply_on_active_tier(const gemm_args *p) {
    static multiply_variant *const f32[] = {FP_EACH_TIER(FP_F32_, fp_gemm_direct)};
    static multiply_variant *const f64[] = {FP_EACH_TIER(FP_F64_, fp_gemm_direct)};
    (dtype == FP_FLOAT32 ? f32 : f64)[fp_get_tier()](p);
}

// Two of the largest tiles and a remainder: a tile is up to 12 x 32.
enum { MOST_ROWS = 25, MOST_COLUMNS = 66 };
enum { TRANSPOSED = 1, STRIDED = 2, ACCUMULATE = 4, LAYOUTS = 8 };

// Small integers, whose products and sums are exact in any order.
static void *integer_reals(const int64_t *values, int64_t count) {
    void *reals = new_reals(count);
    for (int64_t i = 0; i < count; i++) put(reals, i, (double)values[i]);
    return reals;
}

static void compare(int64_t m, int64_t n, int64_t k, int layout) {
    int64_t gap = layout & STRIDED ? 3 : 0, a_stride = 1 + gap / 2;
    gemm_args p = {.m = m,
                   .n = n,
                   .k = k,
                   .a_row_stride = layout & TRANSPOSED ? a_stride : k * a_stride + gap,
                   .a_column_stride = layout & TRANSPOSED ? m * a_stride + gap : a_stride,
                   .b_row_stride = n + gap,
                   .c_row_stride = n + 2 * gap,
                   .accumulate = layout & ACCUMULATE};
    // C has a row more than the product, which must stay as it is, and so must the gaps between its rows.
    int64_t a_size = (m * a_stride + gap) * (k * a_stride + gap), b_size = k * p.b_row_stride,
            c_size = (m + 1) * p.c_row_stride;
    int64_t *a = random_labels(a_size, 50), *b = random_labels(b_size, 50), *c = random_labels(c_size, 50);
    p.a = integer_reals(a, a_size), p.b = integer_reals(b, b_size), p.c = integer_reals(c, c_size);
    multiply_on_active_tier(&p);
    for (int64_t i = 0; i < m; i++) {
        for (int64_t j = 0; j < n; j++) {
            int64_t sum = p.accumulate ? c[i * p.c_row_stride + j] : 0;
            for (int64_t l = 0; l < k; l++)
                sum += a[i * p.a_row_stride + l * p.a_column_stride] * b[l * p.b_row_stride + j];
            c[i * p.c_row_stride + j] = sum;
        }
    }
    CHECK(memcmp(p.c, integer_reals(c, c_size), (size_t)(c_size * dtype_bytes(dtype))) == 0);
    free_arrays();
}

// An entry has the same bits in a large product as on its own.
static void compare_with_single_entries(int64_t m, int64_t n, int64_t k) {
    char *a = random_reals(m * k, 1), *b = random_reals(k * n, 1);
    void *c = new_reals(m * n), *entry = new_reals(1);
    multiply_on_active_tier(&(gemm_args){m, n, k, (void *)a, k, 1, (void *)b, n, c, n, .accumulate = false});
    for (int64_t i = 0; i < m * n; i += 7) {
        void *row = a + i / n * k * dtype_bytes(dtype), *column = b + i % n * dtype_bytes(dtype);
        multiply_on_active_tier(&(gemm_args){1, 1, k, row, k, 1, column, n, entry, 1, .accumulate = false});
        CHECK(get(entry, 0) == get(c, i));
    }
    free_arrays();
}

// Stored as `stored`, by rows or transposed, and perhaps with gaps. `exact` gets the same values by rows.
static fp_operand random_operand(int64_t rows, int64_t columns, fp_dtype stored, int layout, void *exact) {
    int64_t inner = layout & STRIDED ? 2 : 1, outer = inner * (layout & TRANSPOSED ? rows : columns);
    void *values = new_array(rows * columns * inner, (size_t)dtype_bytes(stored));
    fp_operand x = {values, stored, layout & TRANSPOSED ? inner : outer, layout & TRANSPOSED ? outer : inner};
    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t at = i / columns * x.row_stride + i % columns * x.column_stride;
        float value = (float)uniform();
        put(exact, i, value);
        if (stored == FP_FLOAT32)
            ((float *)values)[at] = value;
        else
            ((double *)values)[at] = value;
    }
    return x;
}

// The pooled GEMM gives the bits of the direct one. The base-4 digits of `variant` are the layout of A, that
// of B, and which of them is stored in the other float type.
static void compare_pooled(int64_t m, int64_t n, int64_t k, int variant) {
    fp_dtype other = dtype == FP_FLOAT32 ? FP_FLOAT64 : FP_FLOAT32;
    int64_t c_size = (m + 1) * (n + 3);
    void *a = new_reals(m * k), *b = new_reals(k * n), *expected = random_reals(c_size, 1);
    fp_gemm_job job = {m,
                       n,
                       k,
                       random_operand(m, k, variant & 16 ? other : dtype, variant % 4, a),
                       random_operand(k, n, variant & 32 ? other : dtype, variant / 4 % 4, b),
                       copy_reals(expected, c_size),
                       n + 3,
                       .accumulate = variant % 3 == 1};
    CHECK(fp_gemm(dtype, &job) == FP_OK);
    multiply_on_active_tier(&(gemm_args){m, n, k, a, k, 1, b, n, expected, n + 3, job.accumulate});
    CHECK(memcmp(job.c, expected, (size_t)(c_size * dtype_bytes(dtype))) == 0);
    free_arrays();
}

void test_gemm(void) {
    // Every m and n, while k and the layout take turns.
    for (int64_t m = 0; m <= MOST_ROWS; m++)
        for (int64_t n = 1; n <= MOST_COLUMNS; n++) compare(m, n, 1 + (m + n) % 5, (m + n / 2) % LAYOUTS);
    // Every layout, with k around the unrolling by 4 and around KC.
    static const int64_t ks[] = {0, 1, 3, 4, 7, 256, 257, 515};
    for (size_t i = 0; i < sizeof ks / sizeof *ks; i++) {
        for (int layout = 0; layout < LAYOUTS; layout++) {
            compare(3, 37, ks[i], layout);
            compare(ks[i] < 256 ? 19 : 1, 48, ks[i], layout);
        }
    }
    compare_with_single_entries(19, 53, 21);
    for (int variant = 0; variant < 64; variant++)
        compare_pooled(variant % 15, 1 + variant, variant % 19, variant);
    for (int variant = 0; variant < 64; variant += 21) compare_pooled(26, 67, 259, variant);
    compare_pooled(51, 530, 21, TRANSPOSED);     // past NC
    compare_pooled(3, 530, 259, 1);              // B is streamed
    compare_pooled(4090, 5, 3, 16 + TRANSPOSED); // past a checkpoint
}
