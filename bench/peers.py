"""Which libraries take part in a benchmark."""

from importlib.util import find_spec

import pytest

_MODULES = {"copy": "numpy", "pytorch": "torch"}


def libraries(*names):
    """Parametrize a benchmark by `library`, and skip those that are not installed.

    A name is that of the module, with an optional variant after a hyphen: "sklearn-lbfgs".
    """
    return pytest.mark.parametrize(
        "library", [pytest.param(name, marks=_skip_if_absent(name)) for name in names]
    )


def _skip_if_absent(name):
    library = name.split("-")[0]
    return pytest.mark.skipif(
        not find_spec(_MODULES.get(library, library)), reason=f"{library} is not installed"
    )
