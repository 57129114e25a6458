"""Tiled PyTorch, dense PyTorch and KeOps on a GPU. The rows are in units of the bandwidth."""

import functools
import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad
lazy from pykeops.torch import LazyTensor

# Maps inner products and both half squared norms to kernel values, on tensors and on LazyTensors.
type Profile = Callable[[Tensor, Tensor, Tensor], Tensor]

TILE_ALIGNMENT, LABEL_ALIGNMENT = 128, 16
MAX_POOLED_ROW_COUNT = 2048  # below this, kernel launches cost more than the redundant block


def evaluate_gaussian(products: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (products - first - second).exp()


def evaluate_energy(products: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return -(2 * (first + second - products)).relu().sqrt()


def evaluate_laplacian(products: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return evaluate_energy(products, first, second).exp()


def evaluate_matern(products: Tensor, first: Tensor, second: Tensor) -> Tensor:
    exponents = 3**0.5 * evaluate_energy(products, first, second)
    return (1 - exponents) * exponents.exp()


def evaluate_polynomial(products: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (products + 1) ** 3


@functools.cache
def compile_function[F: Callable[..., object]](function: F) -> F:
    """Specializes `function` for each shape. Past the recompilation limit it would run eagerly."""
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(function, fullgraph=True, dynamic=False)


def compute_half_norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1) / 2


def split_tiles(tensor: Tensor, max_size: int, fill_value: float = 0) -> tuple[Tensor, ...]:
    """Splits the rows into tiles of one shape, so that each function is compiled once."""
    count = math.ceil(len(tensor) / max_size)
    size = math.ceil(len(tensor) / count / TILE_ALIGNMENT) * TILE_ALIGNMENT
    padding = (0, 0) * (tensor.ndim - 1) + (0, -len(tensor) % size)
    return pad(tensor, padding, value=fill_value).split(size)


def list_upper_triangle(tile_count: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(tile_count), 2))


def combine_block_sums(sums: Tensor, x: Tensor, y: Tensor, profile: Profile) -> Tensor:
    """Returns the unbiased MMD² from the 2 × 2 block sums, which include the diagonal."""
    value = -(sums[0, 1] + sums[1, 0]) / (len(x) * len(y))
    for index, rows in enumerate((x, y)):
        norms = compute_half_norms(rows)
        trace = profile(2 * norms, norms, norms).sum(dtype=torch.float64)
        value += (sums[index, index] - trace) / (len(rows) * (len(rows) - 1))
    return value


def sum_tile_blocks(
    profile: Profile, products: Tensor, first: Tensor, second: Tensor, a: Tensor, b: Tensor
) -> Tensor:
    """Returns the 2 × 2 block sums of a tile whose rows have the sample indicators `a` and `b`."""
    values = profile(products, first[:, None], second)
    row_sums = torch.stack([(values * b[:, index]).sum(1) for index in range(2)], dim=1)
    return (a[:, :, None] * row_sums[:, None].double()).sum(0)


def compute_tiled_mmd2(
    x: Tensor, y: Tensor, profile: Profile, tile_size: int, *, should_compile: bool = True
) -> Tensor:
    """Adds the norms in the fused pass over each tile, which is bound by memory bandwidth."""
    pooled = torch.cat([x, y])
    indicators = torch.block_diag(x.new_ones(len(x), 1), y.new_ones(len(y), 1))
    rows, norms, groups = (
        split_tiles(tensor, tile_size)
        for tensor in (pooled, compute_half_norms(pooled), indicators)
    )
    sum_blocks = compile_function(sum_tile_blocks) if should_compile else sum_tile_blocks
    sums = ([], [])  # of diagonal and of off-diagonal tiles
    for i, j in list_upper_triangle(len(rows)):
        products = rows[i] @ rows[j].T
        sums[i != j].append(sum_blocks(profile, products, norms[i], norms[j], groups[i], groups[j]))
    return combine_block_sums(torch.stack(sums[0] + 2 * sums[1]).sum(0), x, y, profile)


def generate_labels(n: int, resample_count: int, like: Tensor) -> Tensor:
    """Returns columns of signs for 2 × `n` rows: all ones, the observed split and permutations."""
    generator = torch.Generator(like.device).manual_seed(0)
    ranks = torch.rand(resample_count + 2, 2 * n, generator=generator, device=like.device).argsort()
    ranks[0], ranks[1] = 0, torch.arange(2 * n)
    labels = torch.where(ranks < n, 1, -1).to(like.dtype).T
    return pad(labels, (0, -len(ranks) % LABEL_ALIGNMENT)).contiguous()


def convert_quadratic_forms(forms: Tensor, n: int) -> Tensor:
    """Returns the Gaussian MMD² of each label column but the first, for samples of `n` rows."""
    within, across = (forms[0] + forms[1:]) / 2 - 2 * n, (forms[0] - forms[1:]) / 2
    return within / (n * (n - 1)) - across / n**2


def exponentiate_tile(products: Tensor, first: Tensor, second: Tensor) -> None:
    products.copy_(evaluate_gaussian(products, first[:, None], second))


def compute_tiled_null(x: Tensor, y: Tensor, labels: Tensor, tile_size: int) -> Tensor:
    pooled = torch.cat([x, y])
    rows, norms, signs = (
        split_tiles(tensor, tile_size) for tensor in (pooled, compute_half_norms(pooled), labels)
    )
    forms = labels.new_zeros(labels.shape[1], dtype=torch.float64)
    for i in range(len(rows)):
        products = torch.zeros_like(signs[i])
        for j in range(i, len(rows)):
            tile = rows[i] @ rows[j].T
            compile_function(exponentiate_tile)(tile, norms[i], norms[j])
            products.addmm_(tile, signs[j], alpha=1 if i == j else 2)
        forms += (products * signs[i]).sum(0, dtype=torch.float64)
    return convert_quadratic_forms(forms, len(x))


def combine_hsic_sums(total: Tensor, row_sums: Tensor) -> Tensor:
    """Returns the unbiased HSIC from sums of two Gaussian kernels that include the diagonal."""
    n, (first, second) = row_sums.shape[1], row_sums.double() - 1
    means = first.sum() * second.sum() / ((n - 1) * (n - 2)) - 2 * (first @ second) / (n - 2)
    return (total - n + means) / (n * (n - 3))


def sum_hsic_tile(products: list[Tensor], first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    a, b = (evaluate_gaussian(products[k], first[:, k, None], second[:, k]) for k in range(2))
    total = (a * b).sum(1).sum(dtype=torch.float64)
    return total, torch.stack([a.sum(1), b.sum(1)]), torch.stack([a.sum(0), b.sum(0)])


def compute_tiled_hsic(x: Tensor, y: Tensor, tile_size: int) -> Tensor:
    variables = [split_tiles(rows, tile_size) for rows in (x, y)]
    half_norms = torch.stack([compute_half_norms(x), compute_half_norms(y)], dim=1)
    norms = split_tiles(half_norms, tile_size, math.inf)
    total, sums = 0, x.new_zeros(2, len(norms), len(norms[0]), dtype=torch.float64)
    for i, j in list_upper_triangle(len(norms)):
        products = [rows[i] @ rows[j].T for rows in variables]
        tile_total, by_row, by_column = compile_function(sum_hsic_tile)(
            products, norms[i], norms[j]
        )
        total += tile_total if i == j else 2 * tile_total
        sums[:, i] += by_row
        if i != j:
            sums[:, j] += by_column
    return combine_hsic_sums(total, sums.flatten(1)[:, : len(x)])


def build_keops_gram(a: Tensor, b: Tensor, profile: Profile = evaluate_gaussian) -> LazyTensor:
    """Uses inner products, which take half the operations of differences."""
    first, second = compute_half_norms(a)[:, None, None], compute_half_norms(b)[None, :, None]
    products = LazyTensor(a[:, None]) | LazyTensor(b[None])
    return profile(products, LazyTensor(first), LazyTensor(second))


def compute_keops_mmd2(x: Tensor, y: Tensor, profile: Profile, strip_count: int) -> Tensor:
    """Covers the lower triangle with `strip_count` strips of columns for each sample."""
    pooled, sums, start = torch.cat([x, y]), x.new_zeros(2, 2, dtype=torch.float64), 0
    for index, (rows, stop) in enumerate(((x, len(x)), (y, len(pooled)))):
        for strip in rows.chunk(strip_count):
            row_sums = build_keops_gram(pooled[start:], strip, profile).sum(1).double()
            row_sums[len(strip) :] *= 2
            sums[index, index] += row_sums[: stop - start].sum()
            sums[0, 1] += row_sums[stop - start :].sum()
            start += len(strip)
    return combine_block_sums(sums, x, y, profile)


def compute_keops_null(x: Tensor, y: Tensor, labels: Tensor, strip_count: int) -> Tensor:
    pooled, forms, start = torch.cat([x, y]), 0, 0
    for strip in pooled.chunk(2 * strip_count):
        products = build_keops_gram(pooled[start:], strip) @ labels[start : start + len(strip)]
        products[len(strip) :] *= 2
        forms += (products * labels[start:]).sum(0, dtype=torch.float64)
        start += len(strip)
    return convert_quadratic_forms(forms, len(x))


def compute_keops_hsic(x: Tensor, y: Tensor, backend: str) -> Tensor:
    first, second = build_keops_gram(x, x), build_keops_gram(y, y)
    sums = (first * second).concat(first).concat(second).sum(1, backend=backend).T
    return combine_hsic_sums(sums[0].sum(dtype=torch.float64), sums[1:])


def split_symmetric_gradient(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `rows` with twice and with no gradient, which halves a symmetric backward pass."""
    return 2 * rows - rows.detach(), rows.detach()


def compute_block_loss(
    x: Tensor, y: Tensor, sum_gram: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    n = len(x)
    within = sum_gram(*split_symmetric_gradient(x)) + sum_gram(*split_symmetric_gradient(y))
    return (within - 2 * n) / (n * (n - 1)) - 2 * sum_gram(x, y) / n**2


def compute_dense_gram(a: Tensor, b: Tensor) -> Tensor:
    return evaluate_gaussian(a @ b.T, compute_half_norms(a)[:, None], compute_half_norms(b))


def compute_dense_loss(x: Tensor, y: Tensor) -> Tensor:
    """Returns the unbiased Gaussian MMD² of samples of equal size, as do the other losses."""
    n = len(x)
    if 2 * n > MAX_POOLED_ROW_COUNT:
        return compute_block_loss(x, y, lambda a, b: compute_dense_gram(a, b).sum())
    is_x = torch.arange(2 * n, device=x.device) < n
    gram = compute_dense_gram(*split_symmetric_gradient(torch.cat([x, y])))
    weighted = torch.where(is_x[:, None] == is_x, gram / (n * (n - 1)), gram / -(n**2))
    return weighted.sum() - 2 / (n - 1)


def compute_keops_loss(x: Tensor, y: Tensor, backend: str) -> Tensor:
    """Uses differences, since each norm would add a reduction to the backward pass."""

    def sum_gram(a: Tensor, b: Tensor) -> Tensor:
        squares = LazyTensor(a[:, None]).sqdist(LazyTensor(b[None]))
        return (squares * -0.5).exp().sum(1, backend=backend).sum()

    return compute_block_loss(x, y, sum_gram)


def compute_analytic_keops_loss(x: Tensor, y: Tensor, backend: str) -> Tensor:
    """Takes a sample's value and gradient from one reduction. `x` must require a gradient."""
    n, loss = len(x), -2 / (len(x) - 1)
    within, across = (x.new_full((n, 1), weight) for weight in (1 / (n * (n - 1)), -1 / n**2))
    weights = torch.cat([within, across])
    for rows, other, cross_factor in ((x, y, 2), (y, x, 0)):
        if not rows.requires_grad:
            return loss + build_keops_gram(y, y).sum(1, backend=backend).sum() / (n * (n - 1))
        constant, pooled = rows.detach(), torch.cat([rows, other]).detach()
        value_weights = torch.cat([within, cross_factor * across])
        matrix = LazyTensor(torch.cat([value_weights, weights, weights * pooled], dim=1)[None])
        sums = (build_keops_gram(constant, pooled) * matrix).sum(1, backend=backend)
        gradient = 2 * (sums[:, 2:] - sums[:, 1:2] * constant)
        loss = loss + sums[:, 0].sum() + (gradient * (rows - constant)).sum()
    return loss
