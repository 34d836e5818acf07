// Each kernel family against plain C, on every tier of this CPU. An argument names the tier that must be the
// best.
#include <stdio.h>
#include <string.h>

#include "kernels/families.h"
#include "runtime/pool.h"

fp_dtype dtype;

int main(int argc, char **argv) {
    const char *best = fp_tier_name(fp_tier_count() - 1);
    if (argc > 1 && strcmp(argv[1], best) != 0) {
        printf("The best tier is %s, not %s.\n", best, argv[1]);
        return 1;
    }
    fp_set_num_threads(3);
    for (int tier = 0; tier < fp_tier_count(); tier++) {
        fp_set_tier(tier);
        for (dtype = FP_FLOAT32; dtype <= FP_FLOAT64; dtype++) {
            printf("%s, %s\n", fp_tier_name(tier), dtype == FP_FLOAT32 ? "float32" : "float64");
            restart_random();
            RUN(test_finite);
            RUN(test_elementwise);
            RUN(test_softmax);
            RUN(test_cross_entropy);
            RUN(test_top_k);
            RUN(test_gemm);
            RUN(test_neighbors);
            RUN(test_neighbors_building);
            RUN(test_linear);
            RUN(test_linear_curvature);
            RUN(test_linear_products);
            RUN(test_linear_vectors);
            RUN(test_linear_blocks);
            RUN(test_mlp);
            RUN(test_mlp_training);
            RUN(test_column_summary);
            RUN(test_tree);
            RUN(test_entropy_terms);
            RUN(test_votes);
        }
    }
    RUN(test_long_sorts_are_interrupted);
    return report();
}
