"""The losses as functions."""

from collections.abc import Sequence

from torch import Tensor

from .._kernels.base import Kernel
from .._kernels.callable import CallableKernel
from .._kernels.specification import KernelName, resolve_kernel
from .._types import MMDEstimator, QuadraticEstimator
from ..exceptions import KernelError
from ._autograd import compute_loss
from ._inputs import attach_weights, convert_inputs
from ._problem import LossOptions


def mmd2(
    x: Tensor,
    y: Tensor,
    *,
    kernel: Kernel | KernelName = "gaussian",
    estimator: MMDEstimator = "unbiased",
    median_multiples: Sequence[float] | None = None,
    weights: tuple[Tensor | None, Tensor | None] | None = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Tensor:
    """Computes `mmdkit.mmd2` as a scalar tensor, differentiable with respect to both samples.

    Parameters
    ----------
    x, y : torch.Tensor
        The samples. The first axis indexes observations, and the other axes are flattened.
    kernel : Kernel or str, default "gaussian"
        A built-in kernel, or a combination of them. An unset bandwidth is the median distance,
        which is computed on each call and treated as a constant.
    estimator : {"unbiased", "biased", "linear"}, default "unbiased"
        As in `mmdkit.mmd2`.
    median_multiples : sequence of float, optional
        Sums the kernel over these multiples of the median distance. The bandwidth must be unset.
    weights : tuple of two torch.Tensor, optional
        A non-negative importance weight for each row of `x` and of `y`. Either may be None. Only
        their ratios within a sample matter, and the loss is differentiable in them too.
    n_threads : int, optional
        By default, the smaller of mmdkit's default and `torch.get_num_threads()`.
    progress : bool, optional
        Whether to show a progress bar. By default, only for long interactive calls.

    Returns
    -------
    torch.Tensor
        The estimate: float64 if an input is float64, and otherwise float32.

    Raises
    ------
    DataError
        If the samples are sparse or too small, or have different columns. On the CPU, also if a
        value is not finite or a weight is negative; on a GPU, the loss is then NaN.
    KernelError
        If `kernel` is a callable.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import torch, mmdkit as mk, mmdkit.torch
    >>> x, y = torch.zeros(1, requires_grad=True), torch.ones(1)
    >>> mk.torch.mmd2(x, y, kernel=mk.Gaussian(1), estimator="biased").backward()
    >>> x.grad
    tensor([-1.2131])
    """
    kernel = resolve_builtin_kernel(kernel, "kernel")
    options = LossOptions(kernel, None, estimator, False, n_threads, progress, median_multiples)
    return compute_loss(attach_weights(convert_inputs(x, y), weights, estimator), options)


def hsic(
    x: Tensor,
    y: Tensor,
    *,
    kernel_x: Kernel | KernelName = "gaussian",
    kernel_y: Kernel | KernelName = "gaussian",
    estimator: QuadraticEstimator = "unbiased",
    normalize: bool = False,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Tensor:
    """Computes `mmdkit.hsic` as a scalar tensor, differentiable with respect to both variables.

    Parameters
    ----------
    x, y : torch.Tensor
        Paired observations along the first axis. The other axes are flattened.
    kernel_x, kernel_y : Kernel or str, default "gaussian"
        Built-in kernels, or combinations of them; use "delta" for class labels. An unset bandwidth
        is the median distance, which is computed on each call and treated as a constant.
    estimator : {"unbiased", "biased"}, default "unbiased"
        As in `mmdkit.hsic`.
    normalize : bool, default False
        Whether to divide by √(HSIC(x, x) HSIC(y, y)). If that is 0, as for a constant variable,
        the value and the gradients are 0.
    n_threads : int, optional
        By default, the smaller of mmdkit's default and `torch.get_num_threads()`.
    progress : bool, optional
        Whether to show a progress bar. By default, only for long interactive calls.

    Returns
    -------
    torch.Tensor
        The estimate: float64 if an input is float64, and otherwise float32.

    Raises
    ------
    DataError
        If the variables are sparse or too short, or differ in length. On the CPU, also if a value
        is not finite; on a GPU, the loss is then NaN.
    KernelError
        If a kernel is a callable.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import torch, mmdkit as mk, mmdkit.torch
    >>> x = torch.tensor([0.0, 1, 3, 7, 8, 12], requires_grad=True)
    >>> mk.torch.hsic(x, torch.tensor([0, 0, 0, 1, 1, 1]), kernel_y="delta").backward()
    >>> bool(x.grad[2] < 0 < x.grad[3])  # gradient descent moves the two classes together
    True
    """
    kernel_x = resolve_builtin_kernel(kernel_x, "kernel_x")
    kernel_y = resolve_builtin_kernel(kernel_y, "kernel_y")
    options = LossOptions(kernel_x, kernel_y, estimator, normalize, n_threads, progress)
    return compute_loss(convert_inputs(x, y), options)


def resolve_builtin_kernel(kernel: Kernel | KernelName, name: str) -> Kernel:
    kernel = resolve_kernel(kernel, name)
    if isinstance(kernel, CallableKernel):
        raise KernelError(
            f"{name} is the callable {kernel!r}, which cannot be differentiated; use built-in "
            "kernels and their sums and products, and apply any learned map to the inputs"
        )
    return kernel
