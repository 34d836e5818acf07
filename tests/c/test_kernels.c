// Each kernel family against plain C, on every tier of this CPU. The first argument names the tier that must
// be the best, and any others the CPU features that must be found.
#include <stdio.h>
#include <string.h>

#include "kernels/families.h"
#include "runtime/features.h"
#include "runtime/pool.h"

fp_dtype dtype;

static bool cpu_has(const char *name) {
    for (fp_feature feature = 0; feature < FP_N_FEATURES; feature++)
        if (strcmp(name, fp_feature_name(feature)) == 0) return fp_cpu_features() >> feature & 1;
    return false;
}

int main(int argc, char **argv) {
    const char *best = fp_tier_name(fp_tier_count() - 1);
    if (argc > 1 && strcmp(argv[1], best) != 0) {
        printf("The best tier is %s, not %s.\n", best, argv[1]);
        return 1;
    }
    for (int i = 2; i < argc; i++) CHECK(cpu_has(argv[i]));
    fp_set_features(fp_cpu_features());
    fp_set_num_threads(3);
    for (int tier = 0; tier < fp_tier_count(); tier++) {
        fp_set_tier(tier);
        for (dtype = FP_FLOAT32; dtype <= FP_FLOAT64; dtype++) {
            printf("%s, %s\n", fp_tier_name(tier), dtype == FP_FLOAT32 ? "float32" : "float64");
            restart_random();
            RUN(test_finite);
            RUN(test_half_conversions);
            RUN(test_elementwise);
            RUN(test_softmax);
            RUN(test_cross_entropy);
            RUN(test_half_softmax);
            RUN(test_softmax_entropy);
            RUN(test_top_k);
            RUN(test_sample);
            RUN(test_scaling);
            RUN(test_gemm);
            RUN(test_macrokernel);
            RUN(test_head);
            RUN(test_gemm_int8);
            RUN(test_neighbors);
            RUN(test_neighbors_building);
            RUN(test_inverted_file);
            RUN(test_linear);
            RUN(test_linear_curvature);
            RUN(test_linear_products);
            RUN(test_linear_vectors);
            RUN(test_linear_blocks);
            RUN(test_linear_lasso);
            RUN(test_mlp);
            RUN(test_mlp_training);
            RUN(test_column_moments);
            RUN(test_tree);
            RUN(test_boosting);
            RUN(test_entropy_terms);
            RUN(test_votes);
            RUN(test_metric_loss);
        }
    }
    RUN(test_long_sorts_are_interrupted);
    return report();
}
