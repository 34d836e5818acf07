#include "mlp/mlp.h"
#include "families.h"

enum { ROWS = 29, INPUTS = 21, HIDDEN = 37, CLASSES = 5, KNEE = 2 };

static double compress(double z) {
    return fabs(z) > KNEE ? copysign(KNEE + log1p(log(fabs(z) / KNEE)), z) : z;
}

// Returns where the next layer starts.
static float *fill_layer(float *layer, int inputs, int outputs) {
    const void *values = random_reals((inputs + 1) * outputs, 0.3);
    for (int i = 0; i < (inputs + 1) * outputs; i++)
        layer[i / outputs * fp_padded_width(outputs) + i % outputs] = (float)get(values, i);
    return layer + (inputs + 1) * fp_padded_width(outputs);
}

static double unit(const float *layer, const double *x, int inputs, int outputs, int output) {
    double sum = 0;
    for (int i = 0; i <= inputs; i++)
        sum += (i < inputs ? x[i] : 1) * layer[i * fp_padded_width(outputs) + output];
    return sum;
}

void test_mlp(void) {
    int64_t size = (INPUTS + 1) * fp_padded_width(HIDDEN) + (HIDDEN + 1) * fp_padded_width(CLASSES);
    float *first = new_array(size, sizeof *first), *second = fill_layer(first, INPUTS, HIDDEN);
    fill_layer(second, HIDDEN, CLASSES);
    double centers[INPUTS], factors[INPUTS], logits[ROWS * CLASSES], x[INPUTS], hidden[HIDDEN];
    for (int i = 0; i < INPUTS; i++) centers[i] = 0.5, factors[i] = 2;
    atomic_bool finite = true;
    fp_logits_job job = {
        .network = {.n_layers = 2, .sizes = (int64_t[]){INPUTS, HIDDEN, CLASSES}, .parameters = first},
        .inputs = {.X = {random_reals(ROWS * INPUTS, 1), dtype, ROWS, .n_columns = INPUTS},
                   .centers = centers,
                   .factors = factors,
                   .knee = KNEE},
        .logits = logits,
        .finite = &finite};
    CHECK(fp_network_logits(&job) == FP_OK && finite);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < INPUTS; i++)
            x[i] = compress((get(job.inputs.X.values, row * INPUTS + i) - 0.5) * 2);
        for (int i = 0; i < HIDDEN; i++) hidden[i] = fmax(unit(first, x, INPUTS, HIDDEN, i), 0);
        for (int c = 0; c < CLASSES; c++)
            CHECK(fabs(logits[row * CLASSES + c] - unit(second, hidden, HIDDEN, CLASSES, c)) < 1e-5);
    }
    free_arrays();
}
