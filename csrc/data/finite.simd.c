// Looks for NaN and infinity in one pass, a chunk to a task.
#include "data/finite.h"

#include "runtime/pool.h"
#include "simd/vector.h"

enum { CHUNK = (256 << 10) / sizeof(real) }; // 256 KiB: long enough to be worth waking a thread for

static fp_status check_chunk(const void *context, int64_t chunk, void *scratch) {
    (void)scratch;
    const fp_finite_job *job = context;
    const real *x = (const real *)job->values + chunk * CHUNK;
    real *copy = job->copy ? (real *)job->copy + chunk * CHUNK : NULL;
    int64_t size = min_i64(CHUNK, job->size - chunk * CHUNK), whole = size - size % LANES;
    // x - x is +0 for a finite x, and otherwise NaN.
    vreal tail = v_load_first(x + whole, size - whole, 0);
    vint seen = (vint)(tail - tail);
    if (copy) v_store_first(copy + whole, tail, size - whole);
    for (int64_t i = 0; i < whole; i += LANES) {
        vreal values = v_load(x + i);
        seen |= (vint)(values - values);
        if (copy) v_store(copy + i, values);
    }
    if (v_any(seen != 0)) *job->all_finite = false;
    return FP_OK;
}

fp_status FP_VARIANT(fp_check_finite)(const fp_finite_job *job) {
    return fp_parallel_for(ceil_div(job->size, CHUNK), 0, check_chunk, job);
}
