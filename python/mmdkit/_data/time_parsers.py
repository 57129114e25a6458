"""Parses dates and durations from text, for the command's cells and for period labels."""

import datetime
import math
import re
from typing import NamedTuple

# Longer cells are not scalars. The limit also bounds the backtracking of the patterns below.
MAX_SCALAR_LENGTH = 80

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_NUMBERS = frozendict(
    {
        name[:length]: number
        for number, name in enumerate(_MONTH_NAMES, 1)
        for length in (3, 4, len(name))
    }
)
_TIME = (
    r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?:\s?(?P<meridiem>[ap])m)?"
)
_ZONE = r"\s?(?:z|utc|gmt)?(?:(?P<zone_sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_DATE_PATTERNS = [
    re.compile(rf"{date}(?:(?:t|,? +){_TIME}{_ZONE})?", re.IGNORECASE | re.ASCII)
    for date in (
        rf"(?P<day>\d\d?)(?P<mark>[-/])(?P<month>\d\d?)(?P=mark){_YEAR}",
        r"(?P<year>\d{4})(?P<separator>[-/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
        # A two-digit year needs padded fields, or the version 1.2.10 would be a date.
        rf"(?=\d\d\.\d\d|\d+\.\d+\.\d{{4}})(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"{_WEEKDAY}{_DAY}[-/ ]?(?P<month>[a-z]{{3,9}})[.,]?[-/ ]?{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ]{_YEAR}",
    )
]
_MONTH = re.compile(
    r"(?:(?P<first_year>\d{4})[-/])?(?P<month>\d\d?|[a-z]{3,9})"
    r"(?(first_year)|[-/., ]+(?P<last_year>\d{4}))",
    re.IGNORECASE | re.ASCII,
)
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)", re.ASCII)
_DURATION = re.compile(
    rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?{_TIME}|(?P<whole_days>-?\d+) days",
    re.IGNORECASE | re.ASCII,
)
_EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
_MICROSECONDS_PER_SECOND = 1_000_000
_MICROSECONDS_PER_DAY = 86_400 * _MICROSECONDS_PER_SECOND
_MAX_MICROSECONDS = 2**62


class ParsedCell(NamedTuple):
    first_value: float  # with a decimal point, or with the day first
    second_value: float  # with a decimal comma, or with the month first
    unit: str = ""

    @property
    def is_valid(self) -> bool:
        return not (math.isnan(self.first_value) and math.isnan(self.second_value))


INVALID_CELL = ParsedCell(math.nan, math.nan)


def parse_date(text: str) -> ParsedCell:
    """Parses a date to microseconds since 1970. A time without a zone is UTC."""
    if len(text) > MAX_SCALAR_LENGTH:
        return INVALID_CELL
    for pattern in _DATE_PATTERNS:
        if match := pattern.fullmatch(text):
            break
    else:
        return INVALID_CELL
    year, month, day = int(match["year"]), match["month"], int(match["day"])
    if len(match["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as in POSIX
    month_number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month.lower(), 0)
    time = _compute_time(match) if match["hour"] else 0.0
    if not time <= _MICROSECONDS_PER_DAY:
        return INVALID_CELL
    if match["zone_sign"]:
        zone_minutes = 60 * int(match["zone_hour"]) + int(match["zone_minute"] or 0)
        time -= int(f"{match['zone_sign']}60") * zone_minutes * _MICROSECONDS_PER_SECOND
    value = _compute_date(year, month_number, day) + time
    if "mark" in pattern.groupindex:
        return ParsedCell(value, _compute_date(year, day, month_number) + time)
    return ParsedCell(value, value)


def convert_to_iso_date(text: str) -> str | None:
    """Converts `20240131`, and `2024-01`, `01/2024` or `Jan 2024` to the month's first day."""
    if match := _COMPACT_DATE.fullmatch(text):
        date = "-".join(match.groups())
    elif match := _MONTH.fullmatch(text):
        month = _MONTH_NUMBERS.get(match["month"].lower(), match["month"])
        date = f"{match['first_year'] or match['last_year']}-{month:0>2}-01"
    else:
        return None
    return date if parse_date(date).is_valid else None


def parse_duration(text: str) -> ParsedCell:
    """Parses a duration or a time of day to microseconds."""
    if len(text) > MAX_SCALAR_LENGTH or not (match := _DURATION.fullmatch(text)):
        return INVALID_CELL
    time = _compute_time(match) if match["hour"] else 0.0
    day_count = int(match["days"] or match["whole_days"] or 0)
    value = day_count * _MICROSECONDS_PER_DAY + (-time if match["sign"] else time)
    return ParsedCell(value, value) if abs(value) < _MAX_MICROSECONDS else INVALID_CELL


def _compute_date(year: int, month: int, day: int) -> float:
    try:
        return (
            datetime.date(year, month, day).toordinal() - _EPOCH_ORDINAL
        ) * _MICROSECONDS_PER_DAY
    except ValueError:
        return math.nan


def _compute_time(match: re.Match[str]) -> float:
    hour = int(match["hour"])
    if match["meridiem"]:
        if hour > 12:
            return math.nan
        hour = hour % 12 + 12 * (match["meridiem"] in "pP")
    second = float((match["second"] or "0").replace(",", "."))
    return round((3600 * hour + 60 * int(match["minute"]) + second) * _MICROSECONDS_PER_SECOND)
