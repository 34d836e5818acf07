// Brings each column of each node into the form that is cheapest to scan: a histogram or a sorted list.
#include <string.h>

#include "runtime/pool.h"
#include "tree/growth.h"

// A histogram beats sorting while it has at most CELLS_PER_ROW cells for each row.
enum { CELLS_PER_ROW = 24, TASK_VALUES = 1 << 13 };

// A unit is a group of coded columns, or one listed column. A task takes some units through one batch.
typedef struct {
    const growth *tree;
    const level *current;
    int64_t n_groups, n_units, units_per_task, max_cells;
} level_search;

typedef struct {
    char *cells;
    entry *entries, *spare;
    void *classes;
} workspace;

INLINE size_t cell_size(const growth *tree) { return tree->weights ? sizeof(double) : sizeof(int32_t); }

static workspace carve(const level_search *job, arena *memory) {
    workspace space = {.cells = arena_take(memory, GROUP * job->max_cells, cell_size(job->tree))};
    space.entries = arena_take(memory, job->current->max_rows, sizeof(entry));
    space.spare = arena_take(memory, 2 * job->current->max_rows, sizeof(entry));
    space.classes = arena_take(memory, 4 * job->current->max_classes, sizeof(double));
    return space;
}

static search begin_search(const growth *tree, const node *at, int64_t index) {
    search state = {tree, at, &tree->columns[index], .best = {.cost = INFINITY, .column = (int32_t)index},
                    .rounder = at->weight * 0x1p16};
    set_limit(&state, atomic_load_explicit(&at->bound, memory_order_relaxed));
    return state;
}

static void end_search(node *at, const search *state, bool varies) {
    if (!varies) at->constant[state->best.column] = true;
    if (state->best.cost == INFINITY) return;
    while (atomic_exchange_explicit(&at->locked, true, memory_order_acquire)) continue;
    if (precedes(&state->best, &at->best)) {
        at->best = state->best;
        atomic_store_explicit(&at->bound, at->best.cost, memory_order_relaxed);
    }
    atomic_store_explicit(&at->locked, false, memory_order_release);
}

// The histograms of a group lie one after the other, as they do in `kept`.
INLINE int64_t cells_between(const growth *tree, const node *at, int64_t first, int64_t end) {
    return (tree->levels_before[end] - tree->levels_before[first]) * at->width;
}

INLINE void count_columns(const growth *tree, const node *at, int64_t first, int count, void *cells) {
    const int32_t *rows = tree->rows + at->start, *slots = tree->slots + at->start;
    int64_t n = at->n_rows, width = at->width, starts[GROUP];
    const uint16_t *codes[GROUP];
    UNROLL
    for (int j = 0; j < count; j++) {
        codes[j] = tree->columns[first + j].codes;
        starts[j] = cells_between(tree, at, first, first + j);
    }
    for (int64_t i = 0; !tree->weights && i < n; i++) {
        int64_t row = rows[i];
        int32_t *of_class = (int32_t *)cells + slots[i];
        UNROLL
        for (int j = 0; j < count; j++) of_class[starts[j] + codes[j][row] * width]++;
    }
    for (int64_t i = 0; tree->weights && i < n; i++) {
        double weight = tree->weights[at->start + i], size = row_size(tree->job, weight);
        UNROLL
        for (int j = 0; j < count; j++) {
            double *of_code = (double *)cells + starts[j] + codes[j][rows[i]] * width;
            of_code[slots[i]] += weight;
            of_code[at->n_classes] += size;
        }
    }
}

static void count_group(const growth *tree, const node *at, int64_t first, int64_t end, char *cells) {
    memset(cells, 0, (size_t)cells_between(tree, at, first, end) * cell_size(tree));
    if (end - first == GROUP) {
        count_columns(tree, at, first, GROUP, cells);
        return;
    }
    for (int64_t j = first; j < end; j++)
        count_columns(tree, at, j, 1, cells + (size_t)cells_between(tree, at, first, j) * cell_size(tree));
}

static void scan_group(const growth *tree, node *at, int64_t first, int64_t end, char *cells) {
    if (first < at->n_kept_columns)
        memcpy(at->kept + cells_between(tree, at, 0, first), cells,
               (size_t)cells_between(tree, at, first, end) * sizeof *at->kept);
    for (int64_t j = first; j < end; j++) {
        if (at->constant[j]) continue;
        search state = begin_search(tree, at, j);
        char *own = cells + (size_t)cells_between(tree, at, first, j) * cell_size(tree);
        end_search(at, &state, fp_scan_histogram(&state, own));
    }
}

// Turns the histograms of `small` into those of its sibling. It uses up the parent's.
static void subtract_group(const growth *tree, const node *small, const node *large, int64_t first,
                           int64_t end, int32_t *cells) {
    const node *parent = small->parent;
    int32_t *rest = parent->kept + cells_between(tree, parent, 0, first);
    int64_t n_levels = tree->levels_before[end] - tree->levels_before[first];
    for (int64_t k = 0; k < small->n_classes; k++)
        for (int64_t code = 0, from = small->classes[k].parent_slot; code < n_levels; code++)
            rest[code * parent->width + from] -= cells[code * small->width + k];
    memset(cells, 0, (size_t)(n_levels * large->width) * sizeof *cells);
    for (int64_t k = 0; k < large->n_classes; k++)
        for (int64_t code = 0, from = large->classes[k].parent_slot; code < n_levels; code++)
            cells[code * large->width + k] = rest[code * parent->width + from];
}

static void sort_and_scan(const growth *tree, node *at, int64_t index, const workspace *space) {
    const column *source = &tree->columns[index];
    const int32_t *rows = tree->rows + at->start;
    uint32_t first_code = source->codes[rows[0]], differences = 0;
    for (int64_t i = 0; i < at->n_rows; i++) {
        space->entries[i] = make_entry(source->codes[rows[i]], at->start + i);
        differences |= source->codes[rows[i]] ^ first_code;
    }
    if (differences) fp_sort_by_code(space->entries, at->n_rows, source->n_levels - 1, space->spare);
    search state = begin_search(tree, at, index);
    end_search(at, &state,
               fp_scan_sorted(&state, space->entries, tree->slots, tree->weights, space->classes));
}

INLINE bool needs_search(const node *at, int64_t first, int64_t end) {
    return at->open && memchr(at->constant + first, false, (size_t)(end - first));
}

static void search_group(const level_search *job, node *at, int64_t first, int64_t end,
                         const workspace *space) {
    const growth *tree = job->tree;
    if (!needs_search(at, first, end)) return;
    int64_t n_cells = tree->columns[end - 1].n_levels * at->width;
    if (first < at->n_kept_columns || n_cells <= min_i64(job->max_cells, CELLS_PER_ROW * at->n_rows)) {
        count_group(tree, at, first, end, space->cells);
        scan_group(tree, at, first, end, space->cells);
        return;
    }
    for (int64_t j = first; j < end; j++)
        if (!at->constant[j]) sort_and_scan(tree, at, j, space);
}

static void search_group_in_family(const level_search *job, node *family, int64_t first,
                                   const workspace *space) {
    const growth *tree = job->tree;
    int64_t end = min_i64(first + GROUP, tree->n_coded);
    if (!family->parent) {
        search_group(job, family, first, end, space);
        return;
    }
    bool right_is_small = family[1].n_rows < family[0].n_rows;
    node *small = family + right_is_small, *large = family + !right_is_small;
    if (first >= family->parent->n_kept_columns || !needs_search(large, first, end)) {
        search_group(job, small, first, end, space);
        search_group(job, large, first, end, space);
        return;
    }
    char *large_cells = space->cells + GROUP / 2 * (size_t)job->max_cells * sizeof(int32_t);
    count_group(tree, small, first, end, space->cells);
    memcpy(large_cells, space->cells, (size_t)cells_between(tree, small, first, end) * sizeof(int32_t));
    subtract_group(tree, small, large, first, end, (int32_t *)large_cells);
    if (small->open) scan_group(tree, small, first, end, space->cells);
    scan_group(tree, large, first, end, large_cells);
}

// Stable, so both children's parts stay sorted.
static void divide_list(entry *list, int64_t n, const uint8_t *sides, entry *spare) {
    int64_t n_right = 0;
    for (int64_t i = 0; i < n; i++) {
        entry item = list[i];
        int64_t side = sides[index_of(item)];
        list[i - n_right] = spare[n_right] = item;
        n_right += side;
    }
    memcpy(list + n - n_right, spare, (size_t)n_right * sizeof *list);
}

static void search_list_in_family(const growth *tree, node *family, int64_t index, const workspace *space) {
    entry *list = tree->columns[index].list;
    const node *parent = family->parent;
    if (parent) {
        if (parent->constant[index] || !(family[0].open || family[1].open)) return;
        divide_list(list + parent->start, parent->n_rows, tree->row_sides, space->spare);
    }
    for (node *at = family; at < family + (parent ? 2 : 1); at++) {
        if (!at->open) continue;
        search state = begin_search(tree, at, index);
        end_search(
            at, &state,
            fp_scan_sorted(&state, list + at->start, tree->row_slots, tree->job->weights, space->classes));
    }
}

static fp_status search_units(const void *context, int64_t task, void *scratch) {
    const level_search *job = context;
    const level *current = job->current;
    workspace space = carve(job, &(arena){.block = scratch});
    const int64_t *batch = current->batch_starts + task % current->n_batches;
    int64_t first = task / current->n_batches * job->units_per_task;
    for (int64_t unit = first; unit < min_i64(first + job->units_per_task, job->n_units); unit++) {
        for (node *family = current->nodes + batch[0]; family < current->nodes + batch[1]; family += 2) {
            if (unit < job->n_groups)
                search_group_in_family(job, family, unit * GROUP, &space);
            else
                search_list_in_family(job->tree, family, job->tree->n_coded + unit - job->n_groups, &space);
        }
    }
    return FP_OK;
}

fp_status fp_search_level(const growth *tree, const level *current) {
    level_search job = {tree, current, .n_groups = ceil_div(tree->n_coded, GROUP)};
    job.n_units = job.n_groups + tree->n_varying - tree->n_coded;
    job.units_per_task = ceil_div(TASK_VALUES, current->n_rows);
    // Enough for any histogram that is worth counting, and for those of two siblings whose parent kept its
    // own.
    job.max_cells = min_i64(MAX_CELLS, round_up(CELLS_PER_ROW * current->max_rows, CACHE_LINE));
    arena sizing = {0};
    carve(&job, &sizing);
    int64_t n_tasks = ceil_div(job.n_units, job.units_per_task) * current->n_batches;
    return fp_parallel_for(n_tasks, sizing.used, search_units, &job);
}
