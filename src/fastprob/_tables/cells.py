"""One column of any frame as numbers, dates or text, whatever its dtype."""

import datetime as dt
import math
import numbers
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from fastprob._validation.checks import Doubles, Indices, as_array

DATE = np.dtype("datetime64[us]")
_FEW_ROWS = 32  # Up to here, finding the distinct values takes longer than reading them all.


class Numbers(NamedTuple):
    values: Doubles  # NaN is a gap.


class Dates(NamedTuple):
    values: np.ndarray  # Of type DATE, as the clocks of `zone` show them. NaT is a gap.
    zone: str | None


class Text(NamedTuple):
    """A dictionary-encoded column."""

    words: list[str]  # From `spelling`, so two may be equal.
    codes: Indices  # Each row's position in `words`. A gap is -1.
    categorical: bool = False  # Whether the dtype says that these are categories.

    def per_row(self, values: Any, gap: Any = np.nan) -> np.ndarray:
        """Spread a value for each word over the rows."""
        return np.append(values, gap)[self.codes]


Cells = Numbers | Dates | Text


def subject(name: str) -> str:
    return f"X's column {name!r}"


def is_table(X: Any) -> bool:
    return type(X) is not np.ndarray and nw.dependencies.is_into_dataframe(X)


def holds_plain_numbers(table: Any) -> bool:
    """Whether every column has one of NumPy's number types, so that the frame converts as a whole."""
    if nw.dependencies.is_pandas_dataframe(table):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes))
    return all(dtype.is_float() or dtype.is_integer() for dtype in nw.from_native(table).schema.dtypes())


def native_columns(table: Any) -> list[Any]:
    """Return the columns of a frame or an array. Narwhals would refuse a frame in which two share a name."""
    if isinstance(table, np.ndarray):
        return list(table.T)
    if hasattr(type(table), "iloc"):
        return [column for _, column in table.items()]
    return table.get_columns() if hasattr(type(table), "get_columns") else table.columns


def read_cells(native: Any, name: str, zone: str | None = None) -> Cells:
    """Read one of `native_columns`. Dates that have a time zone move to `zone`."""
    name = subject(name)
    if isinstance(getattr(native, "dtype", None), np.dtype) and native.dtype.kind in "biuf":
        return Numbers(np.asarray(native, np.float64))
    if isinstance(native, np.ndarray):
        return _objects(native.tolist(), np.arange(len(native)), name, zone)
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean:
        return Numbers(series.cast(nw.Float64).to_numpy().astype(np.float64, copy=False))
    if dtype == nw.Datetime:
        return _clock_times(series, zone)
    if dtype.is_nested():
        raise TypeError(f"{name} holds lists or records. Give each part a column of its own, or drop it.")
    items, codes = _factorize(series, name)
    if dtype in (nw.Categorical, nw.Enum):
        return Text(list(map(spelling, items)), codes, categorical=True)
    return _objects(items, codes, name, zone)


def _clock_times(series: Any, zone: str | None) -> Dates:
    own = series.dtype.time_zone
    zone, offset = own and (zone or own), None
    if zone:
        offset = _time_zone(zone).utcoffset(None)  # Of a zone that is a fixed offset, which Polars lacks.
        series = series.dt.convert_time_zone("UTC" if offset is not None else zone).dt.replace_time_zone(None)
    return Dates(as_array(series.to_native(), "X").astype(DATE) + np.timedelta64(offset or 0, "us"), zone)


def _factorize(series: Any, name: str) -> tuple[list[Any], Indices]:
    """Return the values, distinct unless there are few rows, and each row's position among them or -1."""
    native = series.to_native()
    if len(series) <= _FEW_ROWS and series.dtype in (nw.String, nw.Categorical, nw.Enum):
        return _without_gaps(series.to_list(), np.arange(len(series)))
    if series.implementation.is_pandas_like():
        try:
            codes, distinct = native.factorize()
        except TypeError as error:
            raise TypeError(f"{name} must hold numbers, text or dates, but has an {error}.") from None
        return distinct.tolist(), codes
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    if series.null_count() == len(series):
        return [], np.full(len(series), -1)
    items = series.drop_nulls().unique().to_list()
    codes = series.replace_strict(items, range(len(items)), default=-1, return_dtype=nw.Int64)
    return items, codes.fill_null(-1).to_numpy()


def _objects(items: Sequence[Any], codes: Indices, name: str, zone: str | None) -> Cells:
    """Choose the kind of a column of Python objects. A mixture is text."""
    kinds = set(map(type, items))
    if kinds != {str}:
        items, codes = _without_gaps(items, codes)
        kinds = set(map(type, items))
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if all(issubclass(kind, numbers.Number | np.bool_ | dt.timedelta | dt.time) for kind in kinds):
        return Numbers(np.array([*map(_as_number, items), np.nan])[codes])
    if all(issubclass(kind, dt.date | np.datetime64) or hasattr(kind, "to_timestamp") for kind in kinds):
        dates = as_dates([getattr(item, "start_time", item) for item in items], zone)
        return dates._replace(values=np.append(dates.values, np.datetime64("NaT", "us"))[codes])
    return Text(list(map(spelling, items)), codes)


def _without_gaps(items: Sequence[Any], codes: Indices) -> tuple[list[Any], Indices]:
    gaps = np.array([*map(_is_gap, items), True])
    return list(compress(items, ~gaps)), np.where(gaps, -1, (~gaps).cumsum() - 1)[codes]


def _is_gap(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or item != item


def _as_number(item: Any) -> float:
    """A duration counts in seconds, and a time of day in hours."""
    if isinstance(item, dt.time):
        return item.hour + item.minute / 60 + item.second / 3600
    return item.total_seconds() if isinstance(item, dt.timedelta) else float(item)


def as_dates(items: Sequence[Any], zone: str | None) -> Dates:
    """Convert date objects. Those that have a time zone move to `zone`, or by default to the first one's."""
    aware = [item for item in items if getattr(item, "tzinfo", None)]
    if not aware:
        return Dates(np.array(items, DATE), None)
    zone = zone or getattr(aware[0].tzinfo, "key", "UTC")
    local = _time_zone(zone)
    clocks = [x.astimezone(local).replace(tzinfo=None) if getattr(x, "tzinfo", None) else x for x in items]
    return Dates(np.array(clocks, DATE), zone)


def _time_zone(name: str) -> Any:
    if name.startswith(("UTC", "+", "-")):
        return dt.datetime.strptime(name.removeprefix("UTC") or "Z", "%z").tzinfo
    return ZoneInfo(name)


def spelling(value: Any) -> str:
    """Return the text by which a category is known: 7, 7.0 and " 7" are one, and so are True and "TRUE"."""
    if isinstance(value, float | np.floating) and math.isfinite(value) and value == int(value):
        return str(int(value))
    word = " ".join((value.decode(errors="replace") if isinstance(value, bytes) else str(value)).split())
    return word.title() if word in ("true", "TRUE", "false", "FALSE") else word
