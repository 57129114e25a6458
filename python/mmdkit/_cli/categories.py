"""Reads text as categories, and matches their spelling with the reference's."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from .._data.tables import CategoricalColumn, ColumnName, Table
from .cell_parsers import normalize_category
from .text_columns import TextColumn
from .type_inference import BOOLEAN_TEXTS

type KnownCategories = Mapping[ColumnName, Sequence[Hashable]]


def has_missing_markers(column: TextColumn, known_categories: Sequence[Hashable]) -> bool:
    """Returns whether `NA` denotes a missing value, as it does among digits or booleans.

    The reference's categories decide, so that the text has one meaning in all files.
    """
    categories: Collection[Hashable] = known_categories or _list_values(column)
    return bool(categories) and all(
        _get_category_key(category, ignore_case=False).isdigit() for category in categories
    )


def convert_categories(column: TextColumn, markers_are_missing: bool) -> pa.Array:
    texts, _, marker_mask, codes = column.distinct_cells
    is_boolean = markers_are_missing and _is_boolean(_list_values(column))
    categories = [
        text.lower() == "true" if is_boolean else normalize_category(text) for text in texts
    ]
    data_type = pa.bool_() if is_boolean else pa.large_string()
    dictionary = pa.array(categories, data_type, mask=marker_mask & markers_are_missing)
    return dictionary.take(pa.array(codes, mask=codes < 0))


def match_categories(
    table: Table, known_categories: KnownCategories, case_insensitive_names: Collection[str]
) -> tuple[Table, list[ColumnName]]:
    """Respells categories as the reference does: one program writes `3` and another 3.0.

    Also returns the columns that matched only in another letter case.
    """
    columns, case_folded_names = dict(table.categorical_columns), []
    for name, (codes, categories) in columns.items():
        known = known_categories.get(name, ())
        if not known or set(known).issuperset(categories):
            continue
        for ignore_case in (False, True) if name in case_insensitive_names else (False,):
            spellings = {_get_category_key(value, ignore_case): value for value in known}
            new = [
                spellings.get(_get_category_key(value, ignore_case), value) for value in categories
            ]
            if len(spellings) < len(known) or len({*new}) < len(new) or new == categories:
                continue
            columns[name], categories = CategoricalColumn(codes, new), new
            if ignore_case:
                case_folded_names.append(name)
    return replace(table, categorical_columns=columns), case_folded_names


def _list_values(column: TextColumn) -> list[str]:
    texts, _, marker_mask, _ = column.distinct_cells
    return [text for text, is_marker in zip(texts, marker_mask, strict=True) if not is_marker]


def _is_boolean(texts: Iterable[str]) -> bool:
    return all(text.lower() in BOOLEAN_TEXTS for text in texts)


def _get_category_key(category: Hashable, ignore_case: bool) -> str:
    text = normalize_category(str(category))
    if text.lower() in BOOLEAN_TEXTS:
        return str(int(text.lower() == "true"))
    return text.casefold() if ignore_case else text
