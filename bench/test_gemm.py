"""The GEMM under all model families, against NumPy's BLAS."""

from functools import partial

import numpy as np
import pytest
from peers import libraries

from fastprob._native.blas import gemm

# m, n, k, and which operand is stored transposed
SHAPES = [
    *[(size, size, size, "") for size in (16, 64, 256, 1024, 4096)],
    (1024, 1024, 1024, "A"),
    (1024, 1024, 1024, "B"),
    (8, 2048, 512, ""),
    (256, 50_257, 768, "B"),  # a language model's logits
]


@libraries("fastprob", "numpy")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("m", "n", "k", "transposed"), SHAPES)
def test_gemm(race, library, dtype, m, n, k, transposed):
    rng = np.random.default_rng(0)
    a = np.asarray(rng.random((m, k), dtype), order="F" if transposed == "A" else "C")
    b = np.asarray(rng.random((k, n), dtype), order="F" if transposed == "B" else "C")
    job = f"gemm {m}x{n}x{k} {dtype}" + (f", {transposed} transposed" if transposed else "")
    call = partial(gemm if library == "fastprob" else np.matmul, a, b)
    race(job, call, rounds=3 if m * n * k > 1e10 else None, flop=2 * m * n * k)
