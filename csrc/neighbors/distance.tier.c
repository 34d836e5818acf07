// The exact reduced distances of distance.h, for each metric and pair of types, and the lengths of rows that
// cosine needs.
#include "neighbors/distance.h"

#include <string.h>

#include "runtime/pool.h"

// What a column adds to a sum. A PRODUCT is that of primitive rows, and a CHORD is the squared difference of
// normalised rows. Most rows have a divisor of 1, and the kinds that are not DIVIDED spare them the division.
typedef enum {
    SQUARED_DIFFERENCE,
    ABSOLUTE_DIFFERENCE,
    PLAIN_PRODUCT,
    PRODUCT,
    CHORD,
    DIVIDED_PRODUCT,
    DIVIDED_CHORD
} term_kind;
enum { PARTIAL_SUMS = 8, PAIRWISE_BLOCK = 128 };

typedef struct {
    const void *q, *x;
    fp_length q_length, x_length;
    fp_dtype x_dtype;
} pair;

// One definition for scalars and vectors, so that a sum's body and its tail cannot differ.
#define DEFINE_TERM(name, type, absolute)                                                                    \
    INLINE type name(term_kind kind, const pair *p, type q, type x) {                                        \
        if (kind == ABSOLUTE_DIFFERENCE) return absolute(q - x);                                             \
        if (kind == PLAIN_PRODUCT) return q * x;                                                             \
        if (kind != SQUARED_DIFFERENCE) q *= p->q_length.shrink, x *= p->x_length.shrink;                    \
        if (kind >= DIVIDED_PRODUCT) q /= p->q_length.divisor, x /= p->x_length.divisor;                     \
        if (kind == PRODUCT || kind == DIVIDED_PRODUCT) return q * x;                                        \
        if (kind == CHORD || kind == DIVIDED_CHORD) q /= p->q_length.norm, x /= p->x_length.norm;            \
        return (q - x) * (q - x);                                                                            \
    }
DEFINE_TERM(term, double, fabs)
DEFINE_TERM(terms, vwide, wide_abs)

INLINE double block_sum(term_kind kind, fp_dtype q_type, fp_dtype x_type, const pair *p, int64_t j,
                        int64_t end) {
    float widened[PAIRWISE_BLOCK];
    const void *q = p->q, *x = p->x;
    if (is_narrow(x_type)) {
        widen_columns(widened, x, p->x_dtype, j, end - j);
        q = address_at(q, q_type, j), x = widened, x_type = FP_FLOAT32, end -= j, j = 0;
    }
    double sum = 0;
    if (end - j >= PARTIAL_SUMS) {
        vwide sums[PARTIAL_SUMS / WIDE_LANES] = {0};
        for (; j + PARTIAL_SUMS <= end; j += PARTIAL_SUMS) {
            UNROLL
            for (int at = 0; at < PARTIAL_SUMS; at += WIDE_LANES)
                sums[at / WIDE_LANES] +=
                    terms(kind, p, wide_load(q, q_type, j + at), wide_load(x, x_type, j + at));
        }
#define S(i) sums[(i) / WIDE_LANES][(i) % WIDE_LANES]
        sum = ((S(0) + S(1)) + (S(2) + S(3))) + ((S(4) + S(5)) + (S(6) + S(7)));
    }
    // The bound on `left` tells the compiler that this loop is too short to vectorise.
    for (int left = PARTIAL_SUMS - 1; left > 0 && j < end; left--, j++)
        sum += term(kind, p, number_at(q, q_type, j), number_at(x, x_type, j));
    return sum;
}

// Pairwise summation: halves the columns until a block is short enough for block_sum.
#define DEFINE_SUM(name, kind, q_type, x_type)                                                               \
    static double name##_halves(const pair *p, int64_t start, int64_t end);                                  \
    INLINE double name(const pair *p, int64_t start, int64_t end) {                                          \
        if (end - start > PAIRWISE_BLOCK) return name##_halves(p, start, end);                               \
        return block_sum(kind, q_type, x_type, p, start, end);                                               \
    }                                                                                                        \
    static double name##_halves(const pair *p, int64_t start, int64_t end) {                                 \
        int64_t middle = start + (end - start) / (2 * PARTIAL_SUMS) * PARTIAL_SUMS;                          \
        return name(p, start, middle) + name(p, middle, end);                                                \
    }

INLINE pair pair_of(const fp_search *s, int64_t query, int64_t row, fp_dtype q_type, fp_dtype x_type) {
    return (pair){.q = address_at(s->queries.matrix.values, q_type, query * s->rows.matrix.n_columns),
                  .x = is_narrow(x_type)
                           ? row_at(&s->rows, row)
                           : address_at(s->rows.matrix.values, x_type, row * s->rows.matrix.n_columns),
                  .x_dtype = s->rows.matrix.dtype};
}

// The dot product leaves orthogonal rows exactly tied, but cancels for nearly parallel ones.
// Those take the chord.
#define DEFINE_RDISTS(types, q_type, x_type)                                                                 \
    DEFINE_SUM(squares_##types, SQUARED_DIFFERENCE, q_type, x_type)                                          \
    DEFINE_SUM(absolutes_##types, ABSOLUTE_DIFFERENCE, q_type, x_type)                                       \
    DEFINE_SUM(plain_products_##types, PLAIN_PRODUCT, q_type, x_type)                                        \
    DEFINE_SUM(products_##types, PRODUCT, q_type, x_type)                                                    \
    DEFINE_SUM(chords_##types, CHORD, q_type, x_type)                                                        \
    DEFINE_SUM(divided_products_##types, DIVIDED_PRODUCT, q_type, x_type)                                    \
    DEFINE_SUM(divided_chords_##types, DIVIDED_CHORD, q_type, x_type)                                        \
    static double euclidean_##types(const fp_search *s, int64_t query, int64_t row) {                        \
        pair p = pair_of(s, query, row, q_type, x_type);                                                     \
        return squares_##types(&p, 0, s->rows.matrix.n_columns);                                             \
    }                                                                                                        \
    static double manhattan_##types(const fp_search *s, int64_t query, int64_t row) {                        \
        pair p = pair_of(s, query, row, q_type, x_type);                                                     \
        return absolutes_##types(&p, 0, s->rows.matrix.n_columns);                                           \
    }                                                                                                        \
    static double inner_product_##types(const fp_search *s, int64_t query, int64_t row) {                    \
        pair p = pair_of(s, query, row, q_type, x_type);                                                     \
        double rdist = 0 - plain_products_##types(&p, 0, s->rows.matrix.n_columns); /* never -0 */           \
        return rdist == rdist ? rdist : INFINITY;                                                            \
    }                                                                                                        \
    static double cosine_##types(const fp_search *s, int64_t query, int64_t row) {                           \
        pair p = pair_of(s, query, row, q_type, x_type);                                                     \
        p.q_length = s->queries.lengths[query], p.x_length = s->rows.lengths[row];                           \
        double norms = p.q_length.norm * p.x_length.norm;                                                    \
        if (norms == 0) return 2;                                                                            \
        int64_t d = s->rows.matrix.n_columns;                                                                \
        bool divided = p.q_length.divisor != 1 || p.x_length.divisor != 1;                                   \
        double cosine = (divided ? divided_products_##types(&p, 0, d) : products_##types(&p, 0, d)) / norms; \
        if (cosine <= 0.999) return 2 - 2 * (cosine < -1 ? -1 : cosine);                                     \
        double rdist = divided ? divided_chords_##types(&p, 0, d) : chords_##types(&p, 0, d);                \
        return rdist < 0x1p-94 ? 0 : rdist;                                                                  \
    }
DEFINE_RDISTS(f32, FP_FLOAT32, FP_FLOAT32)
DEFINE_RDISTS(mixed, FP_FLOAT64, FP_FLOAT32)
DEFINE_RDISTS(f64, FP_FLOAT64, FP_FLOAT64)
DEFINE_RDISTS(narrow_f32, FP_FLOAT32, ANY_NARROW)
DEFINE_RDISTS(narrow_f64, FP_FLOAT64, ANY_NARROW)

#define FOR_EACH_TYPES(name) {name##_f32, name##_mixed, name##_f64, name##_narrow_f32, name##_narrow_f64}

rdist_function *choose_rdist(const fp_search *search) {
    static rdist_function *const rdists[][5] = {
        [FP_EUCLIDEAN] = FOR_EACH_TYPES(euclidean),
        [FP_COSINE] = FOR_EACH_TYPES(cosine),
        [FP_MANHATTAN] = FOR_EACH_TYPES(manhattan),
        [FP_INNER_PRODUCT] = FOR_EACH_TYPES(inner_product),
    };
    fp_dtype dtype = search->rows.matrix.dtype;
    int first = is_narrow(dtype) ? 3 : dtype == FP_FLOAT64;
    return rdists[search->rows.metric][first + (search->queries.matrix.dtype == FP_FLOAT64)];
}

// Stein's algorithm, for odd numbers.
static uint64_t odd_gcd(uint64_t a, uint64_t b) {
    while (a != b) {
        uint64_t difference = a > b ? a - b : b - a;
        b = a < b ? a : b;
        a = difference >> __builtin_ctzll(difference);
    }
    return a;
}

// Every float is an odd integer times a power of two. This is the greatest common divisor of a row's odd
// integers, scaled into [1, 2). For most rows it is 1 after two or three values.
static double common_factor(const fp_rows *rows, int64_t i) {
    const uint64_t implicit_bit = (uint64_t)1 << 52;
    uint64_t common = 0;
    for (int64_t j = 0; j < rows->matrix.n_columns && common != 1; j++) {
        double value = fabs(number_at(row_at(rows, i), rows->matrix.dtype, j));
        if (value == 0) continue;
        uint64_t odd;
        memcpy(&odd, &value, sizeof odd);
        if (odd >= implicit_bit) odd = odd % implicit_bit + implicit_bit;
        odd >>= __builtin_ctzll(odd);
        if (!common) common = odd;
        if (odd != common && odd % common) common = odd_gcd(common, odd);
    }
    return common ? (double)common / (double)((uint64_t)1 << (63 - __builtin_clzll(common))) : 1;
}

static double primitive_square(const fp_rows *rows, int64_t i, fp_length length) {
    pair p = {row_at(rows, i), row_at(rows, i), length, length, rows->matrix.dtype};
    if (rows->matrix.dtype == FP_FLOAT32)
        return length.divisor == 1 ? products_f32(&p, 0, rows->matrix.n_columns)
                                   : divided_products_f32(&p, 0, rows->matrix.n_columns);
    return length.divisor == 1 ? products_f64(&p, 0, rows->matrix.n_columns)
                               : divided_products_f64(&p, 0, rows->matrix.n_columns);
}

static fp_length length_of(const fp_rows *rows, int64_t i) {
    fp_length length = {.shrink = 1, .divisor = has_unit_rows(rows->metric) ? common_factor(rows, i) : 1};
    double square = primitive_square(rows, i, length);
    if (rows->matrix.dtype == FP_FLOAT64 && (square < 0x1p-800 || square > 0x1p800)) {
        length.shrink = square < 1 ? 0x1p700 : 0x1p-700;
        square = primitive_square(rows, i, length);
    }
    length.norm = sqrt(square);
    return length;
}

static int64_t rows_per_task(const fp_rows *rows) { return ceil_div(1 << 16, rows->matrix.n_columns); }

static fp_status measure_some(const void *context, int64_t task, void *scratch) {
    const fp_rows *rows = context;
    int64_t start = task * rows_per_task(rows),
            end = min_i64(rows->matrix.n_rows, start + rows_per_task(rows));
    fp_rows widened = {
        {.values = scratch, .dtype = FP_FLOAT32, .n_rows = 1, .n_columns = rows->matrix.n_columns},
        .metric = rows->metric};
    for (int64_t i = start; i < end; i++) {
        if (is_narrow(rows->matrix.dtype))
            widen_columns(scratch, row_at(rows, i), rows->matrix.dtype, 0, rows->matrix.n_columns);
        rows->lengths[i] = is_narrow(rows->matrix.dtype) ? length_of(&widened, 0) : length_of(rows, i);
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_measure_lengths)(const fp_rows *rows) {
    size_t scratch = is_narrow(rows->matrix.dtype) ? (size_t)rows->matrix.n_columns * sizeof(float) : 0;
    return fp_parallel_for(ceil_div(rows->matrix.n_rows, rows_per_task(rows)), scratch, measure_some, rows);
}
