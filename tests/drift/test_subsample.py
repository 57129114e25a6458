"""A DriftDetector whose reference has more rows than `subsample_size`."""

import pickle

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._drift.archive import read_archive, write_archive
from mmdkit.exceptions import FileFormatError, OptionError
from support import TOLERANCE
from tabular import generate_autoregressive, generate_mixed_table

SIZE = 1000


def generate_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_statistic_is_that_of_the_subsample_and_the_result_says_so():
    rows, batch = np.split(generate_normal(3050, 3), [3000])
    detector = mk.DriftDetector(rows, scale=False, subsample_size=SIZE, rng=0)
    result = detector.test(batch)
    subsample = rows[detector._reference.subsample_mask]
    expected = reference.compute_mmd2(subsample, batch, detector.kernel)
    assert result.statistic == pytest.approx(expected, abs=TOLERANCE[np.float64])
    assert result.sizes == (SIZE, 50) and result.level == "exact"
    (note,) = result.notes
    assert "1,000 of the reference's 3,000 rows" in note and "subsample_size=3000" in note
    assert "3,000 rows" in repr(detector)


def test_reference_within_the_size_is_used_whole():
    rows, batch = np.split(generate_normal(SIZE + 50, 3), [SIZE])
    result = mk.DriftDetector(rows, subsample_size=SIZE, rng=0).test(batch)
    assert result.to_dict() == mk.DriftDetector(rows, rng=0).test(batch).to_dict()
    assert not result.notes


def test_drifted_category_is_named():
    table = generate_mixed_table(np.random.default_rng(0), 5300)
    detector = mk.DriftDetector(table[:5000], subsample_size=SIZE, rng=0)
    assert not detector.test(table[5000:]).reject
    assert detector.test(table[5000:].assign(plan="pro")).drifted_columns == ["plan"]


def test_sorted_reference_is_represented_by_its_subsample():
    rows, batch = np.sort(generate_normal(20_000, 1), axis=0), generate_normal(300, 1, seed=1) + 1
    expected = mk.DriftDetector(rows, rng=0).test(batch).effect
    actual = mk.DriftDetector(rows, subsample_size=SIZE, rng=0).test(batch).statistic
    assert 0 < expected.low < actual < expected.high


def test_duplicates_are_counted_once():
    rng = np.random.default_rng(0)
    rows, batch = (rng.permutation(rng.normal(size=(n, 3)).repeat(2, axis=0)) for n in (1500, 200))
    result = mk.DriftDetector(rows, subsample_size=SIZE, rng=0).test(batch + np.eye(3)[2])
    assert result.drifted_columns == [2] and "counted once" in result.notes[0]


@pytest.mark.parametrize(
    ("block_size", "run_lengths"), [(10, [160] * 7), (40, [640] * 4), (100, None)]
)
def test_time_blocks_get_runs_of_consecutive_rows(block_size, run_lengths):
    rows = generate_normal(5000, 1)
    detector = mk.DriftDetector(rows, block_size=block_size, subsample_size=SIZE)
    mask = detector._reference.subsample_mask
    if run_lengths is None:
        assert mask is None
        return
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    assert np.diff(edges).ravel().tolist() == run_lengths and edges[-1, 1] == 5000


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
def test_null_is_widened_for_autocorrelation_that_the_subsample_hides():
    rng = np.random.default_rng(0)
    rows, batch = (generate_autoregressive(rng, count) for count in (50_000, 200))
    result, independent_result = (
        mk.DriftDetector(rows, block_size=size, subsample_size=SIZE, rng=0).test(batch)
        for size in ("auto", 1)
    )
    assert result.level == "approximate"
    assert result.null_distribution.std() > 5 * independent_result.null_distribution.std()


def test_saved_and_pickled_detectors_give_the_same_result(tmp_path):
    table = generate_mixed_table(np.random.default_rng(0), 3100)
    detector = mk.DriftDetector(table[:3000], subsample_size=SIZE, rng=0)
    detector.save(tmp_path / "detector")
    expected = detector.test(table[3000:]).to_dict()
    for copy in (
        mk.DriftDetector.load(tmp_path / "detector"),
        pickle.loads(pickle.dumps(detector)),
    ):
        assert copy.test(table[3000:]).to_dict() == expected


@pytest.mark.parametrize("byte", [0, 255])
def test_mask_that_does_not_match_the_sums_raises(tmp_path, byte):
    path = tmp_path / "detector"
    mk.DriftDetector(generate_normal(2000, 1), subsample_size=SIZE).save(path)
    document, _ = read_archive(path)
    document["reference"]["subsample"] = np.full(250, byte, np.uint8)
    write_archive(path, document)
    with pytest.raises(FileFormatError):
        mk.DriftDetector.load(path)


@pytest.mark.parametrize("size", [SIZE - 1, 2000.5, None])
def test_invalid_size_raises(size):
    with pytest.raises(OptionError, match="subsample_size"):
        mk.DriftDetector(generate_normal(50, 1), subsample_size=size)
