"""Neighbour search. The tuples of fastprob._index.structs stand for the structs of the same names."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t

cimport fastprob._native.neighbors_api as c
from fastprob._native.common cimport FP_FLOAT32, FP_FLOAT64, check, data, dtype_of, fp_dtype, matrix_of

cnp.import_array()

AXIS_STRIP = c.FP_AXIS_STRIP
SCAN_LEAF = c.FP_SCAN_LEAF
TREE_LEAF = c.FP_TREE_LEAF
TREE_FAN = c.FP_TREE_FAN
QUANTIZED_TERMS_BYTES = sizeof(c.fp_quantized_terms)


cdef inline int64_t extent(cnp.ndarray array, int axis) noexcept:
    return 0 if array is None else cnp.PyArray_DIM(array, axis)


cdef c.fp_rows to_rows(rows):
    values, metric, lengths = rows
    return c.fp_rows(matrix_of(values), metric, data(lengths))


cdef c.fp_transform to_transform(transform):
    cdef c.fp_transform out
    centre, out.scale, axes, out.n_coords, (out.quantized_widths[0], out.quantized_widths[1]) = transform
    out.centre, out.axes, out.n_axes = data(centre), data(axes), extent(axes, 0) * extent(axes, 2)
    return out


cdef c.fp_sketch to_sketch(sketch):
    cdef c.fp_sketch out
    coords, norms, (projected, whole) = sketch
    out.coords, out.norms = data(coords), data(norms)
    out.quantized[0], out.quantized[1] = data(projected), data(whole)
    return out


cdef c.fp_leaves to_leaves(leaves):
    cdef c.fp_leaves out
    order, starts, boxes, (projected, whole), largest_squares = leaves
    out.largest_squares = data(largest_squares)
    out.order, out.starts, out.boxes = data(order), data(starts), data(boxes)
    out.count = extent(starts, 0) - 1
    out.quantized[0], out.quantized[1] = data(projected), data(whole)
    return out


cdef c.fp_search to_search(search):
    rows, queries, transform, leaves, query_sketch, query_order, batch, n_parts, allowed = search
    return c.fp_search(
        to_rows(rows),
        to_rows(queries),
        to_transform(transform),
        to_leaves(leaves),
        to_sketch(query_sketch),
        data(query_order),
        batch,
        n_parts,
        data(allowed),
    )


cdef c.fp_nearest_job to_nearest_job(search, cnp.ndarray rdists, cnp.ndarray ids, limits=None):
    cdef c.fp_kdtree no_tree = c.fp_kdtree(NULL, NULL, NULL, 0)
    cdef int64_t k = extent(rdists, cnp.PyArray_NDIM(rdists) - 1)
    return c.fp_nearest_job(to_search(search), no_tree, k, data(rdists), data(ids), data(limits), NULL)


def brute_force_nearest(search, rdists, ids, limits=None):
    cdef c.fp_nearest_job job = to_nearest_job(search, rdists, ids, limits)
    with nogil:
        status = c.fp_brute_force_nearest(job.search.queries.matrix.dtype, &job)
    check(status)


def batched_nearest(search, rdists, ids, limits=None):
    cdef c.fp_nearest_job job = to_nearest_job(search, rdists, ids, limits)
    with nogil:
        status = c.fp_batched_nearest(&job)
    check(status)


def tree_nearest(search, tree, rdists, ids, limits=None):
    cdef c.fp_nearest_job job = to_nearest_job(search, rdists, ids, limits)
    cdef int64_t groups_visited = 0
    points, boxes, first_child, root = tree
    job.tree = c.fp_kdtree(data(points), data(boxes), data(first_child), root)
    job.groups_visited = <void *>&groups_visited
    with nogil:
        status = c.fp_tree_nearest(&job)
    check(status)
    return groups_visited


def soft_sums(search, bint double_precision, classes, costs, first_own, bandwidth, floor, log_sums, shifts):
    """Without the leaves' class sizes, it sums by brute force."""
    cdef fp_dtype dtype = FP_FLOAT64 if double_precision else FP_FLOAT32
    labels, sizes = classes
    cdef c.fp_soft_job job = c.fp_soft_job(
        to_search(search),
        data(labels),
        data(sizes),
        data(costs),
        extent(log_sums, 2),
        first_own,
        bandwidth,
        floor,
        data(log_sums),
        data(shifts),
    )
    with nogil:
        if job.class_sizes:
            status = c.fp_soft_sums(dtype, &job)
        else:
            status = c.fp_brute_force_soft_sums(dtype, &job)
    check(status)


def merge_nearest(part_rdists, part_ids, rdists, ids, members=None, starts=None):
    cdef c.fp_merge_job job = c.fp_merge_job(
        data(part_rdists),
        data(part_ids),
        extent(rdists, 0),
        extent(part_rdists, 1),
        extent(rdists, 1),
        data(rdists),
        data(ids),
        data(members),
        data(starts),
    )
    with nogil:
        status = c.fp_merge_nearest(&job)
    check(status)


def group_equal_rows(rows, slots, numbers, members):
    cdef c.fp_equal_rows_job job = c.fp_equal_rows_job(
        to_rows(rows), data(slots), data(numbers), data(members)
    )
    with nogil:
        status = c.fp_group_equal_rows(&job)
    check(status)


def measure_lengths(rows):
    cdef c.fp_rows job = to_rows(rows)
    with nogil:
        status = c.fp_measure_lengths(&job)
    check(status)


def sketch_rows(rows, transform, sketch, bint for_queries):
    cdef c.fp_sketch_job job = c.fp_sketch_job(
        to_rows(rows), to_transform(transform), to_sketch(sketch), for_queries
    )
    with nogil:
        status = c.fp_sketch_rows(&job)
    check(status)


def partition(coords, leaf_size, range_starts, order, spare, cuts):
    cdef c.fp_partition_job job = c.fp_partition_job(
        data(coords),
        extent(coords, 1),
        leaf_size,
        data(range_starts),
        extent(range_starts, 0) - 1,
        data(order),
        data(spare),
        data(cuts),
    )
    with nogil:
        status = c.fp_partition(&job)
    check(status)


def group(cuts, size, starts):
    return c.fp_group(<uint8_t *>data(cuts), extent(cuts, 0), size, <int32_t *>data(starts))


def pack_groups(items, order, starts, boxes, packed):
    cdef c.fp_pack_job job = c.fp_pack_job(
        data(items),
        data(order),
        data(starts),
        extent(boxes, 0),
        extent(items, 1),
        extent(boxes, 1) // 2,
        data(boxes),
        data(packed),
    )
    with nogil:
        status = c.fp_pack_groups(&job)
    check(status)


def gather_rows(cnp.ndarray rows, order, gathered):
    cdef int64_t row_bytes = extent(rows, 1) * cnp.PyArray_ITEMSIZE(rows)
    cdef c.fp_gather_job job = c.fp_gather_job(
        data(rows), data(order), extent(order, 0), row_bytes, data(gathered)
    )
    with nogil:
        status = c.fp_gather_rows(&job)
    check(status)


def orthonormalize(axes):
    cdef fp_dtype dtype = dtype_of(axes)
    cdef c.fp_orthonormal_job job = c.fp_orthonormal_job(data(axes), extent(axes, 0), extent(axes, 1))
    with nogil:
        status = c.fp_orthonormalize(dtype, &job)
    check(status)
