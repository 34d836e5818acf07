// The best split of each node of a level. A column is brought into the form that is cheapest to scan:
//   - a binned column is counted into a histogram, or for the larger of two siblings gets it by subtraction
//   - in a node with few rows for its bins, the rows are sorted by bin instead
//   - a presorted column stays sorted within each node, by a stable partition of the parent's part
//   - until its nodes are presorted, such a column is counted as its coarse twin
#include <string.h>

#include "runtime/pool.h"
#include "tree/builder.h"

// Sorting a row costs as much as clearing and summing CELLS_PER_ROW cells of a histogram. A scan tries about
// CUTS_TRIED cuts, each at CUT_COST times the cost of its cells.
enum { CELLS_PER_ROW = 48, CUTS_TRIED = 24, CUT_COST = 8 };
// A task reads at least TASK_VALUES bins. BLOCK_ROWS rows are located before any is counted.
enum { TASK_VALUES = 1 << 13, BLOCK_ROWS = 256 };

// A unit is a group of binned columns, or one presorted column. A task takes some units through one batch.
typedef struct {
    const builder *tree;
    const level *current;
    int64_t n_groups, n_units, units_per_task, max_cells;
} level_search;

typedef struct {
    char *cells;
    entry *entries, *spare;
    double *classes, *categories;
} workspace;

INLINE size_t cell_size(const builder *tree) { return tree->weights ? sizeof(double) : sizeof(int32_t); }

static workspace allocate_workspace(const level_search *job, arena *memory) {
    workspace space = {.cells = arena_take(memory, GROUP * job->max_cells, cell_size(job->tree))};
    space.entries = arena_take(memory, job->current->max_rows, sizeof(entry));
    space.spare = arena_take(memory, 2 * job->current->max_rows, sizeof(entry));
    space.classes = arena_take(memory, 4 * job->current->max_classes, sizeof(double));
    if (job->tree->job->categorical)
        space.categories = arena_take(memory, category_table_size(job->current), sizeof(double));
    return space;
}

// The histograms of a group lie one after the other, as they do in `cached`.
INLINE int64_t cells_between(const builder *tree, const node *at, int64_t first, int64_t end) {
    return (tree->bins_before[end] - tree->bins_before[first]) * at->width;
}

// Computes bin * width + slot for the four columns at once, as 16-bit fields of one integer (SWAR). No field
// carries, since MAX_CELLS bounds them. Doing this apart from the counting lets cache misses overlap.
INLINE void locate_rows(const builder *tree, const column *group, int64_t start, int64_t n, uint64_t width,
                        uint16_t places[][GROUP]) {
    const uint16_t *bins = group->bins;
    const int32_t *rows = tree->rows + start, *slots = tree->slots + start;
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; i++) {
        uint64_t fields;
        memcpy(&fields, bins + (int64_t)rows[i] * GROUP, sizeof fields);
        fields = fields * width + (uint64_t)slots[i] * 0x0001000100010001;
        memcpy(places[i], &fields, sizeof fields);
    }
}

INLINE void count_rows(const uint16_t *places, int n_rows, void *const histograms[GROUP]) {
    size_t loaded[2 * GROUP];
    UNROLL
    for (int i = 0; i < n_rows * GROUP; i++) loaded[i] = places[i];
    UNROLL
    for (int i = 0; i < n_rows * GROUP; i++) ((int32_t *)histograms[i % GROUP])[loaded[i]]++;
}

// Meanwhile, the bins of n later rows are on their way into the cache.
INLINE void count_block(const uint16_t *places, int64_t n, void *const histograms[GROUP],
                        const uint16_t *bins, const int32_t *later) {
    for (int64_t i = 0; i + 1 < n; i += 2) {
        __builtin_prefetch(bins + (int64_t)later[i] * GROUP, 0, 2);
        __builtin_prefetch(bins + (int64_t)later[i + 1] * GROUP, 0, 2);
        count_rows(places + i * GROUP, 2, histograms);
    }
    if (n % 2) count_rows(places + (n - 1) * GROUP, 1, histograms);
}

INLINE void add_weighted_row(const builder *tree, const node *at, int64_t position, const uint16_t *places,
                             void *const histograms[GROUP]) {
    double weight = tree->weights[position], size = row_size(tree->job, weight);
    int64_t to_size = at->n_classes - tree->slots[position];
    UNROLL
    for (int j = 0; j < GROUP; j++) {
        double *cell = (double *)histograms[j] + places[j];
        cell[0] += weight;
        cell[to_size] += size;
    }
}

static void count_group(const builder *tree, const node *at, int64_t first, char *cells) {
    _Alignas(uint64_t) uint16_t places[BLOCK_ROWS][GROUP];
    void *histograms[GROUP];
    memset(cells, 0, (size_t)cells_between(tree, at, first, first + GROUP) * cell_size(tree));
    UNROLL
    for (int j = 0; j < GROUP; j++)
        histograms[j] = cells + (size_t)cells_between(tree, at, first, first + j) * cell_size(tree);
    for (int64_t start = at->start, end = start + at->n_rows; start < end; start += BLOCK_ROWS) {
        int64_t n = min_i64(BLOCK_ROWS, end - start);
        locate_rows(tree, &tree->columns[first], start, n, (uint64_t)at->width, places);
        if (tree->weights) {
            for (int64_t i = 0; i < n; i++) add_weighted_row(tree, at, start + i, places[i], histograms);
        } else {
            const int32_t *later = tree->rows + min_i64(start + n, tree->job->X.n_rows - n);
            count_block((uint16_t *)places, n, histograms, tree->columns[first].bins, later);
        }
    }
}

static void scan_group(const builder *tree, node *at, int64_t first, char *cells, const workspace *space) {
    if (first < at->n_cached_columns)
        memcpy(at->cached + cells_between(tree, at, 0, first), cells,
               (size_t)cells_between(tree, at, first, first + GROUP) * sizeof *at->cached);
    for (int64_t j = first; j < first + GROUP; j++) {
        if (at->constant[j]) continue;
        search state;
        begin_search(&state, tree, at, j, space->classes);
        char *own = cells + (size_t)cells_between(tree, at, first, j) * cell_size(tree);
        bool varies = is_categorical(tree, state.source)
                          ? fp_scan_category_histogram(&state, own, space->categories)
                          : fp_scan_histogram(&state, own);
        end_search(at, &state, varies);
        if (j >= tree->n_exact) at->floors[j - tree->n_exact] = state.floor;
    }
}

// Histogram subtraction: large = parent - small, with each node's own slots. It overwrites the parent's.
static void subtract_group(const builder *tree, const node *small, const node *large, int64_t first,
                           const int32_t *cells, int32_t *out) {
    const node *parent = small->parent;
    int32_t *rest = parent->cached + cells_between(tree, parent, 0, first);
    int64_t n_bins = tree->bins_before[first + GROUP] - tree->bins_before[first];
    for (int64_t bin = 0; bin < n_bins;
         bin++, rest += parent->width, cells += small->width, out += large->width) {
        for (int64_t k = 0; k < small->n_classes; k++) rest[small->classes[k].parent_slot] -= cells[k];
        memset(out + large->width - CELL_LANES, 0, CELL_LANES * sizeof *out); // the padding
        for (int64_t k = 0; k < large->n_classes; k++) out[k] = rest[large->classes[k].parent_slot];
    }
}

static void sort_and_scan(const builder *tree, node *at, int64_t index, const workspace *space) {
    const column *source = &tree->columns[index];
    const int32_t *rows = tree->rows + at->start;
    uint32_t first_bin = bin_at(source, rows[0]), differences = 0;
    for (int64_t i = 0; i < at->n_rows; i++) {
        space->entries[i] = make_entry(bin_at(source, rows[i]), at->start + i);
        differences |= bin_at(source, rows[i]) ^ first_bin;
    }
    if (differences) fp_sort_by_bin(space->entries, at->n_rows, source->n_bins - 1, space->spare);
    search state;
    begin_search(&state, tree, at, index, space->classes);
    if (is_categorical(tree, source))
        end_search(at, &state,
                   differences && fp_scan_category_rows(&state, space->entries, space->categories));
    else
        end_search(at, &state, fp_scan_sorted(&state, space->entries, tree->slots, tree->weights));
}

INLINE bool needs_search(const node *at, int64_t first) {
    return at->open && memchr(at->constant + first, false, GROUP);
}

INLINE bool counting_pays(const level_search *job, const node *at, int64_t n_bins) {
    int64_t work = (n_bins + CUT_COST * min_i64(n_bins, CUTS_TRIED)) * at->width;
    return n_bins * at->width <= job->max_cells && work <= CELLS_PER_ROW * at->n_rows;
}

static void search_group(const level_search *job, node *at, int64_t first, const workspace *space) {
    const builder *tree = job->tree;
    if (!needs_search(at, first)) return;

    if (first < at->n_cached_columns || first >= tree->n_exact ||
        counting_pays(job, at, tree->columns[first + GROUP - 1].n_bins)) {
        count_group(tree, at, first, space->cells);
        scan_group(tree, at, first, space->cells, space);
        return;
    }
    for (int64_t j = first; j < first + GROUP; j++)
        if (!at->constant[j]) sort_and_scan(tree, at, j, space);
}

static void search_group_in_siblings(const level_search *job, node *siblings, int64_t first,
                                     const workspace *space) {
    const builder *tree = job->tree;

    if (!siblings->parent) {
        search_group(job, siblings, first, space);
        return;
    }
    bool right_is_small = siblings[1].n_rows < siblings[0].n_rows;
    node *small = siblings + right_is_small, *large = siblings + !right_is_small;
    if (first >= siblings->parent->n_cached_columns || !needs_search(large, first)) {
        search_group(job, small, first, space);
        search_group(job, large, first, space);
        return;
    }
    char *large_cells = space->cells + GROUP / 2 * (size_t)job->max_cells * sizeof(int32_t);
    count_group(tree, small, first, space->cells);
    subtract_group(tree, small, large, first, (int32_t *)space->cells, (int32_t *)large_cells);
    if (small->open) scan_group(tree, small, first, space->cells, space);
    scan_group(tree, large, first, large_cells, space);
}

// Stable, so both children's parts stay sorted.
static void partition_list(entry *list, int64_t n, const uint8_t *sides, entry *spare) {
    int64_t n_right = 0;
    for (int64_t i = 0; i < n; i++) {
        entry item = list[i];
        int64_t side = sides[index_of(item)];
        list[i - n_right] = spare[n_right] = item;
        n_right += side;
    }
    memcpy(list + n - n_right, spare, (size_t)n_right * sizeof *list);
}

// Fills a node's part of a list, with ranks among the node's own values as bins.
static fp_status presort(const builder *tree, const node *at, const column *source, const workspace *space) {
    const int32_t *rows = tree->rows + at->start;
    uint64_t *keys = space->entries;
    entry *list = source->sorted + at->start;
    for (int64_t i = 0; i < at->n_rows; i++) keys[i] = key_at(&tree->job->X, source, rows[i]);
    TRY(fp_rank_keys(keys, at->n_rows, list, space->spare));
    for (int64_t i = 0; i < at->n_rows; i++) {
        uint32_t index = index_of(list[i]);
        list[i] = make_entry(keys[index] == UINT64_MAX ? source->missing_bin : bin_of(list[i]), rows[index]);
    }
    return FP_OK;
}

static fp_status search_presorted_in_siblings(const builder *tree, node *siblings, int64_t index,
                                              const workspace *space) {
    entry *list = tree->columns[index].sorted;
    const node *parent = siblings->parent;
    if (parent && parent->presorted) {
        if (parent->constant[index] || !(siblings[0].open || siblings[1].open)) return FP_OK;
        partition_list(list + parent->start, parent->n_rows, tree->row_sides, space->spare);
    }
    for (node *at = siblings; at < siblings + (parent ? 2 : 1); at++) {
        if (!at->open || !at->presorted) continue;
        if (parent && !parent->presorted) TRY(presort(tree, at, &tree->columns[index], space));
        search state;
        begin_search(&state, tree, at, index, space->classes);
        end_search(at, &state, fp_scan_sorted(&state, list + at->start, tree->row_slots, tree->job->weights));
    }
    return FP_OK;
}

static fp_status search_units(const void *context, int64_t task, void *scratch) {
    const level_search *job = context;
    const level *current = job->current;
    workspace space = allocate_workspace(job, &(arena){.block = scratch});
    const int64_t *batch = current->batch_starts + task % current->n_batches;
    int64_t first = task / current->n_batches * job->units_per_task;
    for (int64_t unit = first; unit < min_i64(first + job->units_per_task, job->n_units); unit++) {
        for (node *siblings = current->nodes + batch[0]; siblings < current->nodes + batch[1];
             siblings += 2) {
            if (unit < job->n_groups)
                search_group_in_siblings(job, siblings, unit * GROUP, &space);
            else
                TRY(search_presorted_in_siblings(job->tree, siblings,
                                                 job->tree->n_binned + unit - job->n_groups, &space));
        }
    }
    return FP_OK;
}

fp_status fp_find_splits(const builder *tree, const level *current) {
    level_search job = {tree, current, .n_groups = tree->n_binned / GROUP};
    job.n_units = job.n_groups + tree->n_varying - tree->n_binned;
    job.units_per_task = ceil_div(TASK_VALUES, current->n_rows);
    // Enough for any histogram that is worth counting, and for those of two siblings under subtraction.
    job.max_cells = min_i64(MAX_CELLS, round_up(CELLS_PER_ROW * current->max_rows, CACHE_LINE));
    arena sizing = {0};
    allocate_workspace(&job, &sizing);
    int64_t n_tasks = ceil_div(job.n_units, job.units_per_task) * current->n_batches;
    return fp_parallel_for(n_tasks, sizing.used, search_units, &job);
}
