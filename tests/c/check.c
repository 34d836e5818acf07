#include "check.h"

#include <stdatomic.h>
#include <stdio.h>

static atomic_int broken_checks;
static int n_passed, n_failed;

void check(bool holds, const char *condition, const char *file, int line) {
    if (!holds && broken_checks++ < 5) printf("%s:%d: not true: %s\n", file, line, condition);
}

void run_test(void (*test)(void), const char *name) {
    broken_checks = 0;
    test();
    if (broken_checks) printf("FAILED %s\n", name);
    ++*(broken_checks ? &n_failed : &n_passed);
}

int report(void) {
    printf("%d passed, %d failed\n", n_passed, n_failed);
    return n_failed != 0;
}
