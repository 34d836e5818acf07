// All that the pool needs from the operating system.
#pragma once

#include "runtime/common.h"

bool fp_start_thread(void (*run)(int), int argument); // detached, and deaf to signals
void fp_after_fork(void (*reset)(void));              // `reset` runs in each forked child
void fp_yield(void);
int64_t fp_nanoseconds(void);

// One process-wide place to sleep. `fp_sleep_until` tests `ready` under a lock that `fp_wake_all` also takes,
// so no wake-up is lost.
void fp_sleep_until(bool (*ready)(void *), void *context);
void fp_wake_all(void);
