"""Makes "missing" a value of its own for the tests, as it is for a detector."""

import numpy as np

from .._data.tables import CategoricalColumn, Table, find_missing_values


def encode_missing_values(table: Table) -> Table:
    """Adds a category or, for a numeric column, fills in its median and adds an indicator."""
    if not table.find_incomplete_rows().any():
        return table
    columns = table.get_columns()
    for name, (kind, column) in table.get_columns().items():
        if not (missing_mask := find_missing_values(column)).any():
            continue
        if isinstance(column, CategoricalColumn):
            codes = np.where(missing_mask, len(column.categories), column.codes)
            columns[name] = kind, CategoricalColumn(codes, [*column.categories, ()])
            continue
        filled = column.copy()
        filled[missing_mask] = 0 if missing_mask.all() else np.median(column[~missing_mask], 0)
        columns[name], indicator_name = (kind, filled), name
        while indicator_name in columns:
            indicator_name = f"{indicator_name} (missing)"
        columns[indicator_name] = "number", missing_mask.astype(np.float64)
    return Table.from_columns(columns)


def encode_pooled_missing_values(tables: list[Table]) -> list[Table]:
    """Encodes samples of one schema together, so that no value depends on a row's sample."""
    if not any(table.find_incomplete_rows().any() for table in tables):
        return tables
    pooled = encode_missing_values(Table.concatenate_rows(tables))
    edges = np.cumsum([len(table) for table in tables[:-1]], dtype=np.int64)
    return [pooled.select_rows(indices) for indices in np.split(np.arange(len(pooled)), edges)]
