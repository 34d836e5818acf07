"""Frames whose rows come out in another order at each run."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastprob as fp
from fastprob.dask._blocks import feature_blocks
from fastprob.dask._tasks import fetch

rng, NAMES = np.random.default_rng(0), ["p", "q"]
TABLE = pd.DataFrame(rng.standard_normal((400, 2)), columns=NAMES).assign(
    day=rng.integers(9, size=400), y=lambda t: t.p > t.q**2, weight=lambda t: 1 + 3 * (t.q > 0)
)
DAYS = pd.DataFrame({"day": range(9), "rain": rng.random(9)})
STEPS = {
    "shuffle": lambda frame: frame.shuffle("day"),
    "set_index": lambda frame: frame.set_index("day"),
    "sort_values": lambda frame: frame.sort_values("day"),
    "merge": lambda frame: frame.merge(dd.from_pandas(DAYS, npartitions=3), on="day", broadcast=False),
    "a random order": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1)),
}


def assert_rows_pair_up(step):
    frame, X = step(dd.from_pandas(TABLE, npartitions=4)), TABLE[NAMES]
    settings = {"n_neighbors": 5, "smoothing": 0.1}
    local = fp.KNNClassifier(**settings).fit(X, TABLE.y, TABLE.weight)
    model = fp.dask.KNNClassifier(**settings).fit(frame[NAMES], frame.y, frame.weight)
    assert_allclose(model.to_local().predict_proba(X), local.predict_proba(X))
    assert_allclose(model.score(frame[NAMES], frame.y, frame.weight), local.score(X, TABLE.y, TABLE.weight))
    loss = fp.dask.average_nll(frame.y, model.predict_proba(frame[NAMES]), sample_weight=frame.weight)
    assert_allclose(loss, -fp.metrics.nll_scorer(local, X, TABLE.y, TABLE.weight))


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_each_row_keeps_its_label_and_weight(step):
    with dask.config.set(scheduler="threads", num_workers=4):
        assert_rows_pair_up(step)


@pytest.mark.parametrize("step", ["set_index", "merge"])
def test_the_same_on_a_cluster(step, client):
    assert_rows_pair_up(STEPS[step])


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: fp.dask.KNNClassifier(1).fit(frame[NAMES].values, frame.y.values),
        lambda frame: fp.dask.KNNClassifier(1).fit(frame[NAMES], frame.y.compute()),
        lambda frame: fp.TreeClassifier().fit(frame[NAMES], frame.y),
        lambda frame: fp.dask.KNNClassifier(1).fit(frame[NAMES], frame.y).predict_distribution(frame[NAMES]),
    ],
    ids=["arrays", "y in memory", "a local model", "a distribution"],
)
def test_separate_runs_of_a_shuffle_warn_until_the_frame_is_persisted(call):
    frame = dd.from_pandas(TABLE, npartitions=2).shuffle("day")
    with pytest.warns(UserWarning, match=r"frame\.persist"):
        call(frame)
    call(frame.persist())


def test_the_same_index_in_another_order_warns():
    X, y = (dd.from_pandas(x, npartitions=1, sort=False) for x in (TABLE[NAMES], TABLE.y[::-1]))
    with pytest.warns(UserWarning, match="same index in different orders"):
        fp.dask.KNNClassifier(1).fit(X, y)


def test_only_the_selected_columns_of_parquet_are_read(tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    (block,) = feature_blocks(dd.read_parquet(tmp_path / "table.parquet")[NAMES]).values
    assert len(block.dask) == 1  # The reader alone, with no selection after it.
    assert_allclose(fetch([block])[0], TABLE[NAMES])


def test_labels_and_names_follow_the_rules_of_one_machine():
    frame = dd.from_pandas(TABLE.rename(columns={"q": 0}), npartitions=2)
    model = fp.dask.KNNClassifier(1).fit(frame[["p", 0]], frame.y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[[0, "p"]])
    p = dd.from_pandas(pd.DataFrame({"1": [0.75, 0.5], "-1": [0.25, 0.5]}), npartitions=2)
    assert_allclose(fp.dask.average_nll([1, -1], p), -np.log([0.75, 0.5]).mean())
    assert_allclose(fp.dask.average_nll([2, 1], p["1"]), -np.log([0.75, 0.5]).mean())
