"""The rule by which tools/compare_commits.py tells a slowdown from noise."""

import runpy
from pathlib import Path

import pytest

faults = runpy.run_path(Path(__file__).parents[1] / "tools" / "compare_commits.py")["faults"]
OLD = [1.0, 1.02, 0.98, 1.0]


@pytest.mark.parametrize(
    ("new", "want"),
    [
        ({"job": [1.3, 1.3, 1.25, 1.4]}, ["1.30 times as slow: job"]),
        ({"job": [1.05, 1.06, 1.05, 1.07]}, []),  # steady, but small
        ({"job": [1.5, 1.5, 0.99, 1.5]}, []),  # large, but not in every turn
        ({"job": [0.5] * 4, "new job": [9.0] * 4}, []),
        ({}, ["no longer runs: job"]),
    ],
)
def test_faults(new, want):
    assert faults({"job": OLD}, new) == want
