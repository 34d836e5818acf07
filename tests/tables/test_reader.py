"""The reader of raw tables, seen through a model that hands back its matrix."""

import datetime as dt
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastprob as fp
from fastprob._tables import sum_by_source

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
nan = np.nan


class Reader(fp.ConstantClassifier):
    _takes_tables = _takes_nan = True


def fitted(X, sample_weight=None):
    return Reader().fit(X, np.arange(len(X)) % 2, sample_weight)


def read(X, later=None):
    return fitted(X)._queries(X if later is None else later)


def one(values, **options):
    return pd.DataFrame({"a": pd.Series(values, **options)})


TABLE = pd.DataFrame(
    {
        "when": pd.to_datetime(["1970-01-03", "2024-02-29", None, "1969-12-31", "2024-12-31", "2024-01-01"]),
        "city": ["Rome", "Oslo", None, "Oslo", "Rome", "Bern"],
        "paid": [True, False, None, True, True, False],
        "n": [1, 2, nan, 4, 5, 6],
    }
)
# city, n, paid, and the trend, weekday and day of the year of when.
MATRIX = [
    [1, 1, 1, 2, 5, 3],
    [0, 2, 0, 19782, 3, 60],
    [nan] * 6,
    [0, 4, 1, -1, 2, 365],
    [1, 5, 1, 20088, 1, 366],
    [2, 6, 0, 19723, 0, 1],
]
FORMS = {
    "as it is": lambda X: X,
    "reversed": lambda X: X[X.columns[::-1]],
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "backed by Arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "other codes": lambda X: X.astype({"city": pd.CategoricalDtype(["Rome", "none", "Oslo", "Bern"])}),
    "padded": lambda X: X.assign(city=(X.city + " ").fillna("")),
    "Booleans as text": lambda X: X.assign(paid=X.paid.map({True: "TRUE", False: "false"})),
    "decimals": lambda X: X.assign(n=[Decimal(n) for n in X.n]),
    "days": lambda X: X.assign(when=X.when.dt.date),
    "periods": lambda X: X.assign(when=X.when.dt.to_period("D")),
    "another index": lambda X: X.set_axis([5, 5, 3, 2, 1, 0]),
    "Polars": pl.from_pandas,
    "Polars types": lambda X: pl.from_pandas(X).cast(
        {"city": pl.Categorical, "when": pl.Date, "n": pl.Decimal(9, 2)}
    ),
    "Polars enum": lambda X: pl.from_pandas(X).cast({"city": pl.Enum(["Rome", "Oslo", "Bern"])}),
    "Arrow": pa.Table.from_pandas,
    "Arrow types": lambda X: pa.Table.from_pandas(X.astype({"city": "category"}).assign(when=X.when.dt.date)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_matrix(form):
    other = FORMS[form](TABLE)
    for first, later in (TABLE, other), (other, TABLE), (other, other):
        assert_array_equal(read(first, later), MATRIX)
    assert fitted(TABLE)._queries(other[:0]).shape == (0, 6)
    assert np.isnan(read(TABLE, other[2:3])).all()


def test_the_columns_name_their_sources():
    model = pickle.loads(pickle.dumps(fitted(TABLE)))
    columns = model._columns()
    assert [(c.name, c.source, c.n_categories) for c in columns] == [
        ("city", 1, 3),
        ("n", 3, 0),
        ("paid", 2, 0),
        ("when", 0, 0),
        ("when (weekday)", 0, 8),
        ("when (day of year)", 0, 0),
    ]
    assert_array_equal(sum_by_source(np.array([[1, 2, 4, 8, 16, 32]]), columns), [[56, 1, 4, 2]])
    assert_array_equal(model._queries(TABLE), MATRIX)
    assert model.n_features_in_ == 4


def test_columns_go_by_name():
    assert_array_equal(read(TABLE, TABLE.assign(note="x")), MATRIX)
    assert_array_equal(read(TABLE[["n", "paid"]], TABLE[["paid", "n"]]), np.array(MATRIX)[:, 1:3])
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        read(TABLE, TABLE.rename(columns={"city": "City"}))
    with pytest.raises(ValueError, match="Two columns are named 'n'"):
        read(TABLE, TABLE[[*TABLE, "n"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(read(TABLE, TABLE.to_numpy()), MATRIX)


def test_a_file_reads_alike_in_pandas_and_polars():
    text = TABLE.to_csv(index=False, na_rep="NA")
    assert_array_equal(read(TABLE, pd.read_csv(io.StringIO(text))), MATRIX)
    assert_array_equal(read(TABLE, pl.read_csv(text.encode())), MATRIX)


def test_rare_unseen_and_surplus_values_share_the_last_code():
    assert_array_equal(read(one(list("aabbc")), one(list("abcd"))).ravel(), [0, 1, 2, 2])
    assert not read(one([f"id{i}" for i in range(100_000)])).any()
    many = [f"v{i}" for i in range(300) for _ in range(5 + (i >= 46))]
    assert set(fitted(one(many))._columns()[0].categories) == {f"v{i}" for i in range(46, 300)}
    assert fitted(one(list("aabc")), [0, 1, 2, 1])._columns()[0].categories == ("b",)
    with pytest.warns(UserWarning, match="'ROME', but had 'Rome'"):
        read(TABLE, TABLE.assign(city=TABLE.city.str.upper()))


def test_any_white_space_is_one_space():
    assert not read(one(["New York", "New\N{NO-BREAK SPACE}York", "New  York\n"])).any()
    assert fitted(one(["New York", "New\tYork"]))._columns()[0].categories == ("New York",)


def test_categories_that_are_numbers_go_by_value():
    assert_array_equal(
        read(one([7, 7, 30, 30], dtype="category"), one([7.0, 30, 8, nan])).ravel(), [1, 0, 2, nan]
    )
    assert_array_equal(read(one(["007", "007", "x", "x"], dtype="category"), one([7])), [[0]])


@pytest.mark.parametrize(
    ("words", "message", "want"),
    [
        (
            ["1.5", "?", " 2", "-3e2", "n/a"],
            r"'a' is text, but mostly numbers.*'\?'",
            [1.5, nan, 2, -300, nan],
        ),
        (["1", "2"], "'a' is text that spells numbers", [1, 2]),
        (["1970-01-02", "1970-01-03", "1970-02-30"], "mostly dates.*'1970-02-30'", [1, 2, nan]),
        (["01/02/2024", "01/02/2024", "3 Feb 2024"], "looks like dates.*'01/02/2024'", [0, 0, 1]),
        (["1,5", "2", "$1,234.50"], "looks like numbers.*'1,5'", [0, 0, 0]),
    ],
)
def test_text_that_spells_numbers_or_dates(words, message, want):
    with pytest.warns(UserWarning, match=message) as caught:
        matrix = Reader()._learn_table(one(words))
    assert_array_equal(matrix[:, 0], want)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": "1,5"}, "'n' has the text '1,5'"),
        ({"n": np.inf}, "infinity in row 0, column 'n'"),
        ({"n": TABLE.when}, "'n' holds dates, but held numbers"),
        ({"when": 45000}, "'when' holds numbers, but held dates"),
        ({"when": "01/02/2024"}, "'when' has the text '01/02/2024'"),
        ({"city": [[1]] * 6}, "'city' must hold numbers, text or dates"),
    ],
)
def test_a_column_of_another_kind_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(TABLE, TABLE.assign(**change))


def test_an_empty_column_takes_anything_later():
    assert np.isnan(read(one([nan, nan]), one(["note"]))).all()
    assert np.isnan(read(TABLE, TABLE.assign(city=nan, when=nan, n=None, paid=None))).all()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", dt.timezone(dt.timedelta(hours=9))])
def test_cycles_follow_the_clocks_of_the_training_zone(zone):
    local = one(pd.to_datetime(["1970-01-02 06:00"] * 2).tz_localize(zone))
    utc = local.assign(a=local.a.dt.tz_convert("UTC"))
    for later in (
        local,
        utc,
        utc.astype(object),
        utc.astype(str),
        pl.from_pandas(utc),
        pa.Table.from_pandas(utc),
    ):
        assert_array_equal(read(local, later)[0], [1.25, 4, 2, 6])


def test_durations_and_times_of_day_are_numbers():
    X = pd.DataFrame({"a": pd.to_timedelta([90, None], unit="s"), "b": [dt.time(6, 30), None]})
    for form in X, pl.from_pandas(X), pa.Table.from_pandas(X):
        assert_array_equal(read(form), [[90, 6.5], [nan, nan]])
