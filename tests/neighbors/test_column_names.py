import copy
import pickle

import numpy as np
import pytest

import fastprob as fp

pd = pytest.importorskip("pandas")

CALLS = [
    lambda index, table: index.search(table, 1),
    lambda index, table: index.soft_search(table, 1, bandwidth=1),
    lambda index, table: index.add(table),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("names", [["age", "height"], [0, 1], [("a", 1), ("a", 2)]])
def test_reordered_columns_are_refused(call, names):
    table = pd.DataFrame(np.eye(2), columns=names)
    built = fp.NeighborIndex(table)
    for index in built, copy.copy(built), pickle.loads(pickle.dumps(built)):
        with pytest.raises(ValueError, match="same order"):
            call(index, table.iloc[:, ::-1])
        assert len(index) == 2


def test_other_columns_are_named():
    table = pd.DataFrame(np.eye(2), columns=["age", "height"])
    with pytest.raises(ValueError, match=r"(?s)unseen.*weight.*missing.*height.*Q\[\['age', 'height'\]\]"):
        fp.NeighborIndex(table).search(table.rename(columns={"height": "weight"}), 1)


def test_arrays_are_taken_by_position():
    table = pd.DataFrame(np.eye(2), columns=["age", "height"])
    for X, Q in (table, table), (table, np.eye(2)), (np.eye(2), table):
        assert fp.NeighborIndex(X).search(Q, 1)[1].tolist() == [[0], [1]]


def test_stored_names_must_fit_the_rows():
    state = fp.NeighborIndex(np.eye(2)).__getstate__()
    assert "column_names" not in state["fields"]
    state["fields"]["column_names"] = ["age"]
    with pytest.raises(ValueError, match="column_names does not fit"):
        object.__new__(fp.NeighborIndex).__setstate__(state)
