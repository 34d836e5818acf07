import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import fastprob as fp

TABLE = pd.DataFrame(
    {
        "size": [1, 3, np.nan, 5, 3, 3],
        "city": ["Rome", "Oslo", None, "Oslo", "Rome", "Bern"],
        "id": list("abcdef"),
        "at": pd.to_datetime(["2024-01-01 06:00", "2024-01-02 18:00"] * 3),
    }
)


@estimator_checks.parametrize_with_checks([fp.TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_scikit_learn_checks_of_names(check):
    getattr(estimator_checks, check)("TableEncoder", fp.TableEncoder())


def test_each_kind_of_column():
    encoder = fp.TableEncoder().set_output(transform="pandas")
    out = encoder.fit_transform(TABLE)
    day = 2 * np.pi / 365.25 * np.array([1, 2] * 3)
    want = {
        "at (trend)": [-1, 1] * 3,
        "at (weekday)=Mon": [1, 0] * 3,
        "at (weekday)=Tue": [0, 1] * 3,
        "at (day of year) sin": np.sin(day),
        "at (day of year) cos": np.cos(day),
        "at (hour) sin": [1, -1] * 3,
        "at (hour) cos": [0] * 6,
        "city=Oslo": [0, 1, 0, 1, 0, 0],
        "city=Rome": [1, 0, 0, 0, 1, 0],
        "city is rare": [0, 0, 0, 0, 0, 1],
        "city is missing": [0, 0, 1, 0, 0, 0],
        "size": np.array([-1, 0, 0, 1, 0, 0]) * 3**0.5,
        "size is missing": [0, 0, 1, 0, 0, 0],
    }
    assert list(out) == list(want)
    assert_allclose(out, pd.DataFrame(want), atol=1e-9)
    later = pickle.loads(pickle.dumps(encoder)).transform(TABLE.assign(city="Graz", at=pd.NaT).iloc[:, ::-1])
    assert later["city is rare"].all()
    assert not later.filter(like="at (").to_numpy().any()


@pytest.mark.parametrize("unit", [1e-300, 1e307])
def test_units_change_nothing(unit):
    X = TABLE[["size"]]
    assert_allclose(fp.TableEncoder().fit_transform(X * unit), fp.TableEncoder().fit_transform(X), atol=1e-12)


def shops(n, seed, n_classes=2, effect=1.0):
    rng = np.random.default_rng(seed)
    shop = rng.integers(300, size=n)
    logits = effect * np.random.default_rng(0).normal(size=(300, n_classes))[shop]
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": rng.random(n)})
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), fp.softmax(logits)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_many_categories_are_target_encoded(n_classes):
    (X, y, _), (Q, truth, best) = shops(9000, 1, n_classes), shops(9000, 2, n_classes)
    with sklearn.config_context(transform_output="pandas"):
        model = make_pipeline(fp.TableEncoder(), fp.LogisticRegression(1e-4)).fit(X, y)
        loss = fp.metrics.average_nll(truth, model.predict_proba(Q))
    assert model[1].n_features_in_ == (2 if n_classes == 2 else 4)
    assert loss < fp.metrics.average_nll(truth, best) + 0.02 * n_classes
    assert fp.TableEncoder(max_width=10).fit_transform(X).shape == (9000, 11)


@pytest.mark.parametrize("copies", [1, 5])
def test_a_row_never_sees_its_own_label(copies):
    X, y, _ = shops(2000, 1, effect=0)
    X, y = pd.concat([X] * copies), np.tile(y, copies)
    encoder = fp.TableEncoder()
    assert abs(np.corrcoef(encoder.fit_transform(X, y)[:, 0], y)[0, 1]) < 0.07
    assert np.corrcoef(encoder.transform(X)[:, 0], y)[0, 1] > 0.25


def test_soft_labels_and_numbers_as_targets():
    X, y, _ = shops(2000, 1)
    hard = fp.TableEncoder().fit_transform(X, y)
    assert_array_equal(fp.TableEncoder().fit_transform(X, fp.Distribution(np.eye(2)[y], [0, 1])), hard)
    assert_allclose(fp.TableEncoder().fit_transform(X, 2.5 * y), hard, atol=1e-12)


def test_what_cannot_be_encoded_is_named():
    with pytest.raises(ValueError, match="No column of X tells rows apart"):
        fp.TableEncoder().fit(TABLE[["id"]])
    with pytest.raises(ValueError, match="max_width"):
        fp.TableEncoder(max_width=0).fit(TABLE)
    with pytest.raises(ValueError, match=r"'city'.*TableEncoder"):
        fp.LogisticRegression().fit(TABLE, [0, 1] * 3)
