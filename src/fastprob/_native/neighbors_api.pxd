# csrc/neighbors/neighbors.h, which documents every field.
from libc.stdint cimport int32_t, int64_t, uint8_t

from fastprob._native.common cimport fp_dtype, fp_status


cdef extern from "neighbors/neighbors.h" nogil:
    enum:
        FP_AXIS_STRIP
        FP_SWEEP_LEAF
        FP_TREE_LEAF
        FP_TREE_FAN

    ctypedef struct fp_code_terms:
        pass

    ctypedef struct fp_rows:
        void *values
        fp_dtype dtype
        int64_t n, d
        int metric
        void *lengths

    ctypedef struct fp_frame:
        void *centre
        double scale
        void *axes
        int64_t n_axes, n_guides
        int64_t code_widths[2]

    ctypedef struct fp_sketch:
        void *guides
        void *norms
        void *codes[2]

    ctypedef struct fp_leaves:
        void *order
        void *starts
        int64_t count
        void *boxes
        void *codes[2]

    ctypedef struct fp_search:
        fp_rows rows, queries
        fp_frame frame
        fp_leaves leaves
        fp_sketch query_sketch
        void *query_order
        int64_t batch, n_parts

    ctypedef struct fp_kdtree:
        void *points
        void *boxes
        void *first_child
        int64_t root

    ctypedef struct fp_nearest_job:
        fp_search search
        fp_kdtree tree
        int64_t k
        void *keys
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
        void *part_keys
        void *part_ids
        int64_t n_queries, width, k
        void *keys
        void *ids

    ctypedef struct fp_expand_job:
        void *group_keys
        void *groups
        void *members
        void *starts
        int64_t n_queries, width, k
        void *keys
        void *ids

    ctypedef struct fp_equal_rows_job:
        fp_rows rows
        void *slots
        void *numbers
        void *members

    ctypedef struct fp_sketch_job:
        fp_rows rows
        fp_frame frame
        fp_sketch sketch
        bint for_queries

    ctypedef struct fp_partition_job:
        void *guides
        int64_t n_guides, leaf_size
        void *range_starts
        int64_t n_ranges
        void *order
        void *spare
        void *cuts

    ctypedef struct fp_pack_job:
        void *items
        void *order
        void *starts
        int64_t n_groups, width, n_guides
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

    ctypedef struct fp_pooled_product_job:
        void *a
        void *b
        void *c
        int64_t rows, columns, depth, a_row_step, a_depth_step

    fp_status fp_scan_nearest(fp_dtype dtype, const fp_nearest_job *job)
    fp_status fp_sweep_nearest(const fp_nearest_job *job)
    fp_status fp_tree_nearest(const fp_nearest_job *job)
    fp_status fp_soft_sums(fp_dtype dtype, const fp_soft_job *job)
    fp_status fp_merge_nearest(const fp_merge_job *job)
    fp_status fp_expand_groups(const fp_expand_job *job)
    fp_status fp_group_equal_rows(const fp_equal_rows_job *job)
    fp_status fp_measure_lengths(const fp_rows *rows)
    fp_status fp_sketch_rows(const fp_sketch_job *job)
    fp_status fp_partition(const fp_partition_job *job)
    int64_t fp_group(const uint8_t *cuts, int64_t n, int64_t size, int32_t *starts)
    fp_status fp_pack_groups(const fp_pack_job *job)
    fp_status fp_gather_rows(const fp_gather_job *job)
    fp_status fp_orthonormalize(fp_dtype dtype, const fp_orthonormal_job *job)
    fp_status fp_pooled_product(const fp_pooled_product_job *job)
