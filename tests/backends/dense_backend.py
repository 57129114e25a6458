"""A minimal backend: only the abstract methods, on dense NumPy matrices, in float64."""

import math

import numpy as np

from mmdkit._backends.blocks import BlockShape
from mmdkit._backends.cpu import CpuBackend
from mmdkit._backends.protocol import Backend, GramSums
from mmdkit._kernels.terms import Metric, ProfileKind, Term


def compute_metric(metric, a, b, numeric_column_count):
    """Returns the metric on each pair (a[k], b[k]), and its gradient with respect to `a`."""
    is_numeric = np.arange(a.shape[-1]) < numeric_column_count
    match metric:
        case Metric.SQUARED_EUCLIDEAN:
            addends, gradient = np.where(is_numeric, (a - b) ** 2, a != b), 2 * (a - b)
        case Metric.CITYBLOCK:
            addends, gradient = np.where(is_numeric, abs(a - b), a != b), np.sign(a - b)
        case Metric.DOT:
            addends, gradient = np.where(is_numeric, a * b, a == b), b
    return addends.sum(axis=-1), gradient


def evaluate_profile(factor, m):
    """Returns the profile at metric values `m`, and its derivative; 0 where that is undefined."""
    scale, exponent = factor.scale, factor.exponent
    root = np.sqrt(abs(m))
    root_derivative = np.divide(0.5, root, out=np.zeros_like(m), where=root > 0)
    t = scale * root
    decay = np.exp(-t)
    match factor.profile:
        case ProfileKind.EXPONENTIAL:
            return np.exp(-scale * m), -scale * np.exp(-scale * m)
        case ProfileKind.ROOT_EXPONENTIAL:
            return decay, -scale * decay * root_derivative
        case ProfileKind.MATERN_3_2:
            return (1 + t) * decay, -(scale**2) / 2 * decay
        case ProfileKind.MATERN_5_2:
            return (1 + t + t**2 / 3) * decay, -(scale**2) / 6 * (1 + t) * decay
        case ProfileKind.INVERSE_POWER:
            base = 1 + scale * m
            return base**-exponent, -exponent * scale * base ** (-exponent - 1)
        case ProfileKind.POWER:
            base = scale * m + factor.offset
            return base**exponent, exponent * scale * base ** (exponent - 1)
        case ProfileKind.NEGATIVE_ROOT:
            return -root, -root_derivative
        case ProfileKind.IS_ZERO:
            return 1.0 * (m == 0), np.zeros_like(m)


def evaluate_kernel(terms, a, b, numeric_column_count):
    """Returns the kernel on each pair of rows (a[k], b[k])."""

    def evaluate_factor(factor):
        metric, _ = compute_metric(factor.metric, a, b, numeric_column_count)
        return evaluate_profile(factor, metric)[0]

    return sum(term.weight * math.prod(map(evaluate_factor, term.factors)) for term in terms)


def compute_kernel_gradient(terms, a, b, numeric_column_count):
    """Returns the gradient of `evaluate_kernel` with respect to `a`, by the product rule."""
    gradient = np.zeros_like(a)
    for weight, factors in terms:
        for index, factor in enumerate(factors):
            other_factors = Term(weight, factors[:index] + factors[index + 1 :])
            metric, metric_gradient = compute_metric(factor.metric, a, b, numeric_column_count)
            derivative = evaluate_profile(factor, metric)[1]
            derivative *= evaluate_kernel([other_factors], a, b, numeric_column_count)
            gradient += derivative[:, None] * metric_gradient
    return gradient


def list_entries(block):
    """Returns the row and column indices of `evaluate_block`'s values, in column-major order."""
    rows = np.arange(block.row_start, block.row_stop)
    columns = np.arange(block.column_start, block.column_stop)
    if block.shape is BlockShape.DIAGONAL:
        return rows, columns
    i, j = (indices.ravel() for indices in np.meshgrid(rows, columns))
    return (i[i < j], j[i < j]) if block.shape is BlockShape.UPPER else (i, j)


class DenseBackend(Backend):
    costs = CpuBackend.costs  # so that both backends select the same algorithms

    def gather_rows(self, rows):
        values = np.concatenate(rows.arrays, dtype=np.float64)
        if rows.row_indices is not None:
            values = values[rows.row_indices]
        return values if rows.origin is None else values - rows.origin

    def project_rows(self, rows, direction):
        return np.array([math.fsum(row * direction) for row in self.gather_rows(rows)])

    def evaluate_block(self, gram, block):
        i, j = list_entries(block)
        if gram.table is not None:
            values = gram.table[:, j, i]
        else:
            rows = self.gather_rows(gram.rows)
            if gram.callback is not None:
                values = gram.callback(rows, rows)[None, i, j]
            else:
                operands = (rows[i], rows[j], gram.rows.numeric_column_count)
                values = np.array([evaluate_kernel(terms, *operands) for terms in gram.kernels])
        if (offsets := gram.centering_offsets) is not None:
            values = values - offsets[:, i] - offsets[:, j]
        return values * (i != j) if block.shape is BlockShape.OFF_DIAGONAL else values

    def compute_sums(self, grams, blocks, *, totals=(), row_sums=()):
        outputs = {output for block in blocks for output in (block.row_output, block.column_output)}
        output_count = 1 + max(outputs - {None}, default=-1)
        row_count = grams[0].row_count
        sums = GramSums(
            np.zeros((len(totals), len(blocks))),
            np.zeros((len(row_sums), len(blocks))),
            np.zeros((len(row_sums), output_count, row_count)),
        )
        for block_index, block in enumerate(blocks):
            values = np.concatenate([self.evaluate_block(gram, block) for gram in grams])
            for index, product in enumerate(totals):
                sums.totals[index, block_index] = values[list(product)].prod(axis=0).sum()
            sides = zip((block.row_output, block.column_output), list_entries(block), strict=True)
            sides = [(output, indices) for output, indices in sides if output is not None]
            for index, product in enumerate(row_sums):
                entries = values[list(product)].prod(axis=0)
                sums.row_sum_totals[index, block_index] = entries.sum()
                for output, indices in sides:
                    sums.row_sums[index, output] += np.bincount(indices, entries, row_count)
        return sums

    def multiply_gram(self, gram, blocks, matrix):
        dense = np.zeros((gram.kernel_count, gram.row_count, gram.row_count))
        for block in blocks:
            (i, j), values = list_entries(block), self.evaluate_block(gram, block)
            if block.row_output is not None:
                dense[:, i, j] += values
            if block.column_output is not None:
                dense[:, j, i] += values
        return dense @ matrix

    def compute_gradient(self, gram, blocks, block_weights, gradient_range, pair_weights=()):
        (terms,) = gram.kernels
        rows, numeric_column_count = self.gather_rows(gram.rows), gram.rows.numeric_column_count
        total, gradient = 0.0, np.zeros_like(rows)
        for block, weight in zip(blocks, block_weights, strict=True):
            i, j = list_entries(block)
            if block.shape is not BlockShape.DIAGONAL:
                values = self.evaluate_block(gram._replace(centering_offsets=None), block)
                total += weight * float(values.sum())
            for factor in pair_weights:
                weight = weight * self.evaluate_block(factor, block)[0][:, None]
            if block.shape is BlockShape.OFF_DIAGONAL:
                weight = weight * (i != j)[:, None]
            for first, second in ((i, j), (j, i)):
                operands = (rows[first], rows[second], numeric_column_count)
                np.add.at(gradient, first, weight * compute_kernel_gradient(terms, *operands))
        return total, gradient[slice(*gradient_range)]
