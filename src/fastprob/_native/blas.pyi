# The types of blas.pyx, for mypy.
from numpy import ndarray

def gemm(a: ndarray, b: ndarray) -> ndarray: ...
