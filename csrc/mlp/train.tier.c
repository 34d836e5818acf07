// The loop over batches, and the first half of a step: from rows to each layer's deltas.
#include "mlp/training.h"
#include "ops/softmax/loss_block.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A batch has an even number of slices, of about SLICE_ROWS rows or more: each must repay reading all the
// weights. A step of under SMALL_STEP_WORK multiply-adds does not repay waiting for other threads.
enum { SLICE_ROWS = 48, MIN_SLICE_ROWS = 12, SMALL_STEP_WORK = 1 << 18 };

typedef struct {
    training state;
    int64_t n_slices;
    int64_t *labels; // these three are gathered for the batch's rows
    float *targets, *weights;
    double *losses; // by slice
} trainer;

static int64_t count_slices(const training *state, int64_t n_rows) {
    if (state->is_small || n_rows < 2 * MIN_SLICE_ROWS) return 1;
    return 2 * max_i64(1, n_rows / (2 * SLICE_ROWS));
}

static void allocate_workspace(const fp_train_job *job, arena *memory, trainer *self) {
    training *state = &self->state;
    int64_t n_layers = job->network.n_layers, n_rows = job->batch_size, work = 0;
    state->job = job;
    allocate_layers(&job->network, &job->inputs, n_rows, memory, state->layers);
    for (int64_t l = 0; l < n_layers; l++) {
        const layer *at = &state->layers[l];
        state->deltas[l] = arena_take(memory, n_rows * at->out_stride, sizeof(float));
        if (l) state->transposed[l] = arena_take(memory, at->n_out * at->in_stride, sizeof(float));
        work += (l || !job->inputs.X.indptr ? n_rows * at->n_in : job->batch_entries) * at->n_out;
    }
    state->is_small = work < SMALL_STEP_WORK;
    self->labels = arena_take(memory, n_rows, sizeof(int64_t));
    self->targets =
        arena_take(memory, job->labels ? 0 : n_rows * job->network.sizes[n_layers], sizeof(float));
    self->weights = arena_take(memory, n_rows, sizeof(float));
    self->losses = arena_take(memory, n_rows, sizeof(double));
    if (!job->inputs.X.indptr) return;
    int64_t n_features = job->network.sizes[0] + 1;
    state->columns->entries = arena_take(memory, 1 + job->batch_entries + n_rows, sizeof(batch_entry));
    state->columns->heads = arena_take(memory, n_features, sizeof(int64_t));
    state->columns->last_steps = arena_take(memory, n_features, sizeof(int64_t));
    state->columns->features = arena_take(memory, n_features, sizeof(int64_t));
}

INLINE void link_entry(batch_columns *columns, int64_t number, int64_t feature, int64_t row, float value) {
    if (!columns->heads[feature]) columns->features[columns->n_features++] = feature;
    columns->entries[number] = (batch_entry){columns->heads[feature], (int32_t)row, value};
    columns->heads[feature] = number;
}

static void link_columns(const training *state) {
    const fp_inputs *inputs = &state->job->inputs;
    batch_columns columns = *state->columns;
    set_float_mode(STANDARD_MODE);
    columns.n_features = 0;
    for (int64_t i = 0, n_entries = 0; i < state->n_rows; i++) {
        int64_t end = csr_start(&inputs->X, state->rows[i] + 1);
        for (int64_t entry = csr_start(&inputs->X, state->rows[i]); entry < end; entry++) {
            int64_t feature = csr_column(&inputs->X, entry);
            link_entry(&columns, ++n_entries, feature, i, csr_value(inputs, entry, feature));
        }
        link_entry(&columns, ++n_entries, state->layers->n_in, i, 1);
    }
    *state->columns = columns;
}

// The last layer's deltas are the gradient of the softmax cross-entropy. Gives the rows' weighted loss.
static double find_output_deltas(const trainer *self, int64_t first, int64_t n_rows) {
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
        .logits = last->out + first * last->out_stride,
        .logits_stride = last->out_stride,
        .gradient = state->deltas[job->network.n_layers - 1] + first * last->out_stride,
        .gradient_stride = last->out_stride,
        .labels = job->labels ? self->labels + first : NULL,
        .targets = job->labels ? NULL : self->targets + first * n_classes,
        .targets_stride = n_classes,
        .weights = job->weights ? self->weights + first : NULL,
        // A short last batch takes a short step, so that every row counts alike.
        .scale = 1 / (float)job->batch_size,
    });
}

// deltas[l - 1] = deltas[l] W', and 0 where the ReLU was inactive.
static void backpropagate(const training *state, int64_t l, int64_t first, int64_t n_rows) {
    const layer *at = &state->layers[l];
    const float *in = at->in + first * at->in_stride;
    float *deltas = state->deltas[l - 1] + first * at->in_stride;
    gemm_skipping_zeros((gemm_args){
        n_rows, round_up(at->n_in, LANES), at->n_out, state->deltas[l] + first * at->out_stride,
        at->out_stride, 1, state->transposed[l], at->in_stride, deltas, at->in_stride, .accumulate = false});
    for (int64_t i = 0; i < n_rows * at->in_stride; i += LANES)
        v_store(deltas + i, v_keep(v_load(in + i) > 0, v_load(deltas + i)));
}

static fp_status run_slice(const void *context, int64_t slice, void *scratch) {
    (void)scratch;
    const trainer *self = context;
    const training *state = &self->state;
    int64_t n_layers = state->job->network.n_layers;
    int64_t first = state->n_rows * slice / self->n_slices,
            n_rows = state->n_rows * (slice + 1) / self->n_slices - first;
    if (slice == 0 && state->job->inputs.X.indptr) link_columns(state);
    run_forward(state->layers, n_layers, &state->job->inputs, state->rows + first, first, n_rows);
    self->losses[slice] = find_output_deltas(self, first, n_rows);
    for (int64_t l = n_layers - 1; l > 0; l--) backpropagate(state, l, first, n_rows);
    return FP_OK;
}

fp_status FP_VARIANT(fp_train_network)(const fp_train_job *job) {
    trainer self = {.state.columns = &(batch_columns){0}};
    training *state = &self.state;
    arena memory = {.block = job->workspace};
    allocate_workspace(job, &memory, &self);
    *job->workspace_bytes = (int64_t)memory.used;
    if (!job->workspace) return FP_OK;
    for (int64_t l = 1; l < job->network.n_layers; l++)
        transpose_weights(state, l, 0, state->layers[l].n_in, 0, state->layers[l].n_out);
    state->step = job->steps_before;
    int64_t n_rows = job->inputs.X.n_rows;
    for (int64_t start = 0; start < n_rows; start += job->batch_size) {
        state->rows = job->inputs.X.selected + start;
        state->n_rows = min_i64(job->batch_size, n_rows - start);
        state->n_next_rows = min_i64(job->batch_size, n_rows - start - state->n_rows);
        state->step++;
        self.n_slices = count_slices(state, state->n_rows);
        TRY(fp_parallel_for(self.n_slices, 0, run_slice, &self));
        for (int64_t slice = 0; slice < self.n_slices; slice++) *job->loss += self.losses[slice];
        TRY(update_weights(state));
    }
    return FP_OK;
}
