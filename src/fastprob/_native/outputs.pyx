"""Arrays for the kernels' results.

The C library hands a block of over 32 MB straight back to the system, so a loop over large batches would
spend a third of its time on fresh pages. The last such result to be freed is kept for the next of its size,
marked so that the system may still take its pages when it is short of memory.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New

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

cdef extern from "runtime/platform.h":
    void fp_offer_pages(void *block, size_t size)

cdef enum:
    SMALLEST_KEPT = 31 << 20
    LARGEST_KEPT = 512 << 20

cdef PyDataMem_Handler handler = (
    <PyDataMem_Handler *>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
)[0]
cdef PyDataMemAllocator numpy_allocator = handler.allocator
# NumPy holds the GIL when it calls the two functions below.
cdef void *spare = NULL
cdef size_t spare_size = 0


cdef void replace_spare(void *block, size_t size) noexcept:
    global spare, spare_size
    if spare:
        numpy_allocator.free(numpy_allocator.ctx, spare, spare_size)
    spare, spare_size = block, size


cdef void *take(void *context, size_t size) noexcept:
    global spare
    cdef void *block = NULL
    if size == spare_size:
        block, spare = spare, NULL
    replace_spare(NULL, 0)
    return block if block else numpy_allocator.malloc(context, size)


cdef void give_back(void *context, void *block, size_t size) noexcept:
    if block and SMALLEST_KEPT <= size <= LARGEST_KEPT:
        fp_offer_pages(block, size)
        replace_spare(block, size)
    else:
        numpy_allocator.free(context, block, size)


handler.allocator.malloc, handler.allocator.free = take, give_back
cdef object recycling = PyCapsule_New(&handler, "mem_handler", NULL)


cdef inline object empty_like(cnp.ndarray x):
    return cnp.PyArray_EMPTY(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), cnp.PyArray_TYPE(x), 0)


def new_like(cnp.ndarray x):
    """Return an empty array like x, or None unless x is C-contiguous."""
    if not cnp.PyArray_IS_C_CONTIGUOUS(x):
        return None
    if not SMALLEST_KEPT <= cnp.PyArray_NBYTES(x) <= LARGEST_KEPT:
        return empty_like(x)
    previous = PyDataMem_SetHandler(recycling)
    try:
        return empty_like(x)
    finally:
        PyDataMem_SetHandler(previous)
