"""The losses as modules, which can learn their bandwidths.

A pickled model records this module's name, so the classes must stay in it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.options import check_flag
from .._kernels.base import Kernel
from .._kernels.specification import KernelName, compile_kernel, fill_bandwidths
from .._kernels.terms import RADIAL_PROFILES
from .._types import MMDEstimator, QuadraticEstimator
from ..exceptions import OptionError
from ._autograd import compute_loss
from ._evaluation import select_output_dtype
from ._functions import resolve_builtin_kernel
from ._inputs import attach_weights, convert_inputs, scale_bandwidths
from ._problem import LossOptions


class _LossModule(torch.nn.Module):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        # Python values compile as constants.
        self.options = {
            name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in options.items()
        }

    def _register_factors(self, learn_bandwidth: bool, **kernels: Kernel) -> None:
        """Adds a parameter, named as its keyword, for each kernel that has a bandwidth."""
        if not check_flag("learn_bandwidth", learn_bandwidth):
            return
        if not (names := [name for name, kernel in kernels.items() if _has_bandwidth(kernel)]):
            raise OptionError(
                "learn_bandwidth=True requires a kernel with a bandwidth, not "
                f"{' and '.join(map(repr, kernels.values()))}",
                option="learn_bandwidth",
                value=True,
            )
        for name in names:
            self.register_parameter(name, torch.nn.Parameter(torch.zeros(())))

    def _compute_factor(self, name: str) -> Tensor | None:
        log_factor: Tensor | None = getattr(self, name, None)
        return None if log_factor is None else log_factor.to(select_output_dtype(log_factor)).exp()

    def extra_repr(self) -> str:
        options = self.options | {"learn_bandwidth": bool(self._parameters) or None}
        return ", ".join(
            f"{name}={value!r}" for name, value in options.items() if value is not None
        )


class MMDLoss(_LossModule):
    """`mmdkit.torch.mmd2` as a module.

    Parameters
    ----------
    kernel, estimator, median_multiples, n_threads, progress
        As in `mmdkit.torch.mmd2`.
    learn_bandwidth : bool, default False
        Whether to multiply every bandwidth, fixed or median, by exp(`log_bandwidth_factor`). That
        parameter starts at 0. Train it to maximize the loss: minimizing it blinds the kernel.

    Raises
    ------
    KernelError
        If `kernel` is a callable.
    OptionError
        If `kernel` is an unknown name, or with `learn_bandwidth` has a part without a bandwidth.
        The other options are validated on each call.

    Examples
    --------
    >>> import torch, mmdkit.torch
    >>> loss = mmdkit.torch.MMDLoss(kernel="energy", estimator="biased")
    >>> loss(torch.tensor([0.0, 1, 3, 7]), torch.tensor([2.0, 4, 5, 11]))
    tensor(1.8750)
    """

    def __init__(
        self,
        *,
        kernel: Kernel | KernelName = "gaussian",
        estimator: MMDEstimator = "unbiased",
        median_multiples: Sequence[float] | None = None,
        learn_bandwidth: bool = False,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            kernel=resolve_builtin_kernel(kernel, "kernel"),
            estimator=estimator,
            median_multiples=median_multiples,
            n_threads=n_threads,
            progress=progress,
        )
        self._register_factors(learn_bandwidth, log_bandwidth_factor=self.options["kernel"])

    def forward(
        self, x: Tensor, y: Tensor, weights: tuple[Tensor | None, Tensor | None] | None = None
    ) -> Tensor:
        """Computes the loss. Call the module itself, so that its hooks run.

        Parameters
        ----------
        x, y : torch.Tensor
            The samples, with observations along the first axis.
        weights : tuple of two torch.Tensor, optional
            As in `mmdkit.torch.mmd2`.

        Returns
        -------
        torch.Tensor
            The scalar estimate of MMD².

        Raises
        ------
        DataError, OptionError
            As in `mmdkit.torch.mmd2`.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> mmdkit.torch.MMDLoss(kernel="linear")(torch.zeros(2), torch.ones(2))
        tensor(1.)
        """
        options = {**self.options}
        loss_options = LossOptions(options.pop("kernel"), None, normalize=False, **options)
        inputs = attach_weights(convert_inputs(x, y), weights, loss_options.estimator)
        if (factor := self._compute_factor("log_bandwidth_factor")) is not None:
            inputs = scale_bandwidths(inputs, factor, factor)
        return compute_loss(inputs, loss_options)


class HSICLoss(_LossModule):
    """`mmdkit.torch.hsic` as a module.

    Parameters
    ----------
    kernel_x, kernel_y, estimator, normalize, n_threads, progress
        As in `mmdkit.torch.hsic`.
    learn_bandwidth : bool, default False
        Whether to multiply the bandwidths by exp(`log_bandwidth_factor_x`) and
        exp(`log_bandwidth_factor_y`). Only a kernel with a bandwidth has its parameter.

    Raises
    ------
    KernelError
        If a kernel is a callable.
    OptionError
        If a kernel is an unknown name, or `learn_bandwidth` finds no bandwidth, or one in only a
        part of a kernel. The other options are validated on each call.

    Examples
    --------
    >>> import torch, mmdkit.torch
    >>> loss = mmdkit.torch.HSICLoss(kernel_x="energy", kernel_y="energy", normalize=True)
    >>> loss(torch.tensor([0.0, 1, 3, 7, 8, 12]), torch.tensor([2.0, 4, 5, 11, 9, 20]))
    tensor(0.9200)
    """

    def __init__(
        self,
        *,
        kernel_x: Kernel | KernelName = "gaussian",
        kernel_y: Kernel | KernelName = "gaussian",
        estimator: QuadraticEstimator = "unbiased",
        normalize: bool = False,
        learn_bandwidth: bool = False,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            kernel_x=resolve_builtin_kernel(kernel_x, "kernel_x"),
            kernel_y=resolve_builtin_kernel(kernel_y, "kernel_y"),
            estimator=estimator,
            normalize=normalize,
            n_threads=n_threads,
            progress=progress,
        )
        self._register_factors(
            learn_bandwidth,
            log_bandwidth_factor_x=self.options["kernel_x"],
            log_bandwidth_factor_y=self.options["kernel_y"],
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Computes the loss. Call the module itself, so that its hooks run.

        Parameters
        ----------
        x, y : torch.Tensor
            Paired observations along the first axis.

        Returns
        -------
        torch.Tensor
            The scalar estimate of HSIC.

        Raises
        ------
        DataError, OptionError
            As in `mmdkit.torch.hsic`.

        Examples
        --------
        >>> import torch, mmdkit.torch
        >>> x = torch.tensor([0.0, 1, 3, 7, 8, 12])
        >>> mmdkit.torch.HSICLoss(normalize=True)(x, 2 * x)
        tensor(1.)
        """
        inputs = convert_inputs(x, y)
        if self._parameters:
            x_factor = self._compute_factor("log_bandwidth_factor_x")
            inputs = scale_bandwidths(
                inputs, x_factor, self._compute_factor("log_bandwidth_factor_y")
            )
        return compute_loss(inputs, LossOptions(**self.options))


def _has_bandwidth(kernel: Kernel) -> bool:
    """Raises if only a part of the kernel has one: dividing the rows would affect the rest."""
    terms = compile_kernel(fill_bandwidths(kernel, lambda _: 1.0), 1, 1.0).terms
    flags = {factor.profile in RADIAL_PROFILES for term in terms for factor in term.factors}
    if len(flags) > 1:
        raise OptionError(
            f"learn_bandwidth=True requires a bandwidth in every part of {kernel!r}; use a "
            "separate loss for the parts without one",
            option="learn_bandwidth",
            value=True,
        )
    return flags.pop()
