// A network's layers over a block of rows.
#pragma once

#include <math.h>

#include "mlp/mlp.h"
#include "mlp/products.h"

// Each row of `in` ends in a 1, so the biases are just the last row of the weights. `out` is the next layer's
// `in`. Products run over whole vectors, into the padding.
typedef struct {
    int64_t n_in, n_out;
    int64_t in_step, out_step, weight_step;
    int64_t offset; // of the weights among the parameters
    float *weights;
    float *in, *out; // the first layer has no `in` for CSR inputs
} layer;

INLINE void lay_out(const fp_network *network, const fp_inputs *inputs, int64_t n_rows, arena *memory,
                    layer *layers) {
    int64_t offset = 0;
    float *in = inputs->indptr
                    ? NULL
                    : arena_take(memory, n_rows * fp_padded_width(network->sizes[0] + 1), sizeof(float));
    for (int64_t l = 0; l < network->n_layers; l++) {
        int64_t n_in = network->sizes[l], n_out = network->sizes[l + 1];
        layers[l] = (layer){n_in,
                            n_out,
                            fp_padded_width(n_in + 1),
                            fp_padded_width(n_out + 1),
                            fp_padded_width(n_out),
                            offset,
                            network->parameters + offset,
                            .in = in};
        in = layers[l].out = arena_take(memory, n_rows * layers[l].out_step, sizeof(float));
        offset += (n_in + 1) * layers[l].weight_step;
    }
}

INLINE int64_t csr_index(const fp_inputs *inputs, const void *indices, int64_t i) {
    return integer_at(indices, inputs->wide_indices, i);
}

// Far beyond anything seen in training, and far from overflow.
INLINE vreal limited(vreal standardized) { return v_max(v_min(standardized, v_splat(1e9f)), v_splat(-1e9f)); }

INLINE float compressed(float z, float knee) {
    return UNLIKELY(fabsf(z) > knee) ? copysignf(knee + log1pf(logf(fabsf(z) / knee)), z) : z;
}

// Call it with subnormals kept: a column's values may all be that small.
INLINE float csr_value(const fp_inputs *inputs, int64_t entry, int64_t feature) {
    double value = number_at(inputs->values, inputs->dtype, entry) - inputs->centers[feature];
    return compressed(limited(v_splat((float)(value * inputs->factors[feature])))[0], (float)inputs->knee);
}

INLINE void add_scaled(float *sums, float factor, const float *row, int64_t n) {
    for (int64_t j = 0; j < n; j += LANES)
        v_store(sums + j, v_fma(v_splat(factor), v_load(row + j), v_load(sums + j)));
}

// Takes the inputs' `rows` through all layers, in the block's rows from `first`. The last `out` gets logits.
// It leaves the thread flushing subnormals.
#define run_forward FP_VARIANT(fp_run_forward)
void run_forward(const layer *layers, int64_t n_layers, const fp_inputs *inputs, const int64_t *rows,
                 int64_t first, int64_t n_rows);
