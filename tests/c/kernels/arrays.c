#include <stdlib.h>
#include <string.h>

#include "families.h"

static void *arrays[256];
static int n_arrays;

void *new_array(int64_t count, size_t size) {
    if (n_arrays == sizeof arrays / sizeof *arrays) abort();
    return arrays[n_arrays++] = calloc((size_t)count, size);
}

void free_arrays(void) {
    while (n_arrays) free(arrays[--n_arrays]);
}

void *new_reals(int64_t count) { return new_array(count, dtype == FP_FLOAT32 ? 4 : 8); }

static uint64_t state;

void restart_random(void) { state = 0; }

double uniform(void) {
    state = state * UINT64_C(6364136223846793005) + 1;
    return (double)(state >> 11) * 0x1p-53;
}

void *random_reals(int64_t count, double scale) {
    void *reals = new_reals(count);
    for (int64_t i = 0; i < count; i++) put(reals, i, scale * (2 * uniform() - 1));
    return reals;
}

void *positive_reals(int64_t count) {
    void *reals = new_reals(count);
    for (int64_t i = 0; i < count; i++) put(reals, i, 0.5 + uniform());
    return reals;
}

void *copy_reals(const void *reals, int64_t count) {
    return memcpy(new_reals(count), reals, (size_t)(count * dtype_bytes(dtype)));
}

int64_t *random_labels(int64_t count, int64_t n_classes) {
    int64_t *labels = new_array(count, sizeof *labels);
    for (int64_t i = 0; i < count; i++) labels[i] = (int64_t)(uniform() * (double)n_classes);
    return labels;
}

double get(const void *reals, int64_t i) {
    return dtype == FP_FLOAT32 ? ((const float *)reals)[i] : ((const double *)reals)[i];
}

void put(void *reals, int64_t i, double value) {
    if (dtype == FP_FLOAT32)
        ((float *)reals)[i] = (float)value;
    else
        ((double *)reals)[i] = value;
}

bool is_close(double actual, double expected, double roundings) {
    return actual == expected || fabs(actual - expected) <= roundings *
                                                                (dtype == FP_FLOAT32 ? 0x1p-24 : 0x1p-53) *
                                                                (1 + fabs(expected));
}
