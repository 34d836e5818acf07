// Orthonormalises the axes of a transform.
#include "blas/level1.h"
#include "neighbors/neighbors.h"
#include "runtime/pool.h"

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
