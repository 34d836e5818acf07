// The inverted file: rows in k-means lists, each as a 4-bit code of its offset from its list's centroid. It
// reads a fraction of the bytes of any other scan, for exact search with few queries and approximate search.
//
// A *point* is a row after the transform (neighbors.h), projected on `width` orthonormal axes, and its *tail*
// is what the axes miss. bounds/codes.h derives the lower bound, and search/inverted.tier.c scans the lists.
#pragma once

#include "neighbors/neighbors.h"

// A record is a row's width / 8 words of codes, then its FP_CODE_TERMS floats. Byte j of word i holds column
// 8 i + j in its low half and column 8 i + 4 + j in its high half. Code c stands for (c - 7.5) * step.
// A code block holds the records of FP_CODE_BLOCK rows transposed: each word of them fills one cache line.
enum { FP_CODE_BLOCK = 16, FP_CODE_STRIP = 32 };
enum { FP_CODE_STEP, FP_CODE_BIAS, FP_CODE_RESIDUAL, FP_CODE_TAIL, FP_CODE_TERMS };

INLINE int64_t record_words(int64_t width) { return width / 8 + FP_CODE_TERMS; }

typedef struct {
    const float *values; // (n, width), where width is a multiple of FP_CODE_STRIP
    const float *norms;  // of the rows after the transform, tails included; infinity if too far out to sketch
    int64_t n, width;
    float error; // a computed point is within this times its norm of the exact one
    bool has_tails;
} fp_points;

// The assignment step of k-means: labels[i] is the centroid nearest to point i, the lowest of equals.
typedef struct {
    fp_points points;
    const float *centroids; // (width, n_lists)
    const float *squares;   // of the centroids' norms
    int64_t n_lists;
    int32_t *labels;
} fp_assign_job;
FP_TIER_KERNEL(fp_assign_points, fp_assign_job)

// Gives each point its record, and the row's distance from its centroid.
typedef struct {
    fp_points points;
    const float *centroids; // (n_lists, width)
    const int32_t *labels;
    bool for_products;
    uint32_t *records;
    float *radii;
} fp_encode_job;
FP_TIER_KERNEL(fp_encode_points, fp_encode_job)

// List l holds the code blocks starts[l] to starts[l + 1] - 1, and at least one row.
typedef struct {
    const uint32_t *blocks;
    const int32_t *order; // the row at each place of each block, or -1 for padding
    const int32_t *starts;
    const float *squares; // of the centroids' norms
    const float *radii;   // the distance from each centroid to its farthest row
    int64_t n_lists;
} fp_lists;

// What a query and a list contribute to the bounds of its rows.
typedef struct {
    const int8_t *bytes;
    float constant, factor, offset, per_residual, per_tail;
} fp_list_terms;

// Gives each row of some code blocks, for each of a few queries, the bound
//
//     constant + bias + per_residual * residual + per_tail * tail + factor * step * (bytes . codes - offset)
enum { FP_CODE_QUERIES = 8 };
typedef struct {
    const uint32_t *blocks;
    const uint32_t *next; // the blocks that will be read after these, to prefetch
    int64_t n_blocks, width;
    const fp_list_terms *queries;
    int count;     // at most FP_CODE_QUERIES
    float *bounds; // (count, stride), with room for an even number of blocks
    int64_t stride;
    bool is_cached; // the blocks were read a moment ago
} fp_codes_job;
FP_TIER_KERNEL(fp_bound_codes, fp_codes_job)

// How much of the exact search an approximate one keeps. search/inverted.tier.c gives the meaning.
typedef struct {
    const float *gaps, *margins; // for each k from 1 to `depth`
    int64_t depth;               // 0 for an exact search
    float farthest;              // a query whose nearest centroid has a higher score is unlike the sample
} fp_effort;

// A *score* is slope * reduced distance + intercept. Without `lines` it is the squared distance after the
// transform. With them the metric is the inner product, and each query has its (slope, intercept).
typedef struct {
    fp_nearest_job nearest; // with one part, and neither leaves nor a sketch
    fp_lists lists;
    fp_points queries;
    float *products; // (queries, n_lists): of the points with the centroids. Overwritten
    const double *lines;
    fp_effort effort;
    void *workspace;       // of fp_inverted_workspace_bytes, with any alignment
    _Atomic int64_t *work; // or none; counts the rows scanned, and those given an exact distance
} fp_inverted_job;
FP_TIER_KERNEL(fp_inverted_nearest, fp_inverted_job)

INLINE int64_t fp_waiting_room(int64_t k) { return 256 + 4 * k; } // for a query's candidates

// A query has its state, its bytes, its top-k buffer, its candidates, and a byte for each list.
enum { FP_QUERY_STATE_BYTES = 256 };
INLINE int64_t fp_inverted_workspace_bytes(int64_t n_queries, int64_t k, int64_t n_lists, int64_t width) {
    int64_t each = FP_QUERY_STATE_BYTES + width + 24 * k + 16 * fp_waiting_room(k) + n_lists;
    return n_queries * each + 5 * n_lists + 8 * CACHE_LINE;
}

// What the search would see of k given rows for each query. `nearest` has no outputs.
enum { FP_PAIR_NEAREST, FP_PAIR_GAP, FP_PAIR_ESTIMATE, FP_PAIR_ERROR, FP_PAIR_TERMS };
typedef struct {
    fp_inverted_job search;
    const int32_t *places, *lists; // (queries, k)
    float *terms;                  // (queries, k, FP_PAIR_TERMS)
} fp_pairs_job;
FP_TIER_KERNEL(fp_inspect_pairs, fp_pairs_job)
