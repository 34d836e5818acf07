// The forward pass, out = relu(in W) for each layer but the last, and prediction with it.
#include "mlp/layers.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A block's activations stay in cache from layer to layer; its rows are a multiple of MR on every tier. A
// task has TASK_WORK multiply-adds, to repay handing it to a thread.
enum { BLOCK_ROWS = 48, TASK_WORK = 1 << 19 };

// In float64, since a column's offset may dwarf its spread. Returns whether all z are finite.
static bool standardize(const fp_inputs *inputs, int64_t row, int64_t n, float *restrict out) {
    const double *centers = inputs->centers, *factors = inputs->factors;
    if (inputs->X.dtype == FP_FLOAT32) {
        const float *values = (const float *)inputs->X.values + row * n;
        for (int64_t j = 0; j < n; j++) out[j] = (float)((values[j] - centers[j]) * factors[j]);
    } else {
        const double *values = (const double *)inputs->X.values + row * n;
        for (int64_t j = 0; j < n; j++) out[j] = (float)((values[j] - centers[j]) * factors[j]);
    }
    float knee = (float)inputs->knee;
    vreal zeros = v_splat(0); // 0 times NaN or infinity is NaN
    for (int64_t j = 0; j < n; j += LANES) {
        vreal unclamped = v_load_some(out + j, n - j, 0), z = clamped(unclamped);
        zeros += unclamped * 0;
        v_store(out + j, z);
        if (UNLIKELY(v_any(v_max(z, -z) > knee)))
            for (int64_t lane = j; lane < j + LANES; lane++) out[lane] = compressed(out[lane], knee);
    }
    out[n] = 1;
    return !v_any(zeros != 0);
}

static void apply_to_csr_row(const layer *first, const fp_inputs *inputs, int64_t row, float *out) {
    memcpy(out, first->weights + first->n_in * first->weight_stride,
           (size_t)first->weight_stride * sizeof *out);
    int64_t end = csr_start(&inputs->X, row + 1);
    for (int64_t entry = csr_start(&inputs->X, row); entry < end; entry++) {
        int64_t feature = csr_column(&inputs->X, entry);
        axpy(out, csr_value(inputs, entry, feature), first->weights + feature * first->weight_stride, 0,
             first->n_out);
    }
}

static void relu(float *row, int64_t n) {
    for (int64_t j = 0; j < n; j += LANES) v_store(row + j, v_max(v_splat(0), v_load(row + j)));
    row[n] = 1;
}

bool run_forward(const layer *layers, int64_t n_layers, const fp_inputs *inputs, const int64_t *rows,
                 int64_t first, int64_t n_rows) {
    bool finite = true;
    set_float_mode(STANDARD_MODE); // while X is read: a column's values may all be subnormal
    for (int64_t i = 0; i < n_rows; i++) {
        if (inputs->X.indptr)
            apply_to_csr_row(layers, inputs, rows[i], layers->out + (first + i) * layers->out_stride);
        else
            finite &=
                standardize(inputs, rows[i], layers->n_in, layers->in + (first + i) * layers->in_stride);
    }
    flush_subnormals();
    for (const layer *at = layers; at < layers + n_layers; at++) {
        float *out = at->out + first * at->out_stride;
        if (at->in)
            gemm_skipping_zeros((gemm_args){n_rows, round_up(at->n_out, LANES), at->n_in + 1,
                                            at->in + first * at->in_stride, at->in_stride, 1, at->weights,
                                            at->weight_stride, out, at->out_stride, .accumulate = false});
        for (int64_t i = 0; at + 1 < layers + n_layers && i < n_rows; i++)
            relu(out + i * at->out_stride, at->n_out);
    }
    return finite;
}

typedef struct {
    const fp_logits_job *job;
    int64_t block_rows, task_rows;
} prediction;

static fp_status predict_rows(const void *context, int64_t task, void *scratch) {
    const prediction *plan = context;
    const fp_logits_job *job = plan->job;
    layer layers[FP_MAX_LAYERS];
    const layer *last = &layers[job->network.n_layers - 1];
    allocate_layers(&job->network, &job->inputs, plan->block_rows, &(arena){.block = scratch}, layers);
    int64_t end = min_i64((task + 1) * plan->task_rows, job->inputs.X.n_rows);
    for (int64_t start = task * plan->task_rows; start < end; start += BLOCK_ROWS) {
        int64_t rows[BLOCK_ROWS], n_rows = min_i64(BLOCK_ROWS, end - start);
        for (int64_t i = 0; i < n_rows; i++) rows[i] = stored_row(&job->inputs.X, start + i);
        if (!run_forward(layers, job->network.n_layers, &job->inputs, rows, 0, n_rows)) *job->finite = false;
        for (int64_t i = 0; i < n_rows; i++)
            for (int64_t k = 0; k < last->n_out; k++)
                job->logits[(start + i) * last->n_out + k] = last->out[i * last->out_stride + k];
    }
    return FP_OK;
}

fp_status FP_VARIANT(fp_network_logits)(const fp_logits_job *job) {
    prediction plan = {job, .block_rows = min_i64(BLOCK_ROWS, job->inputs.X.n_rows)};
    layer layers[FP_MAX_LAYERS];
    arena sizing = {0};
    allocate_layers(&job->network, &job->inputs, plan.block_rows, &sizing, layers);
    int64_t work = 0;
    for (int64_t l = 0; l < job->network.n_layers; l++) work += layers[l].n_in * layers[l].weight_stride;
    plan.task_rows = round_up(ceil_div(TASK_WORK, work), BLOCK_ROWS);
    return fp_parallel_for(ceil_div(job->inputs.X.n_rows, plan.task_rows), sizing.used, predict_rows, &plan);
}
