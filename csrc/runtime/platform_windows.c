// platform.h for Windows.
#ifdef _WIN32
#include "runtime/platform.h"

#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE woken = CONDITION_VARIABLE_INIT;
static _Atomic fp_thread_main thread_main;

static unsigned __stdcall enter_thread(void *argument) {
    fp_thread_main run = thread_main;
    run((int)(intptr_t)argument);
    return 0;
}

bool fp_start_thread(fp_thread_main run, int argument) {
    thread_main = run;
    uintptr_t thread = _beginthreadex(NULL, FP_STACK_BYTES, enter_thread, (void *)(intptr_t)argument,
                                      STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return thread != 0;
}

void fp_after_fork(void (*reset)(void)) { (void)reset; } // Windows has no fork.

void fp_yield(void) { SwitchToThread(); }

int64_t fp_nanoseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)per_second.QuadPart);
}

void fp_offer_pages(void *block, size_t size) { VirtualAlloc(block, size, MEM_RESET, PAGE_READWRITE); }

void fp_sleep_until(bool (*ready)(void *), void *context) {
    AcquireSRWLockExclusive(&lock);
    while (!ready(context)) SleepConditionVariableSRW(&woken, &lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&lock);
}

void fp_wake_all(void) {
    AcquireSRWLockExclusive(&lock);
    WakeAllConditionVariable(&woken);
    ReleaseSRWLockExclusive(&lock);
}
#endif
