"""A score function for the feature selectors of scikit-learn. It does not import that package."""

import numpy as np

from ._data.dataframes import check_same_index
from ._multiple.screening import screen_features
from ._types import Data, FloatArray, Rng

__all__ = ["score_hsic"]

MAX_CLASS_COUNT = 20
# The selector's own alpha is unknown, so the draws suffice for any correction at this one.
MIN_ALPHA = 0.01


def score_hsic(features: Data, target: Data, *, rng: Rng = 0) -> tuple[FloatArray, FloatArray]:
    """Score each column by its dependence on the target, linear or not.

    Pass it as the `score_func` of `SelectKBest`, `SelectPercentile`, `SelectFpr`, `SelectFdr` or
    `SelectFwe`. The values are those of `mmdkit.screen_features`, before any correction.

    Parameters
    ----------
    features : array_like or data frame
        One score per column.
    target : array_like
        Numbers or class labels. Integers with at most 20 distinct values count as class labels.
    rng : int or numpy.random.Generator, default 0
        It affects the p-values, and not the scores.

    Returns
    -------
    scores : numpy.ndarray
        The normalized HSIC of each column with the target.
    pvalues : numpy.ndarray
        They resolve thresholds down to 0.01 divided by the number of columns.

    Raises
    ------
    DataError
        If the data has missing or infinite values or too few rows, or the lengths differ.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.feature_selection import SelectKBest
    >>> from mmdkit.sklearn import score_hsic
    >>> x = np.random.default_rng(0).normal(size=(200, 10))
    >>> SelectKBest(score_hsic, k=1).fit(x, x[:, 3] ** 2).get_support(indices=True).tolist()
    [3]
    """
    check_same_index(features, "features", target, "target")
    values = np.asarray(target)
    is_integer_column = values.dtype.kind in "iu" and values.shape[1:] in ((), (1,))
    if is_integer_column and len(np.unique(values)) <= MAX_CLASS_COUNT:
        target = values.astype(str)
    result = screen_features(features, target, correction="fwer", alpha=MIN_ALPHA, rng=rng)
    return result.statistic, result.pvalue
