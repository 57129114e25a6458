"""NumPy on dense Gram matrices, with all group assignments in one matrix product."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import mmdkit as mk
from mmdkit._two_sample.adaptive import list_dyadic_bandwidths


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = a @ b.T
    squares *= -2
    squares += (a * a).sum(axis=1)[:, None]
    squares += (b * b).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def compute_median_distance(rows: np.ndarray) -> float:
    subsample = rows[:: -(-len(rows) // 1000)]
    return (
        float(
            np.median(
                compute_squared_distances(subsample, subsample)[np.triu_indices(len(subsample), 1)]
            )
        )
        ** 0.5
    )


def compute_gram(kernel: mk.Kernel, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if isinstance(kernel, mk.Polynomial):
        base = a @ b.T / a.shape[1] + 1
        return base * base * base
    if isinstance(kernel, mk.Delta):
        return cdist(a, b, "cityblock") == 0
    if getattr(kernel, "norm", "l2") == "l1":
        return np.exp(cdist(a, b, "cityblock") / -kernel.bandwidth)
    values = compute_squared_distances(a, b)
    if isinstance(kernel, mk.Gaussian):
        values *= -kernel.gamma
        return np.exp(values, out=values)
    if isinstance(kernel, mk.RationalQuadratic):
        return (1 + values / (2 * kernel.alpha * kernel.bandwidth**2)) ** -kernel.alpha
    np.sqrt(values, out=values)
    if isinstance(kernel, mk.Energy):
        return np.negative(values, out=values)
    if isinstance(kernel, mk.Laplacian):
        values /= -kernel.bandwidth
        return np.exp(values, out=values)
    values *= 3**0.5 / kernel.bandwidth
    return (1 + values) * np.exp(-values)


def compute_mmd2(x: np.ndarray, y: np.ndarray, kernel: mk.Kernel) -> float:
    def compute_within_mean(rows: np.ndarray) -> float:
        matrix = compute_gram(kernel, rows, rows)
        return float(matrix.sum() - matrix.trace()) / (len(rows) * (len(rows) - 1))

    return (
        compute_within_mean(x)
        + compute_within_mean(y)
        - 2 * float(compute_gram(kernel, x, y).mean())
    )


def generate_assignments(m: int, n: int, resample_count: int, dtype: np.dtype) -> np.ndarray:
    assignments = np.tile((np.arange(m + n) < m).astype(dtype), (resample_count + 1, 1))
    np.random.default_rng(0).permuted(assignments[1:], axis=1, out=assignments[1:])
    return assignments


def compute_null_statistics(matrix: np.ndarray, assignments: np.ndarray, m: int) -> np.ndarray:
    """Returns the unbiased MMD² of each assignment. Sets the diagonal of `matrix` to 0."""
    n = len(matrix) - m
    np.fill_diagonal(matrix, 0)
    products = assignments @ matrix
    within_x, x_row_sums = np.einsum("ij,ij->i", products, assignments), products.sum(axis=1)
    within_y = matrix.sum() - 2 * x_row_sums + within_x
    return (
        within_x / (m * (m - 1)) + within_y / (n * (n - 1)) - 2 * (x_row_sums - within_x) / (m * n)
    )


def run_permutation_test(x: np.ndarray, y: np.ndarray, resample_count: int = 999) -> float:
    """Computes all null statistics with the median bandwidth, and returns the observed one."""
    pooled = np.concatenate([x, y])
    matrix = compute_gram(mk.Gaussian(compute_median_distance(pooled)), pooled, pooled)
    return compute_null_statistics(
        matrix, generate_assignments(len(x), len(y), resample_count, x.dtype), len(x)
    )[0]


def run_fuse_test(x: np.ndarray, y: np.ndarray, resample_count: int = 999) -> float:
    pooled, m, pair_count = np.concatenate([x, y]), len(x), len(x) * (len(x) - 1)
    assignments, scores = generate_assignments(m, len(y), resample_count, x.dtype), []
    step = -(-len(pooled) // 1000)
    for distances, power, rate in (
        (cdist(pooled, pooled, "cityblock").astype(x.dtype, copy=False), 1, 2**0.5),
        (compute_squared_distances(pooled, pooled), 2, 0.5),
    ):
        subsample = distances[::step, ::step]
        low, high = np.quantile(
            subsample[np.triu_indices(len(subsample), 1)] ** (1 / power), [0.05, 0.95]
        )
        matrix = np.empty_like(distances)
        for bandwidth in list_dyadic_bandwidths(float(low / 2), float(2 * high)):
            np.exp(np.multiply(distances, -rate / bandwidth**power, out=matrix), out=matrix)
            values = compute_null_statistics(matrix, assignments, m)
            scores.append(values * pair_count / np.sqrt(np.vdot(matrix, matrix) / pair_count))
    return logsumexp(scores, axis=0, b=1 / len(scores))[0]


def compute_u_centered_gram(rows: np.ndarray) -> np.ndarray:
    n, matrix = len(rows), compute_gram(mk.Gaussian(compute_median_distance(rows)), rows, rows)
    np.fill_diagonal(matrix, 0)
    centering_offsets = (matrix.sum(axis=1) - matrix.sum() / (2 * (n - 1))) / (n - 2)
    matrix -= centering_offsets
    matrix -= centering_offsets[:, None]
    np.fill_diagonal(matrix, 0)
    return matrix


def run_hsic_test(x: np.ndarray, y: np.ndarray, resample_count: int = 999) -> float:
    """Computes all null statistics, and returns the observed one."""
    n, first, second = len(x), compute_u_centered_gram(x), compute_u_centered_gram(y)
    rng = np.random.default_rng(0)
    for _ in range(resample_count):
        order = rng.permutation(n)
        np.vdot(first, second.take(order, axis=0).take(order, axis=1))
    return np.vdot(first, second) / (n * (n - 3))


def _build_default_kernel(x: np.ndarray, y: np.ndarray) -> mk.Gaussian:
    return mk.Gaussian(compute_median_distance(np.concatenate([x, y])))


def compute_default_mmd2(x: np.ndarray, y: np.ndarray) -> float:
    return compute_mmd2(x, y, _build_default_kernel(x, y))


def compute_linear_mmd2(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the linear-kernel MMD² from column sums, in linear time."""
    m, n, a, b = len(x), len(y), x.sum(axis=0), y.sum(axis=0)
    within = (a @ a - np.vdot(x, x)) / (m * (m - 1)) + (b @ b - np.vdot(y, y)) / (n * (n - 1))
    return within - 2 * (a @ b) / (m * n)


def compute_mmd2_and_variance(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Returns the estimate and the first-order term of its variance."""
    m, n, kernel = len(x), len(y), _build_default_kernel(x, y)
    cross_gram = compute_gram(kernel, x, y)
    a = (compute_gram(kernel, x, x).sum(axis=1) - 1) / (m - 1) - cross_gram.mean(axis=1)
    b = (compute_gram(kernel, y, y).sum(axis=1) - 1) / (n - 1) - cross_gram.mean(axis=0)
    return a.mean() + b.mean(), 4 * a.var(ddof=1) / m + 4 * b.var(ddof=1) / n


def evaluate_witness(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the witness function at the rows of `x`."""
    kernel = _build_default_kernel(x, y)
    return compute_gram(kernel, x, x).mean(axis=1) - compute_gram(kernel, x, y).mean(axis=1)
