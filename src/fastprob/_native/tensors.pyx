"""NumPy views of PyTorch's tensors. Tensor.numpy() refuses bfloat16, and forbids any later resizing."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uintptr_t

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    enum: NPY_MAXDIMS
    object PyArray_NewFromDescr(
        type kind, cnp.dtype dtype, int ndim, cnp.npy_intp *shape, void *strides, void *data, int flags,
        void *like
    )


def view_of(tensor, cnp.dtype dtype):
    """View a contiguous CPU tensor whose items are as wide as `dtype`. The view keeps it alive."""
    cdef cnp.npy_intp lengths[NPY_MAXDIMS]
    cdef uintptr_t address = tensor.data_ptr()
    cdef int ndim = 0
    shape = tensor.shape
    if len(shape) > NPY_MAXDIMS:
        raise ValueError(f"A tensor may have {NPY_MAXDIMS} dimensions, but this has {len(shape)}.")
    if not address and tensor.numel():
        raise RuntimeError("The tensor has elements, but its storage is not allocated.")
    for length in shape:
        lengths[ndim] = length
        ndim += 1
    Py_INCREF(dtype)  # NumPy takes this reference
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if address else 0
    array = PyArray_NewFromDescr(cnp.ndarray, dtype, ndim, lengths, NULL, <void *>address, flags, NULL)
    if address:
        cnp.set_array_base(array, tensor)
    return array
