#ifndef _WIN32
#include "runtime/platform.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;

typedef struct {
    void (*run)(int);
    int argument;
} thread_start;

static void *enter_thread(void *pointer) {
    thread_start start = *(thread_start *)pointer;
    free(pointer);
    start.run(start.argument);
    return NULL;
}

bool fp_start_thread(void (*run)(int), int argument) {
    thread_start *start = malloc(sizeof *start);
    if (!start) return false;
    *start = (thread_start){run, argument};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, enter_thread, start) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    else
        free(start);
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
