"""The accuracy contract on real sentence embeddings. It needs `transformers` and a download."""

from pydoc_data.topics import topics

import numpy as np
from scipy.spatial.distance import cdist

import mmdkit as mk
from harness import is_installed, print_header, print_row
from sentences import MODEL_NAME, compute_embeddings

SENTENCE_COUNT, MIN_WORD_COUNT, MAX_TOKEN_COUNT = 3000, 6, 16
MAX_STATISTIC_ERRORS = frozendict({np.float32: 1e-6, np.float64: 1e-12})
MAX_RELATIVE_NULL_ERROR = 1e-3
TEST_OPTIONS = frozendict(scale=False, block_size=1, rng=0)


def embed_sentences() -> np.ndarray:
    """Returns unit vectors for lines of Python's own manual, of which some repeat."""
    lines = [line.strip() for text in topics.values() for line in text.splitlines()]
    sentences = [line for line in lines if len(line.split()) >= MIN_WORD_COUNT][:SENTENCE_COUNT]
    return compute_embeddings(sentences, MAX_TOKEN_COUNT)


def compute_dense_mmd2(x: np.ndarray, y: np.ndarray, kernel: mk.Gaussian) -> float:
    """Uses float64 differences, so it shares no shortcut with mmdkit."""
    within_x, within_y, across = (
        np.exp(-kernel.gamma * cdist(a, b, "sqeuclidean")).mean()
        for a, b in ((x, x), (y, y), (x, y))
    )
    m, n = len(x), len(y)
    return float((m * within_x - 1) / (m - 1) + (n * within_y - 1) / (n - 1) - 2 * across)


def _check_contract(name: str, rows: np.ndarray, bandwidth_factor: float = 1) -> None:
    x, y = np.split(rows, 2)
    kernel = mk.Gaussian(bandwidth_factor * np.median(cdist(x[:200], y[:200])))
    expected = compute_dense_mmd2(x, y, kernel)
    result, serial_result = (
        mk.mmd_test(x, y, kernel=kernel, n_threads=count, **TEST_OPTIONS) for count in (2, 1)
    )
    # Four more columns of zeros rule out the Chebyshev series, and float64 rules out integers.
    padded = np.pad(rows.astype(np.float64), ((0, 0), (0, 4)))
    exact_null = mk.mmd_test(*np.split(padded, 2), kernel=kernel, **TEST_OPTIONS).null_distribution
    error = max(abs(value - expected) for value in (mk.mmd2(x, y, kernel=kernel), result.statistic))
    null_error = np.abs(result.null_distribution - exact_null).max() / exact_null.std()
    is_reproducible = np.array_equal(result.null_distribution, serial_result.null_distribution)
    print_row(name, rows.dtype, f"{error:.0e}", f"{null_error:.0e}", is_reproducible)
    if not (
        error <= MAX_STATISTIC_ERRORS[rows.dtype.type]
        and null_error <= MAX_RELATIVE_NULL_ERROR
        and is_reproducible
    ):
        raise RuntimeError(f"{name!r} in {rows.dtype} violates the accuracy contract")


def benchmark_embeddings() -> None:
    print_header(
        f"Largest errors on {SENTENCE_COUNT:,} embeddings from {MODEL_NAME}",
        ["data", "dtype", "statistic", "null draws, in standard deviations", "same bits"],
    )
    if not is_installed("transformers"):
        print_row("transformers is not installed", "", "", "", "")
        return
    embeddings, rng = embed_sentences(), np.random.default_rng(0)
    _check_contract("two halves of the text", embeddings)
    _check_contract("shuffled", rng.permutation(embeddings))
    _check_contract("a quarter of the median bandwidth", embeddings, 0.25)
    centered = embeddings - embeddings.mean(axis=0)
    components = centered @ np.linalg.svd(centered, full_matrices=False).Vh[:2].T
    # The Chebyshev series is selected only for more rows.
    components = rng.choice(components, 4 * SENTENCE_COUNT)
    _check_contract("two principal components, resampled", components)
    _check_contract("one principal component, resampled", components[:, :1].astype(np.float64))
