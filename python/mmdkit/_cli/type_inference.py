"""Infers the kind of a column from its cells in every file of a run."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa

from .._data.tables import ColumnKind
from .cell_parsers import is_amount_unit, is_plain_number, parse_vector
from .text_columns import SCALAR_PARSERS, TextColumn

type InputColumn = TextColumn | pa.ChunkedArray
# Codes, such as 16a, 01234 and TRUE, are categories that another file may write as plain numbers.
type _Evidence = ColumnKind | Literal["code"] | None

SAMPLE_VALUE_COUNT = 200
# Categories lose no information if there are at most this many, and they repeat.
MAX_LOSSLESS_CATEGORY_COUNT = 12
BOOLEAN_TEXTS = frozenset(("true", "false"))

_DIGIT = re.compile(r"\d")
_FRACTION = re.compile(r"\d[.,]\d")
_CODE = re.compile(r"(?=.*\d)(?=.*([^\W\d]|\d-\d))(?!\d+ [^\W\d]+$)\w[-\w ./]{0,40}")
_PADDED_OR_LONG_INTEGER = re.compile(r"0\d+|\d{20,}")


def infer_kind(columns: Iterable[InputColumn], allow_codes: bool = True) -> ColumnKind | None:
    """Returns the kind of one column, given its cells in each file. None means that it is empty.

    The first file that has values decides, so that a later file's errors are reported as such.
    """
    columns = list(columns)
    evidence = [
        _classify_text(column, allow_codes)
        if isinstance(column, TextColumn)
        else classify_typed_column(column)
        for column in columns
    ]
    kind = next(filter(None, evidence), None)
    if kind == "code" or (kind == "number" and "code" in evidence):
        return "category"
    if kind is None and any(
        isinstance(column, TextColumn) and column.distinct_cells.texts for column in columns
    ):
        return "category"  # only text such as NA
    return kind


def classify_typed_column(column: pa.ChunkedArray) -> _Evidence:
    data_type, types = column.type, pa.types
    if column.null_count == len(column):
        return None
    if types.is_floating(data_type) or types.is_integer(data_type) or types.is_decimal(data_type):
        return "number"
    if types.is_timestamp(data_type) or types.is_date(data_type):
        return "date"
    if types.is_duration(data_type) or types.is_time(data_type):
        return "duration"
    if types.is_boolean(data_type) or (
        types.is_dictionary(data_type) and types.is_integer(data_type.value_type)
    ):
        return "code"
    return "vector" if types.is_nested(data_type) else "category"


def has_few_categories(category_count: int, row_count: int) -> bool:
    return category_count <= min(MAX_LOSSLESS_CATEGORY_COUNT, row_count // 2)


def _classify_text(column: TextColumn, allow_codes: bool) -> _Evidence:
    if column.plain_numbers:
        return "number"
    texts, counts, marker_mask, _ = column.distinct_cells
    indices = np.flatnonzero(~marker_mask)
    if not len(indices):
        return None
    indices = indices[np.argsort(-counts[indices], kind="stable")[:SAMPLE_VALUE_COUNT]]
    sample = {texts[index]: int(counts[index]) for index in indices.tolist()}
    if allow_codes and {text.lower() for text in sample} <= BOOLEAN_TEXTS:
        return "code"

    def is_mostly(predicate: Callable[[str], object]) -> bool:
        """Most rows or most distinct cells match: many rows can hold one word for `missing`."""
        matches = [count for text, count in sample.items() if predicate(text)]
        return 2 * len(matches) > len(sample) or 2 * sum(matches) > sum(sample.values())

    if allow_codes and not any(map(_DIGIT.search, sample)):
        return "category"
    for kind, parse in SCALAR_PARSERS.items():
        if is_mostly(lambda text: parse(text).is_valid):  # noqa: B023 - called at once
            return "code" if kind == "number" and allow_codes and _is_code_column(column) else kind
    lengths = {0 if vector is None else len(vector) for vector in map(parse_vector, sample)}
    if len(lengths) == 1 and 0 not in lengths:
        return "vector"
    return "category" if allow_codes else "number"


def _is_code_column(column: TextColumn) -> bool:
    """Returns whether a column of mostly numbers consists of labels that are written in digits."""
    texts, counts, marker_mask, _ = column.distinct_cells
    parsed = column.parse_cells("number")
    if is_amount_unit(parsed.unit):
        return False
    invalid_mask = parsed.invalid_mask[parsed.find_best_conventions()[0]]
    valid_texts = [texts[index] for index in np.flatnonzero(~invalid_mask & ~marker_mask)]
    invalid_texts = [texts[index] for index in np.flatnonzero(invalid_mask)]
    is_lossless = has_few_categories(len(texts), int(counts.sum()))
    if any(_FRACTION.search(text) and not text.endswith(".0") for text in valid_texts):
        # Text with digits, such as 2.0.1 or <0.5, does not denote a missing value.
        has_labels = any(map(_DIGIT.search, invalid_texts))
        return is_lossless and has_labels and not any(map(is_plain_number, invalid_texts))
    if is_lossless and (parsed.unit or invalid_texts):
        return True
    if any(map(_PADDED_OR_LONG_INTEGER.fullmatch, valid_texts)):
        return True
    if parsed.unit and any(text[0].isalpha() for text in valid_texts):  # SKU 123
        return True
    return 2 * sum(bool(_CODE.fullmatch(text)) for text in invalid_texts) > len(invalid_texts)
