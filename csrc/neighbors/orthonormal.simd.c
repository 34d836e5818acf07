#include "neighbors/neighbors.h"
#include "runtime/pool.h"
#include "simd/vector.h"

static real dot(const real *a, const real *b, int64_t d) {
    vreal sums[4] = {0};
    int64_t j = 0;
    for (; j + 4 * LANES <= d; j += 4 * LANES) {
        UNROLL
        for (int i = 0; i < 4; i++)
            sums[i] = v_fma(v_load(a + j + i * LANES), v_load(b + j + i * LANES), sums[i]);
    }
    real sum = v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; j < d; j++) sum += a[j] * b[j];
    return sum;
}

// Gram-Schmidt. A pass that keeps half of a row's square leaves it orthogonal to within rounding, and a row
// that two passes both shrink by more lies in the span of the others (Kahan and Parlett's "twice is enough").
static fp_status orthonormalize(const void *context, int64_t task, void *scratch) {
    (void)task, (void)scratch;
    const fp_orthonormal_job *job = context;
    int64_t d = job->d;
    for (int64_t i = 0; i < job->n_axes; i++) {
        real *axis = (real *)job->axes + i * d, square = dot(axis, axis, d), factor = 0;
        for (int pass = 0; pass < 2 && factor == 0; pass++) {
            for (const real *other = job->axes; other < axis; other += d) {
                real along = dot(axis, other, d);
                for (int64_t j = 0; j < d; j++) axis[j] -= along * other[j];
            }
            real before = square;
            square = dot(axis, axis, d);
            if (square > before / 2 && square > REAL_MIN / UNIT_ROUNDOFF) factor = (real)(1 / sqrt(square));
        }
        for (int64_t j = 0; j < d; j++) axis[j] *= factor;
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_orthonormalize)(const fp_orthonormal_job *job) {
    return fp_parallel_for(1, 0, orthonormalize, job);
}
