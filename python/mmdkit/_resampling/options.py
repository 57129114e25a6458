"""A test's options, and their validation against the table of its methods."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from .._data.options import (
    DEFAULT_RESAMPLE_COUNT,
    MAX_RESAMPLE_COUNT,
    check_choice,
    check_count,
    check_probability,
    resolve_seed,
)
from .._data.rows import RowSet
from .._gram.nystrom import has_dask_arrays
from .._messages import Option
from .._results import Level
from .._types import BlockSize, Rng
from ..exceptions import OptionError

MAX_STREAMED_CHECK_ROWS = 1_000_000


class TestOptions(NamedTuple):
    """Validated options."""

    resample_count: int
    alpha: float
    seed: int
    rank: int | None = None
    block_size: int | None = None
    checks_independence: bool = False  # whether to detect serial dependence and duplicates
    with_squares: bool = False  # whether to sum each kernel's square as well

    @property
    def uses_blocks(self) -> bool:
        return self.block_size is not None and self.block_size > 1

    @property
    def permutation_level(self) -> Level:
        return "approximate" if self.uses_blocks else "exact"

    def check_block_fits(self, max_size: int, description: str) -> None:
        if self.block_size is not None and self.block_size > max_size:
            raise OptionError(
                t"{Option('block_size', self.block_size)} exceeds {max_size:,}, {description}",
                option="block_size",
                value=self.block_size,
            )


class Method[Implementation](NamedTuple):
    """One entry in a table of methods."""

    implementation: Implementation
    options: Set[str]  # the optional arguments that it uses
    min_rows: int
    max_rank: int = 0
    max_resample_count: int = MAX_RESAMPLE_COUNT
    is_linear_time: bool = False
    reads_segments: bool = False  # so Dask arrays need not be computed first

    def supports_duplicate_check(self, *row_sets: RowSet) -> bool:
        """The check holds a few numbers per row, which a method that reads segments may not."""
        return not self.reads_segments or (
            row_sets[0].row_count <= MAX_STREAMED_CHECK_ROWS and not has_dask_arrays(*row_sets)
        )


def check_block_size(block_size: BlockSize) -> BlockSize:
    if block_size is None or (isinstance(block_size, str) and block_size == "auto"):
        return block_size
    try:
        return check_count("block_size", block_size)
    except OptionError:
        raise OptionError(
            t'{Option("block_size")} must be a positive integer or "auto", not {block_size!r}',
            option="block_size",
            value=block_size,
        ) from None


def validate_test_options[Implementation](
    methods: Mapping[str, Method[Implementation]],
    method_name: str,
    n_resamples: int,
    alpha: float,
    rng: Rng,
    block_size: BlockSize,
    rank: int | None,
    **other_options: object,
) -> TestOptions:
    """An option that is set, which for `other_options` means not None, must be one in use."""
    method = methods[check_choice("method", method_name, methods)]
    resample_count = check_count("n_resamples", n_resamples, 1, method.max_resample_count)
    block_size = check_block_size(block_size)
    fixed_block_size = None if isinstance(block_size, str) else block_size
    other_options["block_size"] = None if fixed_block_size == 1 else fixed_block_size
    other_options["rank"] = rank
    if resample_count != DEFAULT_RESAMPLE_COUNT:
        other_options["n_resamples"] = resample_count
    for name, value in other_options.items():
        if value is not None and name not in method.options:
            supported = ", ".join(
                repr(other) for other in methods if name in methods[other].options
            )
            raise OptionError(
                t"{Option('method', method_name)} does not use {Option(name)}; omit it, or "
                t"choose a method among {supported}",
                option=name,
                value=value,
            )
    if rank is not None:
        rank = check_count("rank", rank, 2, method.max_rank)
    alpha, seed = check_probability("alpha", alpha), resolve_seed(rng)
    return TestOptions(resample_count, alpha, seed, rank, fixed_block_size, block_size == "auto")
