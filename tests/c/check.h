// What the C test programs share.
#pragma once

#include "runtime/common.h"

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define RUN(test) run_test(test, #test)

void check(bool holds, const char *condition, const char *file, int line);
void run_test(void (*test)(void), const char *name);
int report(void); // prints the counts, and returns the exit code
