// The pool under stress. The tasks use plain memory, so that ThreadSanitizer sees any missing ordering.
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "check.h"
#include "runtime/float_mode.h"
#include "runtime/platform.h"
#include "runtime/pool.h"

enum { MAX_TASKS = 40, MILLISECOND = 1000 * 1000 };

static void idle(int64_t nanoseconds) {
    for (int64_t end = fp_nanoseconds() + nanoseconds; fp_nanoseconds() < end;) fp_yield();
}

typedef struct {
    int *visits;
    size_t scratch_bytes;
} counting;

static fp_status count_visit(const void *context, int64_t task, void *scratch) {
    const counting *job = context;
    CHECK((uintptr_t)scratch % CACHE_LINE == 0);
    memset(scratch, (int)task, job->scratch_bytes);
    job->visits[task]++;
    return FP_OK;
}

static void count_visits(int n_tasks, size_t scratch_bytes) {
    int visits[MAX_TASKS] = {0};
    CHECK(fp_parallel_for(n_tasks, scratch_bytes, count_visit, &(counting){visits, scratch_bytes}) == FP_OK);
    for (int task = 0; task < MAX_TASKS; task++) CHECK(visits[task] == (task < n_tasks));
}

static void each_task_runs_once(void) {
    for (int round = 0; round < 3000; round++) {
        fp_set_num_threads(1 + round % 7);
        count_visits(round % MAX_TASKS, round % 11 ? 100 : 20000);
    }
}

static fp_status meet(const void *context, int64_t task, void *scratch) {
    (void)task, (void)scratch;
    atomic_int *missing = (atomic_int *)context;
    int64_t deadline = fp_nanoseconds() + INT64_C(20000) * MILLISECOND;
    for (--*missing; *missing && fp_nanoseconds() < deadline;) fp_yield();
    return *missing ? FP_INTERRUPTED : FP_OK;
}

// The pauses straddle the moment at which a worker stops spinning and goes to sleep.
static void no_wake_up_is_lost(void) {
    fp_set_num_threads(4);
    for (int round = 0; round < 100; round++) {
        atomic_int missing = 2 + round % 3;
        CHECK(fp_parallel_for(missing, 0, meet, &missing) == FP_OK);
        idle(round * 5000);
    }
}

static fp_status call_again(const void *context, int64_t task, void *scratch) {
    (void)context, (void)scratch;
    count_visits((int)task, 64);
    return FP_OK;
}

static void calls_nest(void) { CHECK(fp_parallel_for(MAX_TASKS, 0, call_again, NULL) == FP_OK); }

static void *call_often(void *unused) {
    for (int round = 0; round < 1000; round++) count_visits(round % MAX_TASKS, 64);
    return unused;
}

static void callers_share_the_pool(void) {
    pthread_t callers[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&callers[i], NULL, call_often, NULL) == 0);
    for (int i = 0; i < 4; i++) pthread_join(callers[i], NULL);
}

static fp_status fail_once(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    return task == *(const int64_t *)context ? FP_NO_MEMORY : FP_OK;
}

static void a_failure_reaches_the_caller(void) {
    for (int64_t task = 0; task < MAX_TASKS; task++)
        CHECK(fp_parallel_for(MAX_TASKS, 0, fail_once, &task) == FP_NO_MEMORY);
    CHECK(fp_parallel_for(4, SIZE_MAX / 4, fail_once, &(int64_t){-1}) == FP_NO_MEMORY);
    count_visits(MAX_TASKS, 64);
}

static bool in_standard_mode(void) {
    return (get_float_mode() & ~(float_mode)EXCEPTION_FLAGS) == STANDARD_MODE;
}

static bool interrupt_after_reentering(void) {
    CHECK(in_standard_mode());
    count_visits(MAX_TASKS, 64);
    return true;
}

static fp_status run_until_stopped(const void *context, int64_t task, void *scratch) {
    (void)context, (void)task, (void)scratch;
    flush_subnormals();
    for (;; fp_yield()) TRY(fp_checkpoint());
}

static void an_interrupt_stops_every_thread(void) {
    fp_set_interrupt_check(interrupt_after_reentering);
    CHECK(fp_parallel_for(MAX_TASKS, 0, run_until_stopped, NULL) == FP_INTERRUPTED);
    fp_set_interrupt_check(NULL);
    CHECK(in_standard_mode());
    count_visits(MAX_TASKS, 64);
}

static fp_status expect_standard_mode(const void *context, int64_t task, void *scratch) {
    (void)context, (void)task, (void)scratch;
    CHECK(in_standard_mode());
    return FP_OK;
}

static void the_float_mode_is_set_and_given_back(void) {
    set_float_mode(FLUSH_MODE);
    CHECK(fp_parallel_for(MAX_TASKS, 0, expect_standard_mode, NULL) == FP_OK);
    CHECK((get_float_mode() & ~(float_mode)EXCEPTION_FLAGS) == FLUSH_MODE);
    set_float_mode(STANDARD_MODE);
}

int main(void) {
    RUN(each_task_runs_once);
    RUN(no_wake_up_is_lost);
    RUN(calls_nest);
    RUN(callers_share_the_pool);
    RUN(a_failure_reaches_the_caller);
    RUN(an_interrupt_stops_every_thread);
    RUN(the_float_mode_is_set_and_given_back);
    return report();
}
