"""Comparing the column names of a table with those that a model or an index was built on."""

from collections import Counter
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


def positions_by_name(names: list[Any], fitted: list[Any]) -> list[int] | None:
    """Return where each fitted column is among `names`, or None if the columns must go by position."""
    given, known = list(map(str, names)), list(map(str, fitted))
    if not (given and known):
        return None
    if given == known:
        return list(range(len(given)))
    if lacking := set(known) - set(given):
        if not (_has_words(names) and _has_words(fitted)):
            return None
        raise ValueError(
            f"X lacks the columns {sorted(lacking)[:30]}. The feature names should match those that were "
            f"passed during fit.\n{_name_difference(given, known)}\n"
        )
    if not _has_words(fitted) and len(given) != len(known):
        return None
    counts = Counter(given + known)
    if repeated := [name for name in known if counts[name] > 2]:
        raise ValueError(f"Two columns are named {repeated[0]!r}, so they cannot go by name. Rename one.")
    positions = {name: position for position, name in enumerate(given)}
    return [positions[name] for name in known]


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
