// A network's layers over a block of rows.
#pragma once

#include <math.h>

#include "blas/level1.h"
#include "blas/zero_skipping.h"
#include "mlp/mlp.h"

// Each row of `in` ends in a 1, so the biases are just the last row of the weights. `out` is the next layer's
// `in`. GEMMs run over whole vectors, into the padding.
typedef struct {
    int64_t n_in, n_out;
    int64_t in_stride, out_stride, weight_stride;
    int64_t offset; // of the weights among the parameters
    float *weights;
    float *in, *out; // the first layer has no `in` for CSR inputs
} layer;

// Describes each layer, and takes its activations for n_rows rows from `memory`.
INLINE void allocate_layers(const fp_network *network, const fp_inputs *inputs, int64_t n_rows, arena *memory,
                            layer *layers) {
    int64_t offset = 0;
    float *in = inputs->X.indptr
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
        in = layers[l].out = arena_take(memory, n_rows * layers[l].out_stride, sizeof(float));
        offset += (n_in + 1) * layers[l].weight_stride;
    }
}

// Far beyond anything seen in training, and far from overflow.
INLINE vreal clamped(vreal standardized) { return v_max(v_min(standardized, v_splat(1e9f)), v_splat(-1e9f)); }

// See fp_inputs.
INLINE float compressed(float z, float knee) {
    return UNLIKELY(fabsf(z) > knee) ? copysignf(knee + log1pf(logf(fabsf(z) / knee)), z) : z;
}

// Call it with subnormals kept: a column's values may all be that small.
INLINE float csr_value(const fp_inputs *inputs, int64_t entry, int64_t feature) {
    double value = matrix_value(&inputs->X, entry) - inputs->centers[feature];
    return compressed(clamped(v_splat((float)(value * inputs->factors[feature])))[0], (float)inputs->knee);
}

// Takes the stored `rows` through all layers, in the block's rows from `first`. The last `out` gets logits.
// It leaves the thread flushing subnormals. Returns whether the dense rows' z were all finite.
#define run_forward FP_VARIANT(fp_run_forward)
bool run_forward(const layer *layers, int64_t n_layers, const fp_inputs *inputs, const int64_t *rows,
                 int64_t first, int64_t n_rows);
