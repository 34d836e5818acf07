// The leaf that each row reaches. X is read from memory once: a block of rows is checked for gaps and
// infinities, and descends while it is in the cache.
#include <math.h>
#include <string.h>

#include "data/finite.h"
#include "runtime/pool.h"
#include "tree/tree.h"

// LANE_ROWS rows take their steps in turn, in registers. After the usual depth, those that have arrived are
// dropped every FURTHER_STEPS steps.
enum { TASK_ROWS = 1024, BLOCK_ROWS = 128, LANE_ROWS = 8, FURTHER_STEPS = 3 };

// For any tree and any rows. They descend a step each in turn, so that their cache misses overlap.
INLINE void descend_with_gaps(const fp_descent_job *job, int64_t first, int count, int64_t *reached,
                              bool has_subsets) {
    const fp_tree_node *nodes = job->tree.nodes;
    fp_matrix X = job->X;
    int64_t offsets[BLOCK_ROWS];
    int walking[BLOCK_ROWS], n_walking = nodes->left < 0 ? 0 : count;
    for (int i = 0; i < count; i++) {
        walking[i] = i;
        offsets[i] = dense_entry(&X, first + i, 0);
    }
    while (n_walking) {
        int n_left = 0;
        for (int j = 0; j < n_walking; j++) {
            int i = walking[j];
            const fp_tree_node *at = &nodes[reached[i]];
            double value = matrix_value(&X, offsets[i] + at->feature);
            bool right = value > at->threshold;
            if (has_subsets && at->subset >= 0 && value >= 0 && value < MAX_CATEGORIES)
                right = !subset_has(&job->tree.subsets[at->subset], (uint8_t)value);
            reached[i] = at->left + (right | ((value != value) & !at->missing_left));
            walking[n_left] = i;
            n_left += nodes[reached[i]].left >= 0;
        }
        n_walking = n_left;
    }
}

// For finite rows that lie one after the other, and a tree of thresholds alone.
INLINE void descend_finite(fp_dtype dtype, const fp_descent_job *job, const void *values, int count,
                           int64_t *reached) {
    const fp_tree_step *steps = job->steps;
    int walking[BLOCK_ROWS + LANE_ROWS], n_walking = count;
    for (int i = 0; i < count; i++) walking[i] = i;
    for (int64_t n_steps = job->usual_depth; n_walking; n_steps = FURTHER_STEPS) {
        for (int i = n_walking; i % LANE_ROWS; i++) walking[i] = walking[n_walking - 1];
        for (const int *lanes = walking; lanes < walking + n_walking; lanes += LANE_ROWS) {
            const void *rows[LANE_ROWS];
            size_t at[LANE_ROWS];
            UNROLL
            for (int i = 0; i < LANE_ROWS; i++) {
                rows[i] = address_at(values, dtype, lanes[i] * job->X.n_columns);
                at[i] = (size_t)reached[lanes[i]];
            }
            for (int64_t step = 0; step < n_steps; step++) {
                UNROLL
                for (int i = 0; i < LANE_ROWS; i++) {
                    const fp_tree_step *here = &steps[at[i]];
                    at[i] =
                        (uint32_t)here->left + (number_at(rows[i], dtype, here->feature) > here->threshold);
                }
            }
            UNROLL
            for (int i = 0; i < LANE_ROWS; i++) reached[lanes[i]] = (int64_t)at[i];
        }
        int n_left = 0;
        for (int j = 0; j < n_walking; j++) {
            int i = walking[n_left] = walking[j];
            n_left += steps[reached[i]].left != reached[i];
        }
        n_walking = n_left;
    }
}

static bool has_infinity(const void *values, fp_dtype dtype, int64_t size) {
    bool found = false;
    for (int64_t i = 0; i < size; i++) found |= fabs(number_at(values, dtype, i)) == INFINITY;
    return found;
}

static fp_status descend(const fp_descent_job *job, int64_t first, int count, int64_t *reached) {
    const fp_matrix *X = &job->X;
    const void *values = address_at(X->values, X->dtype, dense_entry(X, first, 0));
    atomic_bool plain = !X->selected;
    if (plain) {
        TRY(fp_check_finite(X->dtype, &(fp_finite_job){values, NULL, count * X->n_columns, &plain}));
        if (!plain && has_infinity(values, X->dtype, count * X->n_columns)) *job->finite = false;
    }
    if (job->tree.n_subsets)
        descend_with_gaps(job, first, count, reached, true);
    else if (!plain)
        descend_with_gaps(job, first, count, reached, false);
    else if (X->dtype == FP_FLOAT32)
        descend_finite(FP_FLOAT32, job, values, count, reached);
    else
        descend_finite(FP_FLOAT64, job, values, count, reached);
    return FP_OK;
}

INLINE void copy_rows(const fp_descent_job *job, int64_t first, int count, const int64_t *leaves,
                      int64_t width) {
    double *out = (double *)job->out + first * width;
    for (int i = 0; i < count; i++)
        memcpy(out + i * width, job->table + job->table_rows[leaves[i]] * width, (size_t)width * sizeof *out);
}

static fp_status descend_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_descent_job *job = context;
    int64_t end = min_i64((task + 1) * TASK_ROWS, job->X.n_rows);
    for (int64_t row = task * TASK_ROWS; row < end; row += BLOCK_ROWS) {
        int64_t reached[BLOCK_ROWS] = {0};
        int count = (int)min_i64(BLOCK_ROWS, end - row);
        TRY(descend(job, row, count, reached));
        if (!job->table)
            memcpy((int64_t *)job->out + row, reached, (size_t)count * sizeof *reached);
        else if (job->width == 2) // A constant size needs no call of memcpy.
            copy_rows(job, row, count, reached, 2);
        else
            copy_rows(job, row, count, reached, job->width);
    }
    return FP_OK;
}

fp_status fp_find_leaves(const fp_descent_job *job) {
    return fp_parallel_for(ceil_div(job->X.n_rows, TASK_ROWS), 0, descend_rows, job);
}
