"""The witness function: the difference of two mean embeddings."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._backends.blocks import build_two_sample_blocks
from .._backends.operator import KERNEL
from .._data.identifiers import WEIGHT_TYPES, WeightType
from .._data.options import check_choice, check_count
from .._data.samples import warn_dropped_rows
from .._data.scaling import Scale
from .._data.study_designs import DesignArguments, PerSample
from .._gram.construction import build_gram_operator
from .._kernels.specification import KernelLike, accepts_categories
from .._types import Data, FloatArray, IndexArray, NanPolicy
from ..exceptions import DataError
from .embedding import FittedSamples
lazy from .._plots.witness import plot_witness
lazy from .weighted import compute_weighted_scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TopRows(NamedTuple):
    """Row indices in each sample, the most typical of the difference first."""

    x: IndexArray
    y: IndexArray


class Witness:
    """The function t -> mean k(x[i], t) - mean k(y[j], t), as returned by `witness`.

    It is positive where x has more probability mass than y.

    Attributes
    ----------
    kernel : Kernel
        The kernel with its bandwidth set. It holds the column scales, if there are any.
    scaled : bool
        Whether the columns are standardized.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.witness([0, 1, 2], [5, 6], kernel=mk.Gaussian(1))
    Witness(3 and 2 rows, kernel=Gaussian(bandwidth=1.0))
    """

    def __init__(self, fitted: FittedSamples) -> None:
        self._fitted = fitted
        self.kernel, self.scaled = fitted.kernel, fitted.rows.is_scaled

    def __repr__(self) -> str:
        m, n = self._fitted.sizes
        return f"Witness({m:,} and {n:,} rows, kernel={self.kernel!r})"

    def __call__(self, points: Data) -> FloatArray:
        """Evaluate the witness function.

        Parameters
        ----------
        points : array_like or data frame
            Rows with the samples' columns.

        Returns
        -------
        numpy.ndarray
            One value for each row of `points`.

        Raises
        ------
        DataError
            If `points` has other columns, or missing or infinite values.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.witness([0, 1, 2], [5, 6], kernel=mk.Gaussian(1))([1, 5]).round(2)
        array([ 0.74, -0.8 ])
        """
        x_means, y_means = self._fitted.evaluate_embeddings(points)
        difference: FloatArray = x_means - y_means
        return difference

    def top_rows(self, count: int = 5) -> TopRows:
        """Find the rows of x where the witness is highest, and those of y where it is lowest.

        A row's kernel with itself is excluded, so an isolated outlier does not rank high.

        Parameters
        ----------
        count : int, default 5
            The number of rows from each sample.

        Returns
        -------
        TopRows
            A named tuple of index arrays `x` and `y`, the most extreme row first. Indices count
            the rows that `nan_policy` dropped, and those of weight 0.

        Raises
        ------
        OptionError
            If `count` is not a positive integer.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.witness([0, 1, 2], [1, 5, 6, 7], kernel=mk.Gaussian(1)).top_rows(1).y
        array([2])
        """
        count = check_count("count", count)
        top_indices, original_indices = [], self._fitted.original_indices
        sample_scores = np.split(self._row_scores, self._fitted.sizes[:1])
        for name, scores in zip("xy", sample_scores, strict=True):
            indices = np.argsort(-scores, kind="stable")[:count]
            is_complete = name not in original_indices
            top_indices.append(indices if is_complete else original_indices[name][indices])
        return TopRows(*top_indices)

    @functools.cached_property
    def _row_scores(self) -> FloatArray:
        """Each row's mean kernel to the rest of its sample, minus that to the other sample."""
        fitted, (m, n) = self._fitted, self._fitted.sizes
        blocks = build_two_sample_blocks(m, n, cross_output=1)
        with fitted.create_backend() as backend:
            gram = build_gram_operator(backend, fitted.rows, fitted.row_kernel, allow_shift=False)
            if fitted.design is not None:
                return compute_weighted_scores(backend, gram, fitted.design)
            within, across = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0]
        within_counts = np.repeat([max(m - 1, 1), max(n - 1, 1)], [m, n])
        scores: FloatArray = within / within_counts - across / np.repeat([n, m], [m, n])
        return scores

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the witness function over both samples.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, the axes of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the plot.

        Raises
        ------
        DataError
            Unless the samples have one or two columns, all numeric.
        ImportError
            If Matplotlib is not installed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> axes = mk.witness([0, 1, 2], [5, 6]).plot()
        """
        rows = self._fitted.rows
        if (
            rows.column_count > 2
            or rows.categorical_column_count
            or accepts_categories(self._fitted.row_kernel)
        ):
            raise DataError(
                "only one or two numeric columns can be plotted; use top_rows() for other data"
            )
        x, y = rows.arrays if rows.scaler is None else map(rows.scaler.restore_values, rows.arrays)
        return plot_witness(self._evaluate_numeric_points, x, y, rows.schema, ax)

    def _evaluate_numeric_points(self, points: FloatArray) -> FloatArray:
        """Takes dates and durations as days, which `__call__` does not."""
        rows = self._fitted.rows
        if rows.scaler is not None:
            points = rows.scaler.scale_values(points, uses_float32=False)
        max_abs_value = max(rows.max_abs_value, float(np.abs(points).max()))
        rows = rows._replace(arrays=(*rows.arrays, points), max_abs_value=max_abs_value)
        x_means, y_means = self._fitted.average_kernel(rows)
        difference: FloatArray = x_means - y_means
        return difference


def witness(
    x: Data,
    y: Data,
    *,
    kernel: KernelLike = "gaussian",
    weights: PerSample | None = None,
    weight_type: WeightType = "importance",
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Witness:
    """Build the function that best separates two samples: the difference of their embeddings.

    Its mean over `x` minus its mean over `y` is the biased MMD².

    Parameters
    ----------
    x, y : array_like or data frame
        Samples with the same columns. They are referenced, not copied.
    kernel : Kernel, str or callable, default "gaussian"
        As in `mmd2`.
    weights : tuple of two array_like, optional
        A non-negative weight for each row of `x` and of `y`. Either may be None.
    weight_type : {"importance", "frequency"}, default "importance"
        As in `mmd2`.
    scale : bool or "auto", default "auto"
        Whether to standardize each column over the pooled rows. With an unset bandwidth, "auto"
        does so for data frames. Later points get the same scales.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops the samples' rows with missing values, with a `DroppedRowsWarning`.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    Witness
        A callable that also finds the most typical rows and plots itself.

    Raises
    ------
    DataError
        If a sample is empty or has missing or infinite values, or the columns differ.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import mmdkit as mk
    >>> function = mk.witness([0, 1, 2, 3], [0, 1, 2, 8, 9], kernel=mk.Gaussian(1))
    >>> bool(function([8.5])[0] < 0), sorted(function.top_rows(2).y.tolist())
    (True, [3, 4])
    """
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    samples, arguments = {"x": x, "y": y}, DesignArguments(weights=weights, weight_type=weight_type)
    fitted = FittedSamples(
        samples, kernel, scale, nan_policy, n_threads, progress, arguments.validate()
    )
    warn_dropped_rows(sum(fitted.dropped_counts))
    return Witness(fitted)
