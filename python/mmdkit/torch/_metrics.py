"""KID and CMMD as torchmetrics metrics, which collect features batch by batch."""

import abc
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from .._data.options import check_flag, resolve_seed
from .._data.samples import check_row_count
from .._generative.scores import MIN_ROW_COUNT, Score, cmmd, kid
from .._kernels.specification import KernelLike
from .._types import QuadraticEstimator, Rng
from ..exceptions import ColumnMismatchError, DataError
from ._evaluation import select_output_dtype


class _ScoreMetric(Metric):
    is_differentiable = False
    higher_is_better = False
    full_state_update = False

    real_features: list[Tensor]
    fake_features: list[Tensor]

    def __init__(self, reset_real_features: bool, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.reset_real_features = check_flag("reset_real_features", reset_real_features)
        for name in ("real_features", "fake_features"):
            self.add_state(name, [], dist_reduce_fx="cat")
        # A `MetricCollection` shares equal states, which only metrics that reset alike may do.
        self.add_state("reset_mode", torch.tensor(int(self.reset_real_features)), "max")

    @abc.abstractmethod
    def _score_features(self, real: Tensor, fake: Tensor) -> Score: ...

    def update(self, features: Tensor, real: bool) -> None:
        """Stores a copy of a batch, on its device.

        Parameters
        ----------
        features : torch.Tensor
            Embeddings along the first of at least two axes. The other axes are flattened.
        real : bool
            Whether they are of real or of generated data.

        Returns
        -------
        None

        Raises
        ------
        DataError
            If `features` has fewer than two axes, or other columns than the earlier batches.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> mmdkit.torch.KID().update(torch.ones(8, 3), real=True)
        """
        batches = self.real_features if check_flag("real", real) else self.fake_features
        rows = torch.as_tensor(features).detach()
        if rows.ndim < 2:
            raise DataError(
                f"features has shape {tuple(rows.shape)}, which could be one row or one column; "
                "pass features[None] or features[:, None]",
                argument="features",
            )
        rows = rows.flatten(1)
        for earlier in (*self.real_features[:1], *self.fake_features[:1]):
            if earlier.shape[1] != rows.shape[1]:
                raise ColumnMismatchError(
                    f"features has {rows.shape[1]} columns, but earlier batches have "
                    f"{earlier.shape[1]}",
                    argument="features",
                )
        batches.append(rows.clone())  # the caller may reuse its memory

    def forward(self, features: Tensor, real: bool) -> None:
        """Calls `update`. A batch holds only one of the two samples, so it has no score.

        Parameters
        ----------
        features, real
            As in `update`.

        Returns
        -------
        None

        Raises
        ------
        DataError
            As in `update`.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> mmdkit.torch.CMMD()(torch.ones(8, 3), real=False)
        """
        self.update(features, real)

    def compute(self) -> Tensor:
        """Computes the score of all the batches, from every process of a distributed job.

        Returns
        -------
        torch.Tensor
            The scalar estimate, on the device of the features.

        Raises
        ------
        DataError
            If either sample has fewer than 2 rows, or a value that is not finite.
        OptionError
            If an option is invalid.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> metric = mmdkit.torch.KID()
        >>> metric.update(torch.tensor([[0.0], [1]]), real=True)
        >>> metric.update(torch.tensor([[1.0], [2]]), real=False)
        >>> metric.compute()
        tensor(9.5000)
        """
        real, fake = self._join_features()
        estimate = self._score_features(real, fake).estimate
        return torch.tensor(estimate, dtype=select_output_dtype(real, fake), device=real.device)

    def compute_score(self) -> Score:
        """Computes the same estimate together with its standard error and notes.

        Returns
        -------
        Score
            The result of `mmdkit.kid` or `mmdkit.cmmd`.

        Raises
        ------
        DataError, OptionError
            As in `compute`.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> metric = mmdkit.torch.KID()
        >>> metric.update(torch.randn(50, 4), real=True)
        >>> metric.update(torch.randn(40, 4), real=False)
        >>> metric.compute_score().sizes
        (50, 40)
        """
        with self.sync_context(self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._score_features(*self._join_features())

    def reset(self) -> None:
        """Discards the batches, except the real ones if `reset_real_features` is false.

        Returns
        -------
        None

        Examples
        --------
        >>> import mmdkit.torch
        >>> mmdkit.torch.KID().reset()
        """
        kept_batches = [] if self.reset_real_features else list(self.real_features)
        super().reset()
        self.real_features = kept_batches

    def _join_features(self) -> tuple[Tensor, Tensor]:
        """After a synchronization, each state is one tensor instead of a list."""
        for name, state in (("real", self.real_features), ("fake", self.fake_features)):
            if not len(state):
                check_row_count(0, name, MIN_ROW_COUNT)
        return dim_zero_cat(self.real_features), dim_zero_cat(self.fake_features)


class KID(_ScoreMetric):
    """`mmdkit.kid` as a `torchmetrics.Metric`. It takes features, not images.

    Parameters
    ----------
    kernel, subsets, subset_size, rng
        As in `mmdkit.kid`. By default, the score uses all rows. Subsets come from one seed, so the
        same features give the same score.
    reset_real_features : bool, default True
        Whether `reset` discards the real features too.
    **metric_options
        The options of `torchmetrics.Metric`.

    Raises
    ------
    OptionError
        If `reset_real_features` is not a bool. `compute` validates the other options.

    Examples
    --------
    >>> import torch, mmdkit.torch
    >>> metric = mmdkit.torch.KID()
    >>> for _ in range(3):
    ...     metric.update(torch.randn(100, 8), real=True)
    ...     metric.update(torch.randn(100, 8) + 1, real=False)
    >>> bool(metric.compute() > 1)
    True
    """

    def __init__(
        self,
        *,
        kernel: KernelLike = "polynomial",
        subsets: int | None = None,
        subset_size: int | None = None,
        rng: Rng = None,
        reset_real_features: bool = True,
        **metric_options: Any,
    ) -> None:
        super().__init__(reset_real_features, **metric_options)
        self.kernel, self.subsets, self.subset_size = kernel, subsets, subset_size
        self.rng = rng if subsets is None and subset_size is None else resolve_seed(rng)

    def _score_features(self, real: Tensor, fake: Tensor) -> Score:
        return kid(
            real,
            fake,
            kernel=self.kernel,
            subsets=self.subsets,
            subset_size=self.subset_size,
            rng=self.rng,
        )


class CMMD(_ScoreMetric):
    """`mmdkit.cmmd` as a `torchmetrics.Metric`. It takes embeddings, not images.

    Parameters
    ----------
    estimator, normalize
        As in `mmdkit.cmmd`.
    reset_real_features : bool, default True
        Whether `reset` discards the real features too.
    **metric_options
        The options of `torchmetrics.Metric`.

    Raises
    ------
    OptionError
        If `reset_real_features` is not a bool. `compute` validates the other options.

    Examples
    --------
    >>> import torch, mmdkit.torch
    >>> metric = mmdkit.torch.CMMD(normalize=True)
    >>> metric.update(torch.randn(100, 8), real=True)
    >>> metric.update(torch.randn(100, 8) + 1, real=False)
    >>> bool(metric.compute() > 1)
    True
    """

    def __init__(
        self,
        *,
        estimator: QuadraticEstimator = "unbiased",
        normalize: bool = False,
        reset_real_features: bool = True,
        **metric_options: Any,
    ) -> None:
        super().__init__(reset_real_features, **metric_options)
        self.estimator, self.normalize = estimator, normalize

    def _score_features(self, real: Tensor, fake: Tensor) -> Score:
        return cmmd(real, fake, estimator=self.estimator, normalize=self.normalize)
