"""The interface of kernels to other packages: resolving, compiling and serializing them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
lazy import json

from .._data.options import check_auto_flag, check_choice, check_positive
from .._data.scaling import Scale, Scaling, ScalingPolicy
from .._messages import Option
from ..exceptions import KernelError, OptionError
from .base import Kernel, MedianRule, Product, Scaled, Sum
from .callable import CallableKernel, KernelFunction
from .families import (
    Delta,
    Energy,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
)
from .multiples import MedianMultiples, apply_median_multiples
from .standardized import Standardized
from .terms import KernelTerms

type KernelName = Literal[
    "gaussian",
    "laplacian",
    "matern",
    "rational_quadratic",
    "rationalquadratic",
    "linear",
    "polynomial",
    "energy",
    "delta",
]
type KernelLike = Kernel | KernelName | KernelFunction

# Not a frozendict, which torch.compile cannot trace.
NAMED_KERNELS: Mapping[KernelName, Kernel] = {
    "gaussian": Gaussian(),
    "laplacian": Laplacian(),
    "matern": Matern(),
    "rational_quadratic": RationalQuadratic(),
    "rationalquadratic": RationalQuadratic(),
    "linear": Linear(),
    "polynomial": Polynomial(),
    "energy": Energy(),
    "delta": Delta(),
}
_FAMILIES = {type(kernel).__name__: type(kernel) for kernel in NAMED_KERNELS.values()}


def resolve_kernel(kernel: KernelLike, name: str = "kernel") -> Kernel:
    """Converts the value of the keyword argument `name` to a kernel."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        raise OptionError(
            f"{name} must be an instance, not the class; pass {kernel.__name__}()",
            option=name,
            value=kernel,
        )
    if callable(kernel):
        return CallableKernel(kernel)
    return NAMED_KERNELS[check_choice(name, kernel, NAMED_KERNELS)]


def accepts_categories(kernel: Kernel) -> bool:
    """Whether the kernel only tests rows for equality, so that any value can be a category."""
    return kernel._accepts_categories()


def fill_bandwidths(kernel: Kernel, median_rule: MedianRule) -> Kernel:
    """Returns the kernel with each unset bandwidth replaced by `median_rule(metric)`."""
    return kernel._fill_bandwidths(median_rule)


def has_unset_bandwidth(kernel: Kernel) -> bool:
    return kernel._fill_bandwidths(lambda _: 1.0) != kernel


def resolve_scaling(
    kernel: Kernel, scale: Scale, *, is_test: bool = False
) -> tuple[Kernel, Scaling]:
    """Returns the kernel that acts on validated rows, and how validation scales the columns.

    `is_test` extends "auto" from tables to arrays of mixed units.
    """
    scale = check_auto_flag("scale", scale)
    if isinstance(kernel, Standardized):
        if not scale:
            raise OptionError(
                t"{Option('scale', False)} contradicts {kernel!r}, which holds fitted column "
                t"scales; omit it",
                option="scale",
                value=scale,
            )
        return kernel.kernel, kernel.scaler
    if scale == "auto":
        # The identity test spares small calls the construction of a kernel.
        if kernel is NAMED_KERNELS["gaussian"] or has_unset_bandwidth(kernel):
            return kernel, ScalingPolicy.MIXED_UNITS if is_test else ScalingPolicy.TABLES
    elif scale and not accepts_categories(kernel):
        return kernel, ScalingPolicy.ALWAYS
    return kernel, ScalingPolicy.NEVER


def resolve_paired_scaling(
    kernels: tuple[Kernel, Kernel], scale: Scale | tuple[Scale, Scale], *, is_test: bool = False
) -> tuple[tuple[Kernel, Kernel], tuple[Scaling, Scaling]]:
    """Applies `resolve_scaling` to two variables, with one `scale` for both or one for each."""
    x_scale, y_scale = scale if isinstance(scale, tuple) and len(scale) == 2 else (scale, scale)
    x_kernel, x_scaling = resolve_scaling(kernels[0], x_scale, is_test=is_test)
    y_kernel, y_scaling = resolve_scaling(kernels[1], y_scale, is_test=is_test)
    return (x_kernel, y_kernel), (x_scaling, y_scaling)


class CompiledKernel(NamedTuple):
    terms: KernelTerms
    magnitude: float  # a bound on the kernel's absolute values


def compile_kernel(kernel: Kernel, column_count: int, max_abs_value: float) -> CompiledKernel:
    """Returns the form that backends evaluate. Every bandwidth must be set."""
    return CompiledKernel(
        kernel._build_terms(column_count), kernel._compute_magnitude(column_count, max_abs_value)
    )


class KernelSpec(NamedTuple):
    """A kernel as plain data: its structure, and the vector of its real-valued parameters.

    `structure` is the JSON text of saved-file format 1, with the placeholder 0.0 for each
    parameter. Kernels that differ only in parameters have equal structures, and the
    parameters are never formatted as text, so `torch.compile` can trace them as symbolic floats.

    >>> spec = KernelSpec.from_kernel(2 * Gaussian(3))
    >>> spec.structure, spec.parameters
    ('["weighted", 0.0, ["Gaussian", {"bandwidth": 0.0}]]', (2.0, 3.0))
    >>> spec.to_json()
    ['weighted', 2.0, ['Gaussian', {'bandwidth': 3.0}]]
    """

    structure: str
    parameters: tuple[float, ...]

    @staticmethod
    def from_kernel(kernel: Kernel) -> KernelSpec:
        """Raises `KernelError` for a callable or a user-defined class."""
        parameters: list[float] = []
        structure = _format_structure(kernel, parameters)
        return KernelSpec(structure, tuple(parameters))

    @staticmethod
    def from_json(node: list[Any]) -> KernelSpec:
        """Raises `ValueError`, `TypeError` or `LookupError` unless `node` is a valid kernel."""
        return KernelSpec.from_kernel(_build_kernel(node))

    def to_json(self) -> list[Any]:
        parameters = iter(self.parameters)
        node: list[Any] = json.loads(self.structure, parse_float=lambda _: next(parameters))
        return node

    def to_kernel(self) -> Kernel:
        return _build_kernel(self.to_json())


def _format_structure(node: Kernel | float | str | None, parameters: list[float]) -> str:
    """Returns the JSON text of a kernel or of a field, and appends its floats to `parameters`.

    `torch.compile` traces this function, and cannot trace `json.dumps`.
    """
    if node is None:
        return "null"
    if isinstance(node, str):
        return f'"{node}"'  # a validated choice, so there is nothing to escape
    if isinstance(node, int):
        return f"{node}"
    if not isinstance(node, Kernel):
        parameters.append(node)
        return "0.0"

    items: list[Kernel | float | str]
    if isinstance(node, Sum | Product):
        items = ["+" if isinstance(node, Sum) else "*", node.left, node.right]
    elif isinstance(node, Scaled):
        items = ["weighted", node.weight, node.kernel]
    elif isinstance(node, MedianMultiples):  # never saved: a saved kernel has its bandwidths set
        items = ["median_multiples", node.kernel, *node.multiples]
    elif _FAMILIES.get(type(node).__name__) is type(node):
        fields = [
            f'"{name}": {_format_structure(value, parameters)}'
            for name, value in vars(node).items()
        ]
        return f'["{type(node).__name__}", {{{", ".join(fields)}}}]'
    else:
        raise KernelError(
            f"the kernel {node!r} is user code, which cannot be serialized as data; use a "
            "built-in kernel, or pickle the object that holds it"
        )
    return f"[{', '.join([_format_structure(item, parameters) for item in items])}]"


def _build_kernel(node: list[Any]) -> Kernel:
    match node:
        case ["+", left, right]:
            return Sum(_build_kernel(left), _build_kernel(right))
        case ["*", left, right]:
            return Product(_build_kernel(left), _build_kernel(right))
        case ["weighted", weight, kernel]:
            return Scaled(check_positive("weight", weight), _build_kernel(kernel))
        case ["median_multiples", kernel, *multiples]:
            return apply_median_multiples(_build_kernel(kernel), multiples)
    family_name, fields = node
    return _FAMILIES[family_name](**fields)
