"""Reference implementations of the formulas in extended precision, sharing no code with mmdkit."""

import itertools

import numpy as np

import mmdkit as mk
from mmdkit._kernels.base import Product, Scaled, Sum

ExtendedFloat = np.longdouble


def as_rows(data):
    data = np.asarray(data, dtype=ExtendedFloat)
    return data.reshape(len(data), -1)


def compute_distances(a, b, norm="l2"):
    a, b = as_rows(a), as_rows(b)
    if norm == "l1":
        return np.array([np.abs(row - b).sum(axis=1) for row in a])
    return np.sqrt(np.array([((row - b) ** 2).sum(axis=1) for row in a]))


def compute_gram(kernel, a, b):
    if isinstance(kernel, Sum):
        return compute_gram(kernel.left, a, b) + compute_gram(kernel.right, a, b)
    if isinstance(kernel, Product):
        return compute_gram(kernel.left, a, b) * compute_gram(kernel.right, a, b)
    if isinstance(kernel, Scaled):
        return kernel.weight * compute_gram(kernel.kernel, a, b)
    a, b = as_rows(a), as_rows(b)
    if isinstance(kernel, mk.Linear):
        return a @ b.T
    if isinstance(kernel, mk.Polynomial):
        return (
            a @ b.T * (kernel.gamma or 1 / ExtendedFloat(a.shape[1])) + kernel.coef0
        ) ** kernel.degree
    r = compute_distances(a, b, getattr(kernel, "norm", "l2"))
    if isinstance(kernel, mk.Energy):
        return -r
    if isinstance(kernel, mk.Delta):
        return (r == 0).astype(ExtendedFloat)
    r = r / kernel.bandwidth
    if isinstance(kernel, mk.Gaussian):
        return np.exp(-(r**2) / 2)
    if isinstance(kernel, mk.Laplacian):
        return np.exp(-r)
    if isinstance(kernel, mk.RationalQuadratic):
        return (1 + r**2 / (2 * kernel.alpha)) ** -ExtendedFloat(kernel.alpha)
    t = np.sqrt(ExtendedFloat(2 * kernel.nu)) * r
    return (1 + t + (t**2 / 3 if kernel.nu == 2.5 else 0)) * np.exp(-t)


def compute_pooled_gram(kernel, x, y):
    pooled = np.concatenate([as_rows(x), as_rows(y)])
    return compute_gram(kernel, pooled, pooled)


def get_kernel_scale(kernel, matrix):
    """Return the magnitude that the accuracy contract's error bounds are relative to."""
    low, high = kernel.range
    return high if np.isfinite([low, high]).all() else float(np.abs(matrix).mean())


def compute_median_distance(*samples, norm="l2"):
    pooled = np.concatenate([as_rows(sample) for sample in samples])
    distances = compute_distances(pooled, pooled, norm)[np.triu_indices(len(pooled), 1)]
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def compute_mmd2_from_gram(matrix, x_mask, estimator="unbiased"):
    """Compute MMD² from the pooled Gram `matrix`. `x_mask` is a boolean mask or x's row count."""
    if np.ndim(x_mask) == 0:
        x_mask = np.arange(len(matrix)) < x_mask

    def compute_within_mean(mask):
        block = matrix[np.ix_(mask, mask)]
        return (
            block.mean() if estimator == "biased" else block[~np.eye(len(block), dtype=bool)].mean()
        )

    return float(
        compute_within_mean(x_mask)
        + compute_within_mean(~x_mask)
        - 2 * matrix[np.ix_(x_mask, ~x_mask)].mean()
    )


def compute_mmd2(x, y, kernel, estimator="unbiased"):
    return compute_mmd2_from_gram(compute_pooled_gram(kernel, x, y), len(x), estimator)


def enumerate_mmd2(x, y, kernel):
    """Return MMD² under every group assignment, the observed assignment first."""
    matrix = compute_pooled_gram(kernel, x, y)
    rows = np.arange(len(matrix))
    subsets = itertools.combinations(rows, len(x))
    return np.array([compute_mmd2_from_gram(matrix, np.isin(rows, subset)) for subset in subsets])


def apply_u_centering(matrix):
    n = len(matrix)
    off_diagonal = ~np.eye(n, dtype=bool)
    row_sums = (matrix * off_diagonal).sum(axis=1)
    return off_diagonal * (
        matrix - (row_sums[:, None] + row_sums) / (n - 2) + row_sums.sum() / ((n - 1) * (n - 2))
    )


def apply_double_centering(matrix):
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1)[:, None] + matrix.mean()


def compute_hsic_from_grams(gram_x, gram_y, estimator="unbiased"):
    n = len(gram_x)
    if estimator == "biased":
        return float((apply_double_centering(gram_x) * apply_double_centering(gram_y)).sum() / n**2)
    return float((apply_u_centering(gram_x) * apply_u_centering(gram_y)).sum() / (n * (n - 3)))


def compute_hsic(x, y, kernel_x, kernel_y, estimator="unbiased", normalize=False):
    gram_x, gram_y = compute_gram(kernel_x, x, x), compute_gram(kernel_y, y, y)
    value = compute_hsic_from_grams(gram_x, gram_y, estimator)
    if normalize:
        value /= np.sqrt(
            compute_hsic_from_grams(gram_x, gram_x, estimator)
            * compute_hsic_from_grams(gram_y, gram_y, estimator)
        )
    return value


def compute_mmd2_variance(matrix, m):
    """Estimate the variance of the unbiased MMD² without bias, floored at its second-order term."""
    n = len(matrix) - m
    xx, yy, xy = matrix[:m, :m], matrix[m:, m:], matrix[:m, m:]
    projection_x = (xx.sum(axis=1) - xx.diagonal()) / (m - 2) - xy.mean(axis=1)
    projection_y = (yy.sum(axis=1) - yy.diagonal()) / (n - 2) - xy.mean(axis=0)
    squares_x = (apply_u_centering(xx) ** 2).sum() / (m * (m - 3))
    squares_y = (apply_u_centering(yy) ** 2).sum() / (n * (n - 3))
    squares_across = 4 * (apply_double_centering(xy) ** 2).sum() / ((m - 1) * (n - 1) * m * n)
    first_order = 4 * projection_x.var(ddof=1) / m + 4 * projection_y.var(ddof=1) / n
    variance = (
        first_order
        - 2 * squares_x / ((m - 1) * (m - 2))
        - 2 * squares_y / ((n - 1) * (n - 2))
        - squares_across
    )
    return float(
        max(
            variance, 2 * squares_x / (m * (m - 1)) + 2 * squares_y / (n * (n - 1)) + squares_across
        )
    )
