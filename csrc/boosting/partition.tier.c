// Applies a split to the training rows. Each row keeps the number of its leaf, so nothing is reordered, and
// held-out rows find their leaves in the same pass.
#include "boosting/booster.h"
#include "boosting/route.h"
#include "runtime/pool.h"

typedef struct {
    const grower *g;
    fp_split split; // on the bytes of the bundle
    int64_t bundle; // negative: no row moves
    uint8_t new_leaf;
    listed_side side;
} routing;

// Rows are routed this many words of 64 at a time, and then listed. In one loop, the loads of each word could
// wait for the end of the list, which the word before decides.
enum { RUN_WORDS = 64 };

// Appends first + i for each set bit i. It writes several at once, since a loop's end is hard to predict.
INLINE uint32_t *list_bits(uint32_t *list, uint64_t bits, int64_t first) {
    uint32_t *end = list + __builtin_popcountll(bits);
#if VECTOR_BYTES == 64
    UNROLL
    for (int i = 0; i < 64; i += LANES) {
        x86_int rows = (x86_int)(v_lane_numbers() + (int32_t)first + i);
        rows = _mm512_maskz_compress_epi32((uint16_t)(bits >> i), rows);
        memcpy(list + __builtin_popcountll(bits & (((uint64_t)1 << i) - 1)), &rows, sizeof rows);
    }
#else
    do {
        UNROLL
        for (int i = 0; i < 4; i++, bits &= bits - 1)
            *list++ = (uint32_t)(first + __builtin_ctzll(bits | (uint64_t)1 << 63));
    } while (list < end);
#endif
    return end;
}

INLINE uint64_t rows_in_leaf(const uint8_t *leaves, uint8_t number) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += VECTOR_BYTES)
        bits |= b_mask_bits((vbyte)(b_load(leaves + i) == number)) << i;
    return bits;
}

// Routes 64 rows, and returns a bit for each that moved.
INLINE uint64_t route_word(const fp_split *split, uint8_t new_leaf, const uint8_t *bins, uint8_t *leaves) {
    uint64_t moved = 0;
    for (int i = 0; i < 64; i += VECTOR_BYTES) {
        vbyte old = b_load(leaves + i);
        vbyte moving =
            (vbyte)(old == split->leaf) & going_right(split, split->is_categorical, b_load(bins + i));
        b_store(leaves + i, move_rows(old, moving, new_leaf));
        moved |= b_mask_bits(moving) << i;
    }
    return moved;
}

static fp_status route_part(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const routing job = *(const routing *)context;
    const fp_booster *b = job.g->booster;
    const bundled_rows rows = b->rows;
    const uint64_t *bag = job.g->bag;
    uint8_t *leaves = job.g->row_leaves, gathered[64] = {0};
    uint32_t *list = part_list(job.g, part);
    int64_t n_padded = b->problem->n_padded;
    for (int64_t start = part_start(b, part), end = part_start(b, part + 1); start < end;
         start += 64 * RUN_WORDS) {
        uint64_t listed[RUN_WORDS];
        int64_t n_words = min_i64(RUN_WORDS, (end - start) / 64);
        for (int64_t word = 0, row = start; word < n_words; word++, row += 64) {
            uint64_t inside = rows_in_leaf(leaves + row, job.split.leaf), moved = 0;
            if (job.bundle >= 0) {
                for (uint64_t bits = rows.by_bundle ? 0 : inside; bits; bits &= bits - 1) {
                    int i = __builtin_ctzll(bits);
                    gathered[i] = rows.by_row[(row + i) * rows.n_bundles + job.bundle];
                }
                const uint8_t *bins =
                    rows.by_bundle ? rows.by_bundle + job.bundle * n_padded + row : gathered;
                moved = route_word(&job.split, job.new_leaf, bins, leaves + row);
            }
            listed[word] = (job.side == LIST_RIGHT ? moved : inside & ~moved) & bag[row / 64];
        }
        for (int64_t word = 0; job.side != LIST_NONE && word < n_words; word++)
            list = list_bits(list, listed[word], start + 64 * word);
    }
    job.g->n_listed[part] = list - part_list(job.g, part);
    return FP_OK;
}

fp_status FP_VARIANT(fp_route_rows)(const grower *g, const candidate *chosen, int old_leaf, int new_leaf,
                                    listed_side side) {
    routing job = {.g = g, .bundle = -1, .new_leaf = (uint8_t)new_leaf, .side = side};
    if (chosen) {
        const feature *f = chosen->feature;
        job.split = chosen->split;
        job.bundle = f->bundle;
        if (f->is_shared) {
            job.split.first = (uint8_t)(f->offset + chosen->split.first);
            job.split.last = (uint8_t)(f->offset + f->n_bins - 1);
            if (chosen->split.first == f->n_bins) job.bundle = -1; // only gaps move, and this shard has none
        }
    }
    job.split.leaf = (uint8_t)old_leaf;
    return fp_parallel_for(g->booster->n_parts, 0, route_part, &job);
}
