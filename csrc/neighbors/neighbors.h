// Exact nearest neighbours and soft-kNN sums.
//
// Only the *key* of a pair (key.h) decides a result. All else is a lower bound that spares computing keys:
//
//     boxes around leaves (bounds.h)  ->  byte codes (codes.h)  ->  float tile (estimate.h)
//     or rough key (rough.h)  ->  key
//
// The first two work on a *sketch* of each row, in the coordinates of a *frame*.
#pragma once

#include <stdatomic.h>

#include "runtime/dispatch.h"

typedef enum { FP_EUCLIDEAN, FP_COSINE, FP_MANHATTAN } fp_metric;

// For cosine. The *reduced* row is x * shrink / divisor, which is exact, and `norm` is its norm. `shrink` is
// a power of two that keeps the squares in range, and `divisor` the common factor of the values, in [1, 2).
typedef struct {
    double shrink, divisor, norm;
} fp_length;

INLINE double shrunk_norm(fp_length length) { return length.norm * length.divisor; }

// Finite, C-contiguous, fewer than 2^31 rows. Queries are never of a narrower type than the rows they search.
typedef struct {
    const void *values;
    fp_dtype dtype;
    int64_t n, d;
    fp_metric metric;
    fp_length *lengths;
} fp_rows;

// A row x stands at y = (x - centre) * scale, after normalising it for cosine. Without axes, its *guides* are
// y itself, or none. With axes they are the first FP_AXIS_STRIP coordinates of y along them.
// A row may have two *codes*: of its projection on the axes, and of y as a whole.
enum { FP_AXIS_STRIP = 16, FP_MAX_GUIDES = 32 };
enum { FP_PROJECTED, FP_WHOLE, FP_CODE_LEVELS };
typedef struct {
    const double *centre;
    double scale;
    const float *axes; // (n_axes / FP_AXIS_STRIP, d, FP_AXIS_STRIP)
    int64_t n_axes, n_guides;
    int64_t code_widths[FP_CODE_LEVELS]; // n_axes, and d rounded up to 16; or 0 for none
} fp_frame;

// A code is its width in bytes c + 128 and then these. It stands for the point step * c, the one on that
// line that is nearest to the row.
typedef struct {
    float step, norm, residual, row_term; // the last is residual^2 - norm^2
} fp_code_terms;

typedef struct {
    float *guides; // (n, n_guides)
    float *norms;  // |y|, or infinity for a row too far out to sketch
    uint8_t *codes[FP_CODE_LEVELS];
} fp_sketch;

// Rows in leaves: leaf i holds the rows order[starts[i]] to order[starts[i + 1] - 1].
enum { FP_SWEEP_LEAF = 128, FP_TREE_LEAF = 64, FP_TREE_FAN = 16 };
typedef struct {
    const int32_t *order, *starts;
    int64_t count;
    const float *boxes;                   // (count, 2, n_guides): the lowest and highest guides
    const uint8_t *codes[FP_CODE_LEVELS]; // in the order of `order`
} fp_leaves;

// What every search reads. Queries are taken in batches, in `query_order` if there is one. When there are too
// few to occupy the threads, each of `n_parts` parts of the rows gets its own output, to be merged.
typedef struct {
    fp_rows rows, queries;
    fp_frame frame;
    fp_leaves leaves;
    fp_sketch query_sketch;
    const int32_t *query_order;
    int64_t batch, n_parts;
} fp_search;

// A kd-tree's groups are numbered from the leaves up to the root. Group `n_leaves + i` has the children
// first_child[i] to first_child[i + 1] - 1. Points and boxes are packed by fp_pack_groups. The search's rows
// are a copy in leaf order, so that the rows of a leaf share cache lines.
typedef struct {
    const float *points, *boxes;
    const int32_t *first_child;
    int64_t root;
} fp_kdtree;

// keys and ids are (n_parts, queries, k), nearest first.
// A part with too few rows ends in (infinity, INT64_MAX).
typedef struct {
    fp_search search;
    fp_kdtree tree;
    int64_t k;
    double *keys;
    int64_t *ids;
    const double *limits; // if any, a sweep finds only the rows whose key is at most their query's limit
    _Atomic int64_t *groups_visited;
} fp_nearest_job;
FP_KERNEL(fp_scan_nearest, fp_nearest_job)       // every pair, in the dtype of the queries
FP_TIER_KERNEL(fp_sweep_nearest, fp_nearest_job) // batches of queries over the leaves
FP_TIER_KERNEL(fp_tree_nearest, fp_nearest_job)  // one query at a time down the tree

// log_sums[part, q, c] - shifts[part, q] / bandwidth^2 = log of the sum over class c of exp(-energy), where a
// row's energy is d^2 / bandwidth^2 + cost. The dtype is the precision. A leaf holds
// rows of one class, or whole classes one after another.
typedef struct {
    fp_search search;
    const int32_t *labels;
    const int64_t *class_sizes; // for each leaf, at least that of its largest class
    const double *costs;        // minus the log weights, at least 0; or none
    int64_t n_classes;
    int64_t first_own;       // query q leaves out row first_own + q, if there is such a row
    double bandwidth, floor; // floor * (sum over all classes) will be added to each class
    double *log_sums, *shifts;
} fp_soft_job;
FP_KERNEL(fp_soft_sums, fp_soft_job)

// The k first of several lists for each query.
typedef struct {
    const double *part_keys;
    const int64_t *part_ids;
    int64_t n_queries, width, k; // a query's lists stand side by side, `width` entries in all
    double *keys;
    int64_t *ids;
} fp_merge_job;
fp_status fp_merge_nearest(const fp_merge_job *job);

// The k first rows for each query, from its `width` nearest groups of equal rows. Group g has the rows
// members[starts[g]] to members[starts[g + 1] - 1], rising.
typedef struct {
    const double *group_keys;
    const int64_t *groups;
    const int32_t *members, *starts;
    int64_t n_queries, width, k;
    double *keys;
    int64_t *ids;
} fp_expand_job;
fp_status fp_expand_groups(const fp_expand_job *job);

// Building.

// Gives each row the number of its group of equal rows, counted in the order of their first rows, and sorts
// the rows by (number, row) into `members`. `slots` is room for 2 n entries.
typedef struct {
    fp_rows rows;
    int32_t *slots, *numbers, *members;
} fp_equal_rows_job;
fp_status fp_group_equal_rows(const fp_equal_rows_job *job);

FP_TIER_KERNEL(fp_measure_lengths, fp_rows)

typedef struct {
    fp_rows rows;
    fp_frame frame;
    fp_sketch sketch;
    bool for_queries;
} fp_sketch_job;
FP_TIER_KERNEL(fp_sketch_rows, fp_sketch_job)

// Splits each range of `order` again and again at the median of its widest guide, down to `leaf_size` rows.
// Sets cuts[i] to the depth of the split before position i, counting from 2.
// The caller marks the starts of its ranges with 1.
typedef struct {
    const float *guides;
    int64_t n_guides, leaf_size;
    const int32_t *range_starts;
    int64_t n_ranges;
    int32_t *order, *spare;
    uint8_t *cuts;
} fp_partition_job;
FP_TIER_KERNEL(fp_partition, fp_partition_job)

// Groups n items by undoing the deepest cuts first, to at most `size` a group. Returns the number of groups.
int64_t fp_group(const uint8_t *cuts, int64_t n, int64_t size, int32_t *starts);

// Gives each group of items its box and, with `packed`, stores it column by column at starts[group] * width.
// An item is a point (width = n_guides), taken through `order`, or a box (width = 2 n_guides).
typedef struct {
    const float *items;
    const int32_t *order, *starts;
    int64_t n_groups, width, n_guides;
    float *boxes, *packed;
} fp_pack_job;
FP_TIER_KERNEL(fp_pack_groups, fp_pack_job)

// gathered[i] = rows[order[i]]
typedef struct {
    const char *rows;
    const int32_t *order;
    int64_t n, row_bytes;
    char *gathered;
} fp_gather_job;
fp_status fp_gather_rows(const fp_gather_job *job);

// Makes the rows orthonormal in place. One that depends on those before it becomes zero.
typedef struct {
    void *axes;
    int64_t n_axes, d;
} fp_orthonormal_job;
FP_KERNEL(fp_orthonormalize, fp_orthonormal_job)

// C = A B on the pool: BLAS would leave its idle threads spinning against the search that follows.
typedef struct {
    const float *a, *b;
    float *c;
    int64_t rows, columns, depth, a_row_step, a_depth_step;
} fp_pooled_product_job;
FP_TIER_KERNEL(fp_pooled_product, fp_pooled_product_job)
