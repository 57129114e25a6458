"""Static checks of the public signatures: `mypy tests/typing_checks.py`.

Strict mode reports an unused `type: ignore`, so each one asserts that mypy rejects its line.
"""

from typing import assert_type

import numpy as np
import torch

import mmdkit as mk
import mmdkit.torch

x, y = np.zeros((10, 2)), np.ones((10, 2))
tensor = torch.zeros(10, 2)


def check_valid_calls() -> None:
    assert_type(mk.mmd2(x, y, kernel="energy", estimator="biased", nan_policy="omit"), float)
    assert_type(mk.mmd2(x, y, kernel=lambda a, b: a @ b.T), float)
    assert_type(mk.mmd_test(x, y, method="fuse", block_size="auto", rng=0), mk.TestResult)
    assert_type(mk.mmd_test(x, y, kernel=0.5 * mk.Gaussian() + mk.Matern()).pvalue, float)
    assert_type(mk.mmd_interval(x, y, method="bernstein"), mk.Interval)
    assert_type(mk.hsic(x, y, kernel_y="delta", estimator="biased"), float)
    assert_type(mk.hsic_test(x, y, method="gamma"), mk.TestResult)
    assert_type(mk.cmmd(x, y, estimator="biased"), mk.Score)
    assert_type(mk.DriftDetector(x, kernel="laplacian").test(y), mk.DriftResult)
    assert_type(mk.OnlineDriftDetector(x, window=2, ert=10).update(y), mk.OnlineResult)
    assert_type(mk.bounds.bernstein_tail(0.1, 9, 9, variance=1, side="lower"), float)
    assert_type(mmdkit.torch.mmd2(tensor, tensor, estimator="linear"), torch.Tensor)


def check_invalid_options() -> None:
    mk.mmd2(x, y, estimator="unbiassed")  # type: ignore[arg-type]
    mk.mmd2(x, y, kernel="rbf")  # type: ignore[arg-type]
    mk.mmd2(x, y, nan_policy="drop")  # type: ignore[arg-type]
    mk.mmd_test(x, y, method="fuze")  # type: ignore[arg-type]
    mk.mmd_test(x, y, method="gamma")  # type: ignore[arg-type]
    mk.mmd_test(x, y, block_size="automatic")  # type: ignore[arg-type]
    mk.mmd_interval(x, y, method="bootstrap")  # type: ignore[arg-type]
    mk.hsic(x, y, estimator="linear")  # type: ignore[arg-type]
    mk.hsic_test(x, y, method="fuse")  # type: ignore[arg-type]
    mk.cmmd(x, y, estimator="linear")  # type: ignore[arg-type]
    mk.Laplacian(norm="l3")  # type: ignore[arg-type]
    mk.bounds.bernstein_tail(0.1, 9, 9, variance=1, side="both")  # type: ignore[arg-type]
    mmdkit.torch.MMDLoss(estimator="unbiassed")  # type: ignore[arg-type]
