// Exact sampling by rejection, with no sort.
//
// One class is ahead of another if its logit is larger, or equal and its index lower. top-p and min-p each
// keep the classes ahead of some cut. So: draw from the whole softmax, and sum the mass ahead of the drawn
// class, which tells whether it is kept. If it is not, neither is any class behind it, and the next draw is
// among those ahead. Every draw is from a superset of the kept classes, in their proportions, so the accepted
// one has their distribution. A rejection halves the mass beyond the cut on average.
//
// The row is read from memory once, to find the max and the mass of each block. A draw picks a block and then
// a class in it, and a sum skips the blocks whose max is behind. top-k first gathers its classes (top_k.h).
#include "ops/sample.h"

#include <stdlib.h>

#include "ops/softmax/exp_sum.h"
#include "ops/top_k.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

enum {
    BLOCK = 32 * LANES, // larger blocks take fewer horizontal sums, and smaller ones are skipped more often
    BLOCKS_PER_TASK = TASK_VALUES / BLOCK,
    READ_AHEAD = 2 * BLOCK,
};

// A share within this many roundings of top_p or min_p meets it, so that 0.4 and 0.3 hold 0.7.
#define TOLERANCE (16 * (double)UNIT_ROUNDOFF)

// A class's weight is exp((logit - max) / temperature), and a mass is a sum of weights.
typedef struct {
    const void *logits;
    fp_dtype dtype;
    int64_t classes, n_blocks;
    inverse_temperature inverse;
    real max;
    real *maxima, *masses; // of each block, with room for a whole vector at the end
} row_state;

// Stands for the classes ahead of this one.
typedef struct {
    real logit;
    int64_t index;
} cut;

// In [0, 1), by SplitMix64 (Steele, Lea and Flood, 2014).
INLINE double next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

INLINE vreal weights_of(vreal x, vreal max, inverse_temperature inverse) {
    vreal power, mantissa = v_quick_exp(v_exp_clamp(tempered(minus_max(x, max), inverse)), &power);
    return mantissa * power;
}

// Finds a block's max, and its mass relative to that. A NaN shows in the mass.
INLINE void reduce_block(const row_state *row, int64_t block, int64_t length, fp_dtype dtype) {
    const void *x = address_at(row->logits, dtype, block * BLOCK);
    vreal even = v_splat(-INFINITY), odd = even, sum = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        vreal next = v_max(v_load_some_as(x, dtype, i, length - i, -INFINITY), even);
        even = odd, odd = next;
    }
    real max = v_largest(v_max(even, odd));
    inverse_temperature inverse = row->inverse;
    if (length == BLOCK && isfinite(max) && (!inverse.first || inverse.second == 1)) {
        real factor = inverse.first ? inverse.first : 1;
#pragma GCC unroll 4
        for (int64_t i = 0; i < BLOCK; i += LANES) {
            if (i % LINE == 0) prefetch_line((uintptr_t)x, i + READ_AHEAD, dtype_bytes(dtype));
            vreal power, mantissa = v_quick_exp(v_exp_clamp((v_load_as(x, dtype, i) - max) * factor), &power);
            sum = v_fma(mantissa, power, sum);
        }
    } else {
        for (int64_t i = 0; i < length; i += LANES)
            sum += weights_of(v_load_some_as(x, dtype, i, length - i, -INFINITY), v_splat(max), inverse);
    }
    row->maxima[block] = max, row->masses[block] = v_sum(sum);
}

static fp_status reduce_blocks(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const row_state *row = context;
    int64_t end = min_i64(row->n_blocks, (task + 1) * BLOCKS_PER_TASK);
    for (int64_t block = task * BLOCKS_PER_TASK; block < end; block++) {
        int64_t length = row->classes - block * BLOCK;
        if (length >= BLOCK)
            WITH_CONSTANT_DTYPE(row->dtype, reduce_block, row, block, BLOCK);
        else
            reduce_block(row, block, length, row->dtype);
    }
    return FP_OK;
}

// Finds the row's max, and makes the blocks' masses relative to it.
static void merge_blocks(row_state *row) {
    vreal max = v_splat(-INFINITY);
    for (int64_t i = 0; i < row->n_blocks; i += LANES)
        max = v_max(v_load_some(row->maxima + i, row->n_blocks - i, -INFINITY), max);
    row->max = v_largest(max);
    for (int64_t i = 0; row->n_blocks > 1 && i < row->n_blocks; i += LANES) {
        vreal maxima = v_load_some(row->maxima + i, row->n_blocks - i, -INFINITY);
        vreal masses = v_load_some(row->masses + i, row->n_blocks - i, 0);
        v_store(row->masses + i, masses * weights_of(maxima, v_splat(row->max), row->inverse));
    }
}

// Writes the weights of a block's classes, with 0 for those not ahead of the cut, and returns their sum.
INLINE real weigh_block_as(row_state row, int64_t block, cut ahead_of, real *weights, fp_dtype dtype) {
    int64_t start = block * BLOCK, length = min_i64(BLOCK, row.classes - start);
    real_int ties_end = (real_int)max_i64(0, min_i64(BLOCK, ahead_of.index - start));
    vreal sum = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        vreal x = v_load_some_as(row.logits, dtype, start + i, length - i, -INFINITY);
        vint ahead = (x > ahead_of.logit) | ((x == ahead_of.logit) & v_first_lanes(ties_end - i));
        vreal kept = v_keep(ahead, weights_of(x, v_splat(row.max), row.inverse));
        v_store(weights + i, kept);
        sum += kept;
    }
    return v_sum(sum);
}

static real weigh_block(const row_state *row, int64_t block, cut ahead_of, real *weights) {
    return WITH_CONSTANT_DTYPE(row->dtype, weigh_block_as, *row, block, ahead_of, weights);
}

static double sum_of(const real *weights, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += weights[i];
    return sum;
}

// Draws in proportion to the weights, of which one at least is positive. A weight of 0 is never drawn: the
// point lies below the total, and the running sum repeats the total's additions.
static int64_t pick(const real *weights, int64_t count, uint64_t *state) {
    if (count == 1) return 0;
    double total = sum_of(weights, count), point = fmin(next_uniform(state) * total, nextafter(total, 0));
    int64_t i = 0;
    for (double held = weights[0]; held <= point && i < count - 1;) held += weights[++i];
    return i;
}

static fp_status draw(const fp_sample_job *job, row_state *row, uint64_t state, int64_t *drawn) {
    row->n_blocks = ceil_div(row->classes, BLOCK);
    int64_t n_tasks = ceil_div(row->n_blocks, BLOCKS_PER_TASK);
    TRY(n_tasks == 1 ? reduce_blocks(row, 0, NULL) : fp_parallel_for(n_tasks, 0, reduce_blocks, row));
    merge_blocks(row);
    double total = sum_of(row->masses, row->n_blocks);
    if (isnan(total) || row->max == -INFINITY) {
        *drawn = isnan(total) ? FP_ROW_HAS_NAN : FP_ROW_IS_MASKED;
        return FP_OK;
    }
    double enough = job->top_p < 1 ? job->top_p * total * (1 - TOLERANCE) : INFINITY;
    double widest_gap = job->min_p > 0 ? -log(job->min_p) * job->temperature * (1 + TOLERANCE) : INFINITY;
    _Alignas(CACHE_LINE) real weights[BLOCK];
    for (cut last = {-INFINITY, 0};;) {
        int64_t block = pick(row->masses, row->n_blocks, &state);
        weigh_block(row, block, last, weights);
        *drawn = block * BLOCK + pick(weights, min_i64(BLOCK, row->classes - block * BLOCK), &state);
        last = (cut){load_as(row->logits, row->dtype, *drawn), *drawn};
        bool meets_min_p = last.logit == row->max || (double)row->max - last.logit <= widest_gap;
        if (meets_min_p && job->top_p == 1) return FP_OK;
        for (int64_t i = 0; i < row->n_blocks; i++)
            row->masses[i] = row->maxima[i] < last.logit ? 0 : weigh_block(row, i, last, weights);
        double mass_ahead = sum_of(row->masses, row->n_blocks);
        if (mass_ahead == 0 || (meets_min_p && mass_ahead < enough)) return FP_OK;
    }
}

INLINE bool has_nan(const void *x, int64_t count, fp_dtype dtype) {
    vint found = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vreal values = v_load_some_as(x, dtype, i, count - i, 0);
        found |= values != values;
    }
    return v_any(found);
}

typedef struct {
    row_state row;
    real *top_logits;
    int64_t *top_classes;
} workspace;

static workspace allocate(const fp_sample_job *job, arena *memory) {
    workspace w = {.row = {.classes = job->top_k, .inverse = inverse_of(job->temperature)}};
    int64_t n_blocks = ceil_div(job->top_k, BLOCK), gathered = job->top_k < job->classes ? job->top_k : 0;
    w.row.maxima = arena_take(memory, n_blocks + LANES, sizeof(real));
    w.row.masses = arena_take(memory, n_blocks + LANES, sizeof(real));
    w.top_logits = arena_take(memory, gathered, sizeof(real));
    w.top_classes = arena_take(memory, gathered, sizeof(int64_t));
    return w;
}

static fp_status sample_row(const fp_sample_job *job, int64_t row, workspace *w) {
    fp_dtype dtype = storage_type(job->logits_dtype);
    const void *logits = address_at(job->logits, dtype, row * job->classes);
    int64_t *drawn = job->drawn + row;
    if (job->top_k == job->classes) {
        w->row.logits = logits, w->row.dtype = dtype;
        return draw(job, &w->row, job->seeds[row], drawn);
    }
    TRY(fp_top_k(REAL_DTYPE,
                 &(fp_top_k_job){logits, 1, job->classes, job->top_k, w->top_logits, w->top_classes, dtype}));
    *drawn = FP_ROW_HAS_NAN;
    if (WITH_CONSTANT_DTYPE(dtype, has_nan, logits, job->classes)) return FP_OK;
    w->row.logits = w->top_logits, w->row.dtype = REAL_DTYPE;
    TRY(draw(job, &w->row, job->seeds[row], drawn));
    if (*drawn >= 0) *drawn = w->top_classes[*drawn];
    return FP_OK;
}

// A row costs at least as much as a block.
INLINE int64_t rows_in_a_task(const fp_sample_job *job) {
    return ceil_div(TASK_VALUES, job->classes + BLOCK);
}

static fp_status sample_rows(const void *context, int64_t task, void *scratch) {
    const fp_sample_job *job = context;
    workspace w = allocate(job, &(arena){.block = scratch});
    int64_t first = task * rows_in_a_task(job), end = min_i64(job->rows, first + rows_in_a_task(job));
    for (int64_t row = first; row < end; row++) TRY(sample_row(job, row, &w));
    return FP_OK;
}

fp_status FP_VARIANT(fp_sample)(const fp_sample_job *job) {
    arena memory = {0};
    allocate(job, &memory);
    if (job->rows != 1 || job->top_k < job->classes || job->classes <= TASK_VALUES)
        return fp_parallel_for(ceil_div(job->rows, rows_in_a_task(job)), memory.used, sample_rows, job);
    // Outside a task, the threads can share the blocks of one row.
    void *scratch = malloc(memory.used);
    float_mode callers = get_float_mode();
    set_float_mode(STANDARD_MODE);
    fp_status status = scratch ? sample_rows(job, 0, scratch) : FP_NO_MEMORY;
    set_float_mode(callers);
    free(scratch);
    return status;
}
