"""Numbers and dates that a file reader left as text."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprob._tables.cells import Dates, Numbers, Text, as_dates

# What spreadsheets, R, databases and `str` write for a gap. pandas reads these as gaps, and Polars does not.
GAP_MARKS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None", "NULL", "null"})
_WORDS_TO_JUDGE = 1000

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Forms whose value depends on the writer's country, such as 1,234 or 01/02/2024. They are never guessed.
_LOCAL_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]?\s?-?\d+([.,'\s]\d{3})*([.,]\d+)?\s?[%$€£¥)]?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOCAL_DATE = re.compile(
    rf"(\d{{1,4}}[-/. ](\d\d?|{_MONTH})[-/. ](\d{{4}}|\d\d?)|{_MONTH} \d\d?,? \d{{4}})([ T,].*)?",
    re.IGNORECASE,
)


def _number(word: str) -> float | None:
    return float(word) if _NUMBER.fullmatch(word) else {"True": 1.0, "False": 0.0}.get(word)


def _date(word: str) -> dt.datetime | None:
    try:
        return dt.datetime.fromisoformat(word) if _ISO_DATE.match(word) else None
    except ValueError:
        return None


def parse_numbers(text: Text) -> tuple[Numbers, str | None]:
    """Return the numbers, and the first word that is neither a number nor a mark for a gap."""
    values = list(map(_number, text.words))
    return Numbers(text.per_row(np.array(values, np.float64))), _first_odd(text, values)


def parse_dates(text: Text, zone: str | None) -> tuple[Dates, str | None]:
    """Return the ISO 8601 dates, and the first word that is neither one nor a mark for a gap."""
    values = list(map(_date, text.words))
    dates = as_dates(values, zone)
    return Dates(text.per_row(dates.values, np.datetime64("NaT", "us")), dates.zone), _first_odd(text, values)


def _first_odd(text: Text, values: list[Any]) -> str | None:
    odd = [value is None and word not in GAP_MARKS for word, value in zip(text.words, values, strict=True)]
    return first_word(text, odd)


def first_word(text: Text, chosen: list[bool]) -> str | None:
    """Return the chosen word that comes first in the column, if any."""
    rows = text.per_row(chosen, False)
    return text.words[text.codes[rows.argmax()]] if rows.any() else None


def interpret(text: Text, name: str) -> tuple[Numbers | Dates | Text, str | None]:
    """Return a training column as what most of its words spell, and the warning that this calls for."""
    present = text.codes[text.per_row([word not in GAP_MARKS for word in text.words], False).astype(bool)]
    if not len(present):
        return Numbers(np.full(len(text.codes), np.nan)), None
    sample = [text.words[code] for code in present[:: -(-len(present) // _WORDS_TO_JUDGE)]]

    def mostly(test: Callable[[str], Any]) -> bool:
        return 2 * sum(test(word) is not None for word in sample) > len(sample)

    if set(text.words) - GAP_MARKS <= {"True", "False"}:
        return parse_numbers(text)[0], None
    if not text.categorical and mostly(_NUMBER.fullmatch):
        numbers, odd = parse_numbers(text)
        advice = "Cast it to a number type, or to a categorical type if the numbers are codes."
        return numbers, _was_read(name, "numbers", odd or _first_mark(text), advice)
    if not text.categorical and mostly(_date):
        dates, odd = parse_dates(text, None)
        advice = "Cast it to a date type, or use parse_dates= in pandas, try_parse_dates= in Polars."
        return dates, _was_read(name, "dates", odd or _first_mark(text), advice)
    for pattern, things, advice in (
        (_LOCAL_DATE, "dates", "Convert it with its format: pandas.to_datetime, or str.to_date in Polars."),
        (_LOCAL_NUMBER, "numbers", "Remove any units, and give the reader its decimal and thousands marks."),
    ):
        if not text.categorical and mostly(pattern.fullmatch):
            example = next((word for word in sample if _number(word) is None), sample[0])
            return text, (
                f"{name} is text that looks like {things}, such as {example!r}, in a form that differs "
                f"between countries. It is read as categories, which have no order. {advice}"
            )
    return text, None


def _first_mark(text: Text) -> str | None:
    return first_word(text, [word in GAP_MARKS for word in text.words])


def _was_read(name: str, things: str, odd: str | None, advice: str) -> str:
    if odd is None:
        return f"{name} is text that spells {things}, and is read as {things}. {advice}"
    return (
        f"{name} is text, but mostly {things}. It is read as {things}, with a gap for each other value: "
        f"the first is {odd!r}. {advice}"
    )
