"""Spoils each stored value in each way. The model must then refuse to load, or at least do no harm."""

import copy
import pickle
from contextlib import suppress

import numpy as np
import pytest
from catalog import SINGLE_MODELS, answers, blobs, fitted

from fastprob._storage.stored import Stored


def spoiled_arrays(array):
    yield from (array.ravel()[:0], array[np.newaxis], array.astype(object), array.tolist())
    for axis in range(array.ndim):
        yield np.delete(array, slice(-1, None), axis)
        yield np.concatenate([array, array], axis)
        yield np.flip(array, axis)
    yield array.astype(array.dtype.newbyteorder())
    for field in array.dtype.names or ():
        for values in with_wrong_entries(array[field]):
            changed = array.copy()
            changed[field] = values
            yield changed
    if array.dtype.kind in "iuf" and array.size:
        yield from (array.astype(dtype) for dtype in (np.int8, np.float32, np.float64))
        yield from with_wrong_entries(array)


def with_wrong_entries(array):
    if array.dtype.kind == "f":
        values = [np.nan, np.inf, -np.inf, np.finfo(array.dtype).max, -1, 0]
    else:
        values = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, array.max() + 1, array.min() - 1, 0]
    for value in values:
        for where in (0, array.size // 2, -1, slice(None)):
            changed = array.copy()
            changed.flat[where] = value
            yield changed


def spoiled(value):
    """Yield copies of `value` with one fault each, at any depth."""
    yield from (None, "text")
    if isinstance(value, np.ndarray):
        yield from spoiled_arrays(value)
    elif isinstance(value, int | np.integer):
        yield from (-1, 0, value - 1, value + 1, 2**31, 2**63 - 1, 2**70, 1.5)
    elif isinstance(value, float):
        yield from (-1.0, 0.0, np.nan, np.inf, 1e308, 5e-324)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: changed} for changed in spoiled(item))
    elif isinstance(value, list | tuple):
        rebuild = getattr(value, "_make", type(value))
        yield from (value[1:], value[:-1], value * 2)
        for i, item in enumerate(value[:8]):
            yield from (rebuild([*value[:i], changed, *value[i + 1 :]]) for changed in spoiled(item))
    elif isinstance(value, Stored):
        yield from (Damaged(type(value), state) for state in spoiled(value.__getstate__()) if state)
    elif type(value).__module__.startswith("fastprob"):
        for state in spoiled(vars(value)):
            if isinstance(state, dict):
                changed = copy.copy(value)
                object.__setattr__(changed, "__dict__", state)
                yield changed


class Damaged:
    """Pickles as an object of class `kind` with this state."""

    def __init__(self, kind, state):
        self.kind, self.state = kind, state

    def __reduce__(self):
        return object.__new__, (self.kind,), self.state


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["index", *SINGLE_MODELS])
def test_a_damaged_state_is_refused_or_harmless(name):
    X, y = blobs(90)
    model, refusals = fitted(name, X, y), []
    for damaged in spoiled(model):
        if not isinstance(damaged, Damaged):
            continue
        try:
            loaded = pickle.loads(pickle.dumps(damaged))
        except ValueError as error:
            refusals.append(str(error))
            continue
        # What only Python uses may go unchecked, so this may still raise. It must not crash.
        with suppress(Exception):
            answers(loaded, X[:20])
        with suppress(Exception):
            loaded.add(X[:5]) if name == "index" else loaded.partial_fit(X[:5], y[:5])
            answers(loaded, X[:20])
    assert len(refusals) > 20
    assert [text for text in refusals if "is damaged" not in text and "newer" not in text] == []
