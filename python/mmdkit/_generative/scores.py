"""KID and CMMD: MMD² between embeddings under two conventional kernels, with a standard error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.dispatch import create_backend
from .._data.options import check_choice, check_count, check_flag, resolve_seed
from .._data.rows import RowSet
from .._data.samples import validate_samples
from .._data.scaling import Scale
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator, check_square_range, subsample_rows
from .._kernels.base import Kernel
from .._kernels.families import Gaussian
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._results import NEGATIVE_ESTIMATE_NOTE
from .._two_sample.dependent_errors import (
    IndependenceOption,
    check_independence_option,
)
from .._types import Data, FloatArray, NanPolicy, QuadraticEstimator, Rng
from ..exceptions import DataError, OptionError
from .estimators import estimate_on_all_rows, estimate_on_subsets, widen_standard_error
from .samples import describe_shared_rows, join_batches

MIN_ROW_COUNT = 2
DEFAULT_SUBSET_COUNT, MAX_SUBSET_COUNT = 100, 100_000
DEFAULT_SUBSET_SIZE = 1000
CMMD_KERNEL, CMMD_FACTOR = Gaussian(10), 1000.0
UNIT_NORM_TOLERANCE = 0.02  # above the rounding error of half precision
UNIT_NORM_NOTE = "Published values are for rows of unit length; these are not. See normalize=True."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score:
    """A distance between real and generated samples, from `kid` or `cmmd`. Lower is better.

    Attributes
    ----------
    name : str
        "KID" or "CMMD".
    estimate : float
        The score. An unbiased estimate can be negative.
    standard_error : float or None
        The estimate's standard deviation over new samples of the same sizes. None if a sample or
        the subsets have fewer than 4 rows.
    kernel : Kernel
        The kernel, with its bandwidths set.
    sizes, dropped : tuple of int
        For each sample, the number of rows used, and the number dropped for missing values.
    subset_estimates : numpy.ndarray or None
        The estimate on each subset, if subsets were requested.
    seed : int or None
        The value of `rng` that reproduces the subsets.
    scaled : bool
        Whether the columns were standardized. The kernel's bandwidth is then in those units.
    note : str or None
        A diagnostic message about the input, such as rows that both samples contain.

    Examples
    --------
    >>> import mmdkit as mk
    >>> score = mk.kid([0, 1, 3, 7], [2, 4, 5, 11])
    >>> score.name, score.sizes
    ('KID', (4, 4))
    """

    name: str
    estimate: float
    standard_error: float | None
    kernel: Kernel
    sizes: tuple[int, ...]
    dropped: tuple[int, ...]
    subset_estimates: FloatArray | None = None
    seed: int | None = None
    scaled: bool = False
    note: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Converts the score to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes, with the count "subsets" in place of `subset_estimates`.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.kid([0, 1, 3, 7], [2, 4, 5, 11], subsets=3).to_dict()["subsets"]
        3
        """
        return {
            "name": self.name,
            "estimate": self.estimate,
            "standard_error": self.standard_error,
            "kernel": repr(self.kernel),
            "sizes": list(self.sizes),
            "dropped": list(self.dropped),
            "subsets": 0 if self.subset_estimates is None else len(self.subset_estimates),
            "seed": self.seed,
            "scaled": self.scaled,
            "note": self.note,
        }

    def __repr__(self) -> str:
        error = "no standard error"
        if self.standard_error is not None:
            error = f"standard error {self.standard_error:.2g}"
        lines = [
            f"{self.name} = {self.estimate:.4g}, {error}, on {self.sizes[0]:,} and "
            f"{self.sizes[1]:,} rows{' of standardized columns' * self.scaled}"
        ]
        if self.subset_estimates is not None:
            lines.append(f"the mean of {len(self.subset_estimates):,} subsets, seed {self.seed}")
        if any(self.dropped):
            lines.append(f"dropped for missing values: {' and '.join(map(str, self.dropped))} rows")
        if self.estimate < 0:
            lines.append(NEGATIVE_ESTIMATE_NOTE)
        return "\n  ".join([*lines, self.note] if self.note else lines)


def kid(
    real: Data,
    fake: Data,
    *,
    kernel: KernelLike = "polynomial",
    scale: Scale = "auto",
    subsets: int | None = None,
    subset_size: int | None = None,
    rng: Rng = None,
    block_size: IndependenceOption = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Score:
    """Computes the Kernel Inception Distance: the unbiased MMD² under (a · b / d + 1)³.

    By default it uses all rows. Passing `subsets` or `subset_size` selects the conventional mean
    over random subsets, which estimates the same quantity with more variance, in a time that is
    independent of the sample sizes.

    Parameters
    ----------
    real, fake : array-like, list of batches or data frame
        Embeddings with d columns, and at least 2 rows each.
    kernel : Kernel, str or callable, default "polynomial"
        Replaces the conventional kernel.
    scale : bool or "auto", default "auto"
        Whether to standardize each column over the pooled rows. With an unset bandwidth, "auto"
        does so for data frames. The polynomial kernel has no bandwidth.
    subsets : int, optional
        The number of subsets; 100 if only `subset_size` is given.
    subset_size : int, optional
        The rows per subset from each sample; if only `subsets` is given, 1,000 or the size of the
        smaller sample, whichever is less.
    rng : int or numpy.random.Generator, optional
        The source of the random subsets. It requires `subsets` or `subset_size`.
    block_size : {"auto", 1}, default "auto"
        "auto" raises the standard error for correlation between consecutive rows, and for
        duplicated rows. 1 or None declares the rows independent. The estimate is the same.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether a missing value is an error, or its row is dropped.
    n_threads : int, optional
        By default, the number of available cores. It does not affect the result.
    progress : bool, optional
        Whether to show a progress bar. By default, only for long interactive calls.

    Returns
    -------
    Score
        The estimate and its standard error.

    Raises
    ------
    DataError
        If a sample is not finite or too small, or the samples have different columns.
    KernelError
        If the kernel does not support the data.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import mmdkit as mk
    >>> round(mk.kid([0, 1, 3, 7], [2, 4, 5, 11]).estimate, 5)
    -24383.83333
    """
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
    checks_independence = check_independence_option(block_size)
    use_subsets = subsets is not None or subset_size is not None
    if rng is not None and not use_subsets:
        raise OptionError(
            "rng is used only to sample subsets; omit it, or pass subsets or subset_size",
            option="rng",
            value=rng,
        )
    subset_count = check_count(
        "subsets", DEFAULT_SUBSET_COUNT if subsets is None else subsets, 1, MAX_SUBSET_COUNT
    )
    backend = create_backend(n_threads, progress, inputs=(real, fake))
    rows, dropped_counts = validate_samples(
        join_batches(real=backend.wrap_input(real), fake=backend.wrap_input(fake)),
        allow_categories=accepts_categories(kernel),
        min_rows=MIN_ROW_COUNT,
        nan_policy=nan_policy,
        scaling=scaling,
    )
    m, n = map(len, rows.arrays)
    if subset_size is None:
        subset_size = min(DEFAULT_SUBSET_SIZE, m, n)
    subset_size = check_count("subset_size", subset_size, MIN_ROW_COUNT, min(m, n))
    seed, subset_estimates = resolve_seed(rng) if use_subsets else None, None
    with backend:
        kernel = resolve_bandwidths(backend, kernel, rows)
        gram = build_gram_operator(backend, rows, kernel, power=2)
        if seed is None:
            backend.progress.faster_option = f"subsets={DEFAULT_SUBSET_COUNT}"
            estimate, variance = estimate_on_all_rows(backend, gram, m, "unbiased")
        else:
            subset_estimates, variance = estimate_on_subsets(
                backend, gram, m, subset_count, subset_size, seed
            )
            estimate = float(subset_estimates.mean())
        notes = [describe_shared_rows(backend, rows)]
        error = None if variance is None else math.sqrt(variance)
        if error is not None and checks_independence:
            # With subsets, a second pass visits about as many pairs as they did.
            max_rows = None
            if seed is not None:
                max_rows = max(math.isqrt(subset_count) * subset_size, DEFAULT_SUBSET_SIZE)
            error, note = widen_standard_error(backend, rows, kernel, estimate, error, max_rows)
            notes.append(note)
    return Score(
        name="KID",
        estimate=estimate,
        standard_error=error,
        kernel=kernel,
        sizes=(m, n),
        dropped=tuple(dropped_counts),
        subset_estimates=subset_estimates,
        seed=seed,
        scaled=rows.is_scaled,
        note=" ".join(filter(None, notes)) or None,
    )


def cmmd(
    real: Data,
    fake: Data,
    *,
    estimator: QuadraticEstimator = "unbiased",
    normalize: bool = False,
    block_size: IndependenceOption = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Score:
    """Computes CMMD: 1000 × MMD² under a Gaussian kernel of bandwidth 10.

    Parameters
    ----------
    real, fake : array-like, list of batches or data frame
        Embeddings, with at least 2 rows each. Published values assume rows of unit length.
    estimator : {"unbiased", "biased"}, default "unbiased"
        "biased" is the conventional estimate. Its positive bias is of order 1 / the sample size,
        and is not included in the standard error.
    normalize : bool, default False
        Whether to scale each row to unit length first.
    block_size : {"auto", 1}, default "auto"
        "auto" raises the standard error for correlation between consecutive rows, and for
        duplicated rows. 1 or None declares the rows independent. The estimate is the same.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether a missing value is an error, or its row is dropped.
    n_threads : int, optional
        By default, the number of available cores. It does not affect the result.
    progress : bool, optional
        Whether to show a progress bar. By default, only for long interactive calls.

    Returns
    -------
    Score
        The estimate and its standard error, with a note if the rows are not of unit length.

    Raises
    ------
    DataError
        If a sample is not finite or too small, or the samples have different columns; or if
        `normalize` is true and there is a zero row or a categorical column.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import mmdkit as mk
    >>> round(mk.cmmd([0, 1, 3, 7], [2, 4, 5, 11], estimator="biased").estimate, 6)
    54.716817
    """
    check_choice("estimator", estimator, ("unbiased", "biased"))
    checks_independence = check_independence_option(block_size)
    backend = create_backend(n_threads, progress, inputs=(real, fake))
    rows, dropped_counts = validate_samples(
        join_batches(real=backend.wrap_input(real), fake=backend.wrap_input(fake)),
        min_rows=MIN_ROW_COUNT,
        nan_policy=nan_policy,
    )
    if check_flag("normalize", normalize):
        rows = _normalize_rows(rows)
    m, n = map(len, rows.arrays)
    with backend:
        gram = build_gram_operator(backend, rows, CMMD_KERNEL, power=2)
        estimate, variance = estimate_on_all_rows(backend, gram, m, estimator)
        norms = np.linalg.norm(subsample_rows(backend, rows), axis=1)
        notes = [describe_shared_rows(backend, rows)]
        error = None if variance is None else math.sqrt(variance)
        if error is not None and checks_independence:
            error, note = widen_standard_error(backend, rows, CMMD_KERNEL, estimate, error)
            notes.append(note)
    if np.abs(norms - 1).max() > UNIT_NORM_TOLERANCE:
        notes.append(UNIT_NORM_NOTE)
    return Score(
        name="CMMD",
        estimate=CMMD_FACTOR * estimate,
        standard_error=None if error is None else CMMD_FACTOR * error,
        kernel=CMMD_KERNEL,
        sizes=(m, n),
        dropped=tuple(dropped_counts),
        note=" ".join(filter(None, notes)) or None,
    )


def _normalize_rows(rows: RowSet) -> RowSet:
    if rows.categorical_column_count:
        raise DataError("normalize=True requires numeric columns, and the data has categories")
    check_square_range(rows)
    arrays = []
    for name, array in zip(("real", "fake"), rows.arrays, strict=True):
        norms = np.sqrt(np.einsum("ij,ij->i", array, array, dtype=np.float64))
        if not norms.all():
            row = int(norms.argmin())
            raise DataError(
                f"row {row} of {name} has length 0 and cannot be normalized; drop it",
                argument=name,
                row=row,
            )
        output = np.empty(array.shape, np.float32 if array.dtype.char in "ef" else np.float64)
        arrays.append(np.divide(array, norms[:, None], out=output))
    return rows._replace(arrays=tuple(arrays), max_abs_value=1.0)
