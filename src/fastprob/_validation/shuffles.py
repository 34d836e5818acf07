"""The steps of a Dask graph whose rows may come out in another order at each run. It imports no Dask."""

import re
from typing import Any

# How Dask names the tasks behind a frame's shuffle, set_index, sort_values and merge.
_SHUFFLE = re.compile(r"(disk|p2p|simple|task)shuffle-|hashjoinp2p-")

ADVICE_ON_SHUFFLES = (
    "After shuffle, set_index, sort_values or merge, Dask may order a frame's rows differently at each run. "
    "Call frame = frame.persist() on the whole frame, and then take the columns or arrays from that."
)


def shuffles_in(collection: Any) -> set[str]:
    """Return the names of the shuffles that computing a Dask collection would run."""
    names = {key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__()}
    return {name for name in names if isinstance(name, str) and _SHUFFLE.match(name)}
