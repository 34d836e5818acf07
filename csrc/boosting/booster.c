// Plans how training is cut among threads, and allocates its memory.
#include "boosting/booster.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/pool.h"

enum {
    LEAST_PART_CELLS = 1 << 17, // about 0.1 ms of a root's histogram
    MOST_PARTS = 32,
    SEARCH_SLOTS = 1024,        // in a search task: some microseconds
    POOL_BYTES = 32 << 20,      // for all histograms. A leaf that has lost its own is summed again
    MOST_GROWER_ROWS = 1 << 18, // above this, threads share one tree well, and growers take much memory
};

// The least b with x < 2^b.
static int bits_for(double x) { return x > 0 ? ilogb(x) + 1 : 0; }

// Gives the sums all the precision that cannot overflow, for |gradient| <= 1 and Hessian <= 1/4.
packing fp_plan_packing(const fp_boosting *problem, const fp_member *member) {
    packing p = {.count_bits = bits_for(member->total_count)};
    int gradient_room = 62 - GRADIENT_BITS - bits_for(member->total_weight);
    int hessian_room = gradient_room + 2 - p.count_bits;
    if (!problem->is_weighted) {
        gradient_room = 0;
        hessian_room = hessian_room < 0 ? hessian_room : 0;
        p.hessian_shift = -hessian_room;
    }
    p.gradient_factor = ldexp(1, gradient_room);
    p.hessian_factor = ldexp(1, hessian_room);
    p.gradient_unit = ldexp(1, -GRADIENT_BITS - gradient_room);
    p.hessian_unit = ldexp(1, -GRADIENT_BITS - hessian_room);
    return p;
}

// Counts the search tasks, and writes their first bundles if `starts` is given.
static int64_t cut_searches(const bundled_rows *rows, int64_t *starts) {
    int64_t n = 0;
    for (int64_t b = 0, next_slot = 0; b < rows->n_bundles; b++) {
        if (rows->first_slot[b] < next_slot) continue;
        if (starts) starts[n] = b;
        next_slot = rows->first_slot[b] + SEARCH_SLOTS;
        n++;
    }
    if (starts) starts[n] = rows->n_bundles;
    return n;
}

// Either each thread grows trees of its own, or all share the rows and the columns of one tree.
static void plan_tasks(fp_booster *b) {
    const fp_boosting *p = b->problem;
    int64_t n_threads = fp_get_num_threads(), n_trees = p->n_members * p->n_scores;
    int64_t n_parts = max_i64(1, min_i64(n_threads, p->n_padded * b->rows.n_bundles / LEAST_PART_CELLS));
    bool by_tree = p->n_padded <= MOST_GROWER_ROWS && n_trees > 1 && n_trees >= n_parts;
    b->n_growers = by_tree ? min_i64(n_trees, n_threads) : 1;
    b->part_rows = round_up(ceil_div(p->n_padded, by_tree ? 1 : min_i64(n_parts, MOST_PARTS)), TILE_ROWS);
    b->n_parts = ceil_div(p->n_padded, b->part_rows);
    b->n_groups = ceil_div(b->rows.n_bundles, GROUP_BUNDLES);
    b->n_shares = 4 * n_threads <= b->n_groups ? 1 : b->n_parts;
    b->n_slots = b->rows.first_slot[b->rows.n_bundles];
    b->n_searches = cut_searches(&b->rows, NULL);
    int64_t affordable = POOL_BYTES / (b->n_growers * b->n_slots * (int64_t)sizeof(sums));
    b->n_histograms = max_i64(2, min_i64(p->max_leaves, affordable));
}

static grower lay_out_grower(const fp_booster *b, arena *memory) {
    int64_t n = b->problem->n_padded;
    grower g = {.booster = b};
    g.derivatives = arena_take(memory, n, sizeof(derivatives));
    g.row_leaves = arena_take(memory, n, 1);
    g.bag = arena_take(memory, n / 64, sizeof(uint64_t));
    g.listed = arena_take(memory, b->n_parts * (b->part_rows + LIST_SLACK), sizeof(uint32_t));
    g.n_listed = arena_take(memory, b->n_parts, sizeof(int64_t));
    g.partials = arena_take(memory, (b->n_shares - 1) * b->n_slots, sizeof(sums));
    g.histograms = arena_take(memory, b->n_histograms * b->n_slots, sizeof(sums));
    g.unused = arena_take(memory, b->n_histograms, sizeof(sums *));
    g.proposals = arena_take(memory, 2 * b->n_searches, sizeof(candidate));
    g.leaves = arena_take(memory, b->problem->max_leaves, sizeof(leaf));
    return g;
}

static void lay_out(fp_booster *b, arena *memory) {
    const fp_boosting *p = b->problem;
    int64_t n_normalizers = p->n_scores > 1 ? p->n_members * p->n_padded : 0;
    b->search_starts = arena_take(memory, b->n_searches + 1, sizeof(int64_t));
    b->packings = arena_take(memory, p->n_members, sizeof(packing));
    b->maxima = arena_take(memory, n_normalizers, sizeof(float));
    b->rests = arena_take(memory, n_normalizers, sizeof(float));
    b->losses = arena_take(memory, p->n_members * ceil_div(p->n_padded, LOSS_ROWS), sizeof(double));
    b->growers = arena_take(memory, b->n_growers, sizeof(grower));
    for (int64_t i = 0; i < b->n_growers; i++) {
        grower g = lay_out_grower(b, memory);
        if (b->growers) b->growers[i] = g;
    }
}

fp_status fp_new_booster(const fp_boosting *problem, fp_booster **booster) {
    fp_booster *b = *booster = calloc(1, sizeof *b);
    if (!b) return FP_NO_MEMORY;
    b->problem = problem;
    TRY(fp_bundle_rows(problem, &b->rows));
    plan_tasks(b);
    arena sizes = {0};
    lay_out(b, &sizes);
    if (!(b->memory = malloc(sizes.used + CACHE_LINE))) return FP_NO_MEMORY;
    lay_out(b, &(arena){.block = (char *)b->memory + -(uintptr_t)b->memory % CACHE_LINE});
    cut_searches(&b->rows, b->search_starts);
    for (int64_t m = 0; m < problem->n_members; m++)
        b->packings[m] = fp_plan_packing(problem, &problem->members[m]);
    return FP_OK;
}

void fp_free_booster(fp_booster *booster) {
    if (!booster) return;
    fp_free_bundled_rows(&booster->rows);
    free(booster->memory);
    free(booster);
}
