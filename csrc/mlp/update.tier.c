// The second half of a step: each layer's gradient g = in' deltas + lam * W, and Adam (Kingma and Ba, "Adam:
// A Method for Stochastic Optimization", 2015):
//     mean += (1 - beta1) (g - mean),  square += (1 - beta2) (g^2 - square),
//     W -= rate * mean / (sqrt(square) + epsilon)
#include "mlp/training.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// The paper's defaults.
#define BETA1 0.9
#define BETA2 0.999
#define EPSILON 1e-8

// A block is BLOCK_IN x BLOCK_OUT weights, or for CSR inputs the rows of BLOCK_FEATURES features. Its
// gradient, 48 KB, stays in cache for Adam, and BLOCK_IN is wide enough for skipping zeros to pay.
enum { BLOCK_IN = 96, BLOCK_OUT = 128, BLOCK_FEATURES = 64 };

typedef struct {
    const training *state;
    int64_t blocks_before[FP_MAX_LAYERS + 1];
    float rate, epsilon; // with Adam's bias corrections folded in
} update;

typedef struct {
    int64_t layer, first_in, n_in, first_out, n_out;
} block;

// The first layer's blocks prefetch the next batch's rows, each a share in proportion to its inputs.
static lookahead plan_lookahead(const training *state, block part) {
    const fp_inputs *inputs = &state->job->inputs;
    const int64_t *next = state->rows + state->n_rows;
    int64_t n_in = state->layers->n_in, n_rows = part.layer || part.first_out ? 0 : state->n_next_rows;
    return (lookahead){inputs->X.values, n_in * dtype_bytes(inputs->X.dtype), next,
                       n_rows * part.first_in / (n_in + 1),
                       .end = n_rows * (part.first_in + part.n_in) / (n_in + 1)};
}

// One row of a layer's weights, from `offset` among the parameters. The gradient's values are `stride` apart.
INLINE void apply_adam(const update *self, int64_t offset, int64_t n, const float *gradient, int64_t stride,
                       float lam) {
    const fp_train_job *job = self->state->job;
    float *weights = job->network.parameters + offset, *means = job->means + offset,
          *squares = job->squares + offset;
    float rate = self->rate, epsilon = self->epsilon;
    for (int64_t j = 0; j < n; j += LANES) {
        vreal weight = v_load(weights + j), mean = v_load(means + j), square = v_load(squares + j),
              slope = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++) slope[lane] = gradient[(j + lane) * stride];
        slope = v_fma(v_splat(lam), weight, stride == 1 ? v_load(gradient + j) : slope);
        mean = v_fma(v_splat((float)(1 - BETA1)), slope - mean, mean);
        square = v_fma(v_splat((float)(1 - BETA2)), v_fma(slope, slope, -square), square);
        v_store(means + j, mean);
        v_store(squares + j, square);
        v_store(weights + j, v_fma(v_splat(-rate), mean / (v_sqrt(square) + epsilon), weight));
    }
}

INLINE void apply_to_block(const update *self, block part, const float *gradient, int64_t in_stride,
                           int64_t out_stride) {
    const layer *at = &self->state->layers[part.layer];
    for (int64_t i = part.first_in; i < part.first_in + part.n_in; i++, gradient += in_stride)
        apply_adam(self, at->offset + i * at->weight_stride + part.first_out, part.n_out, gradient,
                   out_stride, i < at->n_in ? (float)self->state->job->lam : 0);
}

// A ReLU unit has a delta of 0 in the rows where it is inactive, which are half of them or more. So each unit
// sums over its own rows, and the gradient comes out transposed.
static void update_skipping_inactive_units(const update *self, block part, float *gradient) {
    const training *state = self->state;
    const layer *at = &state->layers[part.layer];
    lookahead ahead = plan_lookahead(state, part);
    gemm_skipping_zeros_transposed((gemm_args){round_up(part.n_out, LANES), round_up(part.n_in, LANES),
                                               state->n_rows, state->deltas[part.layer] + part.first_out, 1,
                                               at->out_stride, at->in + part.first_in, at->in_stride,
                                               gradient, BLOCK_IN, .accumulate = false},
                                   &ahead);
    apply_to_block(self, part, gradient, 1, BLOCK_IN);
}

static void update_by_gemm(const update *self, block part, float *gradient) {
    const training *state = self->state;
    const layer *at = &state->layers[part.layer];
    lookahead ahead = plan_lookahead(state, part);
    fetch_ahead(&ahead, INT64_MAX);
    gemm_direct(&(gemm_args){part.n_in, round_up(part.n_out, LANES), state->n_rows, at->in + part.first_in, 1,
                             at->in_stride, state->deltas[part.layer] + part.first_out, at->out_stride,
                             gradient, BLOCK_OUT, .accumulate = false});
    apply_to_block(self, part, gradient, BLOCK_OUT, 1);
}

// Lazy updates for CSR inputs: only the features in the batch take a step, with the penalty of all the steps
// since their last.
static void update_features(const update *self, int64_t number, float *gradient) {
    const training *state = self->state;
    const layer *at = state->layers;
    const batch_columns *columns = state->columns;
    for (int64_t i = number * BLOCK_FEATURES; i < min_i64((number + 1) * BLOCK_FEATURES, columns->n_features);
         i++) {
        int64_t feature = columns->features[i];
        double lam =
            feature < at->n_in ? state->job->lam * (double)(state->step - columns->last_steps[feature]) : 0;
        for (int64_t first = 0; first < at->n_out; first += BLOCK_OUT) {
            int64_t n = min_i64(BLOCK_OUT, at->n_out - first);
            memset(gradient, 0, BLOCK_OUT * sizeof *gradient);
            for (int64_t link = columns->heads[feature]; link; link = columns->entries[link].next) {
                const batch_entry *entry = &columns->entries[link];
                axpy(gradient, entry->value, state->deltas[0] + entry->row * at->out_stride + first, 0, n);
            }
            apply_adam(self, feature * at->weight_stride + first, n, gradient, 1, (float)lam);
        }
        columns->heads[feature] = 0;
        columns->last_steps[feature] = state->step;
    }
}

static fp_status update_block(const void *context, int64_t number, void *scratch) {
    const update *self = context;
    const training *state = self->state;
    int64_t l = 0;
    while (number >= self->blocks_before[l + 1]) l++;
    number -= self->blocks_before[l];
    const layer *at = &state->layers[l];
    flush_subnormals();
    if (!at->in) {
        update_features(self, number, scratch);
        return FP_OK;
    }
    int64_t n_across = ceil_div(at->n_out, BLOCK_OUT);
    block part = {l, .first_in = number / n_across * BLOCK_IN, .first_out = number % n_across * BLOCK_OUT};
    part.n_in = min_i64(BLOCK_IN, at->n_in + 1 - part.first_in);
    part.n_out = min_i64(BLOCK_OUT, at->n_out - part.first_out);
    if (l + 1 < state->job->network.n_layers && part.n_in >= MIN_SKIPPING_COLUMNS)
        update_skipping_inactive_units(self, part, scratch);
    else
        update_by_gemm(self, part, scratch);
    if (l)
        transpose_weights(state, l, part.first_in, part.first_in + part.n_in, part.first_out,
                          part.first_out + part.n_out);
    return FP_OK;
}

static fp_status update_all_blocks(const void *context, int64_t task, void *scratch) {
    (void)task;
    const update *self = context;
    for (int64_t number = 0; number < self->blocks_before[self->state->job->network.n_layers]; number++)
        TRY(update_block(self, number, scratch));
    return FP_OK;
}

fp_status update_weights(const training *state) {
    int64_t n_layers = state->job->network.n_layers;
    double root = sqrt(1 - pow(BETA2, (double)state->step));
    update self = {state,
                   .rate = (float)(state->job->learning_rate * root / (1 - pow(BETA1, (double)state->step))),
                   .epsilon = (float)(EPSILON * root)};
    for (int64_t l = 0; l < n_layers; l++) {
        const layer *at = &state->layers[l];
        self.blocks_before[l + 1] =
            self.blocks_before[l] + (at->in
                                         ? ceil_div(at->n_in + 1, BLOCK_IN) * ceil_div(at->n_out, BLOCK_OUT)
                                         : ceil_div(state->columns->n_features, BLOCK_FEATURES));
    }
    size_t scratch_bytes = BLOCK_IN * BLOCK_OUT * sizeof(float);
    return state->is_small
               ? fp_parallel_for(1, scratch_bytes, update_all_blocks, &self)
               : fp_parallel_for(self.blocks_before[n_layers], scratch_bytes, update_block, &self);
}
