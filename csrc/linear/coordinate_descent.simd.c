// Coordinate descent for the lasso (Friedman, Hastie and Tibshirani, "Regularization Paths for Generalized
// Linear Models via Coordinate Descent", 2010). With h its curvature and g its slope, a coordinate x moves to
// soft_threshold(h x - g, lasso) / h.
#include "blas/level1.h"
#include "linear/algebra.h"
#include "runtime/pool.h"

fp_status FP_VARIANT(fp_coordinate_descent)(const fp_descent_job *job) {
    const real *hessian = job->hessian.values, *lasso = job->lasso;
    real *point = job->point, *slope = job->slope;
    int64_t order = job->hessian.order, size = job->hessian.size;
    for (int64_t sweep = 0; sweep < job->n_sweeps; sweep++) {
        for (int64_t i = 0; i < order; i++) {
            real curvature = hessian[i * size + i], target = curvature * point[i] - slope[i];
            real thresholded = target > lasso[i]    ? target - lasso[i]
                               : target < -lasso[i] ? target + lasso[i]
                                                    : 0;
            real best = curvature > REAL_MIN ? thresholded / curvature : 0;
            if (best == point[i]) continue;
            axpy(slope, best - point[i], hessian + i * size, 0, order);
            point[i] = best;
        }
        TRY(fp_checkpoint());
    }
    return FP_OK;
}
