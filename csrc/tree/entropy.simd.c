// Replaces weights w by w log w, a vector at a time.
#include "tree/entropy.h"

#include "simd/exp_log.h"

INLINE vreal x_log_x(vreal x) { return v_keep(x >= REAL_MIN, x * v_log_normal(x, v_splat(0), v_splat(0))); }

fp_status FP_VARIANT(fp_entropy_terms)(const fp_terms_job *job) {
    real *x = job->values;
    int64_t whole = job->size - job->size % LANES, rest = job->size - whole;
    for (int64_t i = 0; i < whole; i += LANES) v_store(x + i, x_log_x(v_load(x + i)));
    if (rest) v_store_first(x + whole, x_log_x(v_load_first(x + whole, rest, 0)), rest);
    return FP_OK;
}
