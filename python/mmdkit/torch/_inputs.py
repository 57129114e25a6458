"""Conversion of a loss's arguments to its differentiable inputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._data.study_designs import check_per_sample
from .._types import Data, MMDEstimator
from ..exceptions import DataError, OptionError, SampleSizeError
from ._evaluation import select_output_device, select_output_dtype
from ._problem import LossInputs


def convert_inputs(x: Data, y: Data) -> LossInputs:
    return LossInputs(_convert_to_tensor(x, "x"), _convert_to_tensor(y, "y"))


def attach_weights(
    inputs: LossInputs, weights: Sequence[Data] | None, estimator: MMDEstimator
) -> LossInputs:
    """Adds the features that `_two_sample/gradients.py` defines. Autograd differentiates them."""
    if weights is None:
        return inputs
    check_per_sample("weights", weights, allows_none=True)
    if estimator == "linear":
        raise OptionError(
            "estimator='linear' does not use weights; omit them", option="weights", value=weights
        )
    device, pooled_weights, features = select_output_device(inputs.x, inputs.y), [], []
    for index, (rows, data) in enumerate(zip(inputs[:2], weights, strict=True)):
        assert rows is not None
        name, shape = f"weights[{index}]", rows.shape[:1]
        values = (
            torch.ones(shape, device=device) if data is None else _convert_to_tensor(data, name)
        )
        if values.shape not in (shape, (*shape, 1)):
            raise SampleSizeError(
                f"{name} has shape {tuple(values.shape)}, but its sample has shape "
                f"{tuple(rows.shape)}; pass one value per row",
                argument=name,
            )
        values = values.reshape(-1).to(device, torch.float64)
        pooled_weights.append(values.detach())
        # A GPU cannot raise an error, so there a negative weight makes the loss NaN.
        fractions = values.where(values >= 0, math.nan) / values.sum()
        columns = [fractions * values.shape[0]]
        if estimator != "biased":  # each sample has a column that only its own pairs share
            is_dominant = fractions > 0.5  # where 1 - fraction would cancel
            complements = (fractions * ~is_dominant).sum().where(is_dominant, 1 - fractions)
            own = columns[0] * fractions.norm() * (fractions * complements).sum().rsqrt()
            other = torch.zeros_like(values)
            columns += (other, own) if index else (own, other)
        features.append(torch.stack(columns, dim=1))
    return inputs._replace(weight_features=torch.cat(features), weights=torch.cat(pooled_weights))


def scale_bandwidths(
    inputs: LossInputs, x_factor: Tensor | None, y_factor: Tensor | None
) -> LossInputs:
    """Multiplies each variable's bandwidths by a differentiable factor, by dividing its rows.

    A median of the divided rows would undo that, so the constant medians are multiplied back.
    """
    variables, median_factors = [], []
    for rows, factor in ((inputs.x, x_factor), (inputs.y, y_factor)):
        variables.append(rows if factor is None else rows.to(select_output_dtype(rows)) / factor)
        median_factors.append(
            rows.new_ones((), dtype=torch.float64) if factor is None else factor.detach()
        )
    device = select_output_device(inputs.x, inputs.y)
    stacked_factors = torch.stack([factor.to(device, torch.float64) for factor in median_factors])
    return inputs._replace(x=variables[0], y=variables[1], median_factors=stacked_factors)


def _convert_to_tensor(data: Data, name: str) -> Tensor:
    if isinstance(data, Tensor):
        if data.layout != torch.strided:
            raise DataError(f"{name} is sparse; pass {name}.to_dense()", argument=name)
        return data
    if hasattr(data, "columns"):
        raise DataError(
            f"{name} is a table; pass a tensor of its columns in a fixed order", argument=name
        )
    try:
        return torch.from_numpy(np.array(data))  # torch.tensor would round a list to float32
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{name} must be a tensor or a numeric array: {error}", argument=name
        ) from None
