"""The kernels in long double, and the bounds that docs/kernels.md states."""

import numpy as np
import pytest

EXACT = np.longdouble
WIDTHS = [*range(1, 71), 127, 128, 1000, 2049, 16384, 16385, 50_257]
SPECIALS = [np.inf, -np.inf, np.nan, 0.0, -0.0, 1e30, -1e30, 1e-40]

_too_narrow = pytest.mark.skipif(
    np.finfo(EXACT).nmant < 63, reason="long double is no wider than double here"
)
both_types = pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=_too_narrow)])


def assert_within_ulps(got, want, ulps, slack=0, size=None):
    """Allow `ulps` of `size` (by default the result), plus `slack`, plus a flush to zero."""
    info = np.finfo(got.dtype)
    assert np.shape(got) == np.shape(want)
    with np.errstate(all="ignore"):
        rounded = np.asarray(want).astype(got.dtype)
        unit = np.spacing(np.abs(rounded if size is None else np.asarray(size).astype(got.dtype))).astype(
            EXACT
        )
        excess = np.maximum(np.abs(got - want) - slack - 2 * info.tiny, 0) / unit
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(np.asarray(got)[~finite], rounded[~finite])
    assert np.max(np.where(finite, excess, 0), initial=0) <= ulps


def mixed_logits(width, dtype, rows=None):
    """Rows of many kinds: flat, peaked, far from 0, tied, and with one dominant entry."""
    rng = np.random.default_rng(width)
    rows = rows or (37 if width < 2000 else 6)
    x = rng.standard_normal((rows, width)) * np.resize([3, 0.01, 1, 12, 0, 1], rows)[:, None]
    x[1::6] += 1000
    x[2::6] = np.round(x[2::6])
    x[np.arange(4, rows, 6), rng.integers(width)] += 7.25
    x[np.arange(5, rows, 6), rng.integers(width)] += 45
    return x.astype(dtype)


@np.errstate(all="ignore")
def shift(x, axis=-1):
    """Return each row's top, and x - top."""
    top = np.max(x, axis, keepdims=True, where=~np.isnan(x), initial=-np.inf)
    return top, np.where(x == top, 0, x - top)


@np.errstate(all="ignore")
def log_sum(shifted, axis=-1):
    ones = (shifted == 0).sum(axis, keepdims=True)
    return np.log1p((ones - 1) + np.where(shifted == 0, 0, np.exp(shifted)).sum(axis, keepdims=True))


@np.errstate(all="ignore")
def logsumexp(x, axis=-1):
    top, shifted = shift(x.astype(EXACT), axis)
    return (top + log_sum(shifted, axis)).squeeze(axis)


@np.errstate(all="ignore")
def log_softmax(x, axis=-1):
    top, shifted = shift(x.astype(EXACT), axis)
    return np.where(top == -np.inf, np.nan, shifted - log_sum(shifted, axis))


@np.errstate(all="ignore")
def shift_effect(x, axis=-1):
    """Bound the relative effect of rounding x - top on each probability, and on each row's rest."""
    shifted = shift(x.astype(EXACT), axis)[1]
    each = np.nan_to_num(np.abs(shifted), posinf=0) * np.finfo(x.dtype).eps / 2
    terms = np.where(shifted < 0, np.exp(shifted), 0)
    rest = np.nan_to_num((each * terms).sum(axis, keepdims=True) / terms.sum(axis, keepdims=True))
    return each + rest, rest


@np.errstate(all="ignore")
def cross_entropy(x, target, smoothing=0.0):
    """Return each row's loss and gradient."""
    log_p = log_softmax(x)
    has_labels = target.ndim < x.ndim
    dense = (np.arange(x.shape[-1]) == target[..., None] if has_labels else target).astype(EXACT)
    unmasked = x != -np.inf
    dense = (1 - EXACT(smoothing)) * dense + np.where(
        unmasked, EXACT(smoothing) / unmasked.sum(-1)[..., None], 0
    )
    loss = np.where((dense == 0) & ~np.isnan(log_p), 0, -dense * log_p).sum(-1)
    if has_labels and not smoothing:
        return loss, np.where(dense == 1, np.expm1(log_p), np.exp(log_p))
    return loss, np.exp(log_p) * dense.sum(-1, keepdims=True) - dense


def layouts(x):
    """The values of x, in memory of every kind."""
    frozen = x.copy()
    frozen.flags.writeable = False
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    strided = np.repeat(x, 2, -1)[..., ::2]
    swapped = x.astype(x.dtype.newbyteorder())
    return [np.array(x, order="F"), swapped, strided, x[::-1].copy()[::-1], frozen, unaligned]
