// The loop over batches, and the first half of a step: from rows to each layer's errors.
#include "mlp/training.h"
#include "ops/softmax/loss_block.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A batch has an even number of slices, each long enough to repay reading all the weights.
enum { SLICE_ROWS = 48, LEAST_SLICE_ROWS = 12, SMALL_STEP_PRODUCTS = 1 << 18 };

typedef struct {
    training state;
    int64_t n_slices;
    int64_t *labels;
    float *targets, *weights;
    double *losses; // by slice
} trainer;

static int64_t count_slices(const training *state, int64_t n_rows) {
    if (state->is_small || n_rows < 2 * LEAST_SLICE_ROWS) return 1;
    return 2 * max_i64(1, n_rows / (2 * SLICE_ROWS));
}

static void carve(const fp_train_job *job, arena *memory, trainer *self) {
    training *state = &self->state;
    int64_t n_layers = job->network.n_layers, n_rows = job->batch_size, products = 0;
    state->job = job;
    lay_out(&job->network, &job->inputs, n_rows, memory, state->layers);
    for (int64_t l = 0; l < n_layers; l++) {
        const layer *at = &state->layers[l];
        state->errors[l] = arena_take(memory, n_rows * at->out_step, sizeof(float));
        if (l) state->transposed[l] = arena_take(memory, at->n_out * at->in_step, sizeof(float));
        products += (l || !job->inputs.indptr ? n_rows * at->n_in : job->batch_entries) * at->n_out;
    }
    state->is_small = products < SMALL_STEP_PRODUCTS;
    self->labels = arena_take(memory, n_rows, sizeof(int64_t));
    self->targets =
        arena_take(memory, job->labels ? 0 : n_rows * job->network.sizes[n_layers], sizeof(float));
    self->weights = arena_take(memory, n_rows, sizeof(float));
    self->losses = arena_take(memory, n_rows, sizeof(double));
    if (!job->inputs.indptr) return;
    int64_t n_features = job->network.sizes[0] + 1;
    state->columns->entries = arena_take(memory, 1 + job->batch_entries + n_rows, sizeof(batch_entry));
    state->columns->chains = arena_take(memory, n_features, sizeof(int64_t));
    state->columns->last_steps = arena_take(memory, n_features, sizeof(int64_t));
    state->columns->features = arena_take(memory, n_features, sizeof(int64_t));
}

INLINE void chain_entry(batch_columns *columns, int64_t number, int64_t feature, int64_t row, float value) {
    if (!columns->chains[feature]) columns->features[columns->n_features++] = feature;
    columns->entries[number] = (batch_entry){columns->chains[feature], (int32_t)row, value};
    columns->chains[feature] = number;
}

static void chain_columns(const training *state) {
    const fp_inputs *inputs = &state->job->inputs;
    batch_columns columns = *state->columns;
    set_float_mode(STANDARD_MODE);
    columns.n_features = 0;
    for (int64_t i = 0, n_entries = 0; i < state->n_rows; i++) {
        int64_t end = csr_index(inputs, inputs->indptr, state->rows[i] + 1);
        for (int64_t entry = csr_index(inputs, inputs->indptr, state->rows[i]); entry < end; entry++) {
            int64_t feature = csr_index(inputs, inputs->indices, entry);
            chain_entry(&columns, ++n_entries, feature, i, csr_value(inputs, entry, feature));
        }
        chain_entry(&columns, ++n_entries, state->layers->n_in, i, 1);
    }
    *state->columns = columns;
}

static double find_output_errors(const trainer *self, int64_t first, int64_t n_rows) {
    const training *state = &self->state;
    const fp_train_job *job = state->job;
    const layer *last = &state->layers[job->network.n_layers - 1];
    int64_t n_classes = last->n_out;
    for (int64_t i = first; i < first + n_rows; i++) {
        int64_t row = state->rows[i];
        if (job->weights) self->weights[i] = job->weights[row];
        if (job->labels)
            self->labels[i] = job->labels[row];
        else
            memcpy(self->targets + i * n_classes, job->targets + row * n_classes,
                   (size_t)n_classes * sizeof(float));
    }
    return cross_entropy_block(&(loss_block){
        .rows = n_rows,
        .classes = n_classes,
        .logits = last->out + first * last->out_step,
        .logits_stride = last->out_step,
        .gradient = state->errors[job->network.n_layers - 1] + first * last->out_step,
        .gradient_stride = last->out_step,
        .labels = job->labels ? self->labels + first : NULL,
        .targets = job->labels ? NULL : self->targets + first * n_classes,
        .targets_stride = n_classes,
        .weights = job->weights ? self->weights + first : NULL,
        // A short last batch takes a short step, so that every row counts alike.
        .scale = 1 / (float)job->batch_size,
    });
}

static void propagate_errors(const training *state, int64_t l, int64_t first, int64_t n_rows) {
    const layer *at = &state->layers[l];
    const float *in = at->in + first * at->in_step;
    float *errors = state->errors[l - 1] + first * at->in_step;
    multiply_rows((gemm_args){n_rows, round_up(at->n_in, LANES), at->n_out,
                              state->errors[l] + first * at->out_step, at->out_step, 1, state->transposed[l],
                              at->in_step, errors, at->in_step, .accumulate = false});
    for (int64_t i = 0; i < n_rows * at->in_step; i += LANES)
        v_store(errors + i, v_keep(v_load(in + i) > 0, v_load(errors + i)));
}

static fp_status run_slice(const void *context, int64_t slice, void *scratch) {
    (void)scratch;
    const trainer *self = context;
    const training *state = &self->state;
    int64_t n_layers = state->job->network.n_layers;
    int64_t first = state->n_rows * slice / self->n_slices,
            n_rows = state->n_rows * (slice + 1) / self->n_slices - first;
    if (slice == 0 && state->job->inputs.indptr) chain_columns(state);
    run_forward(state->layers, n_layers, &state->job->inputs, state->rows + first, first, n_rows);
    self->losses[slice] = find_output_errors(self, first, n_rows);
    for (int64_t l = n_layers - 1; l > 0; l--) propagate_errors(state, l, first, n_rows);
    return FP_OK;
}

fp_status FP_VARIANT(fp_train_network)(const fp_train_job *job) {
    trainer self = {.state.columns = &(batch_columns){0}};
    training *state = &self.state;
    arena memory = {.block = job->workspace};
    carve(job, &memory, &self);
    *job->workspace_bytes = (int64_t)memory.used;
    if (!job->workspace) return FP_OK;
    for (int64_t l = 1; l < job->network.n_layers; l++)
        transpose_weights(state, l, 0, state->layers[l].n_in, 0, state->layers[l].n_out);
    state->step = job->steps_before;
    for (int64_t start = 0; start < job->n_rows; start += job->batch_size) {
        state->rows = job->rows + start;
        state->n_rows = min_i64(job->batch_size, job->n_rows - start);
        state->n_next_rows = min_i64(job->batch_size, job->n_rows - start - state->n_rows);
        state->step++;
        self.n_slices = count_slices(state, state->n_rows);
        TRY(fp_parallel_for(self.n_slices, 0, run_slice, &self));
        for (int64_t slice = 0; slice < self.n_slices; slice++) *job->loss += self.losses[slice];
        TRY(update_weights(state));
    }
    return FP_OK;
}
