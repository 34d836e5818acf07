#include "votes/votes.h"
#include "families.h"

void test_votes(void) {
    enum { QUERIES = 3000, K = 7, CLASSES = 5 };
    int64_t *drawn = random_labels(QUERIES * K, CLASSES);
    int32_t *labels = new_array(QUERIES * K, sizeof(int32_t));
    double *out = new_array(QUERIES * CLASSES, sizeof(double));
    for (int i = 0; i < QUERIES * K; i++) labels[i] = (int32_t)drawn[i];
    CHECK(fp_vote(&(fp_vote_job){labels, NULL, QUERIES, K, CLASSES, 0.5, out, false}) == FP_OK);
    for (int cell = 0; cell < QUERIES * CLASSES; cell++) {
        int count = 0;
        for (int i = 0; i < K; i++) count += labels[cell / CLASSES * K + i] == cell % CLASSES;
        CHECK(is_close(out[cell], log(0.5 * count / K + 0.5 / CLASSES), 4));
    }
    free_arrays();
}
