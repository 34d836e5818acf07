import pickle

import joblib
import numpy as np
import pytest
from catalog import MODELS, UNCONVERGED, answers, assert_close, assert_identical, blobs, fitted
from sklearn.base import clone

import fastprob as fp
from fastprob._native import runtime

pytestmark = pytest.mark.filterwarnings(UNCONVERGED)
NAMES = ["index", *MODELS]
QUERIES = blobs(50, 20, seed=1)[0]


def used(name, dtype=np.float64):
    """Return a model that has built its caches, and its answers."""
    model = fitted(name, *blobs(400, 20, dtype=dtype))
    return model, answers(model, QUERIES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_pickle_across_tiers(name, dtype, tier):
    model, expected = used(name, dtype)
    stored = pickle.dumps(model)
    assert_identical(answers(pickle.loads(stored), QUERIES), expected)
    for other in runtime.tiers():
        runtime.set_tier(other)
        assert_close(answers(pickle.loads(stored), QUERIES), expected, rtol=1e-3)


@pytest.mark.parametrize("mmap_mode", [None, "r"])
@pytest.mark.parametrize("name", NAMES)
def test_joblib(name, mmap_mode, tmp_path):
    model, expected = used(name)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode=mmap_mode)
    assert_identical(answers(loaded, QUERIES), expected)
    assert_identical(answers(pickle.loads(pickle.dumps(loaded)), QUERIES), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_memory_mapped_model_can_go_on_learning(name, tmp_path):
    model, _ = used(name)
    joblib.dump(model, tmp_path / "model")
    loaded, (X, y) = joblib.load(tmp_path / "model", mmap_mode="r"), blobs(90, 20, seed=2)
    for each in (model, loaded):
        if name == "index":
            each.add(X)
        else:
            getattr(each, "partial_fit", each.fit)(X, y)
    assert_close(answers(loaded, QUERIES), answers(model, QUERIES), rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_unfitted(name):
    model = MODELS[name]()
    assert repr(clone(pickle.loads(pickle.dumps(model)))) == repr(model)


@pytest.mark.parametrize("name", NAMES)
def test_a_newer_format_is_refused(name):
    model, _ = used(name)
    state = model.__getstate__()
    with pytest.raises(ValueError, match=r"newer.*Upgrade fastprob"):
        object.__new__(type(model)).__setstate__({**state, "_format": state["_format"] + 1})


def test_distribution():
    p = fp.Distribution([[0.25, 0.75], [1, 0]], ["rain", "shine"])
    loaded = pickle.loads(pickle.dumps(p))
    assert_identical([loaded.log_probs, loaded.classes], [p.log_probs, p.classes])
