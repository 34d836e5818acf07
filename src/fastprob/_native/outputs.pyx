"""Arrays for the kernels' results.

The C library hands a block of over 32 MB straight back to the system, so a loop over large batches would
spend a third of its time on fresh pages. The last such result to be freed is kept for the next of its size,
marked so that the system may still take its pages when it is short of memory.
"""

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
    // Whoever takes the block out owns it. There is no lock, so a fork cannot leave one held.
    static void *_Atomic spare;
    static void *exchange_spare(void *block) { return atomic_exchange(&spare, block); }
    """
    void *exchange_spare(void *block)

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


cdef void *take(void *context, size_t size) noexcept:
    cdef Spare *block = <Spare *>exchange_spare(NULL)
    if block and block.size == size:
        return block
    discard(block)
    return numpy_allocator.malloc(context, size)


cdef void give_back(void *context, void *memory, size_t size) noexcept:
    cdef Spare *block = <Spare *>memory
    if block and SMALLEST_KEPT <= size <= LARGEST_KEPT:
        block.size = size
        fp_offer_pages(block + 1, size - sizeof(Spare))
        discard(<Spare *>exchange_spare(block))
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
    if not SMALLEST_KEPT <= cnp.PyArray_SIZE(x) * dtype.itemsize <= LARGEST_KEPT:
        return empty_like(x, dtype)
    previous = PyDataMem_SetHandler(recycling)
    try:
        return empty_like(x, dtype)
    finally:
        PyDataMem_SetHandler(previous)
