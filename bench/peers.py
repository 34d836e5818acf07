"""Which libraries take part in a benchmark, and what they are asked."""

from importlib.util import find_spec
from itertools import cycle

import pytest

_MODULES = {"copy": "numpy", "pytorch": "torch"}


def libraries(*names):
    """Parametrize a benchmark by `library`, and skip those that are not installed.

    A name is that of the module, with an optional variant after a hyphen: "sklearn-lbfgs".
    """
    return pytest.mark.parametrize(
        "library", [pytest.param(name, marks=_skip_if_absent(name)) for name in names]
    )


def one_at_a_time(answer, queries):
    """Return a call that answers the next query each time. Repeating one would time a warm cache."""
    rows = cycle([query[None] for query in queries])
    return lambda: answer(next(rows))


def _skip_if_absent(name):
    library = name.split("-")[0]
    return pytest.mark.skipif(
        not find_spec(_MODULES.get(library, library)), reason=f"{library} is not installed"
    )
