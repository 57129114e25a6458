"""Mean embeddings of samples."""

import itertools
import math

import numpy as np

from .._backends.blocks import Block
from .._backends.dispatch import create_backend
from .._backends.operator import KERNEL
from .._backends.protocol import Backend
from .._data.row_sets import RowSetOptions
from .._data.rows import RowSet
from .._data.samples import select_complete_rows, validate_samples, warn_dropped_rows
from .._data.scaling import Scale, ScalingPolicy
from .._data.study_designs import DesignArguments, StudyDesign, validate_designed_samples
from .._gram.bandwidth import resolve_bandwidths, select_median_rows
from .._gram.construction import build_gram_operator
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._kernels.standardized import attach_scaler
from .._types import BoolArray, Data, FloatArray, IndexArray, NanPolicy
from ..exceptions import KernelError, OptionError
from .api import mmd2
lazy from .weighted import compute_weighted_means


class FittedSamples:
    """Samples, and a kernel whose bandwidth and column scales were fitted to them."""

    def __init__(
        self,
        samples: dict[str, Data],
        kernel: KernelLike,
        scale: Scale,
        nan_policy: NanPolicy,
        n_threads: int | None,
        progress: bool | None,
        arguments: DesignArguments | None = None,
    ) -> None:
        """`arguments` may hold weights for two samples."""
        kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
        allow_categories = accepts_categories(kernel)
        self.design: StudyDesign | None = None
        keep_masks: dict[str, BoolArray | None]  # of the samples that lost rows
        if arguments is None or arguments.weights is None:
            self.rows, self.dropped_counts = validate_samples(
                samples, allow_categories=allow_categories, nan_policy=nan_policy, scaling=scaling
            )
            keep_masks = dict.fromkeys(itertools.compress(samples, self.dropped_counts))
        else:
            options = RowSetOptions(allow_categories, scaling)
            pooled, self.design, masks, _ = validate_designed_samples(
                samples["x"], samples["y"], arguments, options, 1, nan_policy
            )
            self.rows, self.dropped_counts = pooled.rows, list(pooled.dropped_counts)
            keep_masks = {
                name: mask for name, mask in zip(samples, masks, strict=True) if not mask.all()
            }
        self.n_threads, self.progress = n_threads, progress
        with self.create_backend() as backend:
            median_rows = self.rows
            if self.design is not None:
                median_rows = select_median_rows(backend, self.rows, self.design.counts)
            self.row_kernel = resolve_bandwidths(backend, kernel, median_rows)
        self.kernel = attach_scaler(self.row_kernel, self.rows)  # acts on raw data
        self.sizes = [len(array) for array in self.rows.arrays]
        self.samples = dict(samples)
        self.original_indices: dict[str, IndexArray] = {}  # of the samples that lost rows
        for name, keep_mask in keep_masks.items():
            complete_rows = select_complete_rows(samples[name], name, allow_categories, keep_mask)
            self.samples[name], self.original_indices[name] = complete_rows

    def create_backend(self) -> Backend:
        return create_backend(self.n_threads, self.progress)

    def evaluate_embeddings(self, points: Data) -> FloatArray:
        """Returns the [sample, point] means of k(point, row) over each sample's rows."""
        # The samples are validated again, because the points may have new categories.
        rows, _ = validate_samples(
            {**self.samples, "points": points},
            allow_categories=accepts_categories(self.row_kernel),
            scaling=self.rows.scaler or ScalingPolicy.NEVER,
        )
        return self.average_kernel(rows)

    def average_kernel(self, rows: RowSet) -> FloatArray:
        """As `evaluate_embeddings`, given the validated samples followed by the points."""
        point_count = len(rows.arrays[-1])
        rows = rows._replace(arrays=(rows.arrays[-1], *rows.arrays[:-1]))
        edges = np.cumsum([point_count, *self.sizes]).tolist()
        blocks = [
            Block(0, point_count, start, stop, row_output=index, column_output=None)
            for index, (start, stop) in enumerate(itertools.pairwise(edges))
        ]
        with self.create_backend() as backend:
            gram = build_gram_operator(backend, rows, self.row_kernel, allow_shift=False)
            if self.design is not None:
                block = Block(0, point_count, point_count, gram.row_count, column_output=None)
                return compute_weighted_means(backend, gram, [block], self.design)[:, :point_count]
            row_sums = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0]
        means: FloatArray = row_sums[:, :point_count] / np.array(self.sizes)[:, None]
        return means


class MeanEmbedding:
    """The function t -> mean of k(x[i], t): a sample as a point in the kernel's Hilbert space.

    Parameters
    ----------
    x : array_like or data frame
        The sample. It is referenced, not copied.
    kernel : Kernel, str or callable, default "gaussian"
        An unset bandwidth is the median distance in `x` alone. To compare two embeddings, build
        the second with the first's `kernel`.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data
        frames. Later points get the same scales.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops the rows of `x` with missing values, with a `DroppedRowsWarning`.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Attributes
    ----------
    kernel : Kernel
        The kernel with its bandwidth set. It holds the column scales, if there are any.
    scaled : bool
        Whether the columns are standardized.

    Raises
    ------
    DataError
        If `x` is empty, or has missing or infinite values.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import mmdkit as mk
    >>> first = mk.MeanEmbedding([0.0], kernel=mk.Gaussian(1))
    >>> second = mk.MeanEmbedding([1.0], kernel=first.kernel)
    >>> round(float(first([1.0])[0]), 4), round(first.distance(second) ** 2, 4)
    (0.6065, 0.7869)
    """

    def __init__(
        self,
        x: Data,
        *,
        kernel: KernelLike = "gaussian",
        scale: Scale = "auto",
        nan_policy: NanPolicy = "raise",
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._fitted = FittedSamples({"x": x}, kernel, scale, nan_policy, n_threads, progress)
        warn_dropped_rows(sum(self._fitted.dropped_counts))
        self.kernel, self.scaled = self._fitted.kernel, self._fitted.rows.is_scaled

    def __repr__(self) -> str:
        return f"MeanEmbedding({self._fitted.sizes[0]:,} rows, kernel={self.kernel!r})"

    def __call__(self, points: Data) -> FloatArray:
        """Evaluate the embedding.

        Parameters
        ----------
        points : array_like or data frame
            Rows with the sample's columns.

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
        >>> mk.MeanEmbedding([1.0, 3.0], kernel="linear")([1.0, 2.0])
        array([2., 4.])
        """
        means: FloatArray = self._fitted.evaluate_embeddings(points)[0]
        return means

    def inner(self, other: MeanEmbedding) -> float:
        """Compute the inner product with another embedding.

        Parameters
        ----------
        other : MeanEmbedding
            An embedding with the same kernel and columns.

        Returns
        -------
        float
            The mean of the kernel over all pairs of one row from each sample.

        Raises
        ------
        KernelError
            If the kernels differ.
        DataError
            If the columns differ.

        Examples
        --------
        >>> import mmdkit as mk
        >>> first = mk.MeanEmbedding([1.0, 3.0], kernel="linear")
        >>> first.inner(mk.MeanEmbedding([5.0], kernel="linear"))
        10.0
        """
        return float(self(self._get_comparable_sample(other)).mean())

    def distance(self, other: MeanEmbedding) -> float:
        """Compute the distance to another embedding.

        Parameters
        ----------
        other : MeanEmbedding
            An embedding with the same kernel and columns.

        Returns
        -------
        float
            The square root of the biased MMD².

        Raises
        ------
        KernelError
            If the kernels differ.
        DataError
            If the columns differ.

        Examples
        --------
        >>> import mmdkit as mk
        >>> first = mk.MeanEmbedding([1.0, 3.0], kernel="linear")
        >>> first.distance(mk.MeanEmbedding([5.0], kernel="linear"))
        3.0
        """
        squared_distance = mmd2(
            self._fitted.samples["x"],
            self._get_comparable_sample(other),
            kernel=self.kernel,
            estimator="biased",
            scale=self.scaled,
            n_threads=self._fitted.n_threads,
            progress=self._fitted.progress,
        )
        return math.sqrt(max(squared_distance, 0.0))

    def _get_comparable_sample(self, other: MeanEmbedding) -> Data:
        if not isinstance(other, MeanEmbedding):
            raise OptionError(
                f"other must be a MeanEmbedding, got {type(other).__name__}",
                option="other",
                value=other,
            )
        if other.kernel != self.kernel:
            raise KernelError(
                f"the embeddings have different kernels or column scales, {self.kernel!r} and "
                f"{other.kernel!r}; build the second with kernel=first.kernel"
            )
        return other._fitted.samples["x"]
