"""The columns of the matrix that a table becomes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastprob._validation.checks import Doubles

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
DATE_PARTS = ("trend", "weekday", "day of year", "hour")
_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(1, "h")
EPOCH = np.datetime64("1970-01-01", "us")  # A Thursday.


class Column(NamedTuple):
    """A column of the matrix. NaN is a gap in any kind."""

    name: str
    source: int  # The position of the user's column that it comes from.
    kind: str = "number"  # Or "category", or one of DATE_PARTS.
    categories: tuple[str, ...] = ()

    @property
    def n_categories(self) -> int:
        """The number of codes, or 0 if the values are ordered. The last is for rare and unseen values."""
        return len(self.categories) + 1 if self.kind in ("category", "weekday") else 0


def date_part(dates: np.ndarray, part: str) -> Doubles:
    """Return the days since 1970, the weekday from 0 for Monday, the day of the year from 1, or the hour."""
    if part == "trend":
        return (dates - EPOCH) / _DAY
    days = dates.astype("datetime64[D]")
    if part == "weekday":
        return ((days - EPOCH) / _DAY + 3) % 7
    if part == "day of year":
        return (days - dates.astype("datetime64[Y]")) / _DAY + 1
    return (dates - days) / _HOUR


def date_text(trend: float) -> str:
    """Return the date, with its time of day if any, that a value of the trend stands for."""
    moment = np.datetime64(round(trend * 86_400), "s")
    return str(np.datetime_as_string(moment, unit="auto")).replace("T", " ")


def sum_by_source(values: np.ndarray, columns: Sequence[Column]) -> Doubles:
    """Add up the last axis, which has an entry for each of `columns`, to one for each of the user's."""
    sources = np.array([column.source for column in columns])
    order = np.argsort(sources, kind="stable")
    return np.add.reduceat(values[..., order], np.flatnonzero(np.diff(sources[order], prepend=-1)), axis=-1)
