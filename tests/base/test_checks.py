from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastprob as fp
from fastprob._validation import checks


@pytest.mark.parametrize(
    ("given", "computed"),
    [
        ("f2", "f4"),
        ("f4", "f4"),
        (">f4", "f4"),
        ("f8", "f8"),
        (">f8", "f8"),
        ("g", "f8"),
        ("i1", "f8"),
        ("?", "f8"),
    ],
)
def test_float_types(given, computed):
    result = checks.as_floats(np.array([0, 1], given), "x")
    assert result.dtype == np.dtype(computed)
    assert_array_equal(result, [0, 1])


def test_lists_are_float64():
    assert checks.as_floats([np.float32(1)], "x").dtype == np.float64
    assert_array_equal(checks.as_floats([Decimal("1.5"), 2**70, True], "x"), [1.5, 2.0**70, 1])


def test_strides_and_memory_are_kept():
    view = np.ones((4, 6), "f4")[::-1, ::2]
    assert checks.as_floats(view, "x") is view
    assert np.shares_memory(checks.as_floats(np.ma.array(view), "x"), view)


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.ones(2, 3, requires_grad=True)
    assert checks.as_floats(tensor.T, "x").ctypes.data == tensor.data_ptr()
    assert checks.as_floats(tensor.bfloat16(), "x").dtype == np.float32


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_pytorch_tensors_stay_resizable(dtype):
    torch = pytest.importorskip("torch")
    logits, labels = torch.zeros(3, 2, dtype=getattr(torch, dtype)), torch.tensor([0, 1, 1])
    assert_array_equal(fp.softmax(logits.T, axis=0), np.full((2, 3), 0.5))
    assert fp.cross_entropy_loss(logits, labels) == pytest.approx(np.log(2))
    assert logits.resize_(100).shape == labels.resize_(100).shape == (100,)


def test_unusual_pytorch_tensors():
    torch = pytest.importorskip("torch")
    lazily_negated = torch.tensor([1j, 2j]).conj().imag
    assert_array_equal(checks.as_array(lazily_negated, "x"), [-1, -2])
    assert_array_equal(checks.as_array(torch.tensor([True, False]), "x"), [True, False])
    assert checks.as_array(torch.empty(0, 3), "x").shape == (0, 3)
    for tensor in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
        with pytest.raises(TypeError, match="x cannot be read as an array"):
            checks.as_array(tensor, "x")


def test_unaligned_memory_is_copied():
    unaligned = np.ndarray(3, "f8", bytearray(25), offset=1)
    unaligned[:] = 1, 2, 3
    result = checks.as_floats(unaligned, "x")
    assert result.flags.aligned
    assert_array_equal(result, [1, 2, 3])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, "2"], "scores must hold numbers, but has the text '2' at position 1"),
        (np.array(["1.5"]), "scores must hold numbers"),
        ([1j], "Complex.*scores"),
        (np.array([1, 1j], object), "scores has a complex"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "scores has masked entries"),
        (sparse.eye_array(2), "scores is sparse"),
        ([[1, 2], [3]], "scores must be a rectangular"),
        (np.array([1], "M8[D]"), "scores must hold numbers, not datetime"),
        ([10**400], "scores has a number too large"),
        ({"a": 1}, "scores has a dict"),
        (None, "scores is None"),
    ],
)
def test_what_is_not_numbers(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        checks.as_floats(value, "scores")


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
class TestTables:
    def test_mixed_numbers(self, table):
        matrix = checks.as_matrix(table({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]}), "X")
        assert matrix.flags.c_contiguous
        assert_array_equal(matrix, [[1, 0.5, 1], [2, 1.5, 0]])

    def test_text_columns_are_named(self, table):
        with pytest.raises(ValueError, match=r"Text columns: 'town', 'wind'.*TableEncoder"):
            checks.as_matrix(table({"a": [1, 2], "town": [None, "Perth"], "wind": ["N", "S"]}), "X")

    def test_numbers_read_as_text_are_told_apart(self, table):
        with pytest.raises(ValueError, match=r"Text columns: 'sex'\..*read as text: 'mass'\..*null_values"):
            checks.as_matrix(table({"mass": [" 3750", "NA", "3.2e3"], "sex": ["m", "NA", "f"]}), "X")

    def test_a_gap_is_located(self, table):
        with pytest.raises(ValueError, match=r"gap \(NaN\) in row 1, column 'b'.*SimpleImputer"):
            checks.as_matrix(table({"a": [1, 2], "b": [1, None]}), "X")

    def test_dates_are_refused(self, table):
        with pytest.raises(TypeError, match="column 'day'"):
            checks.as_matrix(table({"a": [1.5], "day": np.array(["2020-01-01"], "M8[ms]")}), "X")


def test_nullable_columns_have_gaps():
    table = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": pd.array([None, True], "boolean")})
    assert_array_equal(checks.as_matrix(table, "X", allow_nan=True), [[1, np.nan], [np.nan, 1]])


def test_infinity_is_refused_even_beside_gaps():
    with pytest.raises(ValueError, match="infinity in row 0, column 1"):
        checks.as_matrix([[np.nan, -np.inf]], "X", allow_nan=True)


def test_weights():
    assert_array_equal(checks.as_weights(2, 3), [2, 2, 2])
    for weights, message in ([1, -1], "negative"), ([1, np.nan], "finite"), ([1], "shape"):
        with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
            checks.as_weights(weights, 2)


def test_scalars():
    assert checks.check_integer(np.int8(3), "k", low=1, high=3) == 3
    assert checks.check_auto_or_number("auto", "lam", low=0) is None
    assert checks.check_auto_or_number(0, "lam", low=0) == 0
    for k in True, 2.0, "2", 0, 4:
        with pytest.raises((TypeError, ValueError), match="k must be"):
            checks.check_auto_or_integer(k, "k", low=1, high=3)
    for lam in np.nan, np.inf, 0, None, "best":
        with pytest.raises((TypeError, ValueError), match="lam must be"):
            checks.check_auto_or_number(lam, "lam", low=0, strict=True)
