"""Cross-entropy losses, each with a twin that also gives the gradient in the same pass."""

from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprob._kernels.buffers import deliver, source_and_result
from fastprob._native import kernels
from fastprob._validation.checks import (
    Floats,
    as_floats,
    as_weights,
    check_choice,
    check_integer,
    check_number,
)
from fastprob._validation.halves import (
    HALF_TYPES,
    as_any_floats,
    as_array_or_halves,
    as_logits,
    computed_type,
    widened,
)

Reduction = Literal["mean", "sum", "none"]

_INT64 = np.dtype(np.int64)
_LABEL_LIMIT = 2**63 - 1


def cross_entropy_loss(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Any:
    """Compute the cross-entropy between targets and ``softmax(logits)``.

    Parameters
    ----------
    logits : array_like of shape (..., K)
        ``-inf`` masks a class.
    target : array_like of shape (...) or (..., K)
        Class indices, or distributions. These are used as they are, and not scaled to sum to 1.
    sample_weight : array_like of shape (...), optional
        A row of weight 0 has no loss, whatever it holds.
    label_smoothing : float
        The share of the target, from 0 to 1, that is spread evenly over the unmasked classes.
    ignore_index : int, optional
        Rows with this class index have weight 0.
    reduction : {"mean", "sum", "none"}
        The mean divides by the sum of the weights, and is 0 if that is.

    Returns
    -------
    NumPy scalar, or for "none" an ndarray of shape (...)
        Of the logits' float type, or float32 for half-precision logits.
    """
    problem = _class_problem(logits, target, label_smoothing, ignore_index)
    return _evaluate(*problem, sample_weight, reduction, False, None)[0]


def cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
    out: Floats | None = None,
) -> tuple[Any, Floats]:
    """Compute `cross_entropy_loss` and its gradient in one pass.

    Parameters
    ----------
    logits, target, sample_weight, label_smoothing, ignore_index, reduction
        As for `cross_entropy_loss`.
    out : ndarray, optional
        Where to write the gradient. It may be `logits`, or of their half-precision type.

    Returns
    -------
    loss : NumPy scalar or ndarray
    gradient : ndarray of shape (..., K)
        With respect to the logits. For "none", each row's is that of its own loss.
    """
    problem = _class_problem(logits, target, label_smoothing, ignore_index)
    return _evaluate(*problem, sample_weight, reduction, True, out)


def binary_cross_entropy_loss(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> Any:
    """Compute the cross-entropy between Boolean targets and ``sigmoid(logits)``.

    Parameters
    ----------
    logits : array_like
        One score for each example.
    target : array_like
        Of the same shape: the probability, from 0 to 1, that the example is positive.
    sample_weight : array_like, optional
        Of the same shape. An example of weight 0 has no loss, whatever it holds.
    reduction : {"mean", "sum", "none"}
        The mean divides by the sum of the weights, and is 0 if that is.

    Returns
    -------
    NumPy scalar, or for "none" an ndarray
        Of the logits' float type, or float32 for half-precision logits.
    """
    return _evaluate(*_binary_problem(logits, target), sample_weight, reduction, False, None)[0]


def binary_cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    out: Floats | None = None,
) -> tuple[Any, Floats]:
    """Compute `binary_cross_entropy_loss` and its gradient in one pass.

    Parameters
    ----------
    logits, target, sample_weight, reduction
        As for `binary_cross_entropy_loss`.
    out : ndarray, optional
        Where to write the gradient. It may be `logits`, or of their half-precision type.

    Returns
    -------
    loss : NumPy scalar or ndarray
    gradient : ndarray
        With respect to the logits.
    """
    return _evaluate(*_binary_problem(logits, target), sample_weight, reduction, True, out)


# Logits, target, whether it is Boolean, smoothing, and the label to ignore.
_Problem = tuple[Floats, NDArray[Any], bool, float, int | None]


def _class_problem(logits: Any, target: Any, label_smoothing: Any, ignore_index: Any) -> _Problem:
    logits = as_logits(logits)
    target, smoothing, ignored = class_targets(
        target, logits.shape, computed_type(logits), label_smoothing, ignore_index
    )
    return logits, target, False, smoothing, ignored


def class_targets(
    target: Any, shape: tuple[int, ...], dtype: np.dtype[Any], label_smoothing: Any, ignore_index: Any
) -> tuple[NDArray[Any], float, int | None]:
    """Check the target and its two options, for logits of this shape that are computed in `dtype`."""
    target = as_array_or_halves(target, "target")
    smoothing = check_number(label_smoothing, "label_smoothing", low=0, high=1)
    if ignore_index is not None:
        ignore_index = check_integer(ignore_index, "ignore_index", low=-_LABEL_LIMIT - 1, high=_LABEL_LIMIT)
    if target.shape == shape[:-1]:
        return _as_labels(target), smoothing, ignore_index
    if target.shape != shape:
        raise ValueError(
            f"target must have shape {shape[:-1]} for class indices or {shape} for distributions, "
            f"but has shape {target.shape}."
        )
    if ignore_index is not None:
        raise ValueError(
            "ignore_index needs class indices as the target. Give a row sample_weight 0 instead."
        )
    return _as_probabilities(target, dtype), smoothing, None


def _binary_problem(logits: Any, target: Any) -> _Problem:
    logits, target = as_any_floats(logits, "logits"), as_array_or_halves(target, "target")
    if target.shape != logits.shape:
        raise ValueError(f"target must have the logits' shape, {logits.shape}, but has shape {target.shape}.")
    return logits, _as_probabilities(target, computed_type(logits)), True, 0.0, None


def _as_labels(target: NDArray[Any]) -> NDArray[np.int64]:
    if target.dtype is _INT64 and target.flags.carray:
        return target
    if not np.can_cast(target.dtype, _INT64):
        target = widened(target)
        numbers = as_floats(target, "target")
        whole = (np.abs(numbers) < _LABEL_LIMIT) & (numbers == np.rint(numbers))
        if not whole.all():
            raise ValueError(f"target must hold class indices, but has {target[~whole][0]}.")
    return np.require(target, _INT64, ["C", "A"])


def _as_probabilities(target: NDArray[Any], dtype: np.dtype[Any]) -> Floats:
    if target.dtype is dtype and target.flags.carray:
        return target
    if target.dtype in HALF_TYPES and dtype.itemsize == 4:
        return np.require(target, None, ["C", "A"])
    target = widened(target)
    with np.errstate(over="ignore"):  # the kernel reports what became infinite
        return np.require(
            target if target.dtype.kind in "biu" else as_floats(target, "target"), dtype, ["C", "A"]
        )


def _evaluate(
    logits: Floats,
    target: NDArray[Any],
    binary: bool,
    smoothing: float,
    ignored: int | None,
    sample_weight: Any,
    reduction: Any,
    with_gradient: bool,
    out: Floats | None,
) -> tuple[Any, Any]:
    check_choice(reduction, "reduction", ("mean", "sum", "none"))
    rows = logits.shape if binary else logits.shape[:-1]
    weights = None if sample_weight is None else as_weights(sample_weight, rows)
    if isinstance(out, np.ndarray):
        target = target.copy() if np.may_share_memory(target, out) else target
        weights = weights.copy() if weights is not None and np.may_share_memory(weights, out) else weights
    source, gradient = (
        source_and_result(logits, out) if with_gradient else (np.asarray(logits, order="C"), None)
    )
    dtype = computed_type(logits)
    losses = np.empty(rows, dtype) if reduction == "none" else None
    loss, bad_row = kernels.cross_entropy(
        source, target, binary, weights, ignored, smoothing, reduction == "mean", losses, gradient
    )
    if bad_row >= 0:
        refuse_target(target, rows, bad_row, None if binary else logits.shape[-1])
    result = dtype.type(loss) if losses is None else losses[()]
    return result, None if gradient is None else deliver(gradient, out)


def refuse_target(target: NDArray[Any], rows: tuple[int, ...], row: int, n_classes: int | None) -> NoReturn:
    index: Any = (*np.unravel_index(row, rows), ...)
    value = widened(target[index])[()]
    if n_classes is None:
        rule = "lie between 0 and 1"
    elif value.ndim:
        rule, value = (
            "hold finite probabilities, none negative",
            value[~(np.isfinite(value) & (value >= 0))][0],
        )
    else:
        rule = f"hold class indices from 0 to {n_classes - 1}, or ignore_index"
    raise ValueError(f"target must {rule}, but has {value} in row {row}.")
