"""Comparing the column names of a table with those that a model or an index was built on."""

from numbers import Number
from typing import Any


def storable_names(names: list[Any]) -> list[Any]:
    return [name if isinstance(name, Number) else str(name) for name in names]


def name_mismatch(names: list[Any], fitted: list[Any]) -> str | None:
    """Say how the names differ, if that is an error.

    Names that are all numbers may be mere positions, so only the same ones in another order are refused.
    """
    given, known = list(map(str, names)), list(map(str, fitted))
    if given != known and (sorted(given) == sorted(known) or (_has_words(names) and _has_words(fitted))):
        return _name_difference(given, known)
    return None


def _has_words(names: list[Any]) -> bool:
    return not all(isinstance(name, Number) for name in names)


def _name_difference(names: list[str], fitted: list[str]) -> str:
    differences = {
        "Feature names unseen at fit time": sorted(set(names) - set(fitted)),
        "Feature names seen at fit time, yet now missing": sorted(set(fitted) - set(names)),
    }
    lines = [
        "\n- ".join([f"{title}:", *found[:5], *["..."] * (len(found) > 5)])
        for title, found in differences.items()
        if found
    ]
    return "\n".join(lines) or "Feature names must be in the same order as they were in fit."
