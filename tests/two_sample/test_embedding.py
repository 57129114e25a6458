import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import mmdkit as mk
import reference
from mmdkit._plots.style import FIRST_COLOR, SECOND_COLOR
from mmdkit.exceptions import ColumnMismatchError, DroppedRowsWarning, KernelError
from support import list_kernels

RNG = np.random.default_rng(0)
X, Y, POINTS = (RNG.normal(size=(row_count, 2)).round(1) for row_count in (70, 101, 9))
X_FRAME, Y_FRAME = (pd.DataFrame(rows * [1e4, 1], columns=["$ income $", "age"]) for rows in (X, Y))


@pytest.mark.parametrize("kernel", list_kernels(), ids=repr)
def test_embeddings_and_witness_match_reference(kernel):
    first, second = mk.MeanEmbedding(X, kernel=kernel), mk.MeanEmbedding(Y, kernel=kernel)
    expected_x, expected_y = (
        reference.compute_gram(kernel, POINTS, sample).mean(axis=1).astype(float)
        for sample in (X, Y)
    )
    biased, witness = (
        reference.compute_mmd2(X, Y, kernel, "biased"),
        mk.witness(X, Y, kernel=kernel),
    )
    np.testing.assert_allclose(first(POINTS), expected_x, atol=1e-12)
    np.testing.assert_allclose(witness(POINTS), expected_x - expected_y, atol=1e-12)
    assert first.inner(second) == pytest.approx(float(reference.compute_gram(kernel, X, Y).mean()))
    assert first.distance(second) ** 2 == pytest.approx(biased)
    assert witness(X).mean() - witness(Y).mean() == pytest.approx(biased)


def test_top_rows_belong_to_shifted_cluster():
    x, y = np.random.default_rng(1).normal(size=(2, 400, 3))
    y[100:150] = y[100:150] / 4 + 3
    y[0] = 1000
    assert set(mk.witness(x, y, kernel=mk.Gaussian(1)).top_rows(20).y) <= set(range(100, 150))


def test_witness_accepts_categories():
    witness = mk.witness(list("aab"), list("bcc"), kernel="delta")
    np.testing.assert_allclose(witness(list("abcd")), [2 / 3, 0, -2 / 3, 0])


def test_embeddings_must_share_a_kernel():
    with pytest.raises(KernelError, match=r"kernel=first\.kernel"):
        mk.MeanEmbedding(X).distance(mk.MeanEmbedding(Y))


def test_later_points_get_the_fitted_scales():
    witness, first = mk.witness(X_FRAME, Y_FRAME), mk.MeanEmbedding(X_FRAME)
    assert witness.scaled and first.scaled
    expected = mk.mmd2(X_FRAME, Y_FRAME, estimator="biased")
    assert witness(X_FRAME).mean() - witness(Y_FRAME).mean() == pytest.approx(expected)
    for function in (witness, first):
        for points in (Y_FRAME[:2], Y_FRAME.iloc[:2, ::-1], Y_FRAME[:2].to_numpy()):
            np.testing.assert_allclose(function(points), function(Y_FRAME)[:2], atol=1e-14)


def test_second_embedding_gets_the_scales_of_the_first():
    first = mk.MeanEmbedding(X_FRAME)
    second = mk.MeanEmbedding(Y_FRAME.iloc[:, ::-1], kernel=first.kernel)
    x, y = ((rows - X.mean(axis=0)) / X.std(axis=0) for rows in (X, Y))
    kernel = mk.Gaussian(reference.compute_median_distance(x))
    expected = reference.compute_mmd2(x, y, kernel, "biased")
    assert [first.distance(second) ** 2, second.distance(first) ** 2] == pytest.approx(
        [expected] * 2
    )
    assert first.inner(second) == pytest.approx(float(reference.compute_gram(kernel, x, y).mean()))
    for scale in (False, True):
        other = mk.MeanEmbedding(Y_FRAME, kernel=mk.Gaussian(first.kernel.bandwidth), scale=scale)
        with pytest.raises(KernelError, match="column scales"):
            first.distance(other)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_top_rows_count_the_dropped_rows(convert):
    incomplete_y = pd.concat([Y_FRAME[:3].assign(age=np.nan), Y_FRAME])
    with pytest.warns(DroppedRowsWarning, match="dropped 3 rows"):
        actual = mk.witness(convert(X_FRAME), convert(incomplete_y), nan_policy="omit")
    expected = mk.witness(convert(X_FRAME), convert(Y_FRAME))
    np.testing.assert_array_equal(actual(POINTS), expected(POINTS))
    np.testing.assert_array_equal(actual.top_rows(), np.add(expected.top_rows(), [[0], [3]]))


def test_plots_have_column_names_and_original_units():
    axes = mk.witness(X_FRAME, Y_FRAME).plot(Figure().add_subplot())
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("$ income $", "age")
    assert not axes.xaxis.label.get_parse_math()
    _, *scatters = axes.collections
    np.testing.assert_allclose(scatters[0].get_offsets(), X_FRAME, atol=1e-9)
    colors = [to_hex(scatter.get_facecolor()[0]) for scatter in scatters]
    assert colors == [FIRST_COLOR, SECOND_COLOR]

    witness = mk.witness(X_FRAME[["age"]], Y_FRAME[["age"]], scale=True)
    axes = witness.plot(Figure().add_subplot())
    grid, values = axes.lines[0].get_data()
    assert axes.get_xlabel() == "age"
    np.testing.assert_allclose(values, witness(grid), atol=1e-12)


def test_points_must_have_the_samples_columns():
    with pytest.raises(ColumnMismatchError, match="x has 2 columns and points has 1"):
        mk.witness(X, Y)([0.0, 1.0])
