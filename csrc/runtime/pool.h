// The thread pool: one loop, `fp_parallel_for`.
#pragma once

#include "runtime/common.h"

enum { FP_MAX_THREADS = 256 };

// `scratch` is cache-aligned and belongs to the running thread. It holds whatever the last task left there.
typedef fp_status (*fp_task)(const void *context, int64_t task, void *scratch);

// Runs tasks 0 .. n_tasks - 1, and stops at the first failure or interrupt. Each thread starts on its own
// range of the tasks, the same one in every call, and then helps the others. A single task, a nested call,
// and a call while another caller has the pool all run on the calling thread.
fp_status fp_parallel_for(int64_t n_tasks, size_t scratch_bytes, fp_task run, const void *context);

void fp_set_num_threads(int n_threads);
int fp_get_num_threads(void);

// A calling thread asks `interrupted` between its tasks, ten times a second.
void fp_set_interrupt_check(bool (*interrupted)(void));

// For a task that may be long: call it now and then, and return at once unless it gives FP_OK.
fp_status fp_checkpoint(void);
