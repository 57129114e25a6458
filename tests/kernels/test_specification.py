"""KernelSpec, kernel names and bandwidth resolution."""

import json
from typing import get_args

import pytest

import mmdkit as mk
from mmdkit._kernels.multiples import apply_median_multiples
from mmdkit._kernels.specification import (
    NAMED_KERNELS,
    KernelName,
    KernelSpec,
    compile_kernel,
    fill_bandwidths,
    has_unset_bandwidth,
    resolve_kernel,
)
from mmdkit._kernels.terms import Factor, Metric, ProfileKind, Term
from mmdkit.exceptions import KernelError, NumericRangeError, OptionError
from support import list_kernels


@pytest.mark.parametrize(
    "kernel",
    [*list_kernels(1 / 3), *list_kernels(None), apply_median_multiples(mk.Matern(), [0.5, 2])],
    ids=repr,
)
def test_spec_round_trips_through_json(kernel):
    spec = KernelSpec.from_kernel(kernel)
    assert spec.to_kernel() == kernel
    assert KernelSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


def test_json_has_the_keys_of_format_1():
    kernel = 0.5 * mk.Gaussian(2) + mk.Laplacian(3, norm="l1") * mk.Polynomial(2)
    assert KernelSpec.from_kernel(kernel).to_json() == [
        "+",
        ["weighted", 0.5, ["Gaussian", {"bandwidth": 2.0}]],
        [
            "*",
            ["Laplacian", {"bandwidth": 3.0, "norm": "l1"}],
            ["Polynomial", {"degree": 2, "gamma": None, "coef0": 1.0}],
        ],
    ]


def test_structure_is_independent_of_the_parameters():
    spec = KernelSpec.from_kernel(2 * mk.RationalQuadratic(3, alpha=4))
    assert spec.parameters == (2, 3, 4)
    modified_spec = spec._replace(parameters=(5.0, 6.0, 7.0))
    assert modified_spec == KernelSpec.from_kernel(5 * mk.RationalQuadratic(6, alpha=7))


@pytest.mark.parametrize(
    ("node", "error_class"),
    [
        (["Cauchy", {}], KeyError),
        (["Gaussian", {"width": 1.0}], TypeError),
        (["Gaussian", {"bandwidth": -1.0}], OptionError),
        (["weighted", "2", ["Linear", {}]], OptionError),
        (["+", ["Linear", {}]], KeyError),
        ([], ValueError),
    ],
)
def test_invalid_json_is_rejected(node, error_class):
    with pytest.raises(error_class):
        KernelSpec.from_json(node)


def test_user_code_has_no_spec():
    class Gaussian(mk.Gaussian):
        pass

    for kernel in (resolve_kernel(lambda a, b: a @ b.T), mk.Linear() + Gaussian(1)):
        with pytest.raises(KernelError, match="is user code"):
            KernelSpec.from_kernel(kernel)


def test_literal_type_lists_every_kernel_name():
    assert get_args(KernelName.__value__) == tuple(NAMED_KERNELS)


def test_only_unset_bandwidths_are_filled():
    kernel = mk.Gaussian() * mk.Matern(7) + 2 * mk.Laplacian(norm="l1")
    medians = {Metric.SQUARED_EUCLIDEAN: 3.0, Metric.CITYBLOCK: 5.0}
    filled_kernel = fill_bandwidths(kernel, medians.__getitem__)
    assert filled_kernel == mk.Gaussian(3) * mk.Matern(7) + 2 * mk.Laplacian(5, norm="l1")
    assert has_unset_bandwidth(kernel) and not has_unset_bandwidth(filled_kernel)
    with pytest.raises(NumericRangeError, match="median bandwidth 1e-160"):
        fill_bandwidths(kernel, lambda metric: 1e-160)


def test_compilation_distributes_products_over_sums():
    kernel = (2 * mk.Gaussian(1) + mk.Linear()) * (3 * mk.Delta())
    gaussian = Factor(Metric.SQUARED_EUCLIDEAN, ProfileKind.EXPONENTIAL, 0.5)
    linear = Factor(Metric.DOT, ProfileKind.POWER)
    delta = Factor(Metric.CITYBLOCK, ProfileKind.IS_ZERO)
    compiled = compile_kernel(kernel, column_count=4, max_abs_value=5.0)
    assert compiled.terms == (Term(6, (gaussian, delta)), Term(3, (linear, delta)))
    assert compiled.magnitude == (2 + 4 * 5**2) * 3
