"""Arrays for the kernels' results.

The C library hands a block of over 32 MB straight back to the system, so a loop over large batches would
spend a third of its time on fresh pages. The last few such arrays to be freed are kept for the next of their
size, marked so that the system may still take their pages when it is short of memory.
"""

import math

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_INCREF

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *ctx, size_t size) noexcept
        void (*free)(void *ctx, void *block, size_t size) noexcept
    ctypedef struct PyDataMem_Handler:
        PyDataMemAllocator allocator
    PyObject *PyDataMem_DefaultHandler
    object PyDataMem_SetHandler(object handler)
    object PyArray_Empty(int ndim, cnp.npy_intp *shape, cnp.dtype dtype, int fortran)

cdef extern from "runtime/platform.h":
    void fp_offer_pages(void *block, size_t size)

cdef extern from "<stdatomic.h>":
    """
    // Whoever takes a block out owns it. There is no lock, so a fork cannot leave one held.
    // The head has three large arrays at once: a gradient, its rounded copy and its workspace.
    enum { N_SPARES = 3 };
    static void *_Atomic spares[N_SPARES];
    static void *exchange_spare(int slot, void *block) { return atomic_exchange(&spares[slot], block); }
    """
    enum:
        N_SPARES
    void *exchange_spare(int slot, void *block)

# The first bytes of a kept block. Their page is not offered to the system.
cdef struct Spare:
    size_t size

cdef enum:
    SMALLEST_KEPT = 31 << 20
    LARGEST_KEPT = 512 << 20

cdef PyDataMem_Handler handler = (
    <PyDataMem_Handler *>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
)[0]
cdef PyDataMemAllocator numpy_allocator = handler.allocator


cdef void discard(Spare *block) noexcept:
    if block:
        numpy_allocator.free(numpy_allocator.ctx, block, block.size)


cdef void keep(Spare *block) noexcept:
    for slot in range(N_SPARES):
        if block:
            block = <Spare *>exchange_spare(slot, block)
    discard(block)


cdef void *take(void *context, size_t size) noexcept:
    cdef Spare *block
    for slot in range(N_SPARES):
        block = <Spare *>exchange_spare(slot, NULL)
        if block and block.size == size:
            return block
        discard(<Spare *>exchange_spare(slot, block))
    # The sizes have changed. Dropping all keeps the spares from adding to the peak of memory.
    for slot in range(N_SPARES):
        discard(<Spare *>exchange_spare(slot, NULL))
    return numpy_allocator.malloc(context, size)


cdef void give_back(void *context, void *memory, size_t size) noexcept:
    cdef Spare *block = <Spare *>memory
    if block and SMALLEST_KEPT <= size <= LARGEST_KEPT:
        block.size = size
        fp_offer_pages(block + 1, size - sizeof(Spare))
        keep(block)
    else:
        numpy_allocator.free(context, memory, size)


handler.allocator.malloc, handler.allocator.free = take, give_back
cdef object recycling = PyCapsule_New(&handler, "mem_handler", NULL)


cdef inline object empty_like(cnp.ndarray x, cnp.dtype dtype):
    Py_INCREF(dtype)  # which PyArray_Empty takes over
    return PyArray_Empty(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), dtype, 0)


def new_like(cnp.ndarray x, cnp.dtype dtype=None):
    """Return an empty array of x's shape and of its dtype or this one, or None unless x is C-contiguous."""
    if not cnp.PyArray_IS_C_CONTIGUOUS(x):
        return None
    if dtype is None:
        dtype = x.descr
    if cnp.PyArray_SIZE(x) * dtype.itemsize < SMALLEST_KEPT:
        return empty_like(x, dtype)
    return new_array((<object>x).shape, dtype)


def new_array(tuple shape, cnp.dtype dtype):
    """Return an empty array, in recycled memory if it is large."""
    if not SMALLEST_KEPT <= math.prod(shape) * dtype.itemsize <= LARGEST_KEPT:
        return np.empty(shape, dtype)
    previous = PyDataMem_SetHandler(recycling)
    try:
        return np.empty(shape, dtype)
    finally:
        PyDataMem_SetHandler(previous)
