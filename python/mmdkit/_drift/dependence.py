"""Long-run nulls of a batch's joint MMD² and of its columns, for rows in time order."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._resampling.pvalues import NullSamples
from .._resampling.serial_dependence import (
    MIN_WINDOW_ROWS,
    StepLengths,
    is_serially_dependent,
    measure_steps,
)
from .._resampling.streams import Stream, create_rng
from .._types import BoolArray, FloatArray
from .autocorrelation import STRONG_CORRELATION_TIME, estimate_batch_times, find_stuck_columns
from .column_features import FeatureExtractor, Features
from .column_profile import count_outliers
from .reference import Reference, is_only_sorted
lazy from .._resampling.cosine_transform import (
    compute_cosine_products,
    compute_time_edges,
    project_features,
)
lazy from .._resampling.long_run_null import (
    compute_difference_pvalues,
    detect_common_path,
    sample_difference_null,
    widen_nulls,
)

# The long-run nulls compare the batch with the reference's latest rows, so that their cost does not
# grow with the reference: ROW_FACTOR times the batch's rows, within limits.
ROW_FACTOR, MIN_ROW_FACTOR, MIN_ROWS, MAX_ROWS = 16, 4, 1024, 8192
# The spectra of this many series are fitted at once, those with the most evidence first. The next
# are fitted only if some p-value was below this level, after Bonferroni's adjustment.
SERIES_PER_FIT, MAX_ADJUSTED_PVALUE = 16, 0.5
# If more columns than this seem to change within the batch, the batch is more likely dependent.
MAX_CHANGED_FRACTION = 0.25
COARSE_BIN_COUNT = MIN_SAMPLE_ROWS = 8


class FeatureSeries(NamedTuple):
    """One feature of a column, or all its components, in time order."""

    column_index: int
    weight: float  # its part of the column's significance level
    bin_sums: FloatArray  # [bin, feature]
    steps: FloatArray  # [mean or standard error, sample]
    evidence: float  # a rough squared z-score of the difference between the samples


class OrderedSamples:
    """A batch and the latest rows of its reference, both in time order."""

    def __init__(
        self,
        backend: Backend,
        reference: Reference,
        batch: EncodedTable,
        keep_mask: BoolArray | None,
        seed: int,
    ) -> None:
        """Only the pooled rows in `keep_mask` take part."""
        self._backend, self._reference, self._batch, self._seed = backend, reference, batch, seed
        m, n = batch.rows.row_count, reference.row_count
        count = max(MIN_ROW_FACTOR * m, min(max(ROW_FACTOR * m, MIN_ROWS), MAX_ROWS))
        start = max(n - count, 0)
        self._row_indices = np.r_[:m, m + start : m + n]
        arrays = batch.rows.arrays[0], reference.encoded_array[start:]
        if keep_mask is not None:
            self._row_indices = self._row_indices[keep_mask[self._row_indices]]
            arrays = arrays[0][keep_mask[:m]], arrays[1][keep_mask[m + start :]]
        self._arrays, self._sizes = arrays, (len(arrays[0]), len(arrays[1]))
        rows = reference.pool_rows(batch.rows)._replace(arrays=arrays)
        self._gram = reference.build_gram(backend, rows)
        self.is_correlated = np.zeros(len(reference.encoder.kinds), dtype=bool)  # by column
        self.is_dependent = self._has_common_path = self._is_reference_shuffled = False
        if min(self._sizes) >= MIN_SAMPLE_ROWS:
            self._detect_dependence()

    def _detect_dependence(self) -> None:
        reference, gram, profile = self._reference, self._gram, self._reference.column_profile
        batch_rows = gram.rows._replace(arrays=gram.rows.arrays[:1])
        batch_times, changed_columns = estimate_batch_times(batch_rows, reference.rows)
        if batch_times.max() > 1 and is_only_sorted(self._backend, gram._replace(rows=batch_rows)):
            batch_times[:] = 1
        has_evidence = np.maximum(batch_times, reference.correlation_times) > 1
        # A stuck column is correlated because it has drifted.
        stuck_columns = find_stuck_columns(*self._arrays, np.flatnonzero(has_evidence))
        is_stuck = np.isin(profile.encoded_sources, profile.encoded_sources[stuck_columns])
        is_correlated = has_evidence & ~is_stuck
        self._is_reference_shuffled = bool(
            reference.correlation_times.max() == 1
            and (batch_times[is_correlated] >= STRONG_CORRELATION_TIME).any()
        )
        self.is_dependent = bool(is_correlated.any())

        # Dependence that is too weak to show in one column still raises its false alarm rate. The
        # kernel detects it in all the remaining columns together.
        if has_evidence.any():
            arrays = tuple(np.where(has_evidence, 0, array) for array in gram.rows.arrays)
            gram = gram._replace(rows=gram.rows._replace(arrays=arrays))
        if not has_evidence.all() and is_serially_dependent(self._backend, gram):
            # To a long-run null, a few outliers look like one burst, and a step like a slow signal.
            is_exempt = is_stuck.copy()
            outlier_counts = count_outliers(batch_rows.arrays[0], profile.outlier_limits)
            is_exempt[np.flatnonzero(outlier_counts)] = True
            if len(changed_columns) <= MAX_CHANGED_FRACTION * len(is_exempt):
                is_exempt[changed_columns] = True
            is_correlated |= ~is_exempt
            self.is_dependent = True

        sources = profile.encoded_sources[is_correlated]
        self.is_correlated[sources[sources >= 0]] = True
        if self.is_dependent and not self._is_reference_shuffled:
            self._has_common_path = detect_common_path(self._backend, self._gram.rows)

    def _replace_shuffled_spectrum(self, products: FloatArray, steps: StepLengths) -> None:
        """Lets the batch's cosine coefficients stand for those of a shuffled reference, in place.

        Shuffling whitens a sample's spectrum, but leaves the variance of its mean unchanged. The
        white spectrum remains as a lower bound, for a feature that is constant in the batch.
        """
        if self._is_reference_shuffled:
            m, n = self._sizes
            products[:, 0, 1:, 0, 1:] *= 1 + m / n
            products[:, 0, 1:, 0, 1:] += products[:, 1, 1:, 1, 1:] * (1 + n / m)
            products[:, 1, 1:] = products[:, :, :, 1, 1:] = 0
            steps.means[:, 0] = 0  # so that the batch's persistence is not taken for a change

    def widen_null(self, null: NullSamples) -> NullSamples:
        """Returns the null of the joint MMD², widened if the rows are dependent."""
        if not self.is_dependent:
            return null
        products = compute_cosine_products(self._backend, self._gram)
        rng = create_rng(self._seed, Stream.LONG_RUN)
        steps = measure_steps(self._backend, self._gram)
        self._replace_shuffled_spectrum(products, steps)
        long_run = sample_difference_null(
            products,
            self._sizes,
            steps,
            len(null.values) - 1,
            rng,
            has_common_path=self._has_common_path,
        )
        (null,) = widen_nulls([null], long_run)
        # Moving the samples apart can at most remove the kernel between them.
        min_kernel = self._reference.kernel.range[0]
        return null._replace(max_value=null.statistic + 2 * (products[0, 0, 0, 1, 0] - min_kernel))

    def compute_column_pvalues(self) -> FloatArray:
        """Returns each autocorrelated column's unadjusted p-value, and 0 for the others."""
        pvalues = self.is_correlated.astype(np.float64)
        if not self.is_correlated.any():
            return pvalues
        extractor = FeatureExtractor(self._reference, self._batch, self._row_indices, 1, self._seed)
        all_series = [
            series
            for features in extractor.generate_features(self.is_correlated)
            for series in _generate_series(features, self._sizes)
        ]
        all_series.sort(key=lambda series: -series.evidence)
        for start in range(0, len(all_series), SERIES_PER_FIT):
            columns, weights, bin_sums, steps, _ = zip(
                *all_series[start : start + SERIES_PER_FIT], strict=True
            )
            products = np.concatenate([project_features(s[None], self._sizes) for s in bin_sums])
            step_lengths = StepLengths(*np.stack(steps, axis=1))
            self._replace_shuffled_spectrum(products, step_lengths)
            fitted = compute_difference_pvalues(
                products, self._sizes, step_lengths, has_common_path=self._has_common_path
            )
            fitted /= weights
            np.minimum.at(pvalues, [*columns], fitted)
            if fitted.min() * len(pvalues) > MAX_ADJUSTED_PVALUE:
                break
        return pvalues


def _generate_series(features: Features, sizes: tuple[int, int]) -> Iterator[FeatureSeries]:
    """`features` has one bin per row."""
    features = features.select_features(np.ptp(features.bin_totals, axis=1) > 0)
    batch, reference = samples = np.split(features.bin_totals, sizes[:1], axis=1)
    bin_sums = np.add.reduceat(features.bin_totals, compute_time_edges(sizes)[:-1], axis=1)
    squared_differences = (batch.mean(axis=1) - reference.mean(axis=1)) ** 2
    # The reference alone gives the variance, so that a change within the batch does not inflate it.
    coarse_means = [part.mean(axis=1) for part in np.array_split(reference, COARSE_BIN_COUNT, 1)]
    variances = (1 / sizes[0] + 1 / sizes[1]) * np.maximum(
        np.var(coarse_means, axis=0) * sizes[1] / COARSE_BIN_COUNT, features.bin_totals.var(axis=1)
    )
    # Leading rows, which precede a change in the sample.
    leading = [sample[:, : min(sample.shape[1] // 2, MIN_WINDOW_ROWS)] for sample in samples]
    squared_steps = [np.diff(values, axis=1) ** 2 for values in leading]
    scalar_steps = _summarize_steps(squared_steps)

    columns = features.column_indices
    component_columns = np.unique(columns[features.is_component])
    total_weights = np.bincount(columns, features.weights)
    total_weights[component_columns] += 1
    for index, (column, weight) in enumerate(zip(columns, features.weights, strict=True)):
        evidence = squared_differences[index] / variances[index] + 2 * math.log(weight)
        steps, part = scalar_steps[:, :, index], weight / total_weights[column]
        yield FeatureSeries(column, part, bin_sums[index, :, None], steps, evidence)
    for column in component_columns.tolist():
        mask = features.is_component & (columns == column)
        ratio = squared_differences[mask].sum() / variances[mask].sum()
        steps = _summarize_steps([squares[mask].sum(axis=0) for squares in squared_steps])
        evidence = (ratio - 1) * math.sqrt(mask.sum())
        yield FeatureSeries(column, 1 / total_weights[column], bin_sums[mask].T, steps, evidence)


def _summarize_steps(squared_steps: list[FloatArray]) -> FloatArray:
    """Returns the [mean or standard error, sample, ...] of each sample's [..., step] values."""
    means = [steps.mean(axis=-1) for steps in squared_steps]
    errors = [steps.std(axis=-1) * math.sqrt(2 / steps.shape[-1]) for steps in squared_steps]
    return np.array([means, errors])
