// Steps of training against backpropagation and Adam in float64, and the summary of the input's columns.
#include "families.h"
#include "mlp/mlp.h"

enum { ROWS = 30, CLASSES = 5, MOST_UNITS = 140, STEPS_BEFORE = 2 };
static const double RATE = 0.01, LAM = 0.1;
// Adam's second moment before the step. With 0, a step would show only the sign of the gradient.
static const float SQUARE = 0x1p-10f;

static int64_t layer_size(const int64_t *sizes) { return (sizes[0] + 1) * fp_padded_width(sizes[1]); }

// Both `in` and `out` end in the constant 1 that the biases multiply.
static void apply_layer(const float *layer, const int64_t *sizes, const double *in, double *out) {
    for (int64_t j = 0; j < sizes[1]; j++) {
        out[j] = 0;
        for (int64_t i = 0; i <= sizes[0]; i++) out[j] += in[i] * layer[i * fp_padded_width(sizes[1]) + j];
    }
    out[sizes[1]] = 1;
}

// Adds one row's share of the gradient of a network with one hidden layer, and returns its weighted loss.
static double backpropagate(const fp_train_job *job, int64_t row, double *gradient) {
    const int64_t *sizes = job->network.sizes, second = layer_size(sizes);
    const float *parameters = job->network.parameters;
    double x[MOST_UNITS], hidden[MOST_UNITS], logits[CLASSES + 1], errors[MOST_UNITS] = {0}, sum = 0;
    for (int64_t i = 0; i < sizes[0]; i++)
        x[i] =
            (get(job->inputs.X.values, row * sizes[0] + i) - job->inputs.centers[i]) * job->inputs.factors[i];
    x[sizes[0]] = 1;
    apply_layer(parameters, sizes, x, hidden);
    for (int64_t j = 0; j < sizes[1]; j++) hidden[j] = fmax(hidden[j], 0);
    apply_layer(parameters + second, sizes + 1, hidden, logits);
    for (int c = 0; c < CLASSES; c++) sum += exp(logits[c]);
    for (int c = 0; c < CLASSES; c++) {
        double error = job->weights[row] * (exp(logits[c]) / sum - (c == job->labels[row])) / ROWS;
        for (int64_t j = 0; j <= sizes[1]; j++) {
            int64_t at = second + j * fp_padded_width(CLASSES) + c;
            gradient[at] += error * hidden[j];
            errors[j] += hidden[j] > 0 ? error * parameters[at] : 0;
        }
    }
    for (int64_t i = 0; i <= sizes[0]; i++)
        for (int64_t j = 0; j < sizes[1]; j++)
            gradient[i * fp_padded_width(sizes[1]) + j] += errors[j] * x[i];
    return job->weights[row] * (log(sum) - logits[job->labels[row]]);
}

static void compare_step(int64_t n_inputs, int64_t n_hidden) {
    int64_t sizes[] = {n_inputs, n_hidden, CLASSES}, size = layer_size(sizes) + layer_size(sizes + 1);
    int64_t rows[ROWS], workspace_bytes;
    float weights[ROWS];
    double centers[MOST_UNITS], factors[MOST_UNITS], loss = 0, expected_loss = 0;
    for (int i = 0; i < ROWS; i++) rows[i] = i * 7 % ROWS, weights[i] = (float)(1 + i % 3);
    for (int i = 0; i < MOST_UNITS; i++) centers[i] = 0.25, factors[i] = 1 + i % 2;
    fp_train_job job = {
        .network = {.n_layers = 2, .sizes = sizes, .parameters = new_array(size, sizeof(float))},
        .inputs = {.X = {random_reals(ROWS * n_inputs, 1), dtype, ROWS, n_inputs, .selected = rows},
                   .centers = centers,
                   .factors = factors,
                   .knee = INFINITY},
        .labels = random_labels(ROWS, CLASSES),
        .weights = weights,
        .batch_size = ROWS,
        .steps_before = STEPS_BEFORE,
        .learning_rate = RATE,
        .lam = LAM,
        .means = new_array(size, sizeof(float)),
        .squares = new_array(size, sizeof(float)),
        .workspace_bytes = &workspace_bytes,
        .loss = &loss};
    double *before = new_array(size, sizeof(double)), *gradient = new_array(size, sizeof(double));
    for (int64_t l = 0; l < 2; l++) {
        for (int64_t i = 0; i <= sizes[l]; i++) {
            for (int64_t j = 0; j < sizes[l + 1]; j++) {
                int64_t at = l * layer_size(sizes) + i * fp_padded_width(sizes[l + 1]) + j;
                before[at] = job.network.parameters[at] = (float)(0.4 * uniform() - 0.2);
                gradient[at] = i < sizes[l] ? LAM * before[at] : 0;
                job.squares[at] = SQUARE;
            }
        }
    }
    for (int row = 0; row < ROWS; row++) expected_loss += backpropagate(&job, row, gradient);

    CHECK(fp_train_network(&job) == FP_OK);
    char *block = new_array(workspace_bytes + CACHE_LINE, 1);
    job.workspace = block + -(uintptr_t)block % CACHE_LINE;
    CHECK(fp_train_network(&job) == FP_OK && fabs(loss / expected_loss - 1) < 1e-5);
    double mean_bias = 1 - pow(0.9, STEPS_BEFORE + 1), square_bias = 1 - pow(0.999, STEPS_BEFORE + 1);
    for (int64_t i = 0; i < size; i++) {
        double mean = 0.1 * gradient[i],
               square = 0.999 * (before[i] ? SQUARE : 0) + 0.001 * gradient[i] * gradient[i];
        double after = before[i] - RATE * mean / mean_bias / (sqrt(square / square_bias) + 1e-8);
        CHECK(fabs(job.means[i] - mean) < 1e-6 && fabs(job.squares[i] - square) <= 1e-5 * square);
        CHECK(fabs(job.network.parameters[i] - after) < 1e-7);
    }
    free_arrays();
}

void test_mlp_training(void) {
    compare_step(3, 7);
    compare_step(21, 37);
    compare_step(100, 131); // several slices of rows, and several blocks of weights
}
