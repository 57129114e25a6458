"""The methods of `Kernel` that take data: explicit matrices, and fitting."""

from collections.abc import Mapping

from .._backends.blocks import Block, BlockShape
from .._backends.dispatch import create_backend
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.samples import validate_samples
from .._data.scaling import Scale
from .._kernels.base import Kernel
from .._kernels.specification import accepts_categories, resolve_scaling
from .._kernels.standardized import attach_scaler
from .._types import Data, FloatArray
from ..exceptions import SampleSizeError
from .bandwidth import resolve_bandwidths
from .construction import build_gram_operator

MAX_ENTRIES = 2**28


def evaluate_square_matrix(
    backend: Backend, gram: GramOperator, shape: BlockShape = BlockShape.FULL
) -> FloatArray:
    count = gram.row_count
    return backend.evaluate_block(gram, Block(0, count, 0, count, shape)).reshape(count, -1)


def fit_kernel(kernel: Kernel, samples: Mapping[str, Data], scale: Scale) -> Kernel:
    kernel, scaling = resolve_scaling(kernel, scale)
    rows, _ = validate_samples(
        samples, allow_categories=accepts_categories(kernel), scaling=scaling
    )
    with create_backend() as backend:
        return attach_scaler(resolve_bandwidths(backend, kernel, rows), rows)


def compute_kernel_matrix(kernel: Kernel, a: Data, b: Data, scale: Scale) -> FloatArray:
    """Returns k(a[i], b[j]), computed in float64."""
    kernel, scaling = resolve_scaling(kernel, scale)
    rows, _ = validate_samples(
        {"a": a, "b": b}, allow_categories=accepts_categories(kernel), scaling=scaling
    )
    m, n = map(len, rows.arrays)
    if m * n > MAX_ENTRIES:
        raise SampleSizeError(
            f"a {m:,} × {n:,} kernel matrix exceeds the limit of {MAX_ENTRIES:,} entries; "
            "mmd2, hsic and MeanEmbedding never form it"
        )
    with create_backend() as backend:
        kernel = resolve_bandwidths(backend, kernel, rows)
        gram = build_gram_operator(backend, rows, kernel, allow_shift=False).to_float64()
        return backend.evaluate_block(gram, Block(m, m + n, 0, m)).reshape(m, n)
