// All that fastprob needs from the operating system.
#pragma once

#include "runtime/common.h"

// Some systems' default is as little as 128 KB, and tasks keep tiles on the stack.
enum { FP_STACK_BYTES = 4 << 20 };

typedef void (*fp_thread_main)(int);

// Starts a detached thread, with signals blocked, on `run(argument)`. All threads must have the same `run`.
bool fp_start_thread(fp_thread_main run, int argument);
void fp_after_fork(void (*reset)(void)); // `reset` runs in each forked child
void fp_yield(void);
int64_t fp_nanoseconds(void);
// Lets the system drop the contents of the block, if it needs the memory before the block is written again.
void fp_offer_pages(void *block, size_t size);

// One process-wide place to sleep. `fp_sleep_until` tests `ready` under a lock that `fp_wake_all` also takes,
// so no wake-up is lost.
void fp_sleep_until(bool (*ready)(void *), void *context);
void fp_wake_all(void);
