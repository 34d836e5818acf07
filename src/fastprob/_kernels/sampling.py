"""Drawing classes from logits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprob._native import kernels
from fastprob._validation.checks import check_integer, check_number
from fastprob._validation.halves import as_logits


def sample(
    logits: ArrayLike,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    rng: np.random.Generator | int | None = None,
) -> Any:
    """Draw one class from the softmax of each row.

    The options apply in the order below, each to the distribution that the last one left. Among equal
    logits, the lower index counts as the likelier.

    Parameters
    ----------
    logits : array_like of shape (..., K)
        ``-inf`` masks a class, and entries at ``+inf`` share all the probability. A row with a NaN, or of
        nothing but ``-inf``, is an error.
    temperature : float
        Divides the logits. 0 gives the likeliest class.
    top_k : int, optional
        Keep this many of the likeliest classes, or all if there are fewer.
    top_p : float, optional
        Keep the fewest likeliest classes that hold this much probability: above 0, and at most 1.
    min_p : float, optional
        Keep the classes that have at least this share, from 0 to 1, of the likeliest one's probability.
    rng : numpy.random.Generator or int, optional
        A generator or a seed. Each row takes one number from it.

    Returns
    -------
    ndarray of shape (...), int64
        Class indices. For one row of shape (K,), a NumPy scalar.

    Examples
    --------
    >>> sample([[0.0, 2.0, 1.0], [5.0, -np.inf, 0.0]], top_p=0.5)
    array([1, 0])
    """
    x = as_logits(logits)
    rows, n_classes = x.shape[:-1], x.shape[-1]
    temperature = check_number(temperature, "temperature", low=0)
    top_k = n_classes if top_k is None else min(n_classes, check_integer(top_k, "top_k", low=1))
    top_p = 1.0 if top_p is None else check_number(top_p, "top_p", low=0, high=1)
    min_p = 0.0 if min_p is None else check_number(min_p, "min_p", low=0, high=1)
    if top_p == 0:
        raise ValueError("top_p must be above 0, or it keeps no class. For the likeliest, use temperature=0.")
    if temperature == 0:
        temperature, top_k = 1.0, 1
    drawn = np.empty(rows, np.int64)
    seeds = _as_generator(rng).random(rows)
    bad_row = kernels.sample(np.ascontiguousarray(x), temperature, top_k, top_p, min_p, seeds, drawn)
    if bad_row >= 0:
        index = tuple(map(int, np.unravel_index(bad_row, rows)))
        place = f" in row {index if len(index) > 1 else bad_row}" if index else ""
        if drawn[index] == kernels.ROW_HAS_NAN:
            raise ValueError(f"logits has NaN{place}.")
        raise ValueError(f"logits has nothing but -inf{place}, so there is no class to draw.")
    return drawn[()]


def _as_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        message = f"rng must be a numpy.random.Generator or a seed of at least 0, not {rng!r}."
        raise type(error)(message) from None
