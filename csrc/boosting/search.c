// Finds a leaf's best split in its histogram.
//
// A step w on rows with the sums G and H changes the loss by about G w + (H + lam) w^2 / 2. A side's *merit*
// is minus twice that, which is G^2 / (H + lam) at the best w. A split's gain is its sides' merit less the
// leaf's.
#include <math.h>
#include <string.h>

#include "boosting/booster.h"

// A smaller gain, relative to the leaf's merit, may be a rounding error.
static const double LEAST_RELATIVE_GAIN = 1e-10;
// A column's splits are tried from this share of the best gain so far, so that rounding hides no tie.
static const double NEAR_TIE = 0.999;

typedef struct {
    const grower *g;
    const leaf *node;
    packing packing;
    int64_t min_leaf, count;
    double lam, merit; // the leaf's own
    double to_beat;    // the merit of the best split so far
    int monotonic;
    int64_t always_drawn; // a column that is searched whatever the draws
} search;

static double merit_of(const search *s, sums side, double step) {
    return -step * (2 * gradient_of(&s->packing, side) + (hessian_of(&s->packing, side) + s->lam) * step);
}

static bool beats_within_bounds(search *s, sums right) {
    sums left = s->node->total - right;
    double left_step = newton_step(s->g, left, s->node->low, s->node->high);
    double right_step = newton_step(s->g, right, s->node->low, s->node->high);
    double merit = merit_of(s, left, left_step) + merit_of(s, right, right_step);
    if (merit <= s->to_beat || s->monotonic * (right_step - left_step) < 0) return false;
    s->to_beat = merit;
    return true;
}

// Whether sending these sums right is the best split so far. The merit without bounds is never less than that
// within them, and needs no division to compare.
INLINE bool beats(search *s, sums right) {
    sums left = s->node->total - right;
    double a = gradient_of(&s->packing, left), p = hessian_of(&s->packing, left) + s->lam;
    double b = gradient_of(&s->packing, right), q = hessian_of(&s->packing, right) + s->lam;
    return UNLIKELY(a * a * q + b * b * p > s->to_beat * p * q) && beats_within_bounds(s, right);
}

// Tries sending the bins from some cut upward to the right, along with `right`. Returns the best cut, or 0.
// It never reads bin 0, which a shared bundle lacks. A cut after an empty bin cannot beat the one before, and
// trying it is quicker than an unpredictable branch. The test is that of `beats`, in the units of the sums.
INLINE int scan_cuts(search *s, const sums *bins, int top, int stride, int phase, sums right,
                     sums *best_right) {
    const packing p = s->packing;
    const sums total = s->node->total;
    const int64_t least = s->min_leaf, most = s->count - s->min_leaf;
    const double lam = s->lam / p.hessian_unit, unit = p.gradient_unit * p.gradient_unit / p.hessian_unit;
    double to_beat = s->to_beat / unit;
    int64_t gradient = right[0], packed = right[1];
    int best = 0;
    for (int cut = top - phase, added = top + 1; cut > 0; cut -= stride) {
        if (stride == 1) added = cut + 1;
        for (; added > cut; added--) gradient += bins[added - 1][0], packed += bins[added - 1][1];
        int64_t count = count_of(&p, (sums){gradient, packed});
        if (count < least) continue;
        if (count > most) break;
        double a = (double)(total[0] - gradient), left = (double)((total[1] - packed) >> p.count_bits) + lam;
        double b = (double)gradient, own = (double)(packed >> p.count_bits) + lam;
        if (UNLIKELY(a * a * own + b * b * left > to_beat * left * own) &&
            beats_within_bounds(s, (sums){gradient, packed}))
            best = cut, *best_right = (sums){gradient, packed}, to_beat = s->to_beat / unit;
    }
    // Empty bins below the cut could go either way, so the cut moves to their middle.
    int lowest = best;
    while (lowest > 1 && !bins[lowest - 1][1]) lowest--;
    return (best + lowest + 1) / 2;
}

static void search_numbers(search *s, const feature *f, const sums *bins, uint64_t seed, candidate *best) {
    int top = f->n_bins - 1, stride = (int)max_i64(1, ceil_div(top, s->g->booster->problem->max_cuts));
    int phase = (int)random_below(seed, stride);
    sums missing = f->is_shared ? (sums){0} : bins[f->n_bins], right = missing;
    int64_t n_missing = count_of(&s->packing, missing);
    int first = 0;
    bool missing_right = true;
    if (n_missing >= s->min_leaf && s->count - n_missing >= s->min_leaf && beats(s, missing))
        first = f->n_bins;
    for (int side = 0; side <= (n_missing > 0); side++) {
        sums start = side ? missing : (sums){0};
        int cut = stride == 1 ? scan_cuts(s, bins, top, 1, 0, start, &right)
                              : scan_cuts(s, bins, top, stride, phase, start, &right);
        if (cut) first = cut, missing_right = side;
    }
    if (!first) return;
    if (!n_missing) missing_right = 2 * count_of(&s->packing, right) > s->count; // with the majority
    fp_split split = {.column = f->column, .first = (uint8_t)first, .last = (uint8_t)(top + missing_right)};
    *best = (candidate){s->to_beat - s->merit, f, right, split};
}

// The best subset is a run of the categories in the order of their steps (Fisher, 1958). Those with under
// min_leaf rows here say too little to be ordered, and go as one. The penalty pulls the others toward the
// leaf.
static void search_categories(search *s, const feature *f, const sums *bins, candidate *best) {
    enum { RARE = 256 };
    struct {
        double key;
        sums total;
        int bin;
    } order[RARE + 1];
    const packing *p = &s->packing;
    double mean = gradient_of(p, s->node->total) / (hessian_of(p, s->node->total) + s->lam);
    int n = 0;
    sums rare = {0}, right = {0}, best_right = {0};
    for (int bin = 0; bin <= f->n_bins + 1; bin++) {
        bool is_last = bin > f->n_bins;
        sums total = is_last ? rare : bins[bin];
        if (count_of(p, total) < (is_last ? 1 : s->min_leaf)) {
            rare += total;
            continue;
        }
        double hessian = hessian_of(p, total);
        double key =
            (gradient_of(p, total) - mean * hessian) / (hessian + s->g->booster->problem->category_lam);
        int at = n++;
        for (; at > 0 && order[at - 1].key > key; at--) order[at] = order[at - 1];
        order[at].key = key, order[at].total = total, order[at].bin = is_last ? RARE : bin;
    }
    // A free choice among many subsets gains by chance alone, about in proportion to the categories.
    double cost = s->g->booster->problem->category_cost * (double)max_i64(0, n - 2);
    s->to_beat += cost;
    int n_right = 0;
    for (int i = 0; i + 1 < n; i++) {
        right += order[i].total;
        int64_t count = count_of(p, right);
        if (count >= s->min_leaf && s->count - count >= s->min_leaf && beats(s, right))
            n_right = i + 1, best_right = right;
    }
    if (!n_right) return;
    // Categories without rows go with the rare ones, or else with the majority.
    bool rare_right = 2 * count_of(p, best_right) > s->count;
    for (int i = 0; i < n; i++)
        if (order[i].bin == RARE) rare_right = i < n_right;
    fp_split split = {.column = f->column, .is_categorical = true};
    memset(split.set, rare_right ? 255 : 0, SET_BYTES);
    for (int i = 0; i < n; i++)
        if ((i < n_right) != rare_right) split.set[order[i].bin / 8] ^= (uint8_t)(1 << order[i].bin % 8);
    *best = (candidate){s->to_beat - cost - s->merit, f, best_right, split};
}

static search start_search(const grower *g, const leaf *node) {
    const fp_boosting *p = g->booster->problem;
    search s = {g, node, *g->packing, p->min_leaf, count_of(g->packing, node->total), .lam = p->lam};
    s.merit = merit_of(&s, node->total, newton_step(g, node->total, node->low, node->high));
    s.always_drawn = random_below(node->seed, p->binning.n_columns);
    return s;
}

INLINE void search_feature(search *s, const feature *f, const sums *bins, candidate *best) {
    const fp_boosting *p = s->g->booster->problem;
    uint64_t seed = random_at(s->node->seed, f->column);
    if (random_fraction(seed) >= p->column_share && f->column != s->always_drawn) return;
    double least = LEAST_RELATIVE_GAIN * fabs(s->merit), near_best = NEAR_TIE * best->gain;
    s->to_beat = s->merit + (near_best > least ? near_best : least);
    s->monotonic = p->monotonic[f->column];
    candidate own;
    own.gain = 0;
    if (p->is_categorical[f->column])
        search_categories(s, f, bins, &own);
    else
        search_numbers(s, f, bins, mix_bits(seed), &own);
    if (is_better(&own, best)) *best = own;
}

void fp_search_bundles(const grower *g, const leaf *node, int64_t first, int64_t end, candidate *best) {
    const bundled_rows *rows = &g->booster->rows;
    search s = start_search(g, node);
    for (int64_t i = rows->first_feature[first]; i < rows->first_feature[end]; i++) {
        const feature *f = &rows->features[i];
        search_feature(&s, f, node->histogram + rows->first_slot[f->bundle] + f->offset, best);
    }
}

void fp_search_columns(const grower *g, const leaf *node, const sums *histogram, candidate *best) {
    const fp_binning *binning = &g->booster->problem->binning;
    search s = start_search(g, node);
    for (int32_t j = 0; j < binning->n_columns; j++) {
        feature alone = {.column = j, .n_bins = edge_count(binning, j) + 1};
        search_feature(&s, &alone, histogram + column_slot(binning, j), best);
    }
    best->feature = NULL;
}
