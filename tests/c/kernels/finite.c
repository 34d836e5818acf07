#include "data/finite.h"
#include "families.h"

static bool all_finite(const void *values, void *copy, int64_t size) {
    atomic_bool finite = true;
    CHECK(fp_check_finite(dtype, &(fp_finite_job){values, copy, size, &finite}) == FP_OK);
    return finite;
}

void test_finite(void) {
    for (int64_t size = 1; size <= 40; size++) {
        void *values = random_reals(size, 1e30), *copy = new_reals(size + 1);
        CHECK(all_finite(values, copy, size) && get(copy, size) == 0);
        for (int64_t i = 0; i < size; i++) {
            CHECK(get(copy, i) == get(values, i));
            put(values, i, i % 2 ? NAN : -INFINITY);
            CHECK(!all_finite(values, NULL, size) && all_finite(values, NULL, i));
            put(values, i, 0);
        }
        free_arrays();
    }
}
