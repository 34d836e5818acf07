"""The head on a CPU with AMX, where PyTorch's bfloat16 products are faster than fastprob's.

PyTorch multiplies a chunk of rows by all the classes, and our kernel overwrites those logits with their
gradient. PyTorch rounds each product to bfloat16, so the chunks' shares are added in float32.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastprob._native import kernels
from fastprob._torch.tensors import array_of

# Together within the head's limit of 64 MB, with room for PyTorch's packed operands.
LOGITS_BYTES = 44 << 20
BLOCK_VALUES = 1 << 20  # of the weight's gradient at a time, in bfloat16 and again in float32


@cache
def _has_amx() -> bool:
    # The system must grant the tile registers too, and older versions of PyTorch have neither test.
    return all(getattr(torch.cpu, test, bool)() for test in ("_is_amx_tile_supported", "_init_amx"))


def is_faster(hidden: Tensor) -> bool:
    return hidden.dtype == torch.bfloat16 and torch.backends.mkldnn.enabled and _has_amx()


def evaluate(
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    labels: NDArray[Any],
    row_weights: NDArray[Any],
    smoothing: float,
    wanted: Sequence[bool],
) -> tuple[Any, ...]:
    """Return each row's weighted loss, and the wanted gradients of their sum."""
    (n_classes, width), counted = matrix.shape, row_weights.nonzero()[0]
    n_chunks = -(-len(counted) // max(1, LOGITS_BYTES // (2 * (n_classes + 2 * width))))
    chunk_rows = -(-len(counted) // n_chunks) if n_chunks else 1
    losses = hidden.new_zeros(len(hidden), dtype=torch.float32)
    d_hidden = hidden.new_zeros(hidden.shape) if wanted[0] else None
    d_matrix = (
        matrix.new_zeros(matrix.shape, dtype=torch.float32 if n_chunks > 1 else None) if wanted[1] else None
    )
    d_bias = matrix.new_zeros(n_classes, dtype=torch.float32) if wanted[2] else None
    buffer = hidden.new_empty(chunk_rows, n_classes)
    block = max(1, BLOCK_VALUES // max(width, chunk_rows))
    for start in range(0, len(counted), chunk_rows):
        rows = counted[start : start + chunk_rows]
        index = torch.from_numpy(rows)
        chunk, logits, chunk_losses = hidden[index], buffer[: len(rows)], losses.new_empty(len(rows))
        if bias is None:
            torch.mm(chunk, matrix.T, out=logits)
        else:
            torch.addmm(bias, chunk, matrix.T, out=logits)
        x = array_of(logits)
        kernels.cross_entropy(
            x,
            labels[rows],
            False,
            row_weights[rows],
            None,
            smoothing,
            False,
            array_of(chunk_losses),
            x if any(wanted) else None,
        )
        losses[index] = chunk_losses
        if d_hidden is not None:
            d_hidden[index] = logits.mm(matrix)
        for first in range(0, n_classes, block):
            part = logits[:, first : first + block]
            if d_matrix is not None:
                d_matrix[first : first + block].add_(part.T.mm(chunk))
            if d_bias is not None:
                d_bias[first : first + block].add_(part.sum(0, dtype=torch.float32))
    return losses, d_hidden, None if d_matrix is None else d_matrix.to(matrix.dtype), d_bias
