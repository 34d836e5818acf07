// A test for each kernel family, and arrays of the float type under test.
#pragma once

#include <math.h>

#include "check.h"
#include "runtime/dispatch.h"

extern fp_dtype dtype;

void test_finite(void);
void test_half_conversions(void);
void test_elementwise(void);
void test_softmax(void);
void test_cross_entropy(void);
void test_half_softmax(void);
void test_softmax_entropy(void);
void test_top_k(void);
void test_sample(void);
void test_scaling(void);
void test_gemm(void);
void test_macrokernel(void);
void test_head(void);
void test_gemm_int8(void);
void test_neighbors(void);
void test_neighbors_building(void);
void test_inverted_file(void);
void test_linear(void);
void test_linear_curvature(void);
void test_linear_products(void);
void test_linear_vectors(void);
void test_linear_blocks(void);
void test_linear_lasso(void);
void test_mlp(void);
void test_mlp_training(void);
void test_column_moments(void);
void test_tree(void);
void test_boosting(void);
void test_entropy_terms(void);
void test_votes(void);
void test_metric_loss(void);
void test_long_sorts_are_interrupted(void);

// All memory is zeroed, and lasts until `free_arrays`.
void *new_array(int64_t count, size_t size);
void *new_reals(int64_t count);
void *random_reals(int64_t count, double scale); // uniform in (-scale, scale)
void *positive_reals(int64_t count);             // uniform in (0.5, 1.5)
void *copy_reals(const void *reals, int64_t count);
int64_t *random_labels(int64_t count, int64_t n_classes);
void free_arrays(void);

double uniform(void);      // in [0, 1)
void restart_random(void); // so that every tier sees the same inputs

double get(const void *reals, int64_t i);
void put(void *reals, int64_t i, double value);

double half_value(uint16_t bits, fp_dtype half);
void *cast(const void *x, fp_dtype from, fp_dtype to, int64_t size); // to or from float32

// Within `roundings` rounding errors of the float type, relative to 1 + |expected|.
bool is_close(double actual, double expected, double roundings);
