// The kernel of codes.h: the integer products of code blocks with a few queries, and the bounds from those.
// Like the int8 GEMM, the file is compiled again for the CPU features that add four products of bytes to a
// 32-bit lane. Every copy gives the same integers.
#include "neighbors/bounds/codes.h"

#include "blas/int8_panel.h"
#include "runtime/features.h"

// Two vectors of rows share each broadcast of a query's bytes, or else loads would set the pace.
enum { VECTORS = 2, WIDEST_TILE = REGISTERS == 32 ? 8 : 4 };
_Static_assert(VECTORS *LANES <= 2 * FP_CODE_BLOCK, "fp_codes_job has room for only one more block");

#if !defined(FP_FEATURE_COPY)
typedef vuint16 vsums;
#define multiply_add multiply_add_16
#define end_strip(product, sums) ((product) += widen_16(sums), (sums) = (vsums){0})
#define end_row(product, sums) (product)
#else
typedef vint vsums;
#define multiply_add multiply_add_32
#define end_strip(product, sums) (void)0
#define end_row(product, sums) ((product) + (sums))
#endif

INLINE vint load_words(const uint32_t *words) {
    vint loaded;
    memcpy(&loaded, words, sizeof loaded);
    return loaded;
}

typedef struct {
    const uint32_t *words; // the first of these LANES rows
    uintptr_t ahead;       // the same of the rows to prefetch
    bool prefetches;
} row_vector;

// A place past the last block repeats that block.
INLINE row_vector rows_at(const fp_codes_job *job, int64_t place, bool prefetches) {
    int64_t size = record_words(job->width) * FP_CODE_BLOCK, block = place / FP_CODE_BLOCK;
    int64_t later = block + ceil_div(PREFETCH_BYTES, 4 * size);
    uintptr_t ahead = later < job->n_blocks
                          ? (uintptr_t)(job->blocks + later * size)
                          : (uintptr_t)job->next + (uintptr_t)((later - job->n_blocks) * size * 4);
    return (row_vector){job->blocks + min_i64(block, job->n_blocks - 1) * size + place % FP_CODE_BLOCK, ahead,
                        prefetches};
}

INLINE vint load_and_prefetch(const row_vector *rows, int v, int64_t word) {
    if (rows[v].prefetches && v * LANES % FP_CODE_BLOCK == 0)
        __builtin_prefetch((const void *)(rows[v].ahead + (uintptr_t)word * CACHE_LINE), 0, 2);
    return load_words(rows[v].words + word * FP_CODE_BLOCK);
}

INLINE void multiply_rows(const fp_codes_job *job, const row_vector *rows, int count, vint *products) {
    vsums sums[FP_CODE_QUERIES * VECTORS];
    UNROLL
    for (int i = 0; i < count * VECTORS; i++) products[i] = (vint){0}, sums[i] = (vsums){0};
    for (int64_t first = 0; first < job->width / 8; first += FP_CODE_STRIP / 8) {
        UNROLL
        for (int column = 0; column < FP_CODE_STRIP; column += 4) {
            vint codes[VECTORS];
            UNROLL
            for (int v = 0; v < VECTORS; v++) {
                int64_t word = first + column / 8;
                codes[v] = (column % 8 ? load_words(rows[v].words + word * FP_CODE_BLOCK) >> 4
                                       : load_and_prefetch(rows, v, word)) &
                           0x0f0f0f0f;
            }
            UNROLL
            for (int i = 0; i < count * VECTORS; i++) {
                int32_t four;
                memcpy(&four, job->queries[i / VECTORS].bytes + 8 * first + column, sizeof four);
                sums[i] = multiply_add(sums[i], codes[i % VECTORS], (vint){0} + four);
            }
        }
        UNROLL
        for (int i = 0; i < count * VECTORS; i++) end_strip(products[i], sums[i]);
    }
    UNROLL
    for (int i = 0; i < count * VECTORS; i++) products[i] = end_row(products[i], sums[i]);
}

INLINE void bound_blocks(fp_codes_job job, int count, bool prefetches) {
    for (int64_t place = 0; place < job.n_blocks * FP_CODE_BLOCK; place += VECTORS * LANES) {
        row_vector rows[VECTORS] = {rows_at(&job, place, prefetches),
                                    rows_at(&job, place + LANES, prefetches)};
        vint products[FP_CODE_QUERIES * VECTORS];
        multiply_rows(&job, rows, count, products);
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            vreal row[FP_CODE_TERMS];
            UNROLL
            for (int term = 0; term < FP_CODE_TERMS; term++)
                row[term] = (vreal)load_and_prefetch(rows, v, job.width / 8 + term);
            UNROLL
            for (int i = 0; i < count; i++) {
                const fp_list_terms *q = &job.queries[i];
                vreal product = __builtin_convertvector(products[i * VECTORS + v], vreal) - q->offset;
                vreal sum =
                    v_fma(row[FP_CODE_RESIDUAL], v_splat(q->per_residual), row[FP_CODE_BIAS] + q->constant);
                sum = v_fma(row[FP_CODE_TAIL], v_splat(q->per_tail), sum);
                v_store(job.bounds + i * job.stride + place + v * LANES,
                        v_fma(product * row[FP_CODE_STEP], v_splat(q->factor), sum));
            }
        }
    }
}

// The queries go in register tiles of 8, 4, 2 or 1.
fp_status FP_VARIANT(fp_bound_codes)(const fp_codes_job *job) {
    FP_PREFER_FEATURE(fp_bound_codes, job);
    for (fp_codes_job rest = *job; rest.count;) {
        int count = rest.count >= WIDEST_TILE ? WIDEST_TILE : rest.count >= 4 ? 4 : rest.count >= 2 ? 2 : 1;
        if (count == WIDEST_TILE && rest.is_cached)
            bound_blocks(rest, WIDEST_TILE, false);
        else if (count == WIDEST_TILE)
            bound_blocks(rest, WIDEST_TILE, true);
        else if (count == 4)
            bound_blocks(rest, 4, true);
        else if (count == 2)
            bound_blocks(rest, 2, true);
        else
            bound_blocks(rest, 1, true);
        rest.count -= count, rest.queries += count, rest.bounds += count * rest.stride;
        rest.is_cached = true;
    }
    return FP_OK;
}
