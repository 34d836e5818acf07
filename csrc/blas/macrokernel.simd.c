// The GEMM's macro-kernel. A packed block of B lies in the L2 cache. A *strip* of MR rows of A is packed into
// the L1 cache, and meets each panel of B in a tile of C, which lies in registers. Meanwhile the next strip,
// tile and block are prefetched, so A and C may stream from memory. The file is compiled again for AVX-512
// BF16.
#include "blas/macrokernel.h"

#include "blas/pack.h"
#include "runtime/features.h"

// Contiguous rows of B are read this many abreast, which the hardware prefetcher can follow.
enum { ROWS_ABREAST = 8 };
// A strip keeps the order of its source, so that packing never transposes. By rows, they are an odd number of
// cache lines apart. By columns, each is padded to whole vectors.
enum { PER_LINE = CACHE_LINE / sizeof(real), STRIP_ROW = KC / PER_WORD + PER_LINE };
enum { STRIP_COLUMN = (MR + LANES - 1) / LANES * LANES };
// The micro-kernel runs this many values of k between two rounds of prefetches: all at once they would stall
// it.
enum { PREFETCH_INTERVAL = 16, ROUNDS = KC / PREFETCH_INTERVAL, ROUND_WORDS = PREFETCH_INTERVAL / PER_WORD };
// B streams from the L2 cache, and the hardware alone fetches it too late: asking for it this many rows
// ahead made large products a fifth faster on a Skylake server.
enum { B_ROWS_AHEAD = 8 };
// On the same CPU, 1 was a thirtieth slower and 4 a tenth.
enum { UNROLLED_WORDS = 2 };

INLINE int64_t words_in(int64_t k) { return ceil_div(k, PER_WORD); }

INLINE void pack_panels(const fp_pack_job *job, bool contiguous, fp_dtype dtype) {
    int64_t k = job->k, n = job->n, abreast = contiguous ? ROWS_ABREAST : k;
    fp_operand b = job->b;
    real *packed = job->packed;
    for (int64_t row = 0; row < k; row += abreast)
        for (int64_t j = 0; j < n; j += NR)
            pack_panel(operand_from(b, 0, j), row, min_i64(k, row + abreast), k, n - j,
                       packed + j * words_in(k), NR, contiguous, dtype);
}

// For a B with contiguous columns: LANES of them at a time become rows of words, which are transposed.
static void pack_transposed(const fp_pack_job *job) {
    _Alignas(CACHE_LINE) real rows[LANES * STRIP_ROW];
    int64_t words = words_in(job->k), whole = words - words % PART_LANES;
    for (int64_t j = 0; j < round_up(job->n, NR); j += LANES) {
        fp_operand columns = transposed(operand_from(job->b, 0, min_i64(j, job->n - 1)));
        int64_t count = max_i64(0, min_i64(LANES, job->n - j)), stride = columns.row_stride;
        const real *from = columns.values;
        if (PER_WORD > 1 || columns.dtype != REAL_DTYPE || count < LANES) {
            WITH_CONSTANT_STORAGE(columns, pack_rows, columns, count, job->k, rows, STRIP_ROW);
            memset(rows + count * STRIP_ROW, 0, (size_t)((LANES - count) * STRIP_ROW) * sizeof(real));
            from = rows, stride = STRIP_ROW;
        }
        real *to = (real *)job->packed + (j - j % NR) * words + j % NR;
        transpose_rows(from, stride, whole, to, NR);
        for (int64_t p = whole; p < words; p++)
            for (int lane = 0; lane < LANES; lane++)
                memcpy(to + p * NR + lane, from + lane * stride + p, sizeof(real));
    }
}

fp_status FP_VARIANT(fp_pack_b)(const fp_pack_job *job) {
    if (job->bfloat16) {
        FP_PREFER_FEATURE(fp_pack_b, job);
    }
    if (job->b.row_stride == 1 && job->b.column_stride != 1)
        pack_transposed(job);
    else
        WITH_CONSTANT_STORAGE(job->b, pack_panels, job);
    return FP_OK;
}

// Each round prefetches two cache lines, `at` and `at + across`, and then moves on by `step`. Addresses are
// integers, since they may lie outside any array.
typedef struct {
    uintptr_t at, across, step;
} cursor;

INLINE void prefetch_round(cursor *next) {
    __builtin_prefetch((const void *)next->at, 0, 2);
    __builtin_prefetch((const void *)(next->at + next->across), 0, 2);
    next->at += next->step;
}

typedef struct {
    int64_t words;
    const real *a, *b;
    real *c;
    int64_t c_stride;
    fp_update update;
    cursor next_a, next_b;
    uintptr_t next_c;
} tile;

// `count` words from `first`, for the leading `rows` x `vectors` of a tile.
INLINE void multiply_words(vreal *sums, int rows, int vectors, const real *a, const real *b, int64_t first,
                           int64_t count, bool by_rows) {
    const real *starts[MR];
    UNROLL
    for (int i = 0; i < rows; i++)
        starts[i] = a + (by_rows ? i * STRIP_ROW + first : first * STRIP_COLUMN + i);
    microkernel(sums, rows, vectors, count, starts, by_rows ? 1 : STRIP_COLUMN, b + first * NR, NR);
}

INLINE void multiply_whole_tile(const tile *t, bool by_rows) {
    vreal sums[MR * NR_VECTORS];
    const real *a = t->a, *b = t->b;
    real *c = t->c;
    int64_t c_stride = t->c_stride, words = t->words, p = 0;
    tile_clear(sums, MR * NR_VECTORS);
    if (t->update == FP_CONTINUE) {
        UNROLL
        for (int i = 0; i < MR * NR_VECTORS; i++)
            sums[i] = v_load(c + i / NR_VECTORS * c_stride + i % NR_VECTORS * LANES);
    }
    cursor next_a = t->next_a, next_b = t->next_b;
    uintptr_t next_c = t->next_c;
    for (; p + ROUND_WORDS <= words; p += ROUND_WORDS, next_c += (uintptr_t)c_stride * sizeof(real)) {
        if (p < MR * ROUND_WORDS) {
            UNROLL
            for (int j = 0; j < NR; j += PER_LINE) __builtin_prefetch((const real *)next_c + j, 0, 2);
            __builtin_prefetch((const real *)next_c + NR - 1, 0, 2);
        }
        if (!by_rows || p < MR * ROUND_WORDS) prefetch_round(&next_a);
        if (next_b.step) prefetch_round(&next_b);
        for (int64_t q = p; q < p + ROUND_WORDS; q += UNROLLED_WORDS) {
            UNROLL
            for (int step = 0; step < UNROLLED_WORDS; step++) {
                UNROLL
                for (int j = 0; j < NR; j += PER_LINE)
                    __builtin_prefetch(b + (q + step + B_ROWS_AHEAD) * NR + j);
                if (!by_rows && VECTOR_BYTES == CACHE_LINE)
                    __builtin_prefetch(a + (q + step + B_ROWS_AHEAD) * STRIP_COLUMN);
                multiply_words(sums, MR, NR_VECTORS, a, b, q + step, 1, by_rows);
            }
        }
    }
    multiply_words(sums, MR, NR_VECTORS, a, b, p, words - p, by_rows);
    if (t->update == FP_ADD) {
        UNROLL
        for (int i = 0; i < MR * NR_VECTORS; i++)
            sums[i] += v_load(c + i / NR_VECTORS * c_stride + i % NR_VECTORS * LANES);
    }
    UNROLL
    for (int i = 0; i < MR * NR_VECTORS; i++)
        v_store(c + i / NR_VECTORS * c_stride + i % NR_VECTORS * LANES, sums[i]);
}

// `rows` x `vectors` of a tile from its row `first`, of which only m x n entries exist in C.
INLINE void multiply_part(const tile *t, int64_t first, int rows, int vectors, int64_t m, int64_t n,
                          bool by_rows) {
    vreal sums[MR * NR_VECTORS], old[MR * NR_VECTORS];
    real *c = t->c + first * t->c_stride;
    tile_clear(old, rows * vectors);
    for (int64_t i = 0; t->update != FP_OVERWRITE && i < m; i++)
        for (int64_t j = 0; j < n; j += LANES)
            old[i * vectors + j / LANES] = v_load_some(c + i * t->c_stride + j, n - j, 0);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) sums[i] = t->update == FP_CONTINUE ? old[i] : v_splat(0);
    multiply_words(sums, rows, vectors, t->a + first * (by_rows ? STRIP_ROW : 1), t->b, 0, t->words, by_rows);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) old[i] = t->update == FP_ADD ? old[i] + sums[i] : sums[i];
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j += LANES)
            v_store_some(c + i * t->c_stride + j, old[i * vectors + j / LANES], n - j);
}

// A tile at the edge of C is multiplied as one vector of columns, or else a third of its rows at a time.
INLINE void multiply_edge_tile(const tile *t, int64_t m, int64_t n, bool by_rows) {
    enum { THIRD = MR / 3 };
    if (n <= LANES) return multiply_part(t, 0, MR, 1, m, n, by_rows);
    for (int64_t i = 0; i < m; i += THIRD)
        multiply_part(t, i, THIRD, NR_VECTORS, min_i64(THIRD, m - i), n, by_rows);
}

static __attribute__((noinline)) void multiply_tile(const tile *t, int64_t m, int64_t n, bool by_rows) {
    if (m == MR && n == NR)
        by_rows ? multiply_whole_tile(t, true) : multiply_whole_tile(t, false);
    else
        by_rows ? multiply_edge_tile(t, m, n, true) : multiply_edge_tile(t, m, n, false);
}

// Packs MR of the m >= 1 rows of `a`, with zeros for those that are missing.
static void pack_strip(fp_operand a, int64_t m, int64_t k, bool by_rows, real *strip) {
    if (by_rows) {
        WITH_CONSTANT_STORAGE(a, pack_rows, a, min_i64(m, MR), k, strip, STRIP_ROW);
        if (m < MR) memset(strip + m * STRIP_ROW, 0, (size_t)((MR - m) * STRIP_ROW) * sizeof(real));
    } else {
        a = transposed(a);
        WITH_CONSTANT_STORAGE(a, pack_panel, a, 0, k, k, m, strip, STRIP_COLUMN);
    }
}

// The part of the strip at `start` that tile number `turn` prefetches: two lines of each row, or else the
// line in which each of its share of the columns ends. `idle` is a cursor that has nothing to fetch.
INLINE cursor strip_cursor(const fp_macrokernel_job *job, uintptr_t start, int64_t turn, bool by_rows,
                           cursor idle) {
    int64_t size = dtype_bytes(job->a.dtype), rounds = job->k / PREFETCH_INTERVAL;
    if (by_rows) {
        int64_t offset = 2 * CACHE_LINE * turn;
        if (offset >= job->k * size + CACHE_LINE) return idle;
        return (cursor){start + (uintptr_t)offset, CACHE_LINE, (uintptr_t)(job->a.row_stride * size)};
    }
    int64_t column = 2 * rounds * turn, stride = job->a.column_stride * size;
    if (column >= job->k) return idle;
    return (cursor){start + (uintptr_t)(column * stride + STRIP_COLUMN * size - 1), (uintptr_t)stride,
                    (uintptr_t)(2 * stride)};
}

fp_status FP_VARIANT(fp_macrokernel)(const fp_macrokernel_job *job) {
    if (job->bfloat16) {
        FP_PREFER_FEATURE(fp_macrokernel, job);
    }
    _Alignas(CACHE_LINE) real strip[KC * STRIP_COLUMN + MR * PER_LINE];
    bool by_rows = job->a.row_stride != 1 || job->a.column_stride == 1;
    cursor idle = {.at = (uintptr_t)strip};
    tile t = {words_in(job->k), strip, .c_stride = job->c_row_stride, .update = job->update};
    // The next block of B is fetched by the last tiles, so that it shares the cache with this one briefly.
    int64_t b_bytes = t.words * round_up(job->n, NR) * (int64_t)sizeof(real);
    int64_t tile_bytes = t.words / ROUND_WORDS * 2 * CACHE_LINE;
    int64_t b_offset = min_i64(0, b_bytes - job->m / MR * (job->n / NR) * tile_bytes);
    for (int64_t i = 0; i < job->m; i += MR) {
        fp_operand a = operand_from(job->a, i, 0);
        pack_strip(a, job->m - i, job->k, by_rows, strip);
        uintptr_t next_a = (uintptr_t)(i + MR < job->m ? operand_from(a, MR, 0).values : job->next_a);
        for (int64_t j = 0; j < job->n; j += NR, b_offset += tile_bytes) {
            t.b = (const real *)job->packed_b + j * t.words;
            t.c = (real *)job->c + i * t.c_stride + j;
            t.next_c =
                (uintptr_t)t.c + (uintptr_t)(j + NR < job->n ? NR : MR * t.c_stride - j) * sizeof(real);
            t.next_a = next_a ? strip_cursor(job, next_a, j / NR, by_rows, idle) : idle;
            t.next_b = job->next_b && b_offset >= 0 ? (cursor){(uintptr_t)job->next_b + (uintptr_t)b_offset,
                                                               CACHE_LINE, 2 * CACHE_LINE}
                                                    : idle;
            multiply_tile(&t, min_i64(MR, job->m - i), min_i64(NR, job->n - j), by_rows);
        }
    }
    return FP_OK;
}
