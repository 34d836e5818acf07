// Blocked left-looking Cholesky factorization, and the two triangular solves with its factor. Row i of U is
//     (A[i] - sum over p < i of U[p][i] * U[p]) / sqrt(pivot),
// where the pivot is the diagonal entry of that difference. For a panel of rows, one GEMM gives the part of
// the sum that lies above the panel (Golub and Van Loan, "Matrix Computations", section 4.2).
#include "blas/gemm.h"
#include "blas/level1.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A taller panel gives GEMM more tiles, but leaves more to the slower row updates within it. A task of
// solves reads at least TASK_WORK values, to repay handing it to a thread.
enum { PANEL = 48, TASK_WORK = 1 << 16 };

static real *block_of(const fp_blocks *blocks, int64_t i) {
    return (real *)blocks->values + i * blocks->size * blocks->size;
}

// Subtracts what the finished rows above `first` contribute to the `count` rows from there.
static void update_panel(const fp_blocks *shape, real *matrix, int64_t first, int64_t count, real *negated) {
    int64_t size = shape->size;
    for (int64_t above = 0; above < first; above += KC) {
        int64_t k = min_i64(KC, first - above);
        for (int64_t p = 0; p < k; p++)
            for (int64_t i = 0; i < count; i++)
                negated[p * PANEL + i] = -matrix[(above + p) * size + first + i];
        gemm_direct(&(gemm_args){.m = count,
                                 .n = size - first,
                                 .k = k,
                                 .a = negated,
                                 .a_row_stride = 1,
                                 .a_column_stride = PANEL,
                                 .b = matrix + above * size + first,
                                 .b_row_stride = size,
                                 .c = matrix + first * size + first,
                                 .c_row_stride = size,
                                 .accumulate = true});
    }
}

// Finishes row i, and gives its pivot as a share of `diagonal`. A pivot lost to rounding means that the row
// depends on those above: its other entries become 0. What lies left of the diagonal becomes 0.
static real finish_row(const fp_cholesky_job *job, real *row, int64_t i, real diagonal) {
    real pivot = row[i];
    bool is_positive = pivot > (real)job->damping / 2 * diagonal && diagonal > REAL_MIN;
    real inverse = (real)(1 / sqrt(is_positive ? pivot : diagonal > REAL_MIN ? diagonal : 1));
    for (int64_t j = i - i % LANES; j < i; j++) row[j] = 0;
    for (int64_t j = i + 1; j < job->blocks.order; j++) row[j] *= is_positive ? inverse : 0;
    row[i] = inverse;
    return is_positive ? pivot / diagonal : diagonal > REAL_MIN ? 0 : 1;
}

static fp_status factor_block(const void *context, int64_t block, void *scratch) {
    const fp_cholesky_job *job = context;
    int64_t order = job->blocks.order, size = job->blocks.size;
    real *matrix = block_of(&job->blocks, block), diagonal[PANEL];
    double least = 1;
    flush_subnormals();
    for (int64_t first = 0; first < order; first += PANEL) {
        int64_t count = min_i64(PANEL, order - first);
        for (int64_t i = first; i < first + count; i++) {
            diagonal[i - first] = matrix[i * size + i] + ((const real *)job->ridge)[i];
            matrix[i * size + i] = diagonal[i - first] * (real)(1 + job->damping);
        }
        update_panel(&job->blocks, matrix, first, count, scratch);
        for (int64_t i = first; i < first + count; i++) {
            real *row = matrix + i * size;
            for (int64_t p = first; p < i; p++) axpy(row, -matrix[p * size + i], matrix + p * size, i, order);
            least = fmin(least, finish_row(job, row, i, diagonal[i - first]));
        }
        TRY(fp_checkpoint());
    }
    job->least_pivots[block] = least;
    return FP_OK;
}

fp_status FP_VARIANT(fp_cholesky)(const fp_cholesky_job *job) {
    size_t scratch_bytes = (size_t)min_i64(KC, job->blocks.order) * PANEL * sizeof(real);
    return fp_parallel_for(job->blocks.count, scratch_bytes, factor_block, job);
}

// Solves U' y = b and then U x = y. `x` holds b at first. Both arrays have the padded size.
static void solve_block(const fp_blocks *shape, const real *factor, real *x, real *y) {
    int64_t order = shape->order, size = shape->size;
    for (int64_t i = 0; i < order; i++) {
        y[i] = x[i] * factor[i * size + i];
        axpy(x, -y[i], factor + i * size, i, order);
    }
    // The entries of the solution up to i are still 0, so the diagonal drops out of the dot product.
    memset(x, 0, (size_t)size * sizeof(real));
    for (int64_t i = order - 1; i >= 0; i--) {
        vreal known = v_splat(0);
        for (int64_t j = (order - 1) / LANES * LANES; j > i - LANES; j -= LANES)
            known = v_fma(v_load(factor + i * size + j), v_load(x + j), known);
        x[i] = (y[i] - v_sum(known)) * factor[i * size + i];
    }
}

static int64_t blocks_per_task(const fp_blocks *blocks) {
    return ceil_div(TASK_WORK, blocks->size * blocks->size);
}

static fp_status solve_some(const void *context, int64_t task, void *scratch) {
    const fp_solve_job *job = context;
    const fp_blocks *factors = &job->factors;
    int64_t count = factors->count, per_task = blocks_per_task(factors);
    real *x = memset(scratch, 0, (size_t)factors->size * sizeof(real));
    flush_subnormals();
    for (int64_t block = task * per_task; block < min_i64((task + 1) * per_task, count); block++) {
        for (int64_t i = 0; i < factors->order; i++) x[i] = ((const real *)job->vector)[i * count + block];
        solve_block(factors, block_of(factors, block), x, x + factors->size);
        for (int64_t i = 0; i < factors->order; i++) ((real *)job->out)[i * count + block] = x[i];
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_solve_blocks)(const fp_solve_job *job) {
    int64_t n_tasks = ceil_div(job->factors.count, blocks_per_task(&job->factors));
    return fp_parallel_for(n_tasks, 2 * (size_t)job->factors.size * sizeof(real), solve_some, job);
}
