// Exact nearest neighbours and soft-kNN sums: the interface of this family.
//
// Only the exact reduced distance of a query and a row (`rdist`, distance.h) decides a result. Most pairs are
// ruled out before it is computed, by ever tighter and costlier lower bounds:
//
//     bounding boxes of leaves  ->  quantized vectors  ->  floating-point estimate  ->  exact
//
// build/ prepares the rows, bounds/ holds the bounds with their proofs, and search/ the strategies that use
// them. src/fastprob/_index/ owns all memory and chooses the strategy.
#pragma once

#include <stdatomic.h>

#include "data/matrix.h"
#include "neighbors/metric.h"

// For cosine and inner products. The primitive row is x * shrink / divisor, which is exact, and `norm` is its
// norm. `shrink` is a power of two that keeps the squares in range, and `divisor` the common factor of the
// values, in [1, 2).
typedef struct {
    double shrink, divisor, norm;
} fp_length;

INLINE double shrunk_norm(fp_length length) { return length.norm * length.divisor; }
INLINE double squared_norm(fp_length length) {
    double norm = shrunk_norm(length) / length.shrink;
    return norm * norm;
}

// Finite, dense and whole, with fewer than 2^31 rows. Rows have any fp_dtype. Queries are float32 or float64,
// and never of a narrower type than the rows they search.
typedef struct {
    fp_matrix matrix;
    fp_metric metric;
    fp_length *lengths;
} fp_rows;

// The transform takes a row x to y = (x - centre) * scale, after normalising it for cosine. Its projected
// coordinates (`coords`) are the first FP_AXIS_STRIP components of y along the axes; without axes, y itself
// or none. A row may also be quantized at two levels: its projection on all the axes, and the whole of y.
enum { FP_AXIS_STRIP = 16, FP_MAX_COORDS = 32 };
enum { FP_PROJECTED, FP_WHOLE, FP_QUANTIZED_LEVELS };
typedef struct {
    const double *centre;
    double scale;
    const float *axes; // (n_axes / FP_AXIS_STRIP, d, FP_AXIS_STRIP)
    int64_t n_axes, n_coords;
    int64_t quantized_widths[FP_QUANTIZED_LEVELS]; // n_axes, and d rounded up to 16; or 0 for none
} fp_transform;

// A quantized vector is `width` bytes c + 128, followed by these terms. It stands for the point step * c,
// where `step` makes that point nearest to the row. `residual` bounds the distance between the two.
typedef struct {
    float step, norm, residual, row_term; // the last is residual^2 - norm^2
} fp_quantized_terms;

// The sketch of some rows: all that the bounds read in place of the rows themselves.
typedef struct {
    float *coords; // (n, n_coords)
    float *norms;  // |y|, or infinity for a row too far out to sketch
    uint8_t *quantized[FP_QUANTIZED_LEVELS];
} fp_sketch;

// Rows in leaves: leaf i holds the rows order[starts[i]] to order[starts[i + 1] - 1]. Given no leaf, a search
// for the nearest makes its own of the allowed rows. It then has no bound but the level FP_WHOLE.
enum { FP_SCAN_LEAF = 128, FP_TREE_LEAF = 64, FP_TREE_FAN = 16 };
typedef struct {
    const int32_t *order, *starts;
    int64_t count;
    const float *boxes; // (count, 2, n_coords): the lowest and highest projected coordinates
    const uint8_t *quantized[FP_QUANTIZED_LEVELS]; // in the order of `order`
    const double *largest_squares; // for inner products: the largest squared norm in each leaf
} fp_leaves;

// What every search reads. Queries are taken in batches, in `query_order` if there is one. When there are too
// few to occupy the threads, each of `n_parts` parts of the rows gets its own output, to be merged.
typedef struct {
    fp_rows rows, queries;
    fp_transform transform;
    fp_leaves leaves;
    fp_sketch query_sketch;
    const int32_t *query_order;
    int64_t batch, n_parts;
    const uint8_t
        *allowed; // or none. A row whose byte is 0 is passed over. A kd-tree reads it through `order`
} fp_search;

INLINE bool is_allowed(const fp_search *search, int64_t row) {
    return !search->allowed || search->allowed[row];
}

// A kd-tree's groups are numbered from the leaves up to the root. Group `n_leaves + i` has the children
// first_child[i] to first_child[i + 1] - 1. Points and boxes are packed by fp_pack_groups. The search's rows
// are a copy in leaf order, so that the rows of a leaf share cache lines.
typedef struct {
    const float *points, *boxes;
    const int32_t *first_child;
    int64_t root;
} fp_kdtree;

// reduced distances and ids are (n_parts, queries, k), nearest first.
// A part with too few rows ends in (infinity, INT64_MAX).
typedef struct {
    fp_search search;
    fp_kdtree tree;
    int64_t k;
    double *rdists;
    int64_t *ids;
    const double
        *limits; // or none. Only rows whose reduced distance is at most their query's limit are found
    _Atomic int64_t *groups_visited;
} fp_nearest_job;
FP_KERNEL(fp_brute_force_nearest, fp_nearest_job)  // every pair, in the dtype of the queries
FP_TIER_KERNEL(fp_batched_nearest, fp_nearest_job) // batches of queries over the leaves
FP_TIER_KERNEL(fp_tree_nearest, fp_nearest_job)    // one query at a time down the tree

// log_sums[part, q, c] - shifts[part, q] / bandwidth^2 = log of the sum over class c of exp(-energy), where a
// row's energy is d^2 / bandwidth^2 + cost. The shift keeps the digits of a query that is far from every row.
// The dtype is the precision. A leaf holds rows of one class, or whole classes one after another.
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
FP_KERNEL(fp_soft_sums, fp_soft_job)             // batches of queries over the leaves
FP_KERNEL(fp_brute_force_soft_sums, fp_soft_job) // every pair, in the leaves' order if there are any

// Merges several lists of neighbours for each query into its k nearest. With `members`, an id in a list names
// a group g of equal rows, and stands for members[starts[g]] to members[starts[g + 1] - 1], which rise.
typedef struct {
    const double *part_rdists;
    const int64_t *part_ids;
    int64_t n_queries, width, k; // a query's lists stand side by side, `width` entries in all
    double *rdists;
    int64_t *ids;
    const int32_t *members, *starts;
} fp_merge_job;
fp_status fp_merge_nearest(const fp_merge_job *job);

// Building.

// Gives each row the number of its group of equal rows, counted in the order of their first rows, and sorts
// the rows by (number, row) into `members`. `slots` is room for 2 n entries.
typedef struct {
    fp_rows rows;
    int32_t *slots, *numbers, *members;
} fp_equal_rows_job;
FP_TIER_KERNEL(fp_group_equal_rows, fp_equal_rows_job)

FP_TIER_KERNEL(fp_measure_lengths, fp_rows)

typedef struct {
    fp_rows rows;
    fp_transform transform;
    fp_sketch sketch;
    bool for_queries;
} fp_sketch_job;
FP_TIER_KERNEL(fp_sketch_rows, fp_sketch_job)

// Puts each range of `order` in kd order: splits it recursively at the median of its widest coordinate, down
// to `leaf_size` rows. Sets cuts[i] to the depth of the split before position i, counting from 2. The caller
// marks the starts of its ranges with 1.
typedef struct {
    const float *coords;
    int64_t n_coords, leaf_size;
    const int32_t *range_starts;
    int64_t n_ranges;
    int32_t *order, *spare;
    uint8_t *cuts;
} fp_partition_job;
FP_TIER_KERNEL(fp_partition, fp_partition_job)

// Groups n items by undoing the deepest cuts first, to at most `size` a group. Returns the number of groups.
int64_t fp_group(const uint8_t *cuts, int64_t n, int64_t size, int32_t *starts);

// Gives each group of items its box and, with `packed`, stores it column by column at starts[group] * width.
// An item is a point (width = n_coords), taken through `order`, or a box (width = 2 n_coords).
typedef struct {
    const float *items;
    const int32_t *order, *starts;
    int64_t n_groups, width, n_coords;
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
