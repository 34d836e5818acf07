// A task has a block of keys, and takes the queries a strip of NR at a time. A *tile* has a row for each key
// and a lane for each query, so a key's label is a scalar and a query's sums need no shuffles.
//
//     1. Each task fills its tiles with votes, relative to its own largest, and sums them.
//     2. The sums are joined into each query's share p.
//     3. Each task turns its votes into G, the loss's derivatives by the log of each vote, and multiplies:
//            G_ij = weight_i (p_i - [labels agree]) / (p_i + floor) * v_ij / sum_j v_ij
//            d q_i = 2 sum_j G_ij k_j, since sum_j G_ij = 0;    d k_j = 2 sum_i G_ij (q_i - k_j)
#include "metric/metric_loss.h"

#include <stdlib.h>

#include "blas/gemm.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"
#include "simd/exp_log.h"

enum { MOST_KEYS = 256 }; // in a block, so that a tile stays in the L1 cache

// Of one vector of queries. The padding has no weight.
typedef struct {
    vint labels, groups;
    vreal own_log_shares, weights;
    vreal largest, if_same, if_other; // G = (if_same or if_other) * exp(log vote - largest)
} query_lanes;

// Of one vector of queries over one block. The sums are in units of exp(largest).
typedef struct {
    vreal largest, all, same;
} vote_sums;

typedef struct {
    const fp_metric_loss_job *job;
    int64_t n_strips, n_blocks, block_size;
    query_lanes *lanes;
    real *panels;    // (strips, width, NR): twice the queries, transposed
    real *tiles;     // (blocks, strips, block_size, NR)
    vote_sums *sums; // (blocks, vectors)
    real *d_panels;  // (blocks, strips, width, NR): half of each block's part of d_queries, transposed
} workspace;

static void allocate(workspace *w, arena *from) {
    int64_t n_tiles = w->n_blocks * w->n_strips, width = w->job->width;
    w->lanes = arena_take(from, w->n_strips * NR_VECTORS, sizeof(query_lanes));
    w->panels = arena_take(from, w->n_strips * width * NR, sizeof(real));
    w->tiles = arena_take(from, n_tiles * w->block_size * NR, sizeof(real));
    w->sums = arena_take(from, n_tiles * NR_VECTORS, sizeof(vote_sums));
    w->d_panels = arena_take(from, n_tiles * width * NR, sizeof(real));
}

static void pack_queries(const workspace *w) {
    const fp_metric_loss_job *job = w->job;
    const real *values = job->queries.values, *weights = job->queries.weights, *own_shares = job->own_shares;
    memset(w->lanes, 0, (size_t)w->n_strips * NR_VECTORS * sizeof(query_lanes));
    memset(w->panels, 0, (size_t)(w->n_strips * job->width * NR) * sizeof(real));
    for (int64_t i = 0; i < job->queries.count; i++) {
        query_lanes *lanes = &w->lanes[i / LANES];
        lanes->labels[i % LANES] = job->queries.labels[i], lanes->groups[i % LANES] = job->queries.groups[i];
        lanes->weights[i % LANES] = weights[i];
        lanes->own_log_shares[i % LANES] = own_shares[i] > 0 ? (real)log(own_shares[i]) : -INFINITY;
        for (int64_t c = 0; c < job->width; c++)
            w->panels[(i / NR * job->width + c) * NR + i % NR] = 2 * values[i * job->width + c];
    }
}

static fp_metric_rows block_of(const workspace *w, int64_t block) {
    fp_metric_rows keys = w->job->keys;
    int64_t first = block * w->block_size;
    return (fp_metric_rows){min_i64(w->block_size, keys.count - first),
                            (const real *)keys.values + first * w->job->width, keys.labels + first,
                            keys.groups + first, (const real *)keys.weights + first};
}

INLINE real *tile_of(const workspace *w, int64_t block, int64_t strip) {
    return w->tiles + (block * w->n_strips + strip) * w->block_size * NR;
}

// log(weight) - |k|^2 for each key. The query's own |q|^2 cancels in its shares.
static void find_offsets(fp_metric_rows keys, int64_t width, real *offsets) {
    for (int64_t j = 0; j < keys.count; j += LANES)
        v_store(offsets + j, v_log(v_load_some((const real *)keys.weights + j, keys.count - j, 1)));
    for (int64_t j = 0; j < keys.count; j++) {
        vreal squares = v_splat(0);
        for (int64_t c = 0; c < width; c += LANES) {
            vreal x = v_load_some((const real *)keys.values + j * width + c, width - c, 0);
            squares = v_fma(x, x, squares);
        }
        offsets[j] -= v_sum(squares);
    }
}

// Turns a tile of products 2 q.k into votes.
static void count_votes(real *tile, fp_metric_rows keys, const real *offsets, const query_lanes *lanes,
                        vote_sums *out) {
    vote_sums sums[NR_VECTORS];
    UNROLL
    for (int v = 0; v < NR_VECTORS; v++) sums[v] = (vote_sums){.largest = v_splat(-REAL_MAX)};
    for (int64_t j = 0; j < keys.count; j++) {
        UNROLL
        for (int v = 0; v < NR_VECTORS; v++) {
            real *at = tile + j * NR + v * LANES;
            vreal x = v_load(at) + offsets[j];
            x += v_keep(lanes[v].groups == (real_int)keys.groups[j], lanes[v].own_log_shares);
            sums[v].largest = v_max(x, sums[v].largest);
            v_store(at, x);
        }
    }
    for (int64_t j = 0; j < keys.count; j++) {
        UNROLL
        for (int v = 0; v < NR_VECTORS; v++) {
            real *at = tile + j * NR + v * LANES;
            vreal power, vote = v_quick_exp(v_exp_clamp(v_load(at) - sums[v].largest), &power);
            vote *= power;
            sums[v].all += vote;
            sums[v].same += v_keep(lanes[v].labels == (real_int)keys.labels[j], vote);
            v_store(at, vote);
        }
    }
    memcpy(out, sums, sizeof sums);
}

static fp_status vote_in_block(const void *context, int64_t block, void *scratch) {
    const workspace *w = context;
    int64_t width = w->job->width;
    fp_metric_rows keys = block_of(w, block);
    real *offsets = scratch;
    flush_subnormals();
    find_offsets(keys, width, offsets);
    for (int64_t strip = 0; strip < w->n_strips; strip++) {
        real *tile = tile_of(w, block, strip);
        gemm_direct(&(gemm_args){keys.count, NR, width, keys.values, width, 1, w->panels + strip * width * NR,
                                 NR, tile, NR, false});
        count_votes(tile, keys, offsets, w->lanes + strip * NR_VECTORS,
                    w->sums + (block * w->n_strips + strip) * NR_VECTORS);
    }
    return FP_OK;
}

static void join_sums(const workspace *w, int64_t vector) {
    query_lanes *lanes = &w->lanes[vector];
    int64_t stride = w->n_strips * NR_VECTORS;
    const vote_sums *first = w->sums + vector, *end = first + w->n_blocks * stride;
    vreal largest = v_splat(-REAL_MAX), all = v_splat(0), same = v_splat(0);
    for (const vote_sums *sums = first; sums < end; sums += stride) largest = v_max(sums->largest, largest);
    for (const vote_sums *sums = first; sums < end; sums += stride) {
        vreal unit = v_exp(v_exp_clamp(sums->largest - largest));
        all = v_fma(sums->all, unit, all), same = v_fma(sums->same, unit, same);
    }
    all = v_select(all > 0, all, v_splat(1));
    vreal share = same / all, factor = lanes->weights / ((share + (real)w->job->floor) * all);
    lanes->largest = largest, lanes->if_same = factor * (share - 1), lanes->if_other = factor * share;
    for (int64_t i = vector * LANES; i < min_i64((vector + 1) * LANES, w->job->queries.count); i++)
        w->job->shares[i] = share[i % LANES];
}

// Turns a tile of votes into G, and adds each of its rows to `totals`.
static void weigh_votes(real *tile, fp_metric_rows keys, const query_lanes *lanes, const vote_sums *sums,
                        vreal *totals) {
    vreal if_same[NR_VECTORS], if_other[NR_VECTORS];
    UNROLL
    for (int v = 0; v < NR_VECTORS; v++) {
        vreal unit = v_exp(v_exp_clamp(sums[v].largest - lanes[v].largest));
        if_same[v] = lanes[v].if_same * unit, if_other[v] = lanes[v].if_other * unit;
    }
    for (int64_t j = 0; j < keys.count; j++) {
        vreal total = totals[j];
        UNROLL
        for (int v = 0; v < NR_VECTORS; v++) {
            real *at = tile + j * NR + v * LANES;
            vint same = lanes[v].labels == (real_int)keys.labels[j];
            vreal g = v_load(at) * v_select(same, if_same[v], if_other[v]);
            total += g;
            v_store(at, g);
        }
        totals[j] = total;
    }
}

static fp_status differentiate_block(const void *context, int64_t block, void *scratch) {
    const workspace *w = context;
    const fp_metric_loss_job *job = w->job;
    int64_t width = job->width;
    fp_metric_rows keys = block_of(w, block);
    real *d_keys = (real *)job->d_keys + block * w->block_size * width;
    vreal *totals = memset(scratch, 0, (size_t)keys.count * sizeof(vreal));
    flush_subnormals();
    for (int64_t strip = 0; strip < w->n_strips; strip++) {
        int64_t number = block * w->n_strips + strip;
        real *tile = tile_of(w, block, strip);
        const real *queries = (const real *)job->queries.values + strip * NR * width;
        weigh_votes(tile, keys, w->lanes + strip * NR_VECTORS, w->sums + number * NR_VECTORS, totals);
        gemm_direct(&(gemm_args){width, NR, keys.count, keys.values, 1, width, tile, NR,
                                 w->d_panels + number * width * NR, NR, false});
        gemm_direct(&(gemm_args){keys.count, width, min_i64(NR, job->queries.count - strip * NR), tile, NR, 1,
                                 queries, width, d_keys, width, strip > 0});
    }
    for (int64_t j = 0; j < keys.count; j++) {
        real total = v_sum(totals[j]);
        for (int64_t at = j * width; at < (j + 1) * width; at++)
            d_keys[at] = 2 * (d_keys[at] - total * ((const real *)keys.values)[at]);
    }
    return FP_OK;
}

static void unpack_query_gradient(const workspace *w) {
    int64_t width = w->job->width, size = w->n_strips * width * NR;
    real *sum = w->d_panels, *d_queries = w->job->d_queries;
    for (int64_t block = 1; block < w->n_blocks; block++)
        for (int64_t at = 0; at < size; at += LANES)
            v_store(sum + at, v_load(sum + at) + v_load(sum + block * size + at));
    for (int64_t i = 0; i < w->job->queries.count; i++)
        for (int64_t c = 0; c < width; c++)
            d_queries[i * width + c] = 2 * sum[(i / NR * width + c) * NR + i % NR];
}

static fp_status run(const workspace *w) {
    size_t scratch_bytes = MOST_KEYS * sizeof(vreal);
    pack_queries(w);
    TRY(fp_parallel_for(w->n_blocks, scratch_bytes, vote_in_block, w));
    for (int64_t vector = 0; vector < w->n_strips * NR_VECTORS; vector++) join_sums(w, vector);
    if (!w->job->d_keys) return FP_OK;
    TRY(fp_parallel_for(w->n_blocks, scratch_bytes, differentiate_block, w));
    unpack_query_gradient(w);
    return FP_OK;
}

fp_status FP_VARIANT(fp_metric_loss)(const fp_metric_loss_job *job) {
    int64_t block_size = even_block(job->keys.count, MOST_KEYS);
    workspace w = {job, ceil_div(job->queries.count, NR), ceil_div(job->keys.count, block_size),
                   .block_size = block_size};
    arena sizing = {0};
    allocate(&w, &sizing);
    char *block = malloc(sizing.used + CACHE_LINE);
    if (!block) return FP_NO_MEMORY;
    allocate(&w, &(arena){.block = block + -(uintptr_t)block % CACHE_LINE});
    fp_status status = run(&w);
    free(block);
    return status;
}
