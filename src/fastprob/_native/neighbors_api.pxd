# csrc/neighbors/neighbors.h, which documents every field.
from libc.stdint cimport int32_t, int64_t, uint8_t

from fastprob._native.common cimport fp_dtype, fp_matrix, fp_status


cdef extern from "neighbors/neighbors.h" nogil:
    enum:
        FP_AXIS_STRIP
        FP_SCAN_LEAF
        FP_TREE_LEAF
        FP_TREE_FAN

    ctypedef struct fp_quantized_terms:
        pass

    ctypedef struct fp_rows:
        fp_matrix matrix
        int metric
        void *lengths

    ctypedef struct fp_transform:
        void *centre
        double scale
        void *axes
        int64_t n_axes, n_coords
        int64_t quantized_widths[2]

    ctypedef struct fp_sketch:
        void *coords
        void *norms
        void *quantized[2]

    ctypedef struct fp_leaves:
        void *order
        void *starts
        int64_t count
        void *boxes
        void *quantized[2]
        void *largest_squares

    ctypedef struct fp_search:
        fp_rows rows, queries
        fp_transform transform
        fp_leaves leaves
        fp_sketch query_sketch
        void *query_order
        int64_t batch, n_parts
        void *allowed

    ctypedef struct fp_kdtree:
        void *points
        void *boxes
        void *first_child
        int64_t root

    ctypedef struct fp_nearest_job:
        fp_search search
        fp_kdtree tree
        int64_t k
        void *rdists
        void *ids
        void *limits
        void *groups_visited

    ctypedef struct fp_soft_job:
        fp_search search
        void *labels
        void *class_sizes
        void *costs
        int64_t n_classes, first_own
        double bandwidth, floor
        void *log_sums
        void *shifts

    ctypedef struct fp_merge_job:
        void *part_rdists
        void *part_ids
        int64_t n_queries, width, k
        void *rdists
        void *ids
        void *members
        void *starts

    ctypedef struct fp_equal_rows_job:
        fp_rows rows
        void *slots
        void *numbers
        void *members

    ctypedef struct fp_sketch_job:
        fp_rows rows
        fp_transform transform
        fp_sketch sketch
        bint for_queries

    ctypedef struct fp_partition_job:
        void *coords
        int64_t n_coords, leaf_size
        void *range_starts
        int64_t n_ranges
        void *order
        void *spare
        void *cuts

    ctypedef struct fp_pack_job:
        void *items
        void *order
        void *starts
        int64_t n_groups, width, n_coords
        void *boxes
        void *packed

    ctypedef struct fp_gather_job:
        void *rows
        void *order
        int64_t n, row_bytes
        void *gathered

    ctypedef struct fp_orthonormal_job:
        void *axes
        int64_t n_axes, d

    fp_status fp_brute_force_nearest(fp_dtype dtype, const fp_nearest_job *job)
    fp_status fp_batched_nearest(const fp_nearest_job *job)
    fp_status fp_tree_nearest(const fp_nearest_job *job)
    fp_status fp_soft_sums(fp_dtype dtype, const fp_soft_job *job)
    fp_status fp_brute_force_soft_sums(fp_dtype dtype, const fp_soft_job *job)
    fp_status fp_merge_nearest(const fp_merge_job *job)
    fp_status fp_group_equal_rows(const fp_equal_rows_job *job)
    fp_status fp_measure_lengths(const fp_rows *rows)
    fp_status fp_sketch_rows(const fp_sketch_job *job)
    fp_status fp_partition(const fp_partition_job *job)
    int64_t fp_group(const uint8_t *cuts, int64_t n, int64_t size, int32_t *starts)
    fp_status fp_pack_groups(const fp_pack_job *job)
    fp_status fp_gather_rows(const fp_gather_job *job)
    fp_status fp_orthonormalize(fp_dtype dtype, const fp_orthonormal_job *job)
