// Proximal Newton steps, each found by coordinate descent on the columns themselves (Yuan, Ho and Lin, "An
// Improved GLMNET for L1-regularized Logistic Regression", 2012). A step is held both as parameters and as
// the *change* that it makes in the rows' scores, so no Hessian is formed. A row's Hessian in its scores is
// weight * (diag(p) - p p').
#include "linear/lasso.h"

#include <stdlib.h>

#include "linear/columns.h"
#include "ops/softmax/cross_entropy.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

// A step is refined until its model's gap is the share FORCING of the gap before, or MARGIN of the allowed
// one.
static const double FORCING = 0.15, MARGIN = 0.7;
static const double SAFE_CHANGE = 0.25; // the curvature changes too little within it for a step to overshoot
// See `gap_of`. With this share, the estimate is still 5 to 30 times the gap on word counts and wide rows.
static const double SIZE_SHARE = 0.25;
// A rare column whose rows are fitted well has next to no curvature, and its step would dwarf all others. So
// each row's is raised by a share of the mean (Levenberg). It grows after a step that had to be shortened.
static const double FIRST_DAMPING = 0.01, DAMPING_DECAY = 3;
static const double ARMIJO = 0.01;
enum { MAX_HALVINGS = 40, MAX_STEP_SWEEPS = 100, SUM_ROWS = 1024 };

// A parameter that the present step may move.
typedef struct {
    int64_t column;
    double start, value, anchor, next; // before the step and now; the anchor of `extrapolate`, and its next
    double slope;                      // of the loss at the start
    double sum, curvature;             // of z and of the centred z^2, weighted by the rows' curvatures
} coordinate;

typedef struct {
    const fp_lasso_job *job;
    int64_t K, stride, d;
    real *scores, *probabilities, *curvatures, *change, *anchor, *next; // K x stride
    real *mean_change, *coupling;                                       // stride
    real *exps;                                                         // K vectors
    coordinate *moving; // by score. With a bias, that is each score's last
    int64_t *ends;      // of each score's coordinates
    bool was_short;     // the last step stayed within SAFE_CHANGE
    double damping;
    fp_lasso_result result;
} descent;

static descent lay_out(const fp_lasso_job *job, arena *memory) {
    descent s = {.job = job, .K = job->n_scores, .stride = job->stride, .d = job->columns.n_rows};
    real **tables[] = {&s.scores, &s.probabilities, &s.curvatures, &s.change, &s.anchor, &s.next};
    for (int i = 0; i < 6; i++) *tables[i] = arena_take(memory, s.K * s.stride, sizeof(real));
    s.mean_change = arena_take(memory, s.stride, sizeof(real));
    s.coupling = arena_take(memory, s.stride, sizeof(real));
    s.exps = arena_take(memory, s.K * LANES, sizeof(real));
    s.moving = arena_take(memory, job->n_working, sizeof(coordinate));
    s.ends = arena_take(memory, s.K + 1, sizeof(int64_t));
    return s;
}

INLINE void swap(real **a, real **b) {
    real *first = *a;
    *a = *b, *b = first;
}

INLINE double sum_rows(const descent *s, const real *a) {
    vreal total = v_splat(0);
    for (int64_t i = 0; i < s->stride; i += LANES) total += v_load(a + i);
    return v_sum(total);
}

// Adds a multiple of column j to one score's values. Column d is the bias.
static void add_to(const descent *s, int64_t j, double factor, real *values) {
    if (j < s->d)
        add_column(column_at(&s->job->columns, j), (real)factor, values);
    else
        for (int64_t i = 0; i < s->stride; i += LANES) v_store(values + i, v_load(values + i) + (real)factor);
}

INLINE double penalty(const descent *s, int64_t j, double w) {
    return s->job->lasso[j] * fabs(w) + s->job->ridge[j] * w * w / 2;
}

// Writes the probabilities, residuals and curvatures of a vector of rows, and gives their weighted losses.
INLINE vreal evaluate_rows(const descent *s, real *scores, int64_t i) {
    const real *targets = (const real *)s->job->targets + i;
    real *residuals = (real *)s->job->residuals + i;
    vreal weights = v_load((const real *)s->job->weights + i);
    if (s->K == 1) {
        vreal score = v_load(scores + i), target = v_load(targets);
        binary_terms terms = binary_cross_entropy(score, v_exp(-v_abs(score)), 1 - target, target);
        v_store(residuals, terms.gradient * weights);
        v_store(s->curvatures + i, terms.lesser * (1 - terms.lesser) * weights);
        return terms.loss * weights;
    }
    vreal rest = shift_and_exponentiate(scores + i, s->exps, s->K, s->stride);
    vreal inverse = 1 / (1 + rest), loss = v_log1p(rest);
    for (int64_t k = 0, at = 0; k < s->K; k++, at += s->stride) {
        vreal target = v_load(targets + at), power = v_load(s->exps + k * LANES), factor = inverse * weights;
        loss = v_fma(-target, v_load(scores + at + i), loss);
        v_store(s->probabilities + at + i, power * inverse);
        v_store(s->curvatures + at + i, power * inverse * (1 - power + rest) * factor);
        v_store(residuals + at, unnormalized_gradient(power, target, rest) * factor);
    }
    return loss * weights;
}

static double evaluate(const descent *s, real *scores) {
    double loss = 0;
    for (int64_t first = 0; first < s->stride; first += SUM_ROWS) {
        vreal total = v_splat(0);
        for (int64_t i = first; i < min_i64(first + SUM_ROWS, s->stride); i += LANES)
            total += evaluate_rows(s, scores, i);
        loss += v_sum(total);
    }
    return loss;
}

// By convexity, the gap is at most the sum of each parameter's least subgradient times its distance from the
// optimum. That distance is taken to be a gradient step plus a share of its own size, or of the typical one.
// A ridge bounds it.
INLINE double gap_of(const descent *s, int64_t j, double w, double subgradient) {
    double size = fabs(w) > s->result.typical ? fabs(w) : s->result.typical;
    double distance = SIZE_SHARE * size + subgradient / s->result.mass, ridge = 2 * s->job->ridge[j];
    return subgradient * (ridge * distance > subgradient ? subgradient / ridge : distance);
}

INLINE double least_subgradient(const descent *s, int64_t j, double w, double slope) {
    double lasso = s->job->lasso[j], excess = fabs(slope) - lasso;
    return w != 0 ? fabs(slope + s->job->ridge[j] * w + copysign(lasso, w)) : excess > 0 ? excess : 0;
}

// Sets the value and the gap, and lists the coordinates that are not held at 0.
static void measure(descent *s, double loss) {
    const fp_lasso_job *job = s->job;
    double sizes = 0, n_sizes = 0;
    s->result.value = loss, s->result.gap = 0, s->result.mass = 1;
    for (int64_t k = 0, i = 0, count = 0; k < s->K; k++) {
        const real *residuals = (const real *)job->residuals + k * s->stride;
        s->result.mass = fmin(s->result.mass, sum_rows(s, s->curvatures + k * s->stride) + REAL_MIN);
        for (int64_t j; i < job->n_working && (j = job->working_set[i] - k * (s->d + 1)) <= s->d; i++) {
            double w = job->parameters[job->working_set[i]];
            double slope = j < s->d ? column_sum(column_at(&job->columns, j), residuals, NULL, false)
                                    : sum_rows(s, residuals);
            if (w != 0 || j == s->d || !(fabs(slope) <= job->lasso[j]))
                s->moving[count++] = (coordinate){.column = j, .start = w, .value = w, .slope = slope};
            s->result.value += penalty(s, j, w);
            if (j < s->d) sizes += fabs(w), n_sizes += w != 0;
        }
        s->ends[k + 1] = count;
    }
    s->result.typical = sizes / fmax(n_sizes, 1);
    for (const coordinate *c = s->moving; c < s->moving + s->ends[s->K]; c++)
        s->result.gap += gap_of(s, c->column, c->value, least_subgradient(s, c->column, c->value, c->slope));
}

// Each column is centred on the rows that give its score curvature, so the bias stays at its best as it
// moves.
static void measure_curvatures(descent *s) {
    for (int64_t k = 0; k < s->K; k++) {
        real *h = s->curvatures + k * s->stride;
        axpy(h, (real)(s->damping * s->result.mass), s->job->weights, 0, s->stride);
        double mass = sum_rows(s, h) + REAL_MIN;
        for (coordinate *c = s->moving + s->ends[k]; c < s->moving + s->ends[k + 1]; c++) {
            c->curvature = mass;
            if (c->column == s->d) continue;
            design_column z = column_at(&s->job->columns, c->column);
            double squares = column_sum(z, h, NULL, true);
            c->sum = s->job->has_bias ? column_sum(z, h, NULL, false) : 0;
            c->curvature = squares * (1 + 64 * UNIT_ROUNDOFF) - c->sum * c->sum / mass;
            if (!(c->curvature > REAL_MIN)) c->curvature = squares + REAL_MIN;
        }
    }
}

// mean_change += factor * p * values, for score k.
static void add_to_mean(const descent *s, int64_t k, real factor, const real *values) {
    const real *p = s->probabilities + k * s->stride;
    for (int64_t i = 0; i < s->stride; i += LANES)
        v_store(s->mean_change + i,
                v_fma(v_load(p + i) * factor, v_load(values + i), v_load(s->mean_change + i)));
}

static void set_mean(const descent *s, const real *change) {
    memset(s->mean_change, 0, (size_t)s->stride * sizeof(real));
    for (int64_t k = 0; k < s->K; k++) add_to_mean(s, k, 1, change + k * s->stride);
}

// The slope that the other scores' changes give to score k. It takes that score's `change` out of the mean.
static void couple(const descent *s, int64_t k, const real *change) {
    const real *p = s->probabilities + k * s->stride, *weights = s->job->weights;
    add_to_mean(s, k, -1, change);
    for (int64_t i = 0; i < s->stride; i += LANES)
        v_store(s->coupling + i, -v_load(weights + i) * v_load(p + i) * v_load(s->mean_change + i));
}

// One sweep over a score's coordinates. Gives the model's gap, from each slope as it was met.
static double sweep_score(descent *s, int64_t k) {
    const fp_lasso_job *job = s->job;
    const real *h = s->curvatures + k * s->stride;
    real *change = s->change + k * s->stride;
    coordinate *first = s->moving + s->ends[k];
    int64_t count = s->ends[k + 1] - s->ends[k] - job->has_bias;
    double gap = 0, offset = 0, per_mass = 0; // `offset` is the move of the bias, not yet in `change`
    if (s->K > 1) couple(s, k, change);
    if (job->has_bias) {
        double slope =
            first[count].slope + dot(h, change, s->stride) + (s->K > 1 ? sum_rows(s, s->coupling) : 0);
        per_mass = 1 / first[count].curvature, offset = -slope * per_mass;
        gap = gap_of(s, s->d, first[count].value, fabs(slope));
    }
    for (coordinate *c = first; c < first + count; c++) {
        design_column z = column_at(&job->columns, c->column);
        double slope = c->slope + column_sum(z, h, change, false) + offset * c->sum;
        if (s->K > 1) slope += column_sum(z, s->coupling, NULL, false);
        double target = c->curvature * c->value - slope, excess = fabs(target) - job->lasso[c->column];
        double best = excess > 0 ? copysign(excess, target) / (c->curvature + job->ridge[c->column]) : 0;
        if (best == c->value) continue;
        gap += gap_of(s, c->column, c->value, least_subgradient(s, c->column, c->value, slope));
        add_column(z, (real)(best - c->value), change);
        offset -= (best - c->value) * c->sum * per_mass;
        c->value = best;
    }
    if (job->has_bias) add_to(s, s->d, offset, change), first[count].value += offset;
    if (s->K > 1) add_to_mean(s, k, 1, change);
    return gap;
}

// products = (change' H b, b' H b), where H is the Hessian in the scores.
static void hessian_products(const descent *s, const real *b, double products[2]) {
    const real *weights = s->job->weights;
    products[0] = products[1] = 0;
    if (s->K > 1) set_mean(s, b);
    for (int64_t at = 0; at < s->K * s->stride; at += s->stride) {
        vreal with_change = v_splat(0), with_itself = v_splat(0);
        for (int64_t i = 0; i < s->stride; i += LANES) {
            vreal x = v_load(b + at + i);
            vreal product = s->K == 1 ? v_load(s->curvatures + i) * x
                                      : v_load(weights + i) * v_load(s->probabilities + at + i) *
                                                (x - v_load(s->mean_change + i)) +
                                            v_load(weights + i) * x * (real)(s->damping * s->result.mass);
            with_change = v_fma(product, v_load(s->change + at + i), with_change);
            with_itself = v_fma(product, x, with_itself);
        }
        products[0] += v_sum(with_change), products[1] += v_sum(with_itself);
    }
}

// Coordinate descent creeps along a valley. This goes on to the least point of the line from the end of the
// sweep before, the *anchor*, through the end of this one. A coordinate at 0 stays, and one that reaches 0
// stops. The anchor is overwritten by the move.
static void extrapolate(descent *s) {
    const fp_lasso_job *job = s->job;
    int64_t size = s->K * s->stride;
    real *move = s->anchor;
    double slope = 0, curvature = 0, gain = 0, products[2];
    for (int64_t i = 0; i < size; i += LANES) v_store(move + i, v_load(s->change + i) - v_load(move + i));
    for (int64_t k = 0; k < s->K; k++) {
        for (coordinate *c = s->moving + s->ends[k]; c < s->moving + s->ends[k + 1]; c++) {
            if (c->value == 0 && c->anchor != 0) add_to(s, c->column, c->anchor, move + k * s->stride);
            c->anchor = c->value == 0 ? 0 : c->value - c->anchor;
            double ridge = job->ridge[c->column];
            slope += c->anchor * (c->slope + ridge * c->value + copysign(job->lasso[c->column], c->value));
            curvature += ridge * c->anchor * c->anchor;
        }
    }
    hessian_products(s, move, products);
    double length = -(slope + products[0]) / (curvature + products[1]);
    if (!(curvature + products[1] > 0 && fabs(length) < 1e6)) return;
    for (int64_t i = 0; i < size; i += LANES) v_store(move + i, v_load(move + i) * (real)length);
    for (int64_t k = 0; k < s->K; k++) {
        for (coordinate *c = s->moving + s->ends[k]; c < s->moving + s->ends[k + 1]; c++) {
            double end = c->value + length * c->anchor;
            if (end * c->value < 0 && c->column < s->d)
                add_to(s, c->column, -end, move + k * s->stride), end = 0;
            gain +=
                c->slope * (c->value - end) + penalty(s, c->column, c->value) - penalty(s, c->column, end);
            c->anchor = end;
        }
    }
    hessian_products(s, move, products);
    if (!(gain > products[0] + products[1] / 2)) return;
    axpy(s->change, 1, move, 0, size);
    for (int64_t i = 0; i < s->ends[s->K]; i++) s->moving[i].value = s->moving[i].anchor;
}

static fp_status find_step(descent *s, double enough) {
    size_t bytes = (size_t)(s->K * s->stride) * sizeof(real);
    measure_curvatures(s);
    memset(s->change, 0, bytes);
    for (int round = 0; round < MAX_STEP_SWEEPS; round++) {
        double gap = 0;
        if (s->K > 1) set_mean(s, s->change);
        for (int64_t k = 0; k < s->K; k++) {
            gap += sweep_score(s, k);
            TRY(fp_checkpoint());
        }
        s->result.n_sweeps++;
        if (!(gap > enough)) break;
        memcpy(s->next, s->change, bytes);
        for (int64_t i = 0; i < s->ends[s->K]; i++) s->moving[i].next = s->moving[i].value;
        if (round) extrapolate(s);
        swap(&s->anchor, &s->next);
        for (int64_t i = 0; i < s->ends[s->K]; i++) s->moving[i].anchor = s->moving[i].next;
    }
    return FP_OK;
}

// Backtracks under the Armijo condition. Gives the new loss, or NaN if no step lowers the objective.
static double take_step(descent *s, double loss) {
    vreal largest = v_splat(0);
    for (int64_t i = 0; i < s->K * s->stride; i += LANES)
        largest = v_max(largest, v_abs(v_load(s->change + i)));
    double share = 1;
    for (int round = 0; round < MAX_HALVINGS; round++, share /= 2) {
        double linear = 0, penalties = 0;
        for (const coordinate *c = s->moving; c < s->moving + s->ends[s->K]; c++) {
            double move = share * (c->value - c->start);
            linear += c->slope * move;
            penalties += penalty(s, c->column, c->start + move) - penalty(s, c->column, c->start);
        }
        for (int64_t i = 0; i < s->K * s->stride; i += LANES)
            v_store(s->next + i, v_fma(v_splat((real)share), v_load(s->change + i), v_load(s->scores + i)));
        double new_loss = evaluate(s, s->next), noise = 8 * UNIT_ROUNDOFF * loss;
        s->was_short = share * v_largest(largest) <= SAFE_CHANGE;
        if (!(s->was_short || new_loss - loss + penalties <= ARMIJO * (linear + penalties) + noise)) continue;
        s->damping = round ? fmin(fmax(s->damping, FIRST_DAMPING) / share, 1) : s->damping / DAMPING_DECAY;
        swap(&s->scores, &s->next);
        for (int64_t k = 0; k < s->K; k++)
            for (const coordinate *c = s->moving + s->ends[k]; c < s->moving + s->ends[k + 1]; c++)
                s->job->parameters[k * (s->d + 1) + c->column] = c->start + share * (c->value - c->start);
        return new_loss;
    }
    return NAN;
}

static fp_status descend(const void *context, int64_t task, void *scratch) {
    (void)task, (void)scratch;
    descent *s = (descent *)context;
    const fp_lasso_job *job = s->job;
    flush_subnormals();
    memset(s->scores, 0, (size_t)(s->K * s->stride) * sizeof(real));
    s->ends[0] = 0, s->damping = FIRST_DAMPING;
    for (const int64_t *at = job->working_set; at < job->working_set + job->n_working; at++)
        if (job->parameters[*at] != 0)
            add_to(s, *at % (s->d + 1), job->parameters[*at], s->scores + *at / (s->d + 1) * s->stride);
    double loss = evaluate(s, s->scores), strictness = 1, aim = INFINITY;
    for (;; s->result.n_steps++) {
        measure(s, loss);
        bool exhausted = s->result.n_steps >= job->max_steps || s->result.n_sweeps >= job->max_sweeps;
        if (exhausted || !(s->result.gap > job->tol * s->result.value)) return FP_OK;
        // Among correlated columns, a sweep leaves steeper slopes than it met. Then a step misses its aim.
        if (s->was_short && s->result.gap > aim)
            strictness = fmax(strictness * aim / s->result.gap / 2, 1e-3);
        aim = fmax(FORCING * s->result.gap, MARGIN * job->tol * s->result.value);
        TRY(find_step(s, strictness * aim));
        loss = take_step(s, loss);
    }
}

fp_status FP_VARIANT(fp_lasso_descent)(const fp_lasso_job *job) {
    arena memory = {0};
    lay_out(job, &memory);
    char *block = malloc(memory.used + CACHE_LINE);
    if (!block) return FP_NO_MEMORY;
    memory = (arena){block + -(uintptr_t)block % CACHE_LINE, 0};
    descent s = lay_out(job, &memory);
    // As a task, so that it runs in the pool's floating-point mode.
    fp_status status = fp_parallel_for(1, 0, descend, &s);
    *job->result = s.result;
    free(block);
    return status;
}
