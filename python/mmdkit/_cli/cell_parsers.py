"""Parsers for one cell of text.

A cell can have two values: `1,234` depends on the decimal mark, and `01/02/2024` on the order of
day and month. Each scalar parser returns both, with NaN for a convention that does not fit.
"""

import math
import re
import unicodedata

import numpy as np

from .._data.time_parsers import (
    INVALID_CELL,
    MAX_SCALAR_LENGTH,
    ParsedCell,
    parse_date,
    parse_duration,
)
from .._types import FloatArray

# These denote a missing value in every column that does not hold categories.
MISSING_MARKERS = frozenset(
    ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?", ".")
)

_CURRENCY_CODES = re.compile("usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln")
_GROUP_MARKS = " \xa0\u202f\u2019'"
_CURRENCY_SIGN = "[$\xa2-\xa5\u0e3f\u20a0-\u20c0]"
_LETTER = r"[^\W\d_]"
_NUMBER = re.compile(
    rf"""'?(?P<outer_sign>[-+])?
    (?:(?P<prefix>{_LETTER}{{0,3}}{_CURRENCY_SIGN}|%|{_LETTER}{{1,4}}\.?(?=\s))\s?)?
    (?P<sign>[-+])?
    (?P<digits>[.,]?[0-9](?:[0-9.,{_GROUP_MARKS}]*[0-9])?[.,]?)
    (?P<exponent>[eE][-+]?[0-9]+)?
    (?P<suffix>\s?(?:%|{_CURRENCY_SIGN}|°|°?{_LETTER}{{1,8}}(?:/{_LETTER}{{1,4}})?))?""",
    re.VERBOSE,
)
_DIGITS = [
    re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}([{group}{_GROUP_MARKS}][0-9]{{3}})+"
        rf"|[1-9][0-9]?([{group}][0-9]{{2}})+[{group}][0-9]{{3}})([{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
]
_DIGIT_TRANSLATIONS = [
    str.maketrans(mark, ".", group + _GROUP_MARKS) for mark, group in (".,", ",.")
]
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_WRAPPED_NUMBER = re.compile(r'np\.(?:float|int)\d+\((.*)\)|="(.*)"')

_VECTOR = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)", re.DOTALL)
_DECIMAL = re.compile(r"(?<![\d.])-?\d{1,20}\.\d{1,20}(?![\d.])")
_WHOLE_NUMBER = re.compile(r"-?\d+[.,]0")


def is_missing_marker(text: str) -> bool:
    return text.lower() in MISSING_MARKERS


def is_amount_unit(unit: str) -> bool:
    """Returns whether `unit` is a percent sign or a currency, which no code would contain."""
    return unit == "%" or bool(re.search(_CURRENCY_SIGN, unit) or _CURRENCY_CODES.fullmatch(unit))


def parse_number(text: str) -> ParsedCell:
    """Parses a number with an optional currency or unit. `5%` is 0.05 and `(5)` is -5."""
    if len(text) > MAX_SCALAR_LENGTH:
        return INVALID_CELL
    text, factor = text.replace("−", "-"), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    elif text.endswith("-"):
        text, factor = text[:-1], -1.0
    elif wrapped := _WRAPPED_NUMBER.fullmatch(text):
        text = wrapped[1] or wrapped[2] or ""
    if not (match := _NUMBER.fullmatch(text)):
        return ParsedCell(float(text), float(text)) if _INFINITY.fullmatch(text) else INVALID_CELL
    outer_sign, prefix, sign, digits, exponent, suffix = match.groups("")
    if bool(outer_sign) + bool(sign) + (factor < 0) > 1:
        return INVALID_CELL
    if "-" in (outer_sign, sign):
        factor = -1.0
    unit = (prefix + suffix).strip().lower()
    if unit == "%":
        factor /= 100
    first_value, second_value = (
        factor * float(digits.translate(translation) + exponent)
        if pattern.fullmatch(digits)
        else math.nan
        for pattern, translation in zip(_DIGITS, _DIGIT_TRANSLATIONS, strict=True)
    )
    return ParsedCell(first_value, second_value, unit)


def is_plain_number(text: str) -> bool:
    parsed = parse_number(text)
    return parsed.is_valid and not parsed.unit


def parse_vector(text: str) -> FloatArray | None:
    """Parses a list of numbers as JSON, NumPy or PostgreSQL writes it."""
    if not (match := _VECTOR.fullmatch(text)) or "_" in text:
        return None
    elements = (match[1] or match[2] or match[3] or "").replace(",", " ").split()
    try:
        return np.array(elements, dtype=np.float64) if elements else None
    except ValueError:
        return None


def extract_number(text: str) -> float:
    """Returns the number or date that a category could denote, or NaN."""
    for parse in (parse_number, parse_date, parse_duration):
        if (cell := parse(text)).is_valid:
            return cell.second_value if math.isnan(cell.first_value) else cell.first_value
    match = _DECIMAL.search(text, 0, MAX_SCALAR_LENGTH)
    return float(match[0]) if match and match.start() <= 8 else math.nan


def normalize_category(text: str) -> str:
    """Unifies what programs spell differently: `3.0` and `3`, accents, no-break spaces."""
    if _WHOLE_NUMBER.fullmatch(text):
        return text[:-2]
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
