// Sigmoid, log-sigmoid and logit, in forms that neither overflow nor cancel, mapped over an array in chunks.
#include "ops/elementwise.h"

#include "runtime/pool.h"
#include "simd/exp_log.h"

enum { CHUNK = 16384 }; // values in a task: enough work to repay waking a thread

INLINE vreal v_sigmoid(vreal x) {
    vreal e = v_exp(-v_abs(x));
    return v_select(x < 0, e, v_splat(1)) / (1 + e);
}

INLINE vreal v_log_sigmoid(vreal x) { return v_min(v_splat(0), x) - v_log1p_in_range(v_exp(-v_abs(x))); }

// With q the smaller of p and 1 - p, which is exact, |logit p| = log1p((1 - 2 q) / q). Nothing cancels near
// 1/2.
INLINE vreal v_logit(vreal p) {
    vreal q = v_min(1 - p, p) + 0; // -0 becomes 0
    vint subnormal = q < REAL_MIN; // where the quotient would overflow
    vreal size = v_log1p((1 - 2 * q) / v_select(subnormal, q * (real)0x1p60, q));
    size += v_keep(subnormal, v_splat((real)(60 * 0.6931471805599453)));
    return v_select(q < 0, v_splat(NAN), v_select(p < (real)0.5, -size, size));
}

#define DEFINE_MAP(name)                                                                                     \
    static void map_##name(const real *x, real *out, int64_t size) {                                         \
        int64_t whole = size - size % LANES;                                                                 \
        for (int64_t i = 0; i < whole; i += LANES) v_store(out + i, v_##name(v_load(x + i)));                \
        v_store_first(out + whole, v_##name(v_load_first(x + whole, size - whole, 0)), size - whole);        \
    }
DEFINE_MAP(sigmoid)
DEFINE_MAP(log_sigmoid)
DEFINE_MAP(logit)
DEFINE_MAP(exp)
DEFINE_MAP(log)
DEFINE_MAP(log1p)

static fp_status map_chunk(const void *context, int64_t chunk, void *scratch) {
    (void)scratch;
    static void (*const maps[])(const real *, real *, int64_t) = {
        [FP_SIGMOID] = map_sigmoid, [FP_LOG_SIGMOID] = map_log_sigmoid,
        [FP_LOGIT] = map_logit,     [FP_EXP] = map_exp,
        [FP_LOG] = map_log,         [FP_LOG1P] = map_log1p,
    };
    const fp_elementwise_job *job = context;
    int64_t start = chunk * CHUNK;
    maps[job->function]((const real *)job->x + start, (real *)job->out + start,
                        min_i64(CHUNK, job->size - start));
    return FP_OK;
}

fp_status FP_VARIANT(fp_elementwise)(const fp_elementwise_job *job) {
    return fp_parallel_for(ceil_div(job->size, CHUNK), 0, map_chunk, job);
}
