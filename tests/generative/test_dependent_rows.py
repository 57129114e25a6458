"""Standard errors and the relative test on correlated and duplicated rows."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import OptionError
from tabular import generate_autoregressive

COLUMN_COUNT, SHIFT = 3, 0.7
# For N(0, I) and N(SHIFT, I) under a Gaussian kernel of bandwidth 10.
EXPECTED_CMMD = 2000 * (100 / 102) ** 1.5 * -np.expm1(-COLUMN_COUNT * SHIFT**2 / 204)

GENERATORS = {
    "correlated": lambda rng: generate_autoregressive(rng, 240, COLUMN_COUNT, 0.8) * 0.6,
    "duplicated": lambda rng: rng.permutation(np.tile(rng.normal(size=(60, COLUMN_COUNT)), (4, 1))),
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_standard_error_covers_the_true_score(kind):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        real, fake = GENERATORS[kind](rng), GENERATORS[kind](rng) + SHIFT
        scores = mk.cmmd(real, fake), mk.cmmd(real, fake, block_size=1)
        assert scores[0].estimate == scores[1].estimate
        covered.append([abs(s.estimate - EXPECTED_CMMD) < 2 * s.standard_error for s in scores])
    default_coverage, unchecked_coverage = np.mean(covered, axis=0)
    assert default_coverage >= 0.9 and unchecked_coverage <= 0.8


@pytest.mark.parametrize("options", [{}, {"subsets": 4, "subset_size": 100, "rng": 0}])
def test_kid_says_that_it_raised_the_standard_error(options):
    rng = np.random.default_rng(1)
    real, fake = (generate_autoregressive(rng, 2500, COLUMN_COUNT, 0.98) for _ in range(2))
    score, unchecked = mk.kid(real, fake, **options), mk.kid(real, fake, block_size=1, **options)
    assert "correlated" in score.note and unchecked.note is None
    assert score.standard_error > 2 * unchecked.standard_error


def test_collapsed_model_is_not_favored_by_dropping_its_copies():
    rng = np.random.default_rng(2)
    reference, a = rng.normal(size=(2, 400, 32))
    collapsed = rng.permutation(np.repeat(rng.normal(size=(25, 32)), 16, axis=0))
    assert mk.relative_test(reference, a + 0.12, collapsed).pvalue > 0.5


@pytest.mark.parametrize("function", [mk.kid, mk.cmmd, mk.relative_test])
def test_blocks_are_refused(function):
    samples = np.random.default_rng(3).normal(size=(3 if function is mk.relative_test else 2, 20))
    with pytest.raises(OptionError, match='block_size must be "auto"'):
        function(*samples, block_size=5)
