// A fork-join thread pool with work stealing. The caller, or owner, splits a job's tasks into one range for
// each thread and works as thread 0. A thread takes tasks from its own range by an atomic counter, and then
// from the others'. Between jobs a worker spins for a while, and then sleeps.
#include "runtime/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/float_mode.h"
#include "runtime/platform.h"

enum {
    SPIN_NANOSECONDS = 200 * 1000,        // long enough to bridge the Python between two kernels of a loop
    POLL_NANOSECONDS = 100 * 1000 * 1000, // Ctrl-C feels prompt, and the GIL is seldom asked for
    STACK_SCRATCH_BYTES = 16384,          // up to here, a job needs no malloc
};

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} task_range;

typedef struct {
    fp_task run;
    const void *context;
    size_t scratch_bytes;
    int n_threads;
    task_range *ranges;
    _Atomic fp_status status;
} job;

// `epoch` is odd while `current` is open. A worker counts itself `inside` before it confirms the epoch, and
// the owner ends the epoch before it waits for `inside` to drain. So no worker touches a finished job, and
// the owner never waits for one that is still waking up.
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t epoch;
    job *current;
    atomic_int n_wanted;
    _Alignas(CACHE_LINE) atomic_int inside;
    _Alignas(CACHE_LINE) atomic_bool asleep[FP_MAX_THREADS];
    _Alignas(CACHE_LINE) atomic_bool owned;
    int n_workers;
    task_range ranges[FP_MAX_THREADS];
} pool;

static atomic_int thread_limit = 1;
static bool (*interrupt_check)(void);

static _Thread_local struct {
    bool is_worker, owns_pool;
    int64_t last_poll;
    job *running;
} self;

void fp_set_num_threads(int n_threads) { thread_limit = (int)max_i64(1, min_i64(n_threads, FP_MAX_THREADS)); }
int fp_get_num_threads(void) { return thread_limit; }
void fp_set_interrupt_check(bool (*interrupted)(void)) { interrupt_check = interrupted; }

fp_status fp_checkpoint(void) {
    if (self.running) TRY(atomic_load_explicit(&self.running->status, memory_order_relaxed));
    if (self.is_worker || !interrupt_check) return FP_OK;
    int64_t now = fp_nanoseconds();
    if (now - self.last_poll < POLL_NANOSECONDS) return FP_OK;
    self.last_poll = now;
    // The check may run any code, which a task's flushing of subnormals must not reach.
    float_mode mode = get_float_mode();
    set_float_mode(STANDARD_MODE);
    bool interrupted = interrupt_check();
    set_float_mode(mode);
    if (!interrupted) return FP_OK;
    if (self.running) self.running->status = FP_INTERRUPTED;
    return FP_INTERRUPTED;
}

static void spin_pause(int64_t spins) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#else
    __asm__ volatile("isb");
#endif
    // With more threads than cores, the one that we wait for may need ours.
    if (spins % 256 == 255) fp_yield();
}

static fp_status run_tasks(job *work, int thread, void *scratch) {
    for (int i = 0; i < work->n_threads; i++) {
        task_range *tasks = &work->ranges[(thread + i) % work->n_threads];
        for (int64_t task; (task = tasks->next++) < tasks->end;) {
            TRY(work->run(work->context, task, scratch));
            TRY(fp_checkpoint());
        }
    }
    return FP_OK;
}

// One thread's share of a job, with its scratch memory and in the standard floating-point mode.
static void work_on(job *work, int thread) {
    _Alignas(CACHE_LINE) char small[STACK_SCRATCH_BYTES];
    bool fits = work->scratch_bytes <= sizeof small;
    char *block = fits ? small : malloc(work->scratch_bytes + CACHE_LINE);
    job *outer = self.running;
    float_mode mode = get_float_mode();
    self.running = work;
    set_float_mode(STANDARD_MODE);
    fp_status status = block ? run_tasks(work, thread, block + -(uintptr_t)block % CACHE_LINE) : FP_NO_MEMORY;
    set_float_mode(mode);
    self.running = outer;
    if (status != FP_OK) atomic_compare_exchange_strong(&work->status, &(fp_status){FP_OK}, status);
    if (!fits) free(block);
}

typedef struct {
    int thread;
    uint64_t served, seen; // the epoch of its last job, and the latest one that it has read
} worker;

static bool has_new_job(void *pointer) {
    worker *me = pointer;
    me->seen = pool.epoch;
    return me->seen % 2 == 1 && me->seen != me->served && me->thread < pool.n_wanted;
}

static void await_job(worker *me) {
    int64_t deadline = fp_nanoseconds() + SPIN_NANOSECONDS;
    for (int64_t spins = 0; !has_new_job(me); spins++) {
        spin_pause(spins);
        if (spins % 64 != 63 || fp_nanoseconds() < deadline) continue;
        pool.asleep[me->thread] = true;
        fp_sleep_until(has_new_job, me);
        pool.asleep[me->thread] = false;
        return;
    }
}

static void serve(int thread) {
    self.is_worker = true;
    for (worker me = {.thread = thread};; me.served = me.seen) {
        await_job(&me);
        pool.inside++;
        if (pool.epoch == me.seen && thread < pool.current->n_threads) work_on(pool.current, thread);
        pool.inside--;
    }
}

// A forked child has only the thread that forked. If that one was inside its own job, in a signal handler,
// then the workers' tasks are half done: the job fails, and its owner closes it as usual.
static void forget_workers(void) {
    pool.inside = pool.n_workers = 0;
    for (int thread = 0; thread < FP_MAX_THREADS; thread++) pool.asleep[thread] = false;
    if (self.owns_pool) {
        pool.current->status = FP_FORKED;
    } else {
        pool.epoch = 0;
        pool.owned = false;
    }
}

__attribute__((constructor)) static void prepare_for_forks(void) { fp_after_fork(forget_workers); }

// Workers beyond `n_threads` may sleep on, so that a run of small jobs makes no system call.
static void wake_workers(int n_threads) {
    bool any_asleep = false;
    for (int thread = 1; thread < n_threads; thread++) any_asleep |= pool.asleep[thread];
    if (any_asleep) fp_wake_all();
}

static void run_on_pool(job *work, int64_t n_tasks, int n_threads) {
    while (pool.n_workers + 1 < n_threads && fp_start_thread(serve, pool.n_workers + 1)) pool.n_workers++;
    work->n_threads = n_threads;
    work->ranges = pool.ranges;
    for (int i = 0; i < n_threads; i++) {
        atomic_store_explicit(&pool.ranges[i].next, n_tasks * i / n_threads, memory_order_relaxed);
        pool.ranges[i].end = n_tasks * (i + 1) / n_threads;
    }
    pool.current = work;
    pool.n_wanted = n_threads;
    pool.epoch++;
    wake_workers(n_threads);
    self.owns_pool = true;
    work_on(work, 0);
    pool.epoch++;
    self.running = work;
    for (int64_t spins = 0; pool.inside; spins++) {
        spin_pause(spins);
        if (spins % 1024 == 1023) fp_checkpoint();
    }
    self.running = NULL;
    self.owns_pool = false;
}

fp_status fp_parallel_for(int64_t n_tasks, size_t scratch_bytes, fp_task run, const void *context) {
    if (n_tasks <= 0) return FP_OK;
    task_range all = {.end = n_tasks};
    job work = {run, context, scratch_bytes, .n_threads = 1, .ranges = &all};
    int n_threads = (int)min_i64(n_tasks, thread_limit);
    if (n_threads > 1 && !self.running && !atomic_exchange(&pool.owned, true)) {
        run_on_pool(&work, n_tasks, n_threads);
        pool.owned = false;
    } else {
        work_on(&work, 0);
    }
    return work.status;
}
