"""`sample`, `softmax_entropy` and the temperature, against float64 references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastprob as fp


def exact_distribution(row, temperature=1.0, top_k=None, top_p=2.0, min_p=0.0):
    order = np.argsort(-row, kind="stable")[:top_k]
    p = special.softmax(row[order].astype("f8") / temperature)
    p *= (p.cumsum() - p < top_p) & (p >= min_p * p[0])
    return np.bincount(order, p / p.sum(), len(row))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 30},
        {"top_p": 0.6},
        {"top_p": 0.05, "temperature": 3},
        {"min_p": 0.1},
        {"temperature": 1.5, "top_k": 200, "top_p": 0.8, "min_p": 0.03},
    ],
    ids=str,
)
@pytest.mark.parametrize(("width", "dtype"), [(9, "f4"), (600, "f8"), (1100, "f2")])
def test_draws_follow_the_exact_distribution(tier, width, dtype, options):
    row = np.random.default_rng(0).normal(0, 4, width).round().astype(dtype) / 2  # with many ties
    row[::7] = -np.inf
    expected = 4000 * exact_distribution(row, **options)
    counts = np.bincount(fp.sample(np.tile(row, (4000, 1)), rng=1, **options), minlength=width)
    assert not counts[expected == 0].any()
    assert counts[expected > 15].all()
    assert abs(np.cumsum(counts - expected)).max() < 2 * np.sqrt(4000)  # Kolmogorov's test, at 0.001
    assert stats.poisson.sf(counts - 1, expected).min() > 1e-7


def test_cuts_at_the_edge(tier):
    def drawn(row, **options):
        return set(fp.sample(np.tile(np.float32(row), (500, 1)), rng=0, **options).tolist())

    assert drawn(np.log([0.1, 0.4, 0.3, 0.2]), top_p=0.7) == {1, 2}
    assert drawn(np.zeros(2000), top_p=0.002) == {0, 1, 2, 3}
    assert drawn([1, 2, 2], temperature=0) == drawn([1, 2, 2], top_p=1e-300) == {1}
    assert drawn([1, 2, 2], min_p=1) == drawn([1, 2, 2], temperature=1e-300) == {1, 2}
    assert drawn([np.inf, 9, np.inf], top_p=0.9, min_p=0.5) == {0, 2}
    assert drawn([-np.inf, 9, -50], temperature=1e300, top_k=9) == {1, 2}


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal((2, 3, 40_000), "f4")
    fp.set_num_threads(1)
    want = fp.sample(x, top_p=0.5, rng=3)
    fp.set_num_threads(3)
    rng = np.random.default_rng(3)
    assert_array_equal(fp.sample(x, top_p=0.5, rng=3), want, strict=True)
    assert_array_equal([[fp.sample(row, top_p=0.5, rng=rng) for row in rows] for rows in x], want)
    assert fp.sample(x[:0]).shape == (0, 3)


@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"temperature": 0}], ids=str)
def test_a_bad_row_is_named(tier, options):
    x = np.zeros((3, 2000), "f4")
    x[2] = -np.inf
    with pytest.raises(ValueError, match="nothing but -inf in row 2"):
        fp.sample(x, **options)
    x[1, :1500], x[1, 3] = -np.inf, np.nan
    with pytest.raises(ValueError, match=r"NaN in row \(0, 1\)"):
        fp.sample(x[None], **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", -1), ("top_k", 0), ("top_p", 0), ("top_p", 1.1), ("min_p", np.nan), ("rng", -1)],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fp.sample([0, 1], **{name: value})


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-5), ("f8", 1e-12)])
@pytest.mark.parametrize("temperature", [0.6, 1, 40])
def test_temperature_and_entropy(tier, dtype, rtol, temperature):
    for shape in (40, 5), (5, 301), (2, 20_001), (3, 1100, 20):
        x = np.random.default_rng(0).normal(1000, 2, shape).astype(dtype)
        x[:, 1, ...] = -np.inf
        scaled = (x.astype("f8") - 1000) / temperature
        assert_allclose(fp.softmax(x, 1, temperature=temperature), special.softmax(scaled, 1), rtol)
        assert_allclose(fp.log_softmax(x, 1, temperature=temperature), special.log_softmax(scaled, 1), rtol)
        entropies = fp.softmax_entropy(np.moveaxis(x, 1, -1), temperature=temperature)
        assert_allclose(entropies, stats.entropy(special.softmax(scaled, 1), axis=1), rtol)


def test_entropy_and_temperature_at_the_extremes():
    x = np.float32([[0, -40, -np.inf], [np.inf, 0, np.inf], [np.nan, 0, 0], [-np.inf] * 3])
    assert_allclose(fp.softmax_entropy(x), [41 * np.exp(-40), np.log(2), np.nan, np.nan], rtol=1e-5)
    assert_array_equal(fp.softmax(x[0], temperature=1e-300), [1, 0, 0])
    assert_array_equal(fp.softmax(x[0], temperature=1e300), [0.5, 0.5, 0])
    with pytest.raises(ValueError, match="temperature must be above 0"):
        fp.softmax(x, temperature=0)
