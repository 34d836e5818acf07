#include "ops/sample.h"
#include "families.h"

enum { ROWS = 400 };

// Three classes have the probabilities 0.2, 0.5 and 0.3. Each set of options leaves the last two.
static void compare(int64_t classes, int64_t top_k, double top_p, double min_p) {
    void *logits = new_reals(ROWS * classes);
    uint64_t *seeds = new_array(ROWS, sizeof *seeds);
    int64_t *drawn = new_array(ROWS, sizeof *drawn), middle = classes / 2, last = classes - 1, n_last = 0;
    for (int64_t i = 0; i < ROWS * classes; i++) {
        int64_t c = i % classes;
        put(logits, i, log(c == 0 ? 0.2 : c == middle ? 0.5 : c == last ? 0.3 : 0));
    }
    for (int row = 0; row < ROWS; row++) seeds[row] = (uint64_t)row;
    put(logits, 1, NAN);
    fp_sample_job job = {logits, dtype, ROWS, classes, 1, top_k, top_p, min_p, seeds, drawn};
    CHECK(fp_sample(dtype, &job) == FP_OK && drawn[0] == FP_ROW_HAS_NAN);
    for (int row = 1; row < ROWS; row++) {
        CHECK(drawn[row] == middle || drawn[row] == last);
        n_last += drawn[row] == last;
    }
    CHECK(fabs((double)n_last / ROWS - 0.375) < 0.1); // four standard errors
    free_arrays();
}

void test_sample(void) {
    for (int64_t classes = 3; classes < 1000; classes *= 15) {
        compare(classes, 2, 1, 0);
        compare(classes, classes, 0.8, 0);
        compare(classes, classes, 1, 0.5);
    }
}
