"""`hsic_test` as a conditional independence test for the search algorithms of causal-learn."""

import importlib.util
from collections.abc import Iterable, Sequence
from typing import Any

if importlib.util.find_spec("causallearn") is None:
    raise ImportError(
        "mmdkit.causal_learn requires causal-learn: install mmdkit's causal-learn extra"
    )

from causallearn.utils.cit import CIT_Base, register_ci_test

from ._conditional.api import check_tolerance
from ._data.dataframes import convert_array_to_table
from ._data.identifiers import encode_identifiers
from ._data.options import check_count
from ._data.tables import Table, cast_to_categorical
from ._independence.api import hsic_test
from ._types import Array, Rng

__all__ = ["register_test"]

TEST_NAME = "mmdkit"


def register_test() -> None:
    """Register `hsic_test` with causal-learn, under the name "mmdkit".

    `pc`, `fci`, `cdnod` and `CIT` then accept that name, and pass on these keyword arguments:

    - `categorical_columns`: the indices of the columns that hold category codes.
    - `rng`: 0 by default, so that a search is repeatable.
    - `tolerance`, `n_resamples`, `block_size`, `nan_policy` and `n_threads`, as in `hsic_test`.

    Returns
    -------
    None

    Examples
    --------
    >>> import numpy as np
    >>> from causallearn.utils.cit import CIT
    >>> from mmdkit.causal_learn import register_test
    >>> register_test()
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 300))
    >>> test = CIT(np.column_stack([z**2 + a, z**2 + b, z]), "mmdkit")
    >>> test(0, 1) < 0.01, test(0, 1, [2]) < 0.01
    (True, False)
    """
    register_ci_test(TEST_NAME, _IndependenceTest)


class _IndependenceTest(CIT_Base):  # type: ignore[misc]
    def __init__(
        self,
        data: Array,
        *,
        categorical_columns: Iterable[int] = (),
        tolerance: float | None = None,
        rng: Rng = 0,
        cache_path: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data, cache_path=cache_path)
        self._categorical_indices = {
            check_count("categorical_columns", index, 0, data.shape[1] - 1)
            for index in categorical_columns
        }
        self._tolerance = check_tolerance(tolerance)
        self._options: dict[str, Any] = options | {"rng": rng}
        parameters = sorted(self._categorical_indices), self._tolerance, self._options
        self.check_cache_method_consistent(TEST_NAME, repr(parameters))

    def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
        x, y, conditions, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
        if key not in self.pvalue_cache:
            options = self._options
            if conditions:
                given = self._select_columns(conditions)
                identifiers = encode_identifiers({"given": given}, [len(given)], omit_missing=True)
                tolerance = self._tolerance if identifiers.is_continuous else None
                options = options | {"given": given, "tolerance": tolerance}
            result = hsic_test(self._select_columns(x), self._select_columns(y), **options)
            self.pvalue_cache[key] = result.pvalue
        return float(self.pvalue_cache[key])

    def _select_columns(self, indices: Sequence[int]) -> Table:
        table = convert_array_to_table(self.data[:, indices].astype(float), "data")
        names = zip(table.kinds, indices, strict=True)
        return cast_to_categorical(
            table, [name for name, index in names if index in self._categorical_indices]
        )
