"""Saved and pickled detectors, and files that are invalid."""

import concurrent.futures
import hashlib
import itertools
import json
import multiprocessing
import os
import pickle
import random
import struct

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._backends.cpu import CpuBackend
from mmdkit._drift.archive import is_detector_file
from mmdkit.exceptions import FileFormatError, KernelError, MmdkitError, OptionError
from support import list_kernels
from tabular import generate_mixed_table

FRAME = generate_mixed_table(np.random.default_rng(0), 360)
DATASETS = {
    "table": FRAME,
    "vectors and infinity": FRAME.assign(
        amount=FRAME.amount.mask(FRAME.new, np.inf),
        embedding=list(np.random.default_rng(0).normal(size=(360, 4))),
    ),
    "float32": np.random.default_rng(0).normal(size=(360, 3)).astype(np.float32),
    "unusual names and categories": pd.DataFrame(
        {
            "array": pd.cut(FRAME.amount, 3),
            7: FRAME.visits.astype("category"),
            'é"\n': pd.Categorical(FRAME.visits.map({0: np.inf, 1: 0.1, 2: "\U0001f600"})),
            "empty": None,
        }
    ),
}
DETECTOR_CLASSES = [mk.DriftDetector, mk.OnlineDriftDetector]


def build_detector(detector_class, data=FRAME, **options):
    if detector_class is mk.DriftDetector:
        return detector_class(data[:80], n_resamples=np.int64(39), rng=0, **options)
    detector = detector_class(
        data[:80], window=np.int64(6), ert=20, n_simulations=100, rng=0, **options
    )
    detector.update(data[80:84])
    return detector


def collect_outputs(detector, data=FRAME):
    if isinstance(detector, mk.DriftDetector):
        result = detector.test(data[300:])
        return result.to_dict(), result.null_distribution.tolist(), result.row_scores.tolist()
    outputs = []
    for start, stop in itertools.pairwise([300, 301, 305, 360]):
        result = detector.update(data[start:stop])
        outputs.append((result.statistic.tolist(), result.threshold.tolist(), result.notes))
    return outputs, detector.time


def split_archive(content):
    header_length = struct.unpack_from("<Q", content, 12)[0]
    return content[20 : 20 + header_length], content[20 + header_length : -32]


def build_archive(header, arrays, version=2):
    body = b"\x89MMDKIT\n" + struct.pack("<IQ", version, len(header)) + header + arrays
    return body + hashlib.sha256(body).digest()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "detector.mmdkit"


@pytest.mark.parametrize("detector_class", DETECTOR_CLASSES)
@pytest.mark.parametrize("data", DATASETS.values(), ids=DATASETS)
@pytest.mark.parametrize("options", [{}, {"block_size": None, "scale": False}])
def test_restored_detector_continues_bit_for_bit(detector_class, data, options, path):
    detector = build_detector(detector_class, data, **options)
    for _ in range(5):  # from a partly filled window to more rows than the history retains
        detector.save(path)
        loaded, unpickled = detector_class.load(path), pickle.loads(pickle.dumps(detector))
        assert repr(loaded) == repr(detector)
        assert (
            collect_outputs(loaded, data)
            == collect_outputs(unpickled, data)
            == collect_outputs(detector, data)
        )


@pytest.mark.parametrize("kernel", [*list_kernels(None), mk.Gaussian(gamma=0.3)], ids=repr)
def test_every_kernel_is_saved(kernel, path):
    detector = build_detector(mk.DriftDetector, DATASETS["float32"], kernel=kernel)
    detector.save(path)
    assert mk.DriftDetector.load(path).kernel == detector.kernel


@pytest.mark.parametrize("detector_class", DETECTOR_CLASSES)
def test_loading_computes_no_kernel_sum(detector_class, path, monkeypatch):
    build_detector(detector_class).save(path)
    for name in ("compute_sums", "evaluate_block"):
        monkeypatch.setattr(CpuBackend, name, None)
    assert isinstance(detector_class.load(path), detector_class)


def test_metadata_is_saved_and_pickled(path):
    detector = build_detector(mk.DriftDetector)
    detector._metadata = {"columns": {"array": "<f8", "shape": [1]}}  # not an array's entry
    detector.save(path)
    assert mk.DriftDetector.load(path)._metadata == detector._metadata
    assert pickle.loads(pickle.dumps(detector))._metadata == detector._metadata


def test_detector_file_is_recognized(path):
    assert not is_detector_file(path) and not is_detector_file(path.parent)
    path.write_text("a,b\n1,2\n")
    assert not is_detector_file(path)
    build_detector(mk.DriftDetector).save(path)
    assert is_detector_file(path)


def compute_inner_products(a, b):
    return a @ b.T


@pytest.mark.parametrize("detector_class", DETECTOR_CLASSES)
def test_callable_kernel_pickles_but_is_not_saved(detector_class, path):
    data = DATASETS["float32"]
    detector = build_detector(detector_class, data, kernel=compute_inner_products)
    assert collect_outputs(pickle.loads(pickle.dumps(detector)), data) == collect_outputs(
        detector, data
    )
    with pytest.raises(KernelError, match="pickle"):
        detector.save(path)
    assert not path.exists()


def test_detectors_and_results_pass_through_a_worker_pool():
    data = DATASETS["float32"]
    batch, online = (build_detector(detector_class, data) for detector_class in DETECTOR_CLASSES)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        test_future, update_future = (
            pool.submit(batch.test, data + 1),
            pool.submit(online.update, data + 1),
        )
        assert test_future.result().to_dict() == batch.test(data + 1).to_dict()
        assert (update_future.result().statistic == online.update(data + 1).statistic).all()


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_failed_save_keeps_the_existing_file(error, path, monkeypatch):
    build_detector(mk.DriftDetector).save(path)
    original_content = path.read_bytes()

    def raise_error(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        build_detector(mk.OnlineDriftDetector).save(path)
    assert path.read_bytes() == original_content and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_keeps_a_link_and_private_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    build_detector(mk.DriftDetector).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size


def test_invalid_destination_raises(path):
    with pytest.raises(OptionError, match="not a regular file"):
        build_detector(mk.DriftDetector).save(path.parent)
    with pytest.raises(FileNotFoundError, match="inside"):
        build_detector(mk.DriftDetector).save(path / "inside")


def test_unsupported_file_raises(path):
    (detector := build_detector(mk.OnlineDriftDetector)).save(path)
    content = path.read_bytes()
    for invalid_content, message in [
        (b"", "not a detector saved by mmdkit"),
        (pickle.dumps(detector), "not a detector saved by mmdkit"),
        (content, "holds a saved OnlineDriftDetector, not a DriftDetector"),
        (build_archive(b"anything", b"at all", version=3), "format 3 by a newer mmdkit"),
        (build_archive(*split_archive(content), version=0), "is damaged"),
        (build_archive(b"[" * 100_000, b""), "is damaged"),
        (build_archive(b'{"array": "<f8", "shape": [1000000, 1000000]}', b""), "is damaged"),
        (build_archive(b'{"array": "|O", "shape": [1]}', bytes(8)), "is damaged"),
    ]:
        path.write_bytes(invalid_content)
        with pytest.raises(FileFormatError, match=message) as caught:
            mk.DriftDetector.load(path)
        assert caught.value.path == str(path)


@pytest.mark.parametrize("detector_class", DETECTOR_CLASSES)
def test_any_corruption_is_detected(detector_class, path):
    build_detector(detector_class).save(path)
    content, rng = path.read_bytes(), random.Random(0)
    for offset in [*range(24), *rng.sample(range(len(content)), 100), len(content) - 1]:
        flipped = bytes([content[offset] ^ 1 << rng.randrange(8)])
        for suffix in (
            b"",
            flipped + content[offset + 1 :],
            content[offset + 1 :],
            b"\0" + content[offset:],
        ):
            path.write_bytes(content[:offset] + suffix)
            with pytest.raises(FileFormatError, match="damaged"):
                detector_class.load(path)


def iterate_entries(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 8)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_entries(node[key])


@pytest.mark.parametrize("detector_class", DETECTOR_CLASSES)
def test_mutated_header_with_a_valid_checksum_is_rejected_or_usable(detector_class, path):
    build_detector(detector_class, kernel=0.5 * mk.Gaussian() + mk.Laplacian()).save(path)
    (header, arrays), rng, rejection_count = split_archive(path.read_bytes()), random.Random(0), 0
    values = [None, True, -1, 0, 3, 10**30, 0.5, 1e308, np.nan, "", "label", "date", [], [[]], {}]
    for _ in range(300):
        document = json.loads(header)
        node, key = rng.choice(list(iterate_entries(document)))
        if rng.random() < 0.15:
            del node[key]
        else:
            node[key] = rng.choice(values)
        path.write_bytes(build_archive(json.dumps(document).encode(), arrays))
        try:
            detector = detector_class.load(path)
        except FileFormatError as error:
            assert error.path == str(path) and str(path) in str(error)
            rejection_count += 1
            continue
        try:
            result = (detector.test if detector_class is mk.DriftDetector else detector.update)(
                FRAME[300:]
            )
        except MmdkitError:
            continue  # it may now describe other columns, or longer blocks
        assert np.isfinite(result.statistic).all() and "nan" not in repr(result)
    assert 150 < rejection_count < 300
