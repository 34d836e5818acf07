"""The GEMM under all model families, against NumPy's BLAS."""

from functools import partial

import numpy as np
import pytest
from peers import libraries

from fastprob._native.blas import gemm

# m, n, k, which operand is stored transposed, and the type
SHAPES = [
    *[(size, size, size, "", "float32") for size in (16, 256, 2048)],
    (1024, 1024, 1024, "", "float64"),
    (1024, 1024, 1024, "A", "float32"),
    (8, 2048, 512, "", "float64"),
    (256, 50_257, 768, "B", "float32"),  # a language model's logits
]


@libraries("fastprob", "numpy")
@pytest.mark.parametrize(("m", "n", "k", "transposed", "dtype"), SHAPES)
def test_gemm(race, library, dtype, m, n, k, transposed):
    rng = np.random.default_rng(0)
    a = np.asarray(rng.random((m, k), dtype), order="F" if transposed == "A" else "C")
    b = np.asarray(rng.random((k, n), dtype), order="F" if transposed == "B" else "C")
    job = f"gemm {m}x{n}x{k} {dtype}" + (f", {transposed} transposed" if transposed else "")
    call = partial(gemm if library == "fastprob" else np.matmul, a, b)
    race(job, call, rounds=3 if m * n * k > 1e10 else None, flop=2 * m * n * k)
