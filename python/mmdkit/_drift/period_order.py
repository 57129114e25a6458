"""Finds the time order of period labels that are text."""

import re
from collections.abc import Sequence

import numpy as np

from .._data.time_parsers import convert_to_iso_date, parse_date, parse_duration
from .._types import FloatArray

# Dates without a year that span more than this may continue from December into January.
MAX_YEARLESS_SPAN = np.timedelta64(183, "D") / np.timedelta64(1, "us")
LEAP_YEAR = 2000


def compute_text_keys(labels: Sequence[str]) -> list[float] | list[list[int]] | None:
    """Returns one sort key per label, or None if the text does not determine the order."""
    times = _select_readings([parse_date(convert_to_iso_date(text) or text)[:2] for text in labels])
    if not len(times):
        times = _select_readings([parse_duration(text)[:2] for text in labels])
    if not len(times):
        times = _select_readings([parse_date(f"{text} {LEAP_YEAR}")[:2] for text in labels])
        times = times[np.ptp(times, axis=1) <= MAX_YEARLESS_SPAN]
    if not len(times):
        return _compute_number_keys(labels)
    orders = np.argsort(times, axis=1)
    return [*map(float, times[0])] if (orders == orders[0]).all() else None


def _select_readings(pairs: Sequence[tuple[float, float]]) -> FloatArray:
    """Returns the [reading, label] times of the readings, day or month first, that fit all."""
    times = np.array(pairs).T
    readings: FloatArray = times[~np.isnan(times).any(axis=1)]
    return readings


def _compute_number_keys(labels: Sequence[str]) -> list[list[int]] | None:
    """Orders "week 2" before "week 10", "Q4 2023" before "Q1 2024", and numbers after a year."""
    parts = [re.split(r"(\d{1,18})", label) for label in labels]
    if any(part[::2] != parts[0][::2] for part in parts):
        return None
    fields = [*zip(*(part[1::2] for part in parts), strict=True)]
    is_year = [all(len(text) == 4 for text in field) for field in fields]
    if is_year == [False, True]:
        fields.reverse()
    elif not any(is_year[:1]) and sum(len({*field}) > 1 for field in fields) > 1:
        return None
    return [[*map(int, texts)] for texts in zip(*fields, strict=True)]
