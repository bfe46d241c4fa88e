"""Parse text columns as numbers or labels, and detect malformed input."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import NUMBER_TYPES, Cells
from compatimpute.data.column import format_values
from compatimpute.data.times import parse_times

MAX_CODE_COUNT = 10  # Up to this many distinct integers may be category codes.

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_ZERO_PADDED = re.compile(r"0\d+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(\d*|\d{1,3}([.\s]\d{3})+),\d+([eE][+-]?\d+)?")
_SYMBOL = r"([A-Z]{0,2}[$€£¥₹]|%)"
_WITH_SYMBOL = re.compile(rf"[-+(]?({_SYMBOL}\s?-?[\d.,\s]+|[\d.,\s]+{_SYMBOL})\)?")
_NEGATIVE = re.compile(r"[−–]\d[\d.,]*|\(\d[\d.,]*\)|\d[\d.,]*-")
_WITH_UNIT = re.compile(r"[<>≤≥~−]?=?\s?-?\d[\d.,]*\s?[^\d\s]{0,8}")
_LEVEL_AMONG_CODES = re.compile(r"\D{4,}|\d+\s?(\+|or \w+)|[<>≤≥]=?\s?\d+")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s?([ap]m|z|utc|[+-]\d\d:?\d\d)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    rf"|\d\d?[-\s]?{_MONTH}[-\s,]*\d{{2,4}}|{_MONTH}\s\d\d?,?\s\d{{4}}"
)
_DATE = re.compile(rf"({_DAY})([t\s]{_TIME})?|{_TIME}", re.I)

# The first set marks a missing value in any column; the second only in a numeric column.
_MISSING_MARKERS = {"?", ".", "na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "\\n"}
_NUMERIC_MISSING_MARKERS = _MISSING_MARKERS | {
    "none",
    "missing",
    "unknown",
    "nd",
    "n.d.",
    "nil",
    "refused",
    "don't know",
    "not available",
    "not recorded",
}
_CATEGORY_HINT = "If these are valid categories, give the column a `category` dtype."


def parse_number(label: Any) -> float:
    """Return the label as a number, or NaN if it is not numeric."""
    if isinstance(label, str):
        return float(label) if _NUMBER.fullmatch(label.strip()) else np.nan
    return float(label) if isinstance(label, NUMBER_TYPES) else np.nan


def parse_labels(cells: Cells) -> Array:
    """Return each label as a number, or NaN if it is not numeric."""
    return np.array([parse_number(label) for label in cells.labels or ()], dtype=float)


def list_distinct_numbers(cells: Cells) -> Array:
    """Return the distinct observed values as numbers; NaN for a label that is not numeric."""
    if cells.labels is not None:
        return parse_labels(cells)
    return np.unique(cells.values[~np.isnan(cells.values)])


def parse_text(cells: Cells, name: Hashable) -> Cells:
    """Convert undeclared labels to numbers or sorted categories; raise if they are malformed."""
    if not cells.labels or cells.declared:
        return cells
    numbers, counts = parse_labels(cells), cells.count_labels()
    is_number = ~np.isnan(numbers)
    if is_number.all() and not _is_category_coding(cells.labels, numbers, counts):
        return Cells(cells.recode(numbers))
    texts = [str(label).strip() for label in cells.labels]
    if not is_number.all():
        _check_numbers([texts[k] for k in np.flatnonzero(~is_number)], is_number, counts, name)
    if not is_identifier(cells):
        _check_markers(cells.labels, name)
        _check_spelling(cells.labels, name)
    if is_number.all():
        return cells.select_labels(np.argsort(numbers))
    return cells.select_labels(sorted(range(len(texts)), key=texts.__getitem__))


def is_date_text(cells: Cells) -> bool:
    """Whether most rows of an undeclared text column are dates or times."""
    if not cells.labels or cells.declared:
        return False
    is_date = [bool(_DATE.fullmatch(str(label).strip())) for label in cells.labels]
    counts = cells.count_labels()
    return bool(2 * counts[is_date].sum() > counts.sum())


def parse_date_text(cells: Cells, name: Hashable, pattern: str | None = None) -> Cells:
    """Convert text to times; return `cells` if its format is ambiguous or not uniform."""
    texts = [str(label).strip() for label in cells.labels or ()]
    if parsed := parse_times(texts, pattern):
        return Cells(cells.recode(parsed[0]), time=parsed[1])
    if markers := [text for text in texts if _is_numeric_missing_marker(text)]:
        raise ValueError(
            f"Column {name!r} contains dates, and also {format_values(markers)}. "
            f"{_format_missing_hint(markers)}"
        )
    return cells


def is_identifier(cells: Cells) -> bool:
    """Whether undeclared labels repeat too rarely to be categories, as in free text."""
    if not cells.labels or cells.declared:
        return False
    distinct, rows = len(cells.labels), int(cells.count_labels().sum())
    return (distinct >= 10 and distinct >= 0.9 * rows) or (distinct > 50 and distinct > rows / 2)


def _is_category_coding(labels: Sequence[Any], numbers: Array, counts: Array) -> bool:
    """Whether digit strings are category codes: zero-padded, or a few repeated integers."""
    if not all(isinstance(label, str) and label.strip().isdigit() for label in labels):
        return False
    if any(_ZERO_PADDED.fullmatch(label.strip()) for label in labels):
        return True
    return len(numbers) <= MAX_CODE_COUNT and counts.sum() >= 2 * len(numbers)


def _filter_matches(pattern: re.Pattern[str], texts: Sequence[str]) -> list[str]:
    return [text for text in texts if pattern.fullmatch(text)]


def _check_numbers(others: list[str], is_number: Array, counts: Array, name: Hashable) -> None:
    """Raise if a numeric column has entries, `others`, that cannot be parsed."""
    words = [text for text in others if not _is_numeric_missing_marker(text)]
    formatted, hint = _find_formatted_numbers(words)
    number_count = is_number.sum() + len(formatted)
    is_varied = number_count > MAX_CODE_COUNT or number_count > max(3, counts.sum() / 2)
    is_rare = 20 * counts[~is_number].sum() < counts.sum() and number_count > 2 * len(words)
    are_typos = is_rare and not _filter_matches(_LEVEL_AMONG_CODES, words)
    word_count = len(words) - len(formatted)
    if number_count and (
        not word_count or (number_count > word_count and (is_varied or are_typos))
    ):
        hint = hint or f"{_format_missing_hint(others)} Skip extra header rows with `skiprows=`."
        raise ValueError(
            f"Column {name!r} contains numbers stored as text, because of "
            f"{format_values(formatted or others)}. "
            f"{hint} {_CATEGORY_HINT}"
        )
    if len(words) > 2 * MAX_CODE_COUNT and 10 * len(_filter_matches(_WITH_UNIT, words)) > 9 * len(
        words
    ):
        raise ValueError(
            f"Column {name!r} contains numbers with text attached, such as "
            f"{format_values(words, 3)}. "
            f"Strip it and convert the column to numbers, or drop the column. {_CATEGORY_HINT}"
        )


def _format_missing_hint(words: Sequence[Any]) -> str:
    return (
        "If they mark missing values, replace them with None, or pass "
        f"`na_values=[{format_values(words)}]` to "
        "`read_csv` (`null_values=` in polars), or `missing_values=` to the imputer."
    )


def _is_numeric_missing_marker(text: str) -> bool:
    is_punctuation = not any(character.isalnum() for character in text)
    return is_punctuation or text.startswith("#") or text.casefold() in _NUMERIC_MISSING_MARKERS


def _find_formatted_numbers(texts: Sequence[str]) -> tuple[list[str], str]:
    """Return the entries that are numbers in a locale's format, and a hint to parse them."""
    if with_symbol := _filter_matches(_WITH_SYMBOL, texts):
        return with_symbol, (
            "Strip the currency or percent sign, for example with `converters=` in `read_csv`."
        )
    if negative := _filter_matches(_NEGATIVE, texts):
        return negative, (
            "Write negative numbers with a leading '-', for example with `converters=` in "
            "`read_csv`."
        )
    grouped, commas = _filter_matches(_THOUSANDS, texts), _filter_matches(_DECIMAL_COMMA, texts)
    if set(commas) - set(grouped):
        dots = ', thousands="."' if any("." in text for text in commas) else ""
        return commas, f'Pass `decimal=","{dots}` to `read_csv`.'
    if grouped:
        separator = grouped[0].lstrip("+-0123456789")[0]
        other = ' (or `decimal=","` if the comma marks decimals)' if commas == grouped else ""
        return grouped, f'Pass `thousands="{separator}"`{other} to `read_csv`.'
    return [], ""


def _check_markers(labels: Sequence[Any], name: Hashable) -> None:
    if markers := [label for label in labels if _normalize_text(label) in _MISSING_MARKERS]:
        raise ValueError(
            f"Column {name!r} has labels that usually mark a missing value: "
            f"{format_values(markers)}. "
            f"{_format_missing_hint(markers)} {_CATEGORY_HINT}"
        )


def _check_spelling(labels: Sequence[Any], name: Hashable) -> None:
    spellings = defaultdict(list)
    for label in labels:
        spellings[_normalize_text(label).removesuffix(".")].append(label)
    if variants := [label for group in spellings.values() if len(group) > 1 for label in group]:
        raise ValueError(
            f"Column {name!r} has labels that differ only in case, spaces or type, or in a final "
            f"full stop or how a letter is encoded: {format_values(variants)}. Spell each one "
            "way, or use a "
            "`category` dtype to keep them distinct."
        )


def _normalize_text(label: Any) -> str:
    """Remove a label's case, spaces, invisible characters and encoding variants."""
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return "".join(c for c in "".join(text.split()) if unicodedata.category(c) not in ("Cc", "Cf"))
