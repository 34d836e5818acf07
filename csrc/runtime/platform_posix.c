// platform.h for Linux and macOS, on POSIX threads.
#ifndef _WIN32
#include "runtime/platform.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static _Atomic fp_thread_main thread_main;

static void *enter_thread(void *argument) {
    fp_thread_main run = thread_main;
    run((int)(intptr_t)argument);
    return NULL;
}

bool fp_start_thread(fp_thread_main run, int argument) {
    thread_main = run;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, FP_STACK_BYTES);
    // The thread inherits this mask. Its own faults stay open, so that a crash reporter can see them.
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, enter_thread, (void *)(intptr_t)argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

// Threads that no longer exist may hold the child's copies.
static void renew_locks(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

void fp_after_fork(void (*reset)(void)) {
    pthread_atfork(NULL, NULL, renew_locks);
    pthread_atfork(NULL, NULL, reset);
}

void fp_yield(void) { sched_yield(); }

int64_t fp_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void fp_offer_pages(void *block, size_t size) {
    size_t page = 2 << 20, skipped = -(uintptr_t)block % page; // whole huge pages, so that none is split
    madvise((char *)block + skipped, (size - skipped) / page * page, MADV_FREE);
}

void fp_sleep_until(bool (*ready)(void *), void *context) {
    pthread_mutex_lock(&lock);
    while (!ready(context)) pthread_cond_wait(&woken, &lock);
    pthread_mutex_unlock(&lock);
}

void fp_wake_all(void) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&woken);
    pthread_mutex_unlock(&lock);
}
#endif
