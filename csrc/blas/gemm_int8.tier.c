// The int8 GEMM's micro-kernels: register tiles where many entries are wanted, and single dot products where
// few are. The file is compiled again for the CPU features that multiply four pairs of bytes and add them to
// a 32-bit lane in one instruction: VNNI's vpdpbusd and NEON's sdot.
#include "blas/int8_panel.h"
#include "runtime/features.h"

// As many rows as leave registers for the operands, with PANEL_VECTORS sums a row.
enum { TILE_ROWS = REGISTERS == 32 ? FP_INT8_MAX_TILE_ROWS : VECTOR_BYTES == 32 ? 5 : 3 };

// Each instruction set gives:
//   vsums                      a vector of running sums, and widen(sums), their values in 32 bits
//   multiply_add(sums, a, b)   adds the products of the 4 bytes in each lane
//   SIGNED_A                   whether that subtracts A's zero point, so that no correction is needed
#if !defined(FP_FEATURE_COPY)
typedef vuint16 vsums;
enum { SUM_BITS = 16, SIGNED_A = false };
#define multiply_add multiply_add_16
#define widen widen_16
#else
typedef vint vsums;
#define widen(sums) (sums)
#if defined(__aarch64__)
enum { SUM_BITS = 32, SIGNED_A = true };
INLINE int8x16_t to_signed(vint a) { return (int8x16_t)((uint8x16_t)a ^ FP_INT8_ZERO_POINT); }
INLINE vsums multiply_add(vsums sums, vint a, vint b) { return multiply_add_32(sums, (vint)to_signed(a), b); }
#else
enum { SUM_BITS = 32, SIGNED_A = false };
#define multiply_add multiply_add_32
#endif
#endif

INLINE vint load_bytes(const void *from) {
    vint bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

// The same, with bytes 4 * group to 4 * group + 3 of the 16 at `a` in every lane.
INLINE vsums multiply_add_group(vsums sums, const uint8_t *a, int group, vint b) {
#if defined(FP_FEATURE_COPY) && defined(__aarch64__)
    // sdot broadcasts a lane itself, but the intrinsic takes only a literal.
    int8x16_t groups = to_signed(load_bytes(a));
    switch (group) {
    case 0:
        return vdotq_laneq_s32(sums, (int8x16_t)b, groups, 0);
    case 1:
        return vdotq_laneq_s32(sums, (int8x16_t)b, groups, 1);
    case 2:
        return vdotq_laneq_s32(sums, (int8x16_t)b, groups, 2);
    default:
        return vdotq_laneq_s32(sums, (int8x16_t)b, groups, 3);
    }
#else
    int32_t four;
    memcpy(&four, a + 4 * group, sizeof four);
    return multiply_add(sums, (vint){0} + four, b);
#endif
}

// Rows past the last repeat it.
INLINE const uint8_t *row_of(const fp_gemm_int8_job *job, int64_t i) {
    return job->a + job->rows[min_i64(i, job->m - 1)] * job->a_stride;
}

// Adds the products over the columns `start` to `end` to a tile's sums, which stay in registers.
INLINE void multiply_segment(const uint8_t *const *tile, const vint *b, int64_t start, int64_t end,
                             int vectors, vsums *sums) {
    b += start / 4 * PANEL_VECTORS;
    do {
        UNROLL
        for (int group = 0; group < 4; group++, b += PANEL_VECTORS) {
            UNROLL
            for (int i = 0; i < TILE_ROWS * vectors; i++)
                sums[i] = multiply_add_group(sums[i], tile[i / vectors] + start, group, b[i % vectors]);
        }
    } while ((start += 16) < end);
}

// The epilogue, for one row of A and vector v of the panel. Returns the bits of the entries that pass.
INLINE uint32_t compare(const fp_gemm_int8_job *job, const uint8_t *row, int v, vint c) {
    const fp_int8_row_terms *a = (const fp_int8_row_terms *)(row + job->k);
    const float *b = job->b_terms + v * LANES;
    vreal sum = v_fma(v_load(b + FP_INT8_U * PANEL_ROWS), v_splat(a->u), v_splat(a->bias));
    sum = v_fma(v_load(b + FP_INT8_V * PANEL_ROWS), v_splat(a->v), sum);
    sum = v_fma(__builtin_convertvector(c, vreal) * a->scale, v_load(b + FP_INT8_SCALE * PANEL_ROWS), sum);
    return v_bits_at_least(sum, v_load(b + FP_INT8_THRESHOLD * PANEL_ROWS)) << v * LANES;
}

// A tile of C, for `vectors` of the panel from its vector `first`. Prefetches the `next` rows, if given.
INLINE void multiply_tile(const uint8_t *const *tile, const uint8_t *const *next, int8_panel panel, int64_t k,
                          int first, int vectors, vint *c) {
    const vint *correction = (SUM_BITS == 16 ? panel.segment_corrections : panel.correction) + first;
    volatile vint earlier[TILE_ROWS * PANEL_VECTORS]; // volatile, or these would take the sums' registers
    for (int64_t start = 0;; start += FP_INT8_SEGMENT, correction += PANEL_VECTORS) {
        for (int i = 0; next && i < TILE_ROWS; i++)
            __builtin_prefetch(next[i] + start), __builtin_prefetch(next[i] + start + CACHE_LINE);
        bool corrects = !SIGNED_A && (SUM_BITS == 16 || start == 0);
        vsums sums[TILE_ROWS * PANEL_VECTORS];
        UNROLL
        for (int i = 0; i < TILE_ROWS * vectors; i++)
            sums[i] = corrects ? (vsums)correction[i % vectors] : (vsums){0};
        multiply_segment(tile, panel.interleaved + first, start, min_i64(k, start + FP_INT8_SEGMENT), vectors,
                         sums);
        UNROLL
        for (int i = 0; i < TILE_ROWS * vectors; i++) c[i] = widen(sums[i]);
        if (start) {
            UNROLL
            for (int i = 0; i < TILE_ROWS * vectors; i++) c[i] += earlier[i];
        }
        if (start + FP_INT8_SEGMENT >= k) return;
        UNROLL
        for (int i = 0; i < TILE_ROWS * vectors; i++) earlier[i] = c[i];
    }
}

// If the rows have no gaps, the last tile runs on past them, and the CPU prefetches by itself.
INLINE void multiply_tiles(fp_gemm_int8_job job, int first, int vectors, bool has_gaps) {
    int8_panel panel = open_panel(job.panel, job.k);
    const uint8_t *tile[TILE_ROWS], *next[TILE_ROWS];
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) next[i] = row_of(&job, i);
    for (int64_t from = 0; from < job.m; from += TILE_ROWS) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            tile[i] = has_gaps ? next[i] : job.a + (from + i) * job.a_stride;
            if (has_gaps) next[i] = row_of(&job, from + TILE_ROWS + i);
        }
        vint c[TILE_ROWS * PANEL_VECTORS];
        multiply_tile(tile, has_gaps ? next : NULL, panel, job.k, first, vectors, c);
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            uint32_t passed = 0;
            UNROLL
            for (int v = 0; v < vectors; v++) passed |= compare(&job, tile[i], first + v, c[i * vectors + v]);
            job.wanted[from + i] &= passed;
        }
    }
}

// Each call has constants for the last two arguments, which removes their tests from the loops.
INLINE void multiply_all(const fp_gemm_int8_job *job, int first, int vectors) {
    if (job->rows[job->m - 1] == job->m - 1 && !job->is_streamed)
        multiply_tiles(*job, first, vectors, false);
    else
        multiply_tiles(*job, first, vectors, true);
}

// One dot product for each wanted entry, with the columns across the lanes. The last vector may read past
// A's row, where B has zeros.
static void multiply_entries(fp_gemm_int8_job job) {
    enum { PREFETCH_ROWS = 3 }; // far enough to hide a cache miss, near enough for a short list of rows
    int8_panel panel = open_panel(job.panel, job.k);
    for (int64_t i = 0; i < job.m; i++) {
        const uint8_t *a = row_of(&job, i), *ahead = row_of(&job, i + PREFETCH_ROWS);
        uint32_t passed = 0;
        for (uint32_t wanted = job.wanted[i]; wanted; wanted &= wanted - 1) {
            unsigned row = __builtin_ctz(wanted);
            const int8_t *b = panel.rows + row * panel.row_stride;
            vint dot = {0};
            for (int64_t j = 0; j < job.k; j += VECTOR_BYTES) {
                __builtin_prefetch(ahead + j);
                dot += widen(multiply_add((vsums){0}, load_bytes(a + j), load_bytes(b + j)));
            }
            for (int distance = LANES / 2; distance; distance /= 2)
                dot += (vint)v_swap_lanes((vreal)dot, distance);
            if (!SIGNED_A) dot += panel.correction[row / LANES];
            passed |= compare(&job, a, (int)(row / LANES), dot) & 1u << row;
        }
        job.wanted[i] = passed;
    }
}

INLINE vreal add_as_integers(vreal a, vreal b) { return (vreal)((vint)a + (vint)b); }
__attribute__((unused)) // the reduction of a single vector
DEFINE_REDUCTIONS(sum_integers, sum_integers_each, add_as_integers)

    // Prefetches a stream of `size` bytes, this far ahead: about twice the memory's latency times its
    // bandwidth.
    enum {
        STREAM_BYTES = 4096
    };
typedef struct {
    const uint8_t *stream;
    int64_t fetched, size;
} prefetcher;

INLINE void fetch_up_to(prefetcher *p, int64_t end) {
    for (end = min_i64(end, p->size); p->fetched < end; p->fetched += CACHE_LINE)
        __builtin_prefetch(p->stream + p->fetched, 0, 2);
}

// A matrix-vector product (GEMV) for LANES rows of A that follow each other, and one row of B. The epilogue
// has a row of A in each lane. Returns the bits of the rows that pass.
INLINE uint32_t multiply_rows(const fp_gemm_int8_job *job, int8_panel panel, const uint8_t *a, unsigned row,
                              prefetcher *ahead) {
    const int8_t *b = panel.rows + row * panel.row_stride;
    vreal dots[LANES], terms[PART_LANES];
    for (int i = 0; i < LANES; i++) {
        const uint8_t *from = a + i * job->a_stride;
        fetch_up_to(ahead, from - job->a + job->a_stride + STREAM_BYTES);
        vint dot = {0};
        for (int64_t j = 0; j < job->k; j += VECTOR_BYTES)
            dot += widen(multiply_add((vsums){0}, load_bytes(from + j), load_bytes(b + j)));
        dots[i] = (vreal)dot;
    }
    vint c = (vint)sum_integers_each(dots) + (SIGNED_A ? 0 : panel.correction[row / LANES][row % LANES]);
    UNROLL
    for (int i = 0; i < PART_LANES;
         i++) // Part p holds the terms of row 4 p + i, in fp_int8_row_terms' order.
        terms[i] = v_load_parts((const float *)(a + i * job->a_stride + job->k), job->a_stride);
    v_transpose_parts(terms);
    const float *own = job->b_terms + row;
    vreal sum = v_fma(v_splat(own[FP_INT8_U * PANEL_ROWS]), terms[2], terms[3]);
    sum = v_fma(v_splat(own[FP_INT8_V * PANEL_ROWS]), terms[1], sum);
    sum = v_fma(__builtin_convertvector(c, vreal) * terms[0], v_splat(own[FP_INT8_SCALE * PANEL_ROWS]), sum);
    return v_bits_at_least(sum, v_splat(own[FP_INT8_THRESHOLD * PANEL_ROWS]));
}

// For a few rows of B, against rows of A without gaps.
static void multiply_stream(fp_gemm_int8_job job) {
    int8_panel panel = open_panel(job.panel, job.k);
    prefetcher ahead = {job.a, 0, job.m * job.a_stride};
    int64_t i = 0;
    for (; i + LANES <= job.m; i += LANES) {
        vuint passed = {0}, wanted;
        for (uint32_t rows = job.any_wanted; rows; rows &= rows - 1) {
            unsigned row = __builtin_ctz(rows),
                     bits = multiply_rows(&job, panel, job.a + i * job.a_stride, row, &ahead);
            passed |= (((vuint){0} + bits) >> (vuint)v_lane_numbers() & 1) << row;
        }
        memcpy(&wanted, job.wanted + i, sizeof wanted);
        wanted &= passed;
        memcpy(job.wanted + i, &wanted, sizeof wanted);
    }
    job.m -= i, job.rows += i, job.wanted += i;
    multiply_entries(job);
}

// Rough cycle counts of the 16-bit kernels. They only choose between two ways
// to the same result.
INLINE bool tiles_are_cheaper(const fp_gemm_int8_job *job, bool both_vectors) {
    enum { CYCLES_PER_ENTRY = 16, CYCLES_PER_TILE_ROW = 8 };
    int64_t vector_cycles = job->k * 3 / (2 * VECTOR_BYTES), columns_per_cycle = both_vectors ? 4 : 6;
    return round_up(job->m, TILE_ROWS) * (job->k / columns_per_cycle + CYCLES_PER_TILE_ROW) <=
           job->n_wanted * (vector_cycles + CYCLES_PER_ENTRY);
}

fp_status FP_VARIANT(fp_gemm_int8)(const fp_gemm_int8_job *job) {
    FP_PREFER_FEATURE(fp_gemm_int8, job);
    bool low = (job->any_wanted & ((1u << LANES) - 1)) != 0, high = job->any_wanted >> LANES != 0;
    bool is_stream = job->is_streamed && job->rows[job->m - 1] == job->m - 1;
    if (is_stream && __builtin_popcount(job->any_wanted) <= LANES / 4)
        multiply_stream(*job);
    else if (!tiles_are_cheaper(job, low && high))
        multiply_entries(*job);
    else if (low && high)
        multiply_all(job, 0, PANEL_VECTORS);
    else
        multiply_all(job, high, 1);
    return FP_OK;
}
