// A block of rows that stays in cache from its scores to its share of the gradient. Scores are stored by
// class, so each lane works on a row of its own, and no lane is idle for any number of classes.
#pragma once

#include "linear/rows.h"
#include "simd/exp_log.h"

typedef struct {
    const fp_features *X;
    int64_t n_scores;
    int64_t capacity;      // in rows
    int64_t first, n_rows; // the rows that it holds
    int64_t z_step;
    real *z;      // capacity x z_step, for dense rows
    real *scores; // n_scores x capacity
    real *spare;
    lookahead ahead;
    int64_t lines_per_row; // to fetch ahead while a row is unpacked
} row_block;

// Lays out an empty block in `memory`.
#define carve_block FP_VARIANT(fp_carve_block)
row_block carve_block(const fp_features *X, int64_t n_scores, arena *memory);

// Takes the next rows from `first`, and starts to fetch those that follow, up to `end`.
#define load_block FP_VARIANT(fp_load_block)
void load_block(row_block *block, int64_t first, int64_t end);

// The scores of the rows, up to a whole vector of them.
#define score_block FP_VARIANT(fp_score_block)
void score_block(row_block *block, const real *coefficients, const real *intercepts);

// sums += factors z, for `count` rows of factors laid out like the scores. `sums` is count x z_step.
#define add_weighted_rows FP_VARIANT(fp_add_weighted_rows)
void add_weighted_rows(row_block *block, const real *factors, int64_t count, real *sums);

// `count` classes of the function below. It counts the largest scores in `ties`, and adds the rest to `rest`.
INLINE void exponentiate(real *scores, real *exps, int count, int64_t step, vreal largest, vreal *rest,
                         vint *ties) {
    vreal powers[EXP_BATCH];
    UNROLL
    for (int i = 0; i < count; i++) {
        vreal shifted = v_load(scores + i * step) - largest;
        v_store(scores + i * step, shifted);
        powers[i] = v_exp_clamp(shifted);
    }
    v_exp_in_range(powers, count);
    UNROLL
    for (int i = 0; i < count; i++) {
        vint is_largest = powers[i] == 1;
        v_store(exps + i * LANES, powers[i]);
        *rest += v_keep(~is_largest, powers[i]);
        *ties -= is_largest;
    }
}

// Subtracts each row's largest score, writes the exp of the results, and gives the sum of those less 1.
// The 1 is never added, so a confident row keeps its relative accuracy.
INLINE vreal shift_and_exponentiate(real *scores, real *exps, int64_t n_scores, int64_t step) {
    vreal largest = v_load(scores), rest = v_splat(0);
    vint ties = {0};
    int64_t k;
    for (k = 1; k < n_scores; k++) largest = v_max(largest, v_load(scores + k * step));
    for (k = 0; k + EXP_BATCH <= n_scores; k += EXP_BATCH)
        exponentiate(scores + k * step, exps + k * LANES, EXP_BATCH, step, largest, &rest, &ties);
    for (; k < n_scores; k++)
        exponentiate(scores + k * step, exps + k * LANES, 1, step, largest, &rest, &ties);
    return rest + __builtin_convertvector(ties - 1, vreal);
}
