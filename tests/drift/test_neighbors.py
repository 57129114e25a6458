"""The neighbor statistics of a DriftDetector."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import mmdkit as mk
from mmdkit._backends.cpu import CpuBackend
from mmdkit._drift.archive import read_archive, write_archive
from mmdkit._drift.contamination import NeighborComparison
from mmdkit._drift.partition import partition_batch
from mmdkit._execution.context import ExecutionContext
from mmdkit._resampling import options
from mmdkit._resampling.permutations import unpack_bits
from mmdkit.exceptions import FileFormatError, OptionError

COLUMN_COUNT, NEW_ROW_COUNT = 64, 15
CENTERS = np.random.default_rng(99).normal(size=(12, COLUMN_COUNT))
SCATTERED_INDICES = 7 + 26 * np.arange(NEW_ROW_COUNT)


def generate_rows(count, seed):
    rng = np.random.default_rng(seed)
    return rng.choice(CENTERS, count) + 0.5 * rng.normal(size=(count, COLUMN_COUNT))


def generate_groups(count, size, correlation, seed):
    sources = generate_rows(count, seed).repeat(size, axis=0)[:count]
    noise = np.random.default_rng(seed + 1).normal(size=sources.shape)
    centers = CENTERS[cdist(sources, CENTERS).argmin(axis=1)]
    return centers + correlation**0.5 * (sources - centers) + (1 - correlation) ** 0.5 * noise / 2


def insert_new_rows(rows, kind, indices=SCATTERED_INDICES):
    """The new rows have the usual values in every column, but in new combinations."""
    rng, rows = np.random.default_rng(5), rows.copy()
    new_rows = rng.permuted(rows, axis=0)[: len(indices)]
    if kind == "compact":  # near a center, so that it is not isolated
        new_rows = (
            CENTERS[0] + 0.4 * rng.normal(size=COLUMN_COUNT) + 0.1 * rng.normal(size=new_rows.shape)
        )
    rows[indices] = new_rows
    return rows


REFERENCE, BATCH = generate_rows(800, 0), generate_rows(400, 1)


@pytest.fixture(scope="module")
def detector():
    return mk.DriftDetector(REFERENCE, rng=0)


def compare_neighbors(detector, batch):
    """Returns the partition, its assignments, and the evidence."""
    encoded = detector._reference.encoder.encode(batch, "batch")
    test_options = options.TestOptions(20, 0.05, 3)
    partition = partition_batch(len(batch), detector._reference.fit_mask, test_options)
    with CpuBackend(ExecutionContext(progress=False)) as backend:
        comparison = NeighborComparison(backend, detector._neighbors, encoded)
        evidence = comparison.collect_evidence(
            partition, test_options, None, allows_dependence=False
        )
        (bits,) = partition.create_assignments(test_options).generate_batches(backend.context)
    return partition, unpack_bits(bits, partition.permuted_bin_count), evidence


@pytest.mark.parametrize(("n", "m"), [(500, 263), (120, 300)])
def test_statistics_match_the_formulas(n, m):
    rows = generate_rows(m + n, 2)
    detector = mk.DriftDetector(rows[m:], scale=False)
    partition, assignments, evidence = compare_neighbors(detector, rows[:m])
    permuted = partition.get_row_indices()[: assignments.shape[1] * partition.bin_size]
    labels = np.tile(np.arange(m + n) < m, (len(assignments), 1))
    labels[:, permuted] = assignments.repeat(partition.bin_size, axis=1) == (permuted[0] < m)

    distances = cdist(rows, rows, "sqeuclidean") + np.diag(np.full(m + n, np.inf))
    nearest = np.argsort(distances)[:, :32]
    distances = np.take_along_axis(distances, nearest, 1)
    isolations = distances[:, 16:].mean(axis=1)
    nearest = np.take_along_axis(nearest, np.argsort(distances - isolations[nearest]), 1)
    ranks = np.argsort(np.argsort(-isolations[permuted])) / max(4, 0.02 * labels[0, permuted].sum())
    expected = [labels[:, permuted] @ (np.exp(-ranks) - np.exp(-ranks).mean())]
    fraction = m / (m + n)
    for size, weights in (13, 1 / (1 + ranks)), (17, 1):
        counts = labels[:, permuted] + labels[:, nearest[permuted, : size - 1]].sum(axis=2)
        z_scores = (counts - size * fraction) / np.sqrt(size * fraction * (1 - fraction))
        expected.append(np.log((weights * np.exp(2 * z_scores)).sum(axis=1)))
    np.testing.assert_allclose(evidence.statistics, expected, rtol=1e-9, atol=1e-9)


def test_graph_with_ties_does_not_depend_on_the_samples():
    rows = 1.0 * (np.random.default_rng(0).random((600, COLUMN_COUNT)) < 0.03)
    fit_mask = mk.DriftDetector(rows[200:], neighbors=False)._reference.fit_mask
    permuted, swapped = np.flatnonzero(np.append(np.ones(200, bool), ~fit_mask)), rows.copy()
    swapped[permuted] = rows[permuted[::-1]]
    graphs = []
    for pooled in (rows, swapped):
        labeled = compare_neighbors(mk.DriftDetector(pooled[200:]), pooled[:200])[2].labeled
        keys, (distances, indices) = labeled.tie_keys, labeled.graph.lists
        graphs.append(np.hstack([keys[indices], distances])[np.argsort(keys)])
    assert len(graphs[0]) == len(np.unique(rows, axis=0)) < len(rows)
    np.testing.assert_array_equal(*graphs)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("kind", ["compact", "diffuse"])
def test_few_new_rows_are_found(kind, scale):
    batch = insert_new_rows(BATCH, kind)
    result = mk.DriftDetector(REFERENCE, scale=scale, rng=0).test(batch)
    assert result.reject and result.neighbor_pvalue == result.pvalue
    assert result.threshold == -np.inf and not result.drifted_columns
    assert np.isin(result.top_rows(NEW_ROW_COUNT), SCATTERED_INDICES).sum() >= NEW_ROW_COUNT - 2
    assert "Nearest neighbors show" in result.notes[-1] and result.level == "exact"
    assert result._column_decision.statistic > result._column_decision.threshold
    without = mk.DriftDetector(REFERENCE, scale=scale, neighbors=False, rng=0).test(batch)
    assert not without.reject and without.neighbor_pvalue is None


def test_unchanged_batch_keeps_the_kernel_row_scores(detector):
    result = detector.test(BATCH)
    assert not result.reject and result.neighbor_pvalue > 0.05
    without = mk.DriftDetector(REFERENCE, neighbors=False, rng=0).test(BATCH)
    np.testing.assert_array_equal(result.row_scores, without.row_scores)


def test_vector_column_is_used_alone_and_missing_vectors_are_left_out():
    def build_table(rows, seed):
        vectors = [None if index % 26 == 1 else row for index, row in enumerate(rows)]
        rng = np.random.default_rng(seed)
        amounts, plans = rng.lognormal(8, 1, len(rows)), rng.choice(["a", "b"], len(rows))
        return pd.DataFrame({"amount": amounts, "plan": plans, "embedding": vectors})

    detector = mk.DriftDetector(build_table(REFERENCE, 0), rng=0)
    result = detector.test(build_table(insert_new_rows(BATCH, "diffuse"), 1))
    assert result.neighbor_pvalue <= 0.05 and not result.row_scores[1::26].any()
    assert set(result.top_rows(NEW_ROW_COUNT)) == set(SCATTERED_INDICES)


def test_option():
    assert not mk.DriftDetector(REFERENCE[:, 1:]).neighbors
    assert not mk.DriftDetector(REFERENCE[:60]).neighbors
    assert mk.DriftDetector(REFERENCE[:100, :2], neighbors=True).neighbors
    with pytest.raises(OptionError, match="neighbors must be True, False or 'auto'"):
        mk.DriftDetector(REFERENCE, neighbors=32)
    for rows in (REFERENCE[:10].repeat(20, axis=0), pd.DataFrame({"plan": ["a", "b"] * 50})):
        with pytest.raises(OptionError, match="needs at least 64 reference rows"):
            mk.DriftDetector(rows, neighbors=True)


def test_min_effect_applies_to_the_squared_fraction_of_new_rows():
    batch = insert_new_rows(BATCH, "diffuse")  # 3.75% of the rows
    for min_effect, expected in (0.03**2, True), (0.05**2, False):
        result = mk.DriftDetector(REFERENCE, min_effect=min_effect, rng=0).test(batch)
        assert result.neighbor_pvalue <= 0.05 and result.reject == expected


def test_unusual_batches(detector):
    assert detector.test(insert_new_rows(BATCH, "diffuse")[SCATTERED_INDICES[:4]]).reject
    assert not detector.test(BATCH[:4]).reject
    assert detector.test(REFERENCE[:400]).neighbor_pvalue > 0.05
    assert detector.test(np.ones((50, COLUMN_COUNT))).reject
    batch = BATCH.astype(np.float32)
    batch[SCATTERED_INDICES] *= 1e25
    result = mk.DriftDetector(REFERENCE.astype(np.float32), scale=False, rng=0).test(batch)
    assert result.reject and np.isfinite(result.row_scores).all()


def test_false_alarm_rate():
    results = [
        mk.DriftDetector(rows[:100], alpha=0.2, n_resamples=99, block_size=1, rng=0).test(
            rows[100:]
        )
        for rows in np.split(generate_rows(100 * 150, 3), 100)
    ]
    assert sum(result.reject for result in results) <= 30
    assert 1 <= sum(result.neighbor_pvalue <= 0.2 for result in results) <= 12


def test_consecutive_new_rows_count_unless_the_reference_has_bursts(detector):
    batch = insert_new_rows(BATCH, "compact", np.arange(100, 100 + NEW_ROW_COUNT))
    assert detector.test(batch).neighbor_pvalue <= 0.05
    reference = REFERENCE.copy()
    reference[200:230] = generate_groups(30, 15, 0.9, 7)
    result = mk.DriftDetector(reference, rng=0).test(batch)
    assert not result.reject and "bursts or groups" in result.notes[-1]


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
@pytest.mark.parametrize(
    ("sizes", "correlation", "is_shuffled"),
    [((12, 12), 0.5, False), ((1, 12), 0.5, False), ((6, 6), 0.99, True), ((12, 12), 0.5, True)],
    ids=["ordered", "only in the batch", "near-duplicates", "shuffled"],
)
def test_groups_of_rows_are_not_taken_for_new_rows(sizes, correlation, is_shuffled):
    samples = (
        generate_groups(800, sizes[0], correlation, 10),
        generate_groups(400, sizes[1], correlation, 20),
    )
    if is_shuffled:
        samples = map(np.random.default_rng(0).permutation, samples)
    reference, batch = samples
    assert mk.DriftDetector(reference, rng=0).test(batch).neighbor_pvalue > 0.05
    assert mk.DriftDetector(reference, block_size=1, rng=0).test(batch).neighbor_pvalue <= 0.05


@pytest.mark.parametrize("block_size", ["auto", 10])
@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
def test_scattered_new_rows_are_found_among_ordered_groups(block_size):
    reference, batch = generate_groups(1600, 3, 0.5, 10), generate_groups(400, 3, 0.5, 20)
    detector = mk.DriftDetector(reference, block_size=block_size, rng=0)
    result = detector.test(insert_new_rows(batch, "diffuse"))
    assert result.neighbor_pvalue <= 0.05 and np.isin(result.top_rows(10), SCATTERED_INDICES).all()


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
def test_period_of_high_variance_is_not_taken_for_new_rows():
    rng = np.random.default_rng(0)
    scales = np.exp(0.15 * rng.normal(size=30)).repeat(40)[:, None]
    scales[-100:-70] = 1.1 * scales.max()
    reference, batch = np.split(scales * rng.normal(size=(1200, COLUMN_COUNT)), [800])
    assert mk.DriftDetector(reference, rng=0).test(batch).neighbor_pvalue > 0.05
    assert mk.DriftDetector(reference, block_size=1, rng=0).test(batch).neighbor_pvalue <= 0.05


def test_subsample_finds_new_rows_and_the_bursts_that_it_hides():
    rows = generate_rows(20_000, 4)
    detector = mk.DriftDetector(rows, subsample_size=1000, rng=0)
    assert detector._neighbors.graph.node_count == 1000 and not detector._neighbors.has_bursts
    assert detector.test(insert_new_rows(BATCH, "compact")).neighbor_pvalue <= 0.05
    rows[-300:] = generate_groups(300, 3, 0.9, 7)
    assert mk.DriftDetector(rows, subsample_size=1000, rng=0)._neighbors.has_bursts


def test_saved_detector_continues_bit_for_bit(detector, tmp_path, monkeypatch):
    path, batch = tmp_path / "detector.mmdkit", insert_new_rows(BATCH, "compact")
    detector.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, "merge_neighbors", None)
        restored = [mk.DriftDetector.load(path), pickle.loads(pickle.dumps(detector))]
    expected = detector.test(batch)
    for other, thread_count in zip(restored, (1, 3), strict=True):
        actual = other.test(batch, n_threads=thread_count)
        assert actual.to_dict() == expected.to_dict()
        np.testing.assert_array_equal(actual.row_scores, expected.row_scores)

    document, _ = read_archive(path)
    document["state"]["neighbors"]["indices"][0, 0] = len(REFERENCE)
    write_archive(path, document)
    with pytest.raises(FileFormatError, match="neighbor lists is out of range"):
        mk.DriftDetector.load(path)

    del document["state"]["neighbors"]
    write_archive(path, document)
    without = mk.DriftDetector(REFERENCE, neighbors=False, rng=0)
    assert mk.DriftDetector.load(path).test(batch).to_dict() == without.test(batch).to_dict()
