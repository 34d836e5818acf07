# What other bindings of the same family borrow from neighbors.pyx.
cimport numpy as cnp

cimport fastprob._native.neighbors_api as c


cdef c.fp_nearest_job to_nearest_job(search, cnp.ndarray rdists, cnp.ndarray ids, limits=*)
