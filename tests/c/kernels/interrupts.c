// A single long task must ask for interrupts while it runs, not only when it is done.
#include "data/sort.h"
#include "families.h"
#include "neighbors/neighbors.h"
#include "runtime/platform.h"
#include "runtime/pool.h"

enum { LONG = 300000, PAST_THE_NEXT_POLL = 110 * 1000 * 1000 }; // entries; nanoseconds

static const double *first_result;
static bool asked_before_the_result;

static bool interrupt(void) {
    asked_before_the_result = *first_result == 0;
    return true;
}

static void interrupt_at_next_checkpoint(void) {
    for (int64_t start = fp_nanoseconds(); fp_nanoseconds() - start < PAST_THE_NEXT_POLL;) fp_yield();
    fp_set_interrupt_check(interrupt);
}

void test_long_sorts_are_interrupted(void) {
    double *keys = new_array(LONG, sizeof(double));
    uint64_t *integer_keys = new_array(LONG, sizeof(uint64_t));
    for (int64_t i = 0; i < LONG; i++) keys[i] = (double)(integer_keys[i] = (uint64_t)(1 + i * 7 % LONG));
    fp_merge_job job = {.part_rdists = keys,
                        .part_ids = random_labels(LONG, LONG),
                        .n_queries = 1,
                        .width = LONG,
                        .k = LONG,
                        .rdists = new_array(LONG, sizeof(double)),
                        .ids = new_array(LONG, sizeof(int64_t))};
    first_result = job.rdists;
    interrupt_at_next_checkpoint();
    CHECK(fp_merge_nearest(&job) == FP_INTERRUPTED && asked_before_the_result);

    entry *entries = new_array(2 * LONG, sizeof(entry));
    interrupt_at_next_checkpoint();
    CHECK(fp_rank_keys(integer_keys, LONG, entries, entries + LONG) == FP_INTERRUPTED);
    fp_set_interrupt_check(NULL);
    free_arrays();
}
