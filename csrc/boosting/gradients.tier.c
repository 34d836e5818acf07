// The passes over all rows between two trees: gradients of the cross-entropy, scores and the held-out loss.
#include "boosting/booster.h"
#include "ops/softmax/cross_entropy.h"
#include "runtime/pool.h"

INLINE vreal target_of(const fp_boosting *p, int64_t label, int64_t row) {
    if (p->soft_labels) return v_load(p->soft_labels + label * p->n_padded + row);
    vint labels;
    memcpy(&labels, p->labels + row, sizeof labels);
    return v_keep(labels == (int32_t)label, v_splat(1));
}

INLINE vreal exp_of(vreal not_positive) { return v_exp(v_exp_clamp(not_positive)); }

INLINE binary_terms binary_terms_at(const fp_boosting *p, const float *scores, int64_t row) {
    vreal z = v_load(scores + row);
    return binary_cross_entropy(z, exp_of(-v_abs(z)), target_of(p, 0, row), target_of(p, 1, row));
}

INLINE vint rounded(vreal x) {
    vreal scaled = x * (1 << GRADIENT_BITS);
    return __builtin_convertvector(scaled + v_select(x < 0, v_splat(-0.5f), v_splat(0.5f)), vint);
}

// A zip pairs the lanes of each part, whose pairs then fill two parts.
INLINE void store_derivatives(derivatives *to, vreal gradients, vreal hessians) {
    vreal a = (vreal)rounded(gradients), b = (vreal)rounded(hessians);
    v_store_parts((real *)to, 2 * PART_LANES, v_zip_low(a, b));
    v_store_parts((real *)to + PART_LANES, 2 * PART_LANES, v_zip_high(a, b));
}

// 64 bits, each set with the probability share / 256. An AND halves it, and an OR halves its complement.
static uint64_t bernoulli_bits(uint64_t seed, int share) {
    uint64_t bits = 0;
    for (int digit = __builtin_ctz((unsigned)share); digit < 8; digit++) {
        uint64_t draw = random_at(seed, digit);
        bits = share >> digit & 1 ? bits | draw : bits & draw;
    }
    return share < 256 ? bits : UINT64_MAX;
}

// The draws of 64 rows from any row on. Each run of 64 rows, counted through all shards, has a seed.
static uint64_t drawn_rows(uint64_t seed, int share, int64_t row) {
    uint64_t bits = bernoulli_bits(random_at(seed, row / 64), share) >> row % 64;
    return row % 64 ? bits | bernoulli_bits(random_at(seed, row / 64 + 1), share) << (64 - row % 64) : bits;
}

typedef struct {
    const grower *g;
    uint64_t seed;
    const float *values;
} pass;

static fp_status start_part(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const pass *job = context;
    const grower *g = job->g;
    const fp_booster *b = g->booster;
    const fp_boosting *p = b->problem;
    int64_t start = part_start(b, part), end = part_start(b, part + 1);
    int64_t member_start = (g->member - p->members) * p->n_padded;
    const float *scores = g->member->scores + g->score * p->n_padded;
    for (int64_t row = start; row < end; row += LANES) {
        vreal gradient, probability;
        if (p->n_scores == 1) {
            binary_terms terms = binary_terms_at(p, scores, row);
            gradient = terms.gradient;
            probability = terms.lesser;
        } else {
            vreal rest = v_load(b->rests + member_start + row), share = 1 / (1 + rest);
            vreal odds = exp_of(v_load(scores + row) - v_load(b->maxima + member_start + row));
            gradient = unnormalized_gradient(odds, target_of(p, g->score, row), rest) * share;
            probability = odds * share;
        }
        store_derivatives(g->derivatives + row, gradient, probability * (1 - probability));
    }
    int share = (int)ceil(256 * p->row_share);
    for (int64_t word = start / 64; word < end / 64; word++)
        g->bag[word] = g->member->training[word] & drawn_rows(job->seed, share, p->first_row + 64 * word);
    memset(g->row_leaves + start, 0, (size_t)(end - start));
    return FP_OK;
}

fp_status FP_VARIANT(fp_start_tree)(grower *g, int64_t round, int64_t tree) {
    const fp_boosting *p = g->booster->problem;
    g->member = &p->members[tree / p->n_scores];
    g->packing = &g->booster->packings[tree / p->n_scores];
    g->score = tree % p->n_scores;
    uint64_t seed = tree_seed(p, round, tree);
    return fp_parallel_for(g->booster->n_parts, 0, start_part, &(pass){.g = g, .seed = seed});
}

static fp_status add_to_part(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const pass *job = context;
    const grower *g = job->g;
    float *scores = g->member->scores + g->score * g->booster->problem->n_padded;
    for (int64_t row = part_start(g->booster, part), end = part_start(g->booster, part + 1); row < end; row++)
        scores[row] += job->values[g->row_leaves[row]];
    return FP_OK;
}

fp_status FP_VARIANT(fp_add_tree)(const grower *g, const float *values) {
    return fp_parallel_for(g->booster->n_parts, 0, add_to_part, &(pass){.g = g, .values = values});
}

void FP_VARIANT(fp_weigh_leaves)(const grower *g, int64_t n_leaves, double *covers) {
    const double *weights = g->member->weights;
    memset(covers, 0, (size_t)n_leaves * sizeof *covers);
    for (int64_t row = 0; row < g->booster->problem->X.n_rows; row++)
        covers[g->row_leaves[row]] +=
            (weights ? weights[row] : 1) * (double)(g->bag[row / 64] >> row % 64 & 1);
}

// Stores the rows' normalizers, and returns their losses.
INLINE vreal softmax_loss(const fp_boosting *p, const float *scores, int64_t row, float *maxima,
                          float *rests) {
    vreal maximum = v_load(scores + row), rest = v_splat(0), n_maxima = v_splat(0), expected = v_splat(0);
    for (int64_t k = 1; k < p->n_scores; k++)
        maximum = v_max(maximum, v_load(scores + k * p->n_padded + row));
    for (int64_t k = 0; k < p->n_scores; k++) {
        vreal shifted = v_load(scores + k * p->n_padded + row) - maximum;
        rest += v_drop(shifted == 0, exp_of(shifted));
        n_maxima += v_keep(shifted == 0, v_splat(1));
        expected += target_of(p, k, row) * shifted;
    }
    rest += n_maxima - 1;
    v_store(maxima + row, maximum);
    v_store(rests + row, rest);
    return v_log1p_in_range(rest) - expected;
}

static fp_status evaluate_run(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const fp_booster *b = context;
    const fp_boosting *p = b->problem;
    int64_t n_runs = ceil_div(p->n_padded, LOSS_ROWS), m = task / n_runs, start = task % n_runs * LOSS_ROWS;
    const fp_member *member = &p->members[m];
    double totals[LANES] = {0}; // not floats, so that it hardly matters where shards begin
    for (int64_t row = start; row < min_i64(start + LOSS_ROWS, p->n_padded); row += LANES) {
        vreal loss = p->n_scores == 1 ? binary_terms_at(p, member->scores, row).loss
                                      : softmax_loss(p, member->scores, row, b->maxima + m * p->n_padded,
                                                     b->rests + m * p->n_padded);
        if (!member->held_out) continue;
        loss *= v_load(member->held_out + row);
        for (int lane = 0; lane < LANES; lane++) totals[lane] += loss[lane];
    }
    for (int lane = 1; lane < LANES; lane++) totals[0] += totals[lane];
    b->losses[task] = totals[0];
    return FP_OK;
}

fp_status FP_VARIANT(fp_evaluate_members)(const fp_booster *b, double *loss) {
    const fp_boosting *p = b->problem;
    *loss = 0;
    if (p->n_scores == 1 && !p->members[0].held_out) return FP_OK;
    int64_t n_tasks = p->n_members * ceil_div(p->n_padded, LOSS_ROWS);
    TRY(fp_parallel_for(n_tasks, 0, evaluate_run, b));
    for (int64_t task = 0; task < n_tasks; task++) *loss += b->losses[task];
    return FP_OK;
}
