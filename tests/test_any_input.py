"""Odd shapes, layouts, types and values must get the right answer, or a clear error."""

import inspect
import traceback
from functools import partial

import numpy as np
import pytest
import scipy.special
from catalog import MODELS, PROBABILISTIC, answers, assert_identical, blobs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import fastprob as fp

# Extreme values may warn of overflow, and tiny samples of much else. The results are checked all the same.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

DTYPES = ["f2", "f4", "f4", "f4", "f8", "f8", "f8", ">f4", ">f8", "g", "i1", "u2", ">i4", "i8", "?"]
EXTREMES = [0.0, -0.0, 1e-310, 1e-42, 1e-20, 1e20, 3e38, -3e38, 1e160, 1.7e308, -1.7e308]
NOT_FINITE = [np.nan, np.inf, -np.inf]
LENGTHS = st.sampled_from([1, 2, 3, 0, 5, 8, 15, 16, 17, 33, 70])


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = {
    "plain": lambda x: x,
    "fortran": lambda x: x.copy("F"),
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: np.stack([x, x], -1, dtype=x.dtype)[..., 0],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
}


@st.composite
def arrays(draw, shape, specials=EXTREMES + NOT_FINITE):
    """Read-only, so that a write from Python fails. `outcome` looks for writes from C."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    values = rng.normal(size=shape) * draw(st.sampled_from([1, 30]))
    for special in draw(st.lists(st.sampled_from(specials), max_size=2)):
        values[rng.random(shape) < draw(st.sampled_from([0.03, 0.5, 1]))] = special
    with np.errstate(all="ignore"):
        values = values.astype(draw(st.sampled_from(DTYPES)))
    array = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](values)
    array.flags.writeable = False
    return array


def tensors(**options):
    return st.lists(LENGTHS, min_size=1, max_size=3).flatmap(lambda shape: arrays(tuple(shape), **options))


def clean(x):
    return np.array(x, np.float32 if x.dtype.kind == "f" and x.itemsize <= 4 else np.float64, order="C")


def outcome(function, *inputs):
    """Return the function's arrays, or None if it refuses. Either way the inputs must stay as they were."""
    before = [x.tobytes() for x in inputs]
    try:
        result = function(*inputs)
    except (ValueError, TypeError) as error:
        assert_is_clear(error)
        return None
    finally:
        assert [x.tobytes() for x in inputs] == before
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_is_clear(error):
    """A clear error was raised on purpose, and is no accident in the middle of a calculation."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if not (frame.filename.endswith(".pyx") or frame.line.startswith("raise ") or "axis" in str(error)):
        raise AssertionError(f"unclear error: {error!r}") from error


def assert_like_clean_copy(function, *inputs):
    got, wanted = outcome(function, *inputs), outcome(function, *map(clean, inputs))
    assert (got is None) == (wanted is None)
    assert_identical(got or [], wanted or [])
    return got


def assert_near(got, reference, x):
    with np.errstate(all="ignore"):
        wanted = np.asarray(reference(clean(x).astype(float))).astype(got.dtype)
    assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@given(x=tensors(), axis=st.sampled_from([-1, 0, 1, None, (0, -1), 3]))
def test_softmax_family(name, x, axis):
    got = assert_like_clean_copy(lambda x: getattr(fp, name)(x, axis), x)
    assert got or not x.size or axis not in (-1, 0, None)
    if got and x.size and np.isfinite(x).all():
        assert_near(got[0], lambda x: getattr(scipy.special, name)(x, axis), x)


@pytest.mark.parametrize(
    ("name", "peer"), [("sigmoid", "expit"), ("log_sigmoid", "log_expit"), ("logit",) * 2]
)
@given(x=tensors())
def test_elementwise(name, peer, x):
    got = assert_like_clean_copy(getattr(fp, name), x)
    assert got or name == "logit"
    if got:
        assert_near(got[0], getattr(scipy.special, peer), x)


@given(x=tensors(), k=st.integers(1, 20))
def test_top_k(x, k):
    got = assert_like_clean_copy(lambda x: fp.top_k(x, k), x)
    assert bool(got) == (k <= x.shape[-1])
    if got:
        np.testing.assert_array_equal(got[1], np.argsort(-clean(x), kind="stable")[..., :k])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("name", ["cross_entropy", "binary_cross_entropy"])
@given(x=tensors(), data=st.data())
def test_losses(name, reduction, x, data):
    shape = x.shape[:-1] if name == "cross_entropy" else x.shape
    target = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 2
    weights = np.abs(data.draw(arrays(shape))) if shape else np.ones(())
    for function in (getattr(fp, f"{name}_loss"), getattr(fp, f"{name}_grad")):
        assert_like_clean_copy(
            lambda x, weights, f=function: f(x, target, sample_weight=weights, reduction=reduction),
            x,
            weights,
        )
        outcome(function, x, data.draw(arrays(x.shape)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@given(n=LENGTHS, m=LENGTHS, d=LENGTHS, k=st.integers(1, 4), data=st.data())
def test_index(metric, n, m, d, k, data):
    X, Q = data.draw(arrays((n, d))), data.draw(arrays((m, d), EXTREMES))

    def ask(X, Q):
        index = fp.NeighborIndex(X, metric=metric)
        return *index.search(Q, k), *index.soft_search(Q, k, bandwidth=2.0)

    if X.dtype.name in ("float16", "int8", "uint8"):
        # Rows in their own type give the same neighbours, and soft weights that differ in rounding.
        got, wanted = outcome(ask, X, Q), outcome(ask, clean(X), clean(Q))
        assert (got is None) == (wanted is None)
        if got:
            assert_allclose(got[2], wanted[2], rtol=1e-4, atol=1e-6)
            assert_identical([*got[:2], got[3]], [*wanted[:2], wanted[3]])
    else:
        got = assert_like_clean_copy(ask, X, Q)
    sizes = np.abs(np.concatenate([X, Q], dtype=float))
    if d and k <= n and ((sizes > 1e-100) & (sizes < 1e100)).all():
        distances = cdist(clean(Q), clean(X), metric.replace("manhattan", "cityblock"))
        assert_allclose(got[0], np.sort(distances)[:, :k], rtol=1e-9, atol=1e-9)
    if got:
        assert ((got[2] >= 0) & (got[2] <= 1 + 1e-6)).all()


@pytest.mark.parametrize("name", MODELS)
@given(n=LENGTHS, m=LENGTHS, d=LENGTHS, n_classes=st.integers(2, 5), data=st.data())
def test_models(name, n, m, d, n_classes, data):
    X, Q = data.draw(arrays((n, d))), data.draw(arrays((m, d), EXTREMES))
    y = np.arange(n) % n_classes
    got = assert_like_clean_copy(lambda X, Q: answers(MODELS[name]().fit(X, y), Q), X, Q)
    if got and name in PROBABILISTIC:
        assert_allclose(got[1].sum(axis=1), 1, rtol=1e-6)
        np.testing.assert_array_equal(got[0], got[1].argmax(axis=1))


@pytest.mark.parametrize("name", PROBABILISTIC)
@given(weights=arrays((30,)))
def test_sample_weights(name, weights):
    X, y = blobs(30)
    got = outcome(lambda weights: MODELS[name]().fit(X, y, weights).predict_log_proba(X), np.abs(weights))
    if got:
        assert np.isfinite(got[0]).all()
        assert_allclose(np.exp(got[0]).sum(axis=1), 1, rtol=1e-6)


@given(logits=st.tuples(LENGTHS, LENGTHS).flatmap(arrays))
def test_distributions_and_metrics(logits):
    n, n_classes = logits.shape
    y = np.arange(n) % max(n_classes, 1)

    def judge(logits):
        p = fp.Distribution.from_logits(logits, range(n_classes))
        scores = [fp.metrics.average_nll, fp.metrics.brier_score, fp.metrics.calibration_error]
        return p.entropy(), p(y), *(score(y, p) for score in scores), p.mode(), p.smallest_set(0.5)

    for result in assert_like_clean_copy(judge, logits) or []:
        assert np.all(result >= 0)
    outcome(lambda probs: fp.metrics.average_nll(y, probs), logits)
    outcome(fp.metrics.entropy, logits)


JUNK = [
    *(
        None,
        "text",
        b"",
        True,
        -1,
        0,
        2**31,
        2**70,
        2.5,
        1e308,
        5e-324,
        np.nan,
        np.inf,
        1j,
        object(),
        {},
        [],
        (),
    ),
    *([[1, 2], [3]], ["a", 1], np.array(3), np.zeros((0, 0)), np.ones((12, 3, 2)), np.full(12, -1)),
    *(np.full(12, 2**40), np.full((12, 3), np.nan), np.ones((12, 3), complex), np.ones((12, 3), "M8[s]")),
    np.ma.masked_equal(np.eye(12, 3), 1),
]


def assert_survives_junk(function, *required):
    """Put each kind of junk in place of each argument."""
    signature = inspect.signature(function)
    good = signature.bind(*required).arguments
    function(**good)
    named = [name for name, item in signature.parameters.items() if item.kind != item.VAR_KEYWORD]
    for parameter in named:
        for junk in JUNK:
            try:
                function(**{**good, parameter: junk.copy() if isinstance(junk, np.ndarray) else junk})
            except (ValueError, TypeError) as error:
                error.add_note(f"{function} with {parameter}={junk!r}")
                assert_is_clear(error)


X12, Y12 = blobs(12, 3)
P12 = scipy.special.softmax(X12, axis=1)
FUNCTIONS = {
    "softmax log_softmax logsumexp sigmoid log_sigmoid logit": [P12],
    "top_k": [X12, 2],
    "cross_entropy_loss cross_entropy_grad": [X12, Y12],
    "binary_cross_entropy_loss binary_cross_entropy_grad": [X12, P12],
    "NeighborIndex": [X12],
    "Distribution": [P12, range(3)],
    "average_nll negative_log_likelihood likelihood perplexity brier_score calibration_error": [Y12, P12],
    "rank_accuracy list_score": [Y12, np.argsort(X12)],
    "entropy": [P12],
    "cross_entropy kl_divergence": [P12, P12],
    "empirical_distribution": [Y12],
}


@pytest.mark.parametrize(
    ("name", "required"),
    [pytest.param(name, args, id=name) for key, args in FUNCTIONS.items() for name in key.split()],
)
def test_junk_arguments_of_functions(name, required):
    assert_survives_junk(getattr(fp, name, None) or getattr(fp.metrics, name), *required)


def test_junk_arguments_of_the_index():
    index = fp.NeighborIndex(X12)
    assert_survives_junk(index.search, X12, 2)
    assert_survives_junk(lambda Q, k, bandwidth: index.soft_search(Q, k, bandwidth=bandwidth), X12, 2, 1.0)
    assert_survives_junk(index.add, X12)


@pytest.mark.parametrize("name", MODELS)
def test_junk_arguments_of_models(name):
    model = MODELS[name]().fit(X12, Y12)
    assert_survives_junk(model.predict, X12)
    assert_survives_junk(model.predict_list, X12, 2)
    assert_survives_junk(model.fit, X12, Y12)
    for parameter, value in model.get_params(deep=False).items():
        # A huge network or training is slow but not wrong, and `verbose` is only tested for truth.
        if parameter not in ("hidden_layer_sizes", "max_epochs", "verbose"):
            assert_survives_junk(partial(fit_with, name, parameter), value)


def fit_with(name, parameter, value):
    MODELS[name]().set_params(**{parameter: value}).fit(X12, Y12)
