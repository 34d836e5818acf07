// Bins the rows into tiles, finds the bundles, and rewrites the tiles in place as rows of bundles.
#include "boosting/bundles.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/pool.h"

enum {
    TILE_WORDS = TILE_ROWS / 64,
    OPEN_BUNDLES = 32, // a column tries to join only the latest, so the search is linear in the columns
    // A split reads one bundle of all rows. With more bundles than this, that is cheap beside the histograms
    // even from `by_row`, and not worth a second byte for each cell.
    MOST_TRANSPOSED = 32,
};

typedef struct {
    const fp_boosting *problem;
    bundled_rows *rows;
    uint64_t *occupied; // (columns, n_words): the rows outside bin 0. A missing value sets a whole tile
    int64_t n_words;
} bundling;

// Bit i is whether byte i is not 0.
INLINE uint64_t nonzero_bits(const uint8_t *bytes) {
    const uint64_t low = 0x7f7f7f7f7f7f7f7f;
    uint64_t bits = 0, word;
    for (int i = 0; i < 64; i += 8) {
        memcpy(&word, bytes + i, 8);
        uint64_t tops = (((word & low) + low) | word) & ~low;
        bits |= ((tops >> 7) * 0x0102040810204080 >> 56) << i; // the product gathers them in its top byte
    }
    return bits;
}

static fp_status bin_tile(const void *context, int64_t tile, void *scratch) {
    (void)scratch;
    const bundling *job = context;
    const fp_boosting *p = job->problem;
    int64_t first = tile * TILE_ROWS;
    uint8_t *bins = p->bins + first * p->binning.n_columns;
    int64_t n_rows = min_i64(TILE_ROWS, p->X.n_rows - first);
    TRY(fp_bin_tile(p->X.dtype, &(fp_tile_job){&p->binning, &p->X, first, n_rows, bins}));
    for (int64_t j = 0; j < p->binning.n_columns; j++, bins += TILE_ROWS) {
        uint64_t *words = job->occupied + j * job->n_words + tile * TILE_WORDS;
        bool has_missing = memchr(bins, edge_count(&p->binning, j) + 1, TILE_ROWS);
        for (int i = 0; i < TILE_WORDS; i++)
            words[i] = has_missing ? UINT64_MAX : nonzero_bits(bins + 64 * i);
    }
    return FP_OK;
}

static bool may_share(const bundling *job, int64_t column) {
    const uint64_t *words = job->occupied + column * job->n_words;
    for (int64_t i = 0; i < job->n_words; i += TILE_WORDS) {
        uint64_t all = UINT64_MAX;
        for (int k = 0; k < TILE_WORDS; k++) all &= words[i + k];
        if (all == UINT64_MAX) return false;
    }
    return !job->problem->is_categorical[column];
}

// Adds `words` to `bundle` unless they overlap.
static bool join(uint64_t *bundle, const uint64_t *words, int64_t n_words) {
    for (int64_t i = 0; i < n_words; i++)
        if (bundle[i] & words[i]) return false;
    for (int64_t i = 0; i < n_words; i++) bundle[i] |= words[i];
    return true;
}

static int by_bundle_and_column(const void *a, const void *b) {
    const feature *x = a, *y = b;
    return x->bundle != y->bundle ? x->bundle - y->bundle : x->column - y->column;
}

// Greedy first fit. A bundle's occupied rows gather in those of its first column.
static fp_status find_bundles(const bundling *job) {
    bundled_rows *rows = job->rows;
    int64_t n_columns = job->problem->binning.n_columns, n_opened = 0, *n_slots = rows->first_slot + 1;
    feature open[OPEN_BUNDLES];
    for (int32_t j = 0; j < n_columns; j++) {
        int n_edges = edge_count(&job->problem->binning, j);
        feature own = {j, (int32_t)rows->n_bundles, 0, n_edges + 1, may_share(job, j)};
        for (int64_t i = n_opened - 1; own.is_shared && i >= max_i64(0, n_opened - OPEN_BUNDLES); i--) {
            feature host = open[i % OPEN_BUNDLES];
            uint64_t *taken = job->occupied + host.column * job->n_words;
            if (n_slots[host.bundle] + n_edges > 256) continue;
            if (!join(taken, job->occupied + j * job->n_words, job->n_words)) continue;
            own.bundle = host.bundle;
            own.offset = (int32_t)n_slots[host.bundle] - 1;
            n_slots[host.bundle] += n_edges;
            break;
        }
        if (own.bundle == rows->n_bundles) {
            n_slots[rows->n_bundles++] = own.n_bins + !own.is_shared;
            if (own.is_shared) open[n_opened++ % OPEN_BUNDLES] = own;
        }
        rows->features[j] = own;
        rows->first_feature[own.bundle + 1]++;
        TRY(fp_checkpoint());
    }
    qsort(rows->features, (size_t)n_columns, sizeof(feature), by_bundle_and_column);
    for (int64_t b = 0; b < rows->n_bundles; b++) {
        rows->first_slot[b + 1] += rows->first_slot[b];
        rows->first_feature[b + 1] += rows->first_feature[b];
    }
    return FP_OK;
}

// Leaves the tile's rows of bundles at the tile's start.
static fp_status bundle_tile(const void *context, int64_t tile, void *scratch) {
    const bundling *job = context;
    const bundled_rows *rows = job->rows;
    int64_t n_columns = job->problem->binning.n_columns, n_bundles = rows->n_bundles;
    uint8_t *restrict bins = job->problem->bins + tile * TILE_ROWS * n_columns;
    uint8_t *restrict bundles = memset(scratch, 0, (size_t)n_bundles * TILE_ROWS);
    for (int64_t j = 0; j < n_columns; j++) {
        feature f = rows->features[j];
        const uint8_t *from = bins + (int64_t)f.column * TILE_ROWS;
        uint8_t *to = bundles + (int64_t)f.bundle * TILE_ROWS, offset = (uint8_t)f.offset;
        for (int i = 0; i < TILE_ROWS; i++) to[i] |= from[i] ? (uint8_t)(from[i] + offset) : 0;
    }
    for (int64_t b = 0; b < n_bundles; b++) {
        const uint8_t *from = bundles + b * TILE_ROWS;
        for (int i = 0; i < TILE_ROWS; i++) bins[i * n_bundles + b] = from[i];
        if (rows->by_bundle)
            memcpy(rows->by_bundle + b * job->problem->n_padded + tile * TILE_ROWS, from, TILE_ROWS);
    }
    return FP_OK;
}

fp_status fp_bundle_rows(const fp_boosting *problem, bundled_rows *rows) {
    size_t n_columns = (size_t)problem->binning.n_columns, n_padded = (size_t)problem->n_padded;
    int64_t n_tiles = problem->n_padded / TILE_ROWS;
    bundling job = {problem, rows, malloc(n_columns * n_padded / 8), problem->n_padded / 64};
    *rows = (bundled_rows){.features = calloc(n_columns, sizeof(feature)),
                           .first_feature = calloc(n_columns + 1, sizeof(int64_t)),
                           .first_slot = calloc(n_columns + 1, sizeof(int64_t)),
                           .by_row = problem->bins};
    bool has_memory = job.occupied && rows->features && rows->first_feature && rows->first_slot;
    fp_status status = has_memory ? fp_parallel_for(n_tiles, 0, bin_tile, &job) : FP_NO_MEMORY;
    if (status == FP_OK) status = find_bundles(&job);
    free(job.occupied);
    TRY(status);

    size_t n_bundles = (size_t)rows->n_bundles, tile_bytes = n_bundles * TILE_ROWS;
    if (n_bundles <= MOST_TRANSPOSED && !(rows->by_bundle = malloc(n_bundles * n_padded)))
        return FP_NO_MEMORY;
    TRY(fp_parallel_for(n_tiles, tile_bytes, bundle_tile, &job));
    for (size_t tile = 1; n_bundles < n_columns && tile < (size_t)n_tiles; tile++)
        memmove(problem->bins + tile * tile_bytes, problem->bins + tile * TILE_ROWS * n_columns, tile_bytes);
    return FP_OK;
}

void fp_free_bundled_rows(bundled_rows *rows) {
    free(rows->features);
    free(rows->first_feature);
    free(rows->first_slot);
    free(rows->by_bundle);
}
